import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    AgentState,
    IntentEnvelope,
    Router,
    UnrecoverableError,
    current_context,
)


def test_a_whole_life_passes_through_the_states_in_order(probe, moves):
    one = probe(work=lambda env: one.state)
    router = Router([one], plugins=[moves])
    assert one.state is AgentState.INITIALIZING
    with router:
        assert [router.send("a").payload for _ in range(3)] == [AgentState.PROCESSING] * 3
        assert one.state is AgentState.READY
        router.pause("a")
        assert one.state is AgentState.SUSPENDED
        router.resume("a")
    assert one.state is AgentState.TERMINATED
    assert one.events == ["start", "pause", "resume {}", "pause", "stop SYSTEM_SHUTDOWN"]
    assert moves == [
        ("a", "INITIALIZING", "READY"),
        ("a", "READY", "SUSPENDED"),
        ("a", "SUSPENDED", "READY"),
        ("a", "READY", "TERMINATING"),
        ("a", "TERMINATING", "TERMINATED"),
    ]


def test_an_agent_is_waiting_only_while_all_its_calls_wait_on_follow_ups(probe, hold, aside):
    def work(env):
        if not env.payload:
            return hold()
        return outer.emit_intent("inner").payload, outer.state

    outer, inner = probe("outer", work=work), probe("inner", work=lambda env: outer.state)
    with Router([outer, inner]) as router:
        assert router.send("outer", "emit").payload == (AgentState.WAITING, AgentState.PROCESSING)
        other = aside(router.send, "outer")
        hold.reached()
        assert router.send("outer", "emit").payload[0] is AgentState.PROCESSING
        hold.release()
        assert other().ok


def test_a_waiting_agent_takes_calls(probe):
    one = probe(work=lambda env: "inner" if env.payload else one.emit_intent("a", "x").unwrap())
    with Router([one]) as router:
        assert router.send("a").payload == "inner"


def test_an_agent_that_is_not_serving_says_why_and_does_no_work(probe):
    worked = []
    one, envelope = probe(work=worked.append), IntentEnvelope.create("a")
    errors = [one.handle(envelope).error]
    router = Router([one])
    errors.append(one.handle(envelope).error)
    with router:
        router.pause("a")
        errors.append(router.route(envelope).error)
    errors.append(one.handle(envelope).error)

    assert not worked
    assert {error.code for error in errors} == {"AGENT_NOT_READY"}
    assert [error.retryable for error in errors] == [False, True, True, False]
    remedies = ["Router([agent])", "Start its router", "router.resume('a')", "has stopped"]
    for error, remedy in zip(errors, remedies, strict=True):
        assert remedy in error.message


def test_an_exception_fails_the_call_tells_on_error_and_leaves_the_agent_ready(probe):
    seen, boom = [], ValueError("hunter2")
    one = probe(work=boom, on_error=lambda error, env: seen.append((error, env.payload)))
    with Router([one]) as router:
        error = router.send("a", {"n": 1}).error
        assert (error.code, error.exception) == ("INTERNAL_AGENT_ERROR", boom)
        assert error.message == "Agent 'a' raised ValueError"
        assert seen == [(boom, {"n": 1})]
        assert one.state is AgentState.READY
        del one.behaviour["work"]
        assert router.send("a").ok


def test_the_first_error_stands_when_on_error_raises(probe, caplog):
    first, second = ValueError(), KeyError()
    one = probe(work=first, on_error=second)
    with Router([one]) as router:
        assert router.send("a").error.exception is first
        assert one.state is AgentState.READY
    assert {record.exc_info[1] for record in caplog.records} == {first, second}


def test_an_unrecoverable_error_fails_the_agent_for_good(probe, moves):
    one = probe(work=UnrecoverableError())
    with Router([one, probe("backup")], plugins=[moves]) as router:
        assert router.send("a").error.code == "INTERNAL_AGENT_ERROR"
        refusal = router.send("a").error
        assert (refusal.code, refusal.retryable) == ("AGENT_NOT_READY", False)
        assert "Register a new instance" in refusal.message
        assert [problem.kind for problem in router.check()] == ["failed_agent"]
        assert router.send("backup").ok
    assert one.state is AgentState.FAILED
    assert one.events == ["start", "error", "stop ERROR"]
    assert [move[1:] for move in moves if move[0] == "a"][1:] == [("PROCESSING", "FAILED")]


def test_an_agent_that_is_being_stopped_does_not_turn_failed(probe, hold, aside, until):
    def work(env):
        hold()
        raise UnrecoverableError

    one = probe(work=work)
    with Router([one]) as router:
        call = aside(router.send, "a")
        hold.reached()
        unregistered = aside(router.unregister, "a")
        until(lambda: one.state is AgentState.TERMINATING)
        hold.release()
        assert call().error.code == "INTERNAL_AGENT_ERROR"
        unregistered()
    assert one.state is AgentState.TERMINATED


@pytest.mark.parametrize("limit", [1, 3])
def test_max_concurrency_turns_further_calls_away_until_one_ends(probe, hold, aside, limit):
    with Router([probe(work=hold, fields={"max_concurrency": limit})]) as router:
        calls = [aside(router.send, "a") for _ in range(limit)]
        for _ in calls:
            hold.reached()
        error = router.send("a").error
        assert (error.code, error.retryable) == ("AGENT_BUSY", True)
        hold.release()
        assert all(call().ok for call in calls)
        assert router.send("a").ok


def test_an_agent_limited_to_one_call_that_emits_to_itself_is_busy_not_stuck(probe):
    one = probe(work=lambda env: one.emit_intent("a").error.code)
    with Router([one], config={"agents": {"a": {"max_concurrency": 1}}}) as router:
        assert router.send("a").payload == "AGENT_BUSY"


def test_a_call_that_raises_gives_its_place_back(probe):
    with Router([probe(work=KeyboardInterrupt(), fields={"max_concurrency": 1})]) as router:
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                router.send("a")


def test_a_plain_object_gets_the_hooks_that_it_has_with_its_context():
    seen = []

    class Plain:
        definition = AgentDefinition("plain", ["plain"])

        def handle_intent(self, env):
            return AgentResponse.success()

        def on_start(self):
            seen.append(current_context().agent_id)

        def on_stop(self, reason):
            seen.append(current_context().agent_id)

    with Router([Plain()]) as router:
        router.pause("plain")
        router.resume("plain")
        assert router.send("plain").ok
    assert seen == [router.agents["plain"].id] * 2
