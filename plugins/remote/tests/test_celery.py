import base64
import gc
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import redis
import remote_specimens as specimens
from celery import Celery
from remote_rigs import CeleryRig, Redis, descriptors, eventually, free_port, lines, pid_in

from intentrouter import ConfigError, IntentEnvelope, Listener, Router, RoutingOptions
from intentrouter_remote import celery_agents, serve_celery

DOER = [specimens.doer.definition]


@pytest.fixture
def store(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def published(celery_rig, monkeypatch):
    """The task's name and arguments, for each call that a host has sent."""
    messages, send = [], celery_rig.app.send_task

    def record(name, args, **options):
        result = send(name, args, **options)
        if (name, args) not in messages:  # a call may be posted again
            messages.append((name, args))
        return result

    monkeypatch.setattr(celery_rig.app, "send_task", record)
    return messages


def test_nothing_of_a_call_stays_in_redis_or_the_workers_log(celery_rig, store, published):
    with Router(celery_rig.connect(definitions=DOER)) as router:
        assert router.send("do.echo", "a private matter").ok

    ((_, (call,)),) = published
    eventually(lambda: f"{call}] succeeded" in celery_rig.log.read_text())
    eventually(lambda: store.keys(f"*{call}*") == store.pubsub_channels(f"*{call}*") == [])
    assert "private" not in celery_rig.log.read_text()


def test_a_message_is_json_expires_and_holds_no_payload(redis_server, store):
    app = Celery(broker=redis_server.url, set_as_current=False)
    app.conf.task_serializer = "pickle"

    with Router(celery_agents(app, queue="unserved", definitions=DOER)) as router:
        error = router.send("do.echo", "a private matter", deadline=0.5).error

    message = store.rpop("unserved")
    assert (error.code, error.details) == ("AGENT_TIMEOUT", {"sent": False})
    assert b'"content-type": "application/json"' in message
    assert b'"expires": "2' in message
    assert b"private" not in message + base64.b64decode(json.loads(message)["body"])
    assert store.keys("intentrouter:ticket:*") == []
    assert "-Q unserved" in error.message


def test_a_message_that_is_delivered_twice_runs_once(celery_rig, published, tmp_path):
    with Router(celery_rig.connect(definitions=DOER)) as router:
        assert router.send("do.note", str(tmp_path / "runs")).ok
    ((name, arguments),) = published

    with celery_rig.app.connection_for_write() as link:
        again = celery_rig.app.send_task(name, arguments, queue=celery_rig.queue, connection=link)

    eventually(lambda: f"{again.id}] succeeded" in celery_rig.log.read_text())
    assert len(lines(tmp_path / "runs")) == 1


def test_time_in_the_queue_counts_against_the_deadline(celery_rig, tmp_path, published):
    marks = [tmp_path / "one", tmp_path / "two"]
    with Router(celery_rig.connect(definitions=DOER)) as router, ThreadPoolExecutor(3) as threads:
        for mark in marks:
            threads.submit(router.send, "do.hold", str(mark))
            pid_in(mark)
        queued = threads.submit(router.send, "do.look", deadline=100)
        eventually(lambda: len(published) == 3)
        expired = router.send("do.note", str(tmp_path / "ran"), deadline=0.5)
        for mark in marks:
            mark.unlink()

    assert queued.result().payload["time"] < 99.5
    assert expired.error.details == {"sent": False}
    call = published[-1][1][0]
    eventually(lambda: celery_rig.log.read_text().count(call) > 1)  # received, then dealt with
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("retries", "effects", "resent"), [(0, "repeatable", 0), (1, "repeatable", 1), (1, "once", 0)]
)
def test_a_call_whose_process_dies_runs_again_only_if_the_host_opts_in_and_it_may_repeat(
    celery_rig, tmp_path, retries, effects, resent
):
    mark = tmp_path / "mark"
    agents = celery_rig.connect(definitions=DOER, retries=retries)
    config = {"agents": {"doer": {"effects": effects}}}

    with Router(agents, config=config) as router, ThreadPoolExecutor(1) as threads:
        call = threads.submit(router.send, "do.hold", str(mark))
        os.kill(pid_in(mark), signal.SIGKILL)
        eventually(lambda: call.done() or len(lines(mark)) > 1)
        runs = len(lines(mark))
        mark.unlink()

    assert runs == 1 + resent
    assert call.result().ok == bool(resent)


@pytest.mark.parametrize(("pool", "routers"), [("prefork", 2), ("threads", 1)])
def test_each_worker_process_starts_its_router_and_closes_it(redis_server, tmp_path, pool, routers):
    with CeleryRig(tmp_path, redis_server, pool, f"--pool={pool}", "--concurrency=2") as rig:
        with Router(rig.agents("counter")) as router:
            assert router.send("count").payload == 1
        eventually(lambda: len(lines(rig.diary)) == routers)
        assert rig.terminate() == 0

    diaries = {}
    for pid, _, hook in (line.partition(" ") for line in lines(rig.diary)):
        diaries.setdefault(int(pid), []).append(hook)
    assert list(diaries.values()) == [["start", "pause", "stop system_shutdown"]] * routers
    assert (rig.process.pid in diaries) == (pool == "threads")


def test_a_worker_whose_router_does_not_start_says_so(redis_server, tmp_path):
    rig = CeleryRig(tmp_path, redis_server, "broken", "--pool=solo")
    del rig.variables["RIG_DIARY"]

    with rig, Router(rig.connect(definitions=DOER)) as router:
        error = router.send("do.echo").error

    assert "starting it raised KeyError. The call did not run." in error.message


def test_two_workers_that_call_each_other_stop_at_the_limit(redis_server, tmp_path_factory):
    with ExitStack() as stack:
        for own, other in [("ping", "pong"), ("pong", "ping")]:
            folder, pool = tmp_path_factory.mktemp(own), ["--pool=threads", "--concurrency=8"]
            rig = CeleryRig(folder, redis_server, own, *pool, module="remote_ring")
            rig.variables["RIG_RING"] = f"{own} {other}"
            stack.enter_context(rig)
        router = stack.enter_context(
            Router(rig.connect(definitions=[specimens.pong.definition, *DOER]))
        )

        emitted = router.route(IntentEnvelope.create("pong", routing=RoutingOptions(max_hops=4)))
        passed_on = router.send("do.echo")

    assert emitted.error.code == passed_on.error.code == "HOP_LIMIT_EXCEEDED"
    assert [each.metadata.agent for each in emitted.walk()] == [*["pong", "ping"] * 2, None]
    assert "doer -> doer repeats" in passed_on.error.message


def test_a_wrong_password_is_told_from_an_outage(redis_installed, tmp_path, caplog):
    server = Redis(tmp_path)
    server.command += ["--requirepass", "right"]
    app = Celery(broker=server.url.replace("//", "//:hunter2@"), set_as_current=False)

    celery_agents(app)
    with server, pytest.raises(ConfigError, match="another password") as caught:
        celery_agents(app)

    assert "Connection refused" in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value)


def test_a_call_that_a_busy_worker_has_fetched_goes_to_an_idle_one(redis_server, tmp_path_factory):
    one, two = (
        CeleryRig(tmp_path_factory.mktemp("pair"), redis_server, "pair", "--concurrency=1")
        for _ in range(2)
    )
    mark, runs = one.folder / "mark", one.folder / "runs"

    with one, two, Router(one.connect(definitions=DOER)) as router, ThreadPoolExecutor(1) as pool:
        held = pool.submit(router.send, "do.hold", str(mark))
        busy = pid_in(mark)
        assert all(router.send("do.note", str(runs), deadline=30).ok for _ in range(6))
        mark.unlink()
        assert held.result().ok
        logs = one.log.read_text() + two.log.read_text()

    assert logs.count("] received") > 7
    assert (len(lines(runs)), str(busy) in lines(runs)) == (6, False)


def test_the_turn_of_a_call_that_has_gone_is_given_to_the_newest(redis_server, store, tmp_path):
    rig = CeleryRig(tmp_path, redis_server, "turns", "--concurrency=1", "--prefetch-multiplier=1")
    busy, older, newest = (tmp_path / name for name in ("busy", "older", "newest"))

    def tickets():
        return {key.decode().rpartition(":")[2] for key in store.keys("intentrouter:ticket:*")}

    def queued():
        """The waiting calls in the queue. Only a call's first message has its ticket as the id."""
        ids = {json.loads(each)["headers"]["id"] for each in store.lrange("turns", 0, -1)}
        return len(ids & tickets())

    with rig, Router(rig.connect(definitions=DOER)) as router, ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(router.send, "do.hold", str(busy))]
        pid_in(busy)
        leaver, others = Listener(), tickets()
        gone = threads.submit(router.route, IntentEnvelope.create("do.echo"), listener=leaver)
        eventually(lambda: tickets() - others)
        leaver.cancel()
        assert not gone.result().ok
        for count, mark in enumerate([older, newest], 1):
            calls.append(threads.submit(router.send, "do.hold", str(mark)))
            eventually(lambda count=count: queued() == count)
        busy.unlink()
        first = eventually(lambda: [mark for mark in (older, newest) if lines(mark)])
        for mark in (*first, *{older, newest}.difference(first)):
            pid_in(mark)
            mark.unlink()

    assert first == [newest]
    assert all(call.result().ok for call in calls)
    assert not older.exists()  # a second run would have written it again
    assert not newest.exists()


def test_calls_during_an_outage_leave_no_descriptor_to_the_cycle_collector():
    app = Celery(broker=f"redis://127.0.0.1:{free_port()}/0", set_as_current=False)

    with Router(celery_agents(app, definitions=DOER)) as router:
        before = descriptors()
        gc.disable()
        try:
            assert not any(router.send("do.echo").ok for _ in range(20))
            assert len(os.listdir("/dev/fd")) <= before
        finally:
            gc.enable()


def test_hosts_and_workers_follow_failover_urls(redis_installed, tmp_path, tmp_path_factory):
    first, second = (Redis(tmp_path_factory.mktemp("redis")) for _ in range(2))
    rig = CeleryRig(tmp_path, second, "failover", "--concurrency=1")
    rig.variables["RIG_BROKER"] = both = f"{first.url};{second.url}"
    rig.variables["RIG_SETTINGS"] = json.dumps({"result_backend": None})
    app = Celery(broker=both, set_as_current=False)

    with ExitStack() as stack:
        router = stack.enter_context(Router(celery_agents(app, queue="failover", definitions=DOER)))
        with first:
            assert router.send("do.echo", deadline=0.2).error.code == "AGENT_TIMEOUT"
        stack.enter_context(second)
        stack.enter_context(rig)
        stack.enter_context(first)  # it is back, but the worker stays where it is
        direct = stack.enter_context(Router(rig.connect(definitions=DOER)))

        assert direct.send("do.echo", 1).unwrap() == 1
        first.kill()
        assert router.send("do.echo", 2).unwrap() == 2


def test_a_worker_that_accepts_no_json_says_so(redis_server, tmp_path):
    rig = CeleryRig(tmp_path, redis_server, "choosy", "--pool=solo")
    rig.variables["RIG_SETTINGS"] = json.dumps({"accept_content": ["yaml"]})

    with rig, Router(rig.connect(definitions=DOER)) as router:
        error = router.send("do.echo").error

    assert "Add 'json' to accept_content" in error.message
    assert (error.retryable, error.details) == (False, {"sent": False})


def test_a_redis_user_without_our_keys_or_channels_is_told_which(redis_installed, tmp_path_factory):
    users = {"keyless": ["~celery*", "~_kombu*"], "mute": ["~*", "&/0.celery.pidbox"]}
    options = [
        word
        for name, rights in users.items()
        for word in ("--user", name, "on", ">pw", "+@all", "resetchannels", *rights)
    ]
    with Redis(tmp_path_factory.mktemp("redis"), *options) as server:
        keyless = Celery(broker=server.url.replace("//", "//keyless:pw@"), set_as_current=False)
        with pytest.raises(ConfigError, match=r"~intentrouter:\*"):
            celery_agents(keyless)

        rig = CeleryRig(tmp_path_factory.mktemp("worker"), server, "mute", "--pool=solo")
        rig.variables["RIG_BROKER"] = server.url.replace("//", "//mute:pw@")
        with rig, Router(rig.connect(definitions=DOER)) as router:
            error = router.send("do.echo").error

    assert "&intentrouter:*" in error.message
    assert (error.retryable, error.details) == (False, {"sent": False})


def test_a_database_that_redis_lacks_is_told_from_an_outage(redis_server):
    with pytest.raises(ConfigError, match="no database of that number"):
        celery_agents(Celery(broker=f"{redis_server.url[:-1]}99", set_as_current=False))


def test_a_broker_other_than_redis_is_refused():
    with pytest.raises(ConfigError, match="must be Redis"):
        celery_agents(Celery(broker="memory://", set_as_current=False))


def test_an_app_serves_one_router_made_by_a_function():
    app = Celery(broker="memory://", set_as_current=False)

    with pytest.raises(TypeError, match="must be a function"):
        serve_celery(app, Router())
    serve_celery(app, Router)
    with pytest.raises(ConfigError, match="twice"):
        serve_celery(app, Router)
