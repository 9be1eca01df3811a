"""What holds for another router, over HTTP and Celery alike."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import remote_specimens as specimens
from remote_rigs import CeleryRig, HttpRig, Redis, eventually, lines, pid_in

from intentrouter import Router, agent


@pytest.fixture(params=["server", "worker", "redis"])
def outage(request, tmp_path, tmp_path_factory):
    """A peer, and the part of it that goes down. That part has not started."""
    if request.param == "server":
        rig = part = HttpRig(tmp_path)
    elif request.param == "worker":
        rig = part = CeleryRig(tmp_path, request.getfixturevalue("redis_server"), "fragile")
    else:
        request.getfixturevalue("redis_installed")
        part = Redis(tmp_path_factory.mktemp("redis"))
        rig = CeleryRig(tmp_path, part, "fragile")
    yield rig, part
    rig.kill()
    part.kill()


def test_a_host_lives_through_a_peer_that_is_down_comes_up_dies_and_returns(outage, tmp_path):
    rig, part = outage
    backup = agent("do.*", name="backup")(lambda env: "local")
    chain = {"target_agent": "doer", "fallback_agents": ["backup"]}
    mark = tmp_path / "mark"

    with Router([*rig.connect(), backup]) as router, ThreadPoolExecutor(1) as threads:
        assert router.send("do.echo", 1, **chain).payload == "local"

        part.start()
        if rig is not part:
            rig.start()
        eventually(lambda: router.send("do.echo", 1, **chain).payload == 1)

        call = threads.submit(router.send, "do.hold", str(mark), **chain)
        pid_in(mark)
        part.kill()
        error = call.result().attempts[0].error
        assert (error.code, error.details) == ("TRANSPORT_ERROR", {"sent": True, "transient": True})
        assert (error.may_have_run, error.retryable) == (True, False)
        assert call.result().metadata.decision_path == ("doer",)

        unsent = router.send("do.note", str(mark), target_agent="doer", deadline=0.2).error
        assert unsent.details == {"sent": False}

        mark = mark.rename(tmp_path / "runs")
        part.start()
        eventually(lambda: router.send("do.echo", 2, timeout=2, **chain).payload == 2)
        assert (len(lines(mark)), (tmp_path / "mark").exists()) == (1, False)


@pytest.mark.parametrize("outage", ["server", "worker"], indirect=True)
def test_a_sigterm_under_load_gives_only_answers_and_refusals_to_retry(outage, tmp_path):
    rig, runs, stop = outage[0], tmp_path / "runs", threading.Event()

    def keep_calling():
        responses = []
        while not stop.is_set():
            responses.append(router.send("do.work", {"log": str(runs), "seconds": 0.02}))
        return responses

    with rig, Router(rig.agents("doer", timeout=2)) as router, ThreadPoolExecutor(12) as threads:
        callers = [threads.submit(keep_calling) for _ in range(12)]
        try:
            eventually(lambda: len(lines(runs)) > 30)
            assert rig.terminate() == 0
        finally:
            stop.set()

    responses = [response for caller in callers for response in caller.result()]
    errors = [response.error for response in responses if response.error]
    assert {(each.retryable, each.details["sent"]) for each in errors} == {(True, False)}
    assert len(responses) - len(errors) == len(lines(runs))


def test_a_local_agent_ranks_first_and_a_prefix_keeps_the_names_apart(peer_rig):
    with Router([specimens.doer, *peer_rig.agents("doer", prefix="a-")]) as router:
        ranked = [each.agent for each in router.explain("do.echo").candidates]
        response = router.send("do.echo", 1, target_agent="a-doer")

    assert ranked == ["doer", "a-doer"]
    assert (response.payload, response.metadata.decision_path) == (1, ("a-doer",))


def test_the_peers_own_fallback_policy_does_not_run_other_agents(peer_rig):
    with Router(peer_rig.agents("sold_out")) as router:
        response = router.send("price")

    assert (response.error.message, response.total_usage.total_tokens) == ("Sold out.", 1)


def test_an_agent_that_the_peer_does_not_have_fails_one_attempt(peer_rig):
    ghost = agent("do.echo", name="ghost")(lambda env: None).definition

    with Router(peer_rig.connect(definitions=[ghost])) as router:
        error = router.send("do.echo").error

    assert (error.code, error.final) == ("ROUTING_ERROR", False)


def test_a_follow_up_that_json_cannot_hold_only_loses_its_payload(peer_rig):
    with Router(peer_rig.agents("doer")) as router:
        response = router.send("do.ask_for_set")

    (follow_up,) = response.follow_ups
    assert (response.payload, follow_up.metadata.agent, follow_up.payload) == (True, "setter", None)


def test_a_call_with_no_limit_of_its_own_has_the_transports(peer_rig, tmp_path):
    with Router(peer_rig.agents("doer", timeout=1)) as router:
        error = router.send("do.hold", str(tmp_path / "mark")).error
    (tmp_path / "mark").unlink(missing_ok=True)

    assert error.code == "AGENT_TIMEOUT"
    assert "timeout=1 seconds" in error.message


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"timeout": "1"},
        {"prefix": 1},
        {"include_secrets": 1},
        {"definitions": [specimens.doer]},
        {"definitions": specimens.doer.definition},
        {"converter": "remote_specimens:fraction_converter"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_wrong_option_is_refused_at_once(peer_rig, options):
    with pytest.raises((TypeError, ValueError), match="must be"):
        peer_rig.connect(**options)
