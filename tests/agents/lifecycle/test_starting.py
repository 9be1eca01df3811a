import pytest

from intentrouter import (
    AgentInitializationError,
    AgentState,
    LifecycleError,
    Router,
    current_context,
)


def test_agents_start_once_in_order_and_stop_in_reverse(probe, journal):
    router = Router([probe("b"), probe("a")])
    assert journal == []
    router.start()
    router.start()
    router.register(probe("c"))
    router.close()
    assert [entry for entry in journal if "pause" not in entry] == [
        *(f"{name} start" for name in "bac"),
        *(f"{name} stop SYSTEM_SHUTDOWN" for name in "cab"),
    ]


def test_an_agent_registered_by_on_start_stops_in_its_starting_place(probe, journal):
    router = Router([probe("a", on_start=lambda: router.register(probe("c"))), probe("b")])
    with router:
        assert journal == ["a start", "c start", "b start"]
    assert [entry[0] for entry in journal if "stop" in entry] == ["b", "c", "a"]


def test_without_strict_a_failed_start_fails_that_agent_alone(probe, moves, caplog):
    broken = probe(on_start=OSError("hunter2"))
    with Router([broken, probe("b")], plugins=[moves], strict=False) as router:
        assert router.send("b").ok
        error = router.send("a").error
        assert error.code == "AGENT_NOT_READY"
        assert error.message == "Agent 'a' has failed for good: on_start raised OSError."
        assert [problem.message for problem in router.check()] == [error.message]
    assert broken.state is AgentState.FAILED
    assert broken.events == ["start", "stop ERROR"]
    assert moves[0] == ("a", "INITIALIZING", "FAILED")
    assert "OSError: hunter2" in caplog.text


def test_debug_adds_the_text_of_a_hooks_exception(probe):
    with Router([probe(on_start=OSError("no disk"))], debug=True, strict=False) as router:
        assert "OSError: no disk" in router.send("a").error.message


def test_a_strict_router_raises_and_stops_what_it_had_started(probe, journal):
    cause = OSError()
    router = Router([probe("a"), probe("b", on_start=cause), probe("c")], strict=True)
    with pytest.raises(AgentInitializationError, match="'b'") as caught:
        router.start()
    assert caught.value.__cause__ is cause
    assert journal == ["a start", "b start", "b stop ERROR", "a pause", "a stop SYSTEM_SHUTDOWN"]
    assert "on_start raised" in router.send("a").error.message


def test_a_strict_failure_in_the_first_route_is_a_response(probe):
    router = Router([probe("a"), probe("b", on_start=OSError())], strict=True)
    error = router.send("a").error
    assert error.code == "AGENT_NOT_READY"
    assert isinstance(error.exception, AgentInitializationError)
    assert "on_start raised" in router.send("a").error.message


def test_no_thread_gets_past_a_strict_failure(probe, hold, aside):
    def fail():
        hold()
        raise OSError

    later = probe("later")
    router = Router([probe("a"), probe("b", on_start=fail), later], strict=True)
    calls = [aside(router.send, "a") for _ in range(8)]
    hold.reached()
    hold.release()
    assert not any(call().ok for call in calls)
    assert later.events == []


def test_a_strict_router_refuses_a_late_agent_that_fails_and_goes_on(probe):
    broken = probe("b", on_start=OSError())
    with Router([probe("a")], strict=True) as router:
        with pytest.raises(AgentInitializationError):
            router.register(broken)
        assert list(router.agents) == ["a"]
        assert broken.events == ["start", "stop ERROR"]
        assert router.send("a").ok


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_start_is_taken_up_by_the_next(probe, journal, kind):
    router = Router([probe("a"), probe("b", on_start=kind()), probe("c")], propagate=[TimeoutError])
    with pytest.raises(kind):
        router.start()
    with router:
        assert journal == ["a start", "b start", "c start"]
        assert [router.send(name).ok for name in "abc"] == [True, False, True]


def test_a_with_block_that_is_interrupted_on_entry_stops_the_agents(probe, journal):
    router = Router([probe("a"), probe("b", on_start=KeyboardInterrupt())])
    with pytest.raises(KeyboardInterrupt), router:
        pass
    assert journal[-3:] == ["b stop ERROR", "a pause", "a stop SYSTEM_SHUTDOWN"]


@pytest.mark.parametrize("strategy", ["direct", "gather"])
def test_on_start_can_use_the_agents_that_started_before_it(probe, aside, strategy):
    seen = []
    router = Router(
        [
            probe("store", work=lambda env: 42),
            probe("front", work=lambda env: router.send("store").unwrap()),
            probe(on_start=lambda: seen.append(router.send("front", strategy=strategy).payload)),
        ]
    )
    aside(router.start)()
    router.close()
    assert seen == [42]


def test_a_hook_is_no_part_of_the_call_that_set_it_off(probe):
    seen = []

    def look():
        seen.append((current_context().agent_id, current_context().time_left()))

    late = probe("late", on_start=look)
    with Router([probe(work=lambda env: router.register(late))]) as router:
        assert router.send("a", deadline=60).ok
    assert seen == [(late.id, None)]


def test_a_slow_on_start_is_told_of_a_close_and_never_serves_or_checkpoints(probe, aside, until):
    slow = probe("slow", on_start=lambda: until(slow.context.is_stopping))
    later = probe("later")
    router = Router([slow, later])
    started = aside(router.start)
    until(lambda: slow.events)
    aside(router.close)()
    with pytest.raises(LifecycleError, match="closed"):
        started()
    assert slow.events == ["start", "stop SYSTEM_SHUTDOWN"]
    assert later.events == []


def test_a_slow_late_start_holds_up_no_request(probe, hold, aside):
    with Router([probe("a")]) as router:
        registered = aside(router.register, probe("slow", on_start=hold))
        hold.reached()
        assert aside(router.send, "a")().ok
        hold.release()
        registered()
        assert router.send("slow").ok
