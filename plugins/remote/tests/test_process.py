import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from unittest.mock import Mock

import pytest
import remote_specimens as specimens
from remote_rigs import PATIENCE, environment, eventually, is_running, lines, pid_in

from intentrouter import (
    AgentState,
    ConfigError,
    IntentContext,
    LifecycleError,
    Router,
    agent,
    hookimpl,
)
from intentrouter_remote import ProcessAgent


def moved(name, **options):
    return ProcessAgent(f"remote_specimens:{name}", **options)


@pytest.fixture
def diary(tmp_path):
    return tmp_path / "diary"


@pytest.fixture
def counter(diary):
    config = {"agents": {"counter": {"config": {"diary": str(diary)}}}}
    router = Router([moved("Counter")], config=config)
    yield router
    router.close()


@pytest.fixture(scope="module")
def host():
    def grant(feature, context):
        return feature == context.tenant_id

    config = {"agents": {"doer": {"config": {"team": "core"}}}}
    doer = moved("doer", services="remote_specimens:services")
    with Router([doer], config=config, has_feature=grant) as router:
        yield router


def hooks(diary):
    return [line.partition(" ")[2] for line in lines(diary)]


def pid_of(router):
    return router.send("do.look").unwrap()["pid"]


def run_script(tmp_path, text):
    (tmp_path / "script.py").write_text(
        "from intentrouter import Router, agent\nfrom intentrouter_remote import ProcessAgent\n"
        + text
    )
    return subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_lifecycle_hooks_run_in_the_child_as_they_would_here(counter, diary):
    counter.checkpoints.save("counter", {"count": 10})

    assert counter.send("count").payload == 11
    counter.send("count", "raise")
    counter.pause("counter")
    assert counter.checkpoints.load("counter") == {"count": 12}
    counter.resume("counter")
    counter.send("count")
    counter.close()

    assert hooks(diary) == [
        *("start", "resume 10", "error KeyError", "pause", "resume 12"),
        *("pause", "stop system_shutdown"),
    ]
    assert counter.checkpoints.load("counter") == {"count": 13}
    (pid,) = {int(line.split()[0]) for line in lines(diary)}
    assert pid != os.getpid()
    assert not is_running(pid)


def test_on_stop_gets_the_hosts_reason(counter, diary):
    counter.start()
    counter.unregister("counter", reason="completed")

    assert hooks(diary) == ["start", "stop completed"]


@pytest.mark.parametrize("hook", ["start", "resume"])
def test_an_agent_that_cannot_start_is_failed(counter, diary, hook, caplog):
    diary.with_name(f"fail-{hook}").touch()
    counter.checkpoints.save("counter", {"count": 1})

    assert counter.send("count").error.code == "AGENT_NOT_READY"
    counter.close()

    assert f"RuntimeError: {hook}" in caplog.text
    assert hooks(diary)[-1] == "stop error"
    assert hooks(diary).count("start") == 1


def test_an_agent_that_cannot_pause_keeps_serving(counter, diary):
    counter.start()
    diary.with_name("fail-pause").touch()

    with pytest.raises(LifecycleError, match="on_pause raised"):
        counter.pause("counter")
    assert counter.send("count").payload == 1


@pytest.mark.parametrize(
    "target", ["remote_specimens:Counter", "remote_specimens:make_counter", "remote_async:Sleeper"]
)
def test_an_agent_with_on_pause_is_refused_several_workers(target):
    with pytest.raises(ValueError, match=r"would overwrite the others'\. Use workers=1"):
        ProcessAgent(target, workers=2)


def test_one_of_several_workers_cannot_overwrite_the_checkpoint(caplog):
    with Router([moved("saver", workers=2)]) as router:
        router.checkpoints.save("saver", {"count": 7})
        assert not router.send("save").ok
        eventually(lambda: "Use workers=1" in caplog.text)

    assert router.checkpoints.load("saver") == {"count": 7}


def test_after_a_crash_it_restarts_from_its_last_checkpoint(counter):
    assert [counter.send("count", each).payload for each in ("", "save", "")] == [1, 2, 3]

    error = counter.send("count", "exit").error

    assert (error.code, error.details) == ("TRANSPORT_ERROR", {"sent": True, "transient": True})
    assert not error.retryable
    assert "status 3" in error.message
    assert counter.send("count").payload == 3


def test_only_a_child_that_takes_state_waits_for_a_store_that_is_down(diary):
    store = Mock(spec=["load", "save", "delete"], **{"load.side_effect": OSError})
    agents = [ProcessAgent("remote_typed:echo"), moved("Counter")]
    config = {"agents": {"counter": {"config": {"diary": str(diary)}}}}
    with Router(agents, checkpoints=store, config=config) as router:
        assert router.send("echo", 1).payload == 1
        assert router.send("count").error.code == "AGENT_NOT_READY"

        store.load.side_effect = lambda name: None
        router.pause("echo")
        router.resume("echo")
        assert [router.send(intent, 1).payload for intent in ("echo", "count")] == [1, 1]


def test_while_restarts_fail_callers_are_told_and_later_it_recovers(counter, diary, caplog):
    counter.start()
    diary.with_name("fail-start").touch()
    counter.send("count", "exit")

    error = counter.send("count").error
    diary.with_name("fail-start").unlink()

    assert (error.code, error.details) == ("TRANSPORT_ERROR", {"sent": False})
    assert eventually(lambda: counter.send("count").payload) == 1
    assert "Replacing a child: its process does not start" in caplog.text


def test_a_replacement_that_hangs_in_its_start_is_replaced(counter, diary):
    counter.start()
    diary.with_name("hang-start").touch()
    counter.send("count", "exit")

    error = counter.send("count").error
    counter.load_plugins(["remote"])
    (problem,) = counter.check()
    diary.with_name("hang-start").unlink()

    assert error.details == {"sent": False}
    assert "seconds in its import or on_start" in error.message
    assert (problem.kind, "on_start" in problem.message) == ("missing_child", True)
    assert eventually(lambda: counter.send("count").payload) == 1
    assert counter.check() == []


@pytest.mark.parametrize("starts", [1, 2], ids=["first", "replacement"])
def test_a_close_does_not_wait_for_a_start_that_hangs(counter, diary, starts, monkeypatch):
    monkeypatch.setattr("intentrouter_remote._process.pool._SPARE_START_SECONDS", 600)
    monkeypatch.setattr("intentrouter_remote._process.child._STOP_SECONDS", 600)
    if starts == 2:
        counter.start()
    diary.with_name("hang-start").touch()

    with ThreadPoolExecutor(2) as threads:
        threads.submit(counter.send, "count", "exit")
        eventually(lambda: hooks(diary).count("start") == starts)
        threads.submit(counter.close, 0).result(PATIENCE)

    assert not is_running(int(lines(diary)[-1].split()[0]))


def test_a_call_in_flight_sees_that_the_router_is_closing(counter, diary):
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(counter.send, "count", "linger")
        eventually(lambda: "linger" in hooks(diary))
        counter.close(timeout=PATIENCE)

    assert call.result().payload == 1
    assert hooks(diary) == ["start", "linger", "pause", "stop system_shutdown"]
    assert counter.checkpoints.load("counter") == {"count": 1}


def test_killing_the_child_in_mid_call_falls_back_and_service_resumes(tmp_path):
    agents = [moved("doer"), agent("do.hold", name="backup")(lambda env: "local")]
    chain = {"target_agent": "doer", "fallback_agents": ["backup"]}

    with Router(agents, config=specimens.REPEATABLE_DOER) as host, ThreadPoolExecutor(1) as threads:
        call = threads.submit(host.send, "do.hold", str(tmp_path / "mark"), **chain)
        os.kill(pid_in(tmp_path / "mark"), signal.SIGKILL)

        assert call.result().payload == "local"
        assert pid_of(host) != pid_in(tmp_path / "mark")

    assert "signal 9. The call may have run." in call.result().attempts[0].error.message
    assert len(lines(tmp_path / "mark")) == 1


def test_a_child_that_died_while_idle_costs_no_call(host):
    pid = pid_of(host)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pid}") and not is_running(pid))

    assert pid_of(host) != pid


@pytest.mark.parametrize("deed", ["do.hog", "do.shell_out"])
def test_a_timeout_kills_the_child_and_what_it_started(host, tmp_path, deed):
    pid = pid_of(host)

    assert host.send(deed, str(tmp_path / "mark"), timeout=1).error.code == "AGENT_TIMEOUT"
    assert pid_of(host) != pid
    eventually(lambda: not is_running(pid_in(tmp_path / "mark")))


def test_the_definitions_own_timeout_kills_the_child(caplog):
    with Router([moved("dawdler")]) as router:
        assert router.send("slow").error.code == "AGENT_TIMEOUT"
        eventually(lambda: "its process was killed" in caplog.text)


def test_a_caller_waits_within_its_time_and_does_not_harm_the_busy_child(host, tmp_path):
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(host.send, "do.hold", str(tmp_path / "mark"))
        pid_in(tmp_path / "mark")
        error = host.send("do.note", str(tmp_path / "ran"), deadline=0.3).error
        (tmp_path / "mark").unlink()

    assert (error.code, error.details) == ("AGENT_TIMEOUT", {"sent": False})
    assert call.result().payload == "released"
    assert host.send("do.echo").ok
    assert not (tmp_path / "ran").exists()


def test_two_workers_run_two_calls_at_once(tmp_path):
    marks = [tmp_path / "one", tmp_path / "two"]

    with Router([moved("doer", workers=2)]) as router, ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(router.send, "do.hold", str(mark)) for mark in marks]
        pids = {pid_in(mark) for mark in marks}
        for mark in marks:
            mark.unlink()

    assert len(pids) == 2
    assert [call.result().payload for call in calls] == ["released"] * 2


def test_follow_ups_run_on_the_callers_thread_with_its_services_secrets_and_hooks():
    admitted = []

    class Gate:
        @hookimpl
        def intentrouter_admit(self, envelope, is_root):
            admitted.append((envelope.intent.name, is_root))

    @agent("inner", context_scope="full")
    def inner(env, context):
        return [threading.get_ident(), context.service("db"), env.context.baggage["api_key"]]

    context = IntentContext(baggage={"api_key": "k"})
    with Router([moved("doer"), inner], plugins=[Gate()]) as router:
        response = router.send("do.emit", ["inner"], context=context, services={"db": "mine"})

    assert response.payload == [threading.get_ident(), "mine", "k"]
    assert admitted == [("do.emit", True), ("inner", False)]


def test_follow_ups_from_the_agents_own_threads_run_at_once(host):
    both = threading.Barrier(2, timeout=PATIENCE)
    host.register(agent("meet", name="meet")(lambda env: both.wait() * 0 + env.payload))

    response = host.send("do.fan_out")

    assert (response.payload, len(response.follow_ups)) == ([1, 2], 2)


def test_a_follow_up_that_json_cannot_hold_fails_by_itself(host):
    assert host.send("do.emit_set").payload == "TRANSPORT_ERROR"


def test_an_agent_that_needs_its_own_only_worker_is_busy_not_stuck(host):
    response = host.send("do.emit", ["do.echo"])

    assert response.error.cause.code == "AGENT_BUSY"
    assert "Raise workers" in response.error.message


def test_two_agents_that_wait_for_each_other_are_not_stuck():
    both, arrivals = threading.Barrier(2, timeout=PATIENCE), iter([True, True])

    @agent("gate")
    def gate(env, context):
        if not next(arrivals, False):
            return "through"
        both.wait()
        return context.emit_intent("relay", target_agent=env.payload).unwrap()

    with Router([moved("left"), moved("right"), gate]) as router, ThreadPoolExecutor(2) as threads:
        sides = threads.map(lambda name: router.send("relay", target_agent=name), ["left", "right"])
        codes = {each.error.code for response in sides for each in response.failures}

    assert codes == {"AGENT_BUSY", "FOLLOW_UP_FAILED"}


def test_two_children_that_emit_to_each_other_stop_at_the_hop_limit():
    with Router([moved("ping", workers=2), moved("pong")], max_hops=3) as router:
        response = router.send("ping")

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert [each.metadata.agent for each in response.walk()] == ["ping", "pong", "ping", None]


def test_the_child_has_the_hosts_config_and_its_own_services(host):
    assert host.send("do.settings").payload == [{"team": "core"}, f"opened by {pid_of(host)}"]


def test_the_parent_answers_has_feature(host):
    context = IntentContext(tenant_id="gold")

    answers = [host.send("do.feature", each, context=context).payload for each in ("gold", "tin")]

    assert answers == [True, False]


def test_a_typed_output_arrives_as_its_type():
    with Router([moved("orderer")], has_feature=specimens.grant_shop) as router:
        assert router.send("order", specimens.Order(2)).payload == specimens.Order(4)


def test_both_ends_use_the_named_converter():
    halver = moved("halver", converter="remote_specimens:fraction_converter")

    with Router([halver], converter=specimens.fraction_converter()) as router:
        assert router.send("halve", Fraction(1, 3)).payload == Fraction(1, 6)


def test_an_unrecoverable_error_fails_the_agent_for_good():
    with Router([moved("doer")]) as router:
        assert router.send("do.break_down").error.code == "INTERNAL_AGENT_ERROR"
        assert router.agents["doer"].state is AgentState.FAILED


def test_the_childs_log_records_reach_the_parents_handlers(caplog):
    caplog.set_level(logging.INFO, "intentrouter")

    with Router([moved("doer")]) as router:
        response = router.send("do.log", "100%s")

    (record,) = [each for each in caplog.records if each.getMessage() == "Got 100%s"]
    assert (record.name, record.trace_id) == (
        "intentrouter.agents.doer",
        response.metadata.trace_id,
    )


def test_a_script_needs_no_guard_and_an_agents_print_does_no_harm(tmp_path):
    text = """
router = Router([ProcessAgent("remote_specimens:doer")])
print(repr(router.send("do.chatter").payload), router.send("do.look").payload["pid"])
"""
    with run_script(tmp_path, text) as script:
        out, err = script.communicate(timeout=PATIENCE)

    heard, pid = out.split()
    assert (script.returncode, heard) == (0, "''")
    assert err.startswith("done 0 null")
    eventually(lambda: not is_running(int(pid)))


def test_a_script_that_names_itself_does_not_breed(tmp_path):
    text = """
echo = agent("echo", name="echo")(lambda env: 1)
with Router([ProcessAgent("script:echo")], strict=True):
    pass
"""
    with run_script(tmp_path, text) as script:
        _, err = script.communicate(timeout=PATIENCE)

    assert script.returncode == 1
    assert 'under `if __name__ == "__main__":`' in err


@pytest.mark.parametrize("deed", ["do.hold", "do.hog", "do.shell_out"])
def test_neither_a_child_nor_what_it_started_outlives_a_killed_parent(tmp_path, deed):
    text = f'Router([ProcessAgent("remote_specimens:doer")]).send("{deed}", "mark")'

    with run_script(tmp_path, text) as script:
        child = pid_in(tmp_path / "mark")
        script.kill()

    eventually(lambda: not is_running(child))


def test_a_fork_of_a_killed_parent_does_not_keep_its_children_alive(tmp_path):
    text = """
import os, time
router = Router([ProcessAgent("remote_specimens:doer")])
router.start()
if not os.fork():
    while os.path.exists("script.py"):
        time.sleep(0.01)
    os._exit(0)
router.send("do.shell_out", "mark")
"""
    with run_script(tmp_path, text) as script:
        started = pid_in(tmp_path / "mark")
        script.kill()

    try:
        eventually(lambda: not is_running(started))
    finally:
        (tmp_path / "script.py").unlink()


def test_a_child_outlives_the_thread_that_started_the_router():
    router = Router([moved("doer")])
    with ThreadPoolExecutor(1) as threads:
        pid = threads.submit(pid_of, router).result()

    with router:
        assert pid_of(router) == pid


def test_a_fork_gets_children_of_its_own(tmp_path):
    text = """
import os
router = Router([ProcessAgent("remote_specimens:doer")])
def report():
    print(router.send("do.look").payload["pid"], flush=True)
report()
if fork := os.fork():
    os.waitpid(fork, 0)
report()
router.close()
"""
    with run_script(tmp_path, text) as script:
        before, in_fork, after = script.communicate(timeout=PATIENCE)[0].split()

    assert before == after != in_fork


@pytest.mark.parametrize(
    ("target", "options", "kind", "text"),
    [
        (specimens.doer, {}, TypeError, "module:attr"),
        ("remote_specimens.doer", {}, ValueError, "module:attr"),
        ("__main__:doer", {}, ValueError, "Move doer into a module"),
        ("remote_specimens:dooer", {}, ConfigError, "Cannot import"),
        ("no_such_module:doer", {}, ConfigError, "sys.path"),
        ("remote_specimens:HELPERS", {}, TypeError, "is not an agent"),
        ("remote_specimens:look", {}, TypeError, "is not an agent"),
        ("remote_specimens:doer", {"workers": 0}, ValueError, "at least 1"),
        ("remote_specimens:doer", {"services": {}}, TypeError, "module:attr"),
        ("remote_specimens:doer", {"converter": "os:sep"}, TypeError, "make_converter"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(target, options, kind, text):
    with pytest.raises(kind, match=text):
        ProcessAgent(target, **options)
