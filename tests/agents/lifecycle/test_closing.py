import pytest

from intentrouter import AgentState, LifecycleError, Router, hookimpl

CLEAN = ["start", "pause", "stop SYSTEM_SHUTDOWN"]


def test_closing_twice_stops_each_agent_once(probe):
    one = probe()
    with Router([one]) as router:
        router.close()
    router.unregister("a")
    assert one.events == CLEAN


def test_a_router_that_never_started_runs_no_hook(probe):
    one = probe()
    Router([one]).close()
    assert (one.state, one.events) == (AgentState.TERMINATED, [])


def test_a_closed_router_takes_nothing_new(probe):
    with Router([probe()]) as router:
        pass
    error = router.send("a").error
    assert (error.code, error.final) == ("CANCELLED", True)
    for action in (router.start, lambda: router.register(probe("b"))):
        with pytest.raises(LifecycleError, match="closed"):
            action()
    for action in (router.pause, router.resume):
        with pytest.raises(LifecycleError, match="has stopped"):
            action("a")


def test_close_lets_requests_in_flight_finish_with_their_follow_ups(probe, hold, aside, until):
    def work(env):
        hold()
        return outer.emit_intent("inner").ok, router.send("inner", timeout=60).ok

    outer, inner = probe("outer", work=work), probe("inner")
    router = Router([outer, inner])
    call = aside(router.send, "outer")
    hold.reached()
    assert not inner.context.is_stopping()
    closed = aside(router.close)
    until(inner.context.is_stopping)
    assert router.send("inner").error.code == "CANCELLED"
    assert outer.events == inner.events == ["start"]
    hold.release()
    closed()
    assert call().payload == (True, True)
    assert outer.events == inner.events == CLEAN


def test_a_long_call_sees_the_close_and_saves_its_partial_work(probe, aside, until):
    def work(env):
        until(batch.context.is_stopping)
        batch.context.checkpoint({"done": 3})
        return "interrupted"

    batch = probe(work=work, effects="once")
    router = Router([batch])
    call = aside(router.send, "a")
    until(lambda: batch.state is AgentState.PROCESSING)
    router.close()
    assert call().payload == "interrupted"
    assert router.checkpoints.load("a") == {"done": 3}


def test_only_the_agent_whose_call_outlasts_the_close_stops_for_timeout(probe, hold, aside):
    stuck, idle = probe("stuck", work=hold), probe("idle")
    router = Router([stuck, idle])
    call = aside(router.send, "stuck")
    hold.reached()
    router.close(timeout=0.01)
    aside(router.close)()  # nothing is left to wait for
    assert stuck.events == ["start", "stop TIMEOUT"]
    assert idle.events == CLEAN
    hold.release()
    assert call().ok
    assert stuck.state is AgentState.TERMINATED


def test_hooks_that_raise_at_close_are_logged_and_every_agent_stops(probe, caplog):
    agents = [probe("a"), probe("b", on_pause=OSError("one"), on_stop=OSError("two"))]
    with Router(agents):
        pass
    assert [(each.state, each.events) for each in agents] == [(AgentState.TERMINATED, CLEAN)] * 2
    assert "OSError: one" in caplog.text
    assert "OSError: two" in caplog.text


@pytest.mark.parametrize("hook", ["on_pause", "on_stop"])
def test_a_close_interrupted_in_a_hook_can_be_finished(probe, hook):
    agents = [probe("a"), probe("b", **{hook: KeyboardInterrupt()})]
    router = Router(agents)
    router.start()
    with pytest.raises(KeyboardInterrupt):
        router.close()
    router.close()
    assert [(each.state, each.events) for each in agents] == [(AgentState.TERMINATED, CLEAN)] * 2


def test_a_second_close_returns_only_when_the_agents_have_stopped(probe, hold, aside):
    one = probe(on_stop=hold)
    router = Router([one])
    router.start()
    first = aside(router.close)
    hold.reached()
    second = aside(lambda: (router.close(), one.state)[1])
    hold.release()
    first()
    assert second() is AgentState.TERMINATED
    assert one.events == CLEAN


def test_plugins_shut_down_once_after_the_agents(probe, journal):
    class Flusher:
        @hookimpl
        def intentrouter_shutdown(self, router):
            journal.append("flush")
            router.close()

    with Router([probe()], plugins=[Flusher()]) as router:
        router.close()
    assert journal[-2:] == ["a stop SYSTEM_SHUTDOWN", "flush"]


@pytest.mark.parametrize("timeout", [None, 60])
def test_an_agent_can_close_its_own_router(probe, aside, timeout):
    one = probe(work=lambda env: router.close())
    router = Router([one])
    assert aside(router.send, "a", timeout=timeout)().ok
    assert one.events == CLEAN


def test_a_plugins_hook_can_close_the_router(probe, aside):
    class LastOrders:
        @hookimpl
        def intentrouter_routed(self):
            router.close()

    one = probe()
    router = Router([one], plugins=[LastOrders()])
    assert aside(router.send, "a")().ok
    assert one.events == CLEAN


def test_a_call_that_a_close_waits_for_can_close_too(probe, aside, until):
    one = probe(work=lambda env: (until(one.context.is_stopping), router.close()), effects="once")
    router = Router([one])
    call = aside(router.send, "a")
    until(lambda: one.state is AgentState.PROCESSING)
    aside(router.close)()
    assert call().ok
    assert one.events == CLEAN


def test_an_on_stop_that_a_close_waits_for_can_close_too(probe, aside, until):
    other = probe("other")
    one = probe(on_stop=lambda reason: (until(lambda: other.events == CLEAN), router.close()))
    router = Router([one, other])
    router.start()
    unregistered = aside(router.unregister, "a")
    until(lambda: one.events[-1] == "stop REQUESTED")
    aside(router.close)()
    unregistered()
    assert one.state is AgentState.TERMINATED


def test_close_keeps_its_timeout_while_a_pause_waits_for_a_hung_call(probe, hold, aside, until):
    one = probe(work=lambda env: env.payload and hold())
    router = Router([one])
    aside(router.send, "a", "hang")
    hold.reached()
    paused = aside(router.pause, "a")
    until(lambda: not router.send("a").ok)
    aside(router.close, timeout=0)()
    with pytest.raises(LifecycleError, match="is stopping"):
        paused()
    assert one.events == ["start", "stop TIMEOUT"]


def test_close_keeps_its_timeout_while_unregister_waits_for_a_hung_call(probe, hold, aside, until):
    one = probe(work=hold)
    router = Router([one])
    aside(router.send, "a")
    hold.reached()
    unregistered = aside(router.unregister, "a")
    until(lambda: one.state is AgentState.TERMINATING)
    aside(router.close, timeout=0)()
    assert one.events == ["start", "stop TIMEOUT"]
    unregistered()


@pytest.mark.parametrize(("timeout", "kind"), [(-1, ValueError), ("1", TypeError)])
def test_a_wrong_timeout_closes_nothing(probe, timeout, kind):
    with Router([probe()]) as router:
        with pytest.raises(kind, match="timeout"):
            router.close(timeout)
        assert router.send("a").ok
