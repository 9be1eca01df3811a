import pytest

from intentrouter import (
    AgentState,
    LifecycleError,
    RegistrationError,
    Router,
    UnrecoverableError,
    hookimpl,
)


def test_resume_gets_what_pause_returned_and_repeats_are_harmless(probe):
    one = probe(on_pause=lambda: {"n": 1})
    with Router([one]) as router:
        router.pause("a")
        router.pause("a")
        assert router.checkpoints.load("a") == {"n": 1}
        router.resume("a")
        router.resume("a")
        assert one.events == ["start", "pause", "resume {'n': 1}"]
        assert router.send("a").ok


def test_on_pause_runs_once_new_calls_are_refused_and_the_rest_have_ended(
    probe, hold, aside, until
):
    one = probe(work=lambda env: env.payload and (hold(), one.context.is_stopping())[1])
    with Router([one]) as router:
        call = aside(router.send, "a", "hold")
        hold.reached()
        paused = aside(router.pause, "a")
        until(lambda: not router.send("a").ok)
        error = router.send("a").error
        assert (error.code, error.retryable) == ("AGENT_NOT_READY", True)
        assert one.events == ["start"]
        hold.release()
        paused()
        assert call().payload is False
        assert (one.state, one.events) == (AgentState.SUSPENDED, ["start", "pause"])


def test_a_pause_that_times_out_leaves_the_agent_serving(probe, hold, aside):
    one = probe(work=lambda env: env.payload and hold())
    with Router([one]) as router:
        call = aside(router.send, "a", "hold")
        hold.reached()
        with pytest.raises(LifecycleError, match="keeps serving"):
            router.pause("a", timeout=0.01)
        assert router.send("a").ok
        assert one.events == ["start"]
        hold.release()
        assert call().ok


def test_an_on_pause_that_raises_leaves_the_agent_serving(probe):
    cause = OSError("hunter2")
    one = probe(on_pause=cause)
    with Router([one]) as router:
        with pytest.raises(LifecycleError, match=r"on_pause raised OSError$") as caught:
            router.pause("a")
        assert caught.value.__cause__ is cause
        assert one.state is AgentState.READY
        assert router.send("a").ok


def test_an_on_resume_that_raises_fails_the_agent_and_keeps_the_checkpoint(probe, moves):
    one = probe(on_pause=lambda: {"n": 1}, on_resume=KeyError())
    with Router([one], plugins=[moves]) as router:
        router.pause("a")
        with pytest.raises(LifecycleError, match=r"router\.checkpoints\.delete\('a'\)"):
            router.resume("a")
        assert moves[-1] == ("a", "SUSPENDED", "FAILED")
        for action in (router.pause, router.resume):
            with pytest.raises(LifecycleError, match="failed for good"):
                action("a")
    assert router.checkpoints.load("a") == {"n": 1}
    assert one.events[-1] == "stop ERROR"


def test_an_agent_that_fails_while_a_pause_waits_is_not_checkpointed(probe, hold, aside, until):
    def work(env):
        if env.payload:
            hold()
            raise UnrecoverableError

    one = probe(work=work)
    with Router([one]) as router:
        aside(router.send, "a", "fail")
        hold.reached()
        paused = aside(router.pause, "a")
        until(lambda: not router.send("a").ok)
        hold.release()
        with pytest.raises(LifecycleError, match="failed for good"):
            paused()
        assert router.send("a").error.details["state"] == AgentState.FAILED
    assert "pause" not in one.events


def test_a_paused_agent_is_not_paused_again_at_close(probe):
    one = probe()
    with Router([one]) as router:
        router.pause("a")
    assert one.events == ["start", "pause", "stop SYSTEM_SHUTDOWN"]


@pytest.mark.parametrize("timeout", [None, 60])
def test_an_agent_cannot_be_paused_from_under_one_of_its_own_calls(probe, timeout):
    outer = probe("outer", work=lambda env: outer.emit_intent("inner", timeout=timeout).error)
    with Router([outer, probe("inner", work=lambda env: router.pause("outer"))]) as router:
        raised = router.send("outer").payload.exception
        assert isinstance(raised, LifecycleError)
        assert "one of its own calls" in str(raised)
        assert outer.state is AgentState.READY


def test_a_hook_on_a_follow_up_is_refused_a_pause_of_the_emitter_at_once(probe, aside):
    class Breaker:
        @hookimpl
        def intentrouter_admit(self, is_root):
            if not is_root:
                router.pause("a")

    one = probe(work=lambda env: one.emit_intent("b").error)
    with Router([one], plugins=[Breaker()]) as router:
        assert "one of its own calls" in str(aside(router.send, "a")().payload.exception)


def test_an_agent_can_pause_another(probe):
    with Router([probe("a", work=lambda env: router.pause("b")), probe("b")]) as router:
        assert router.send("a").ok
        assert router.agents["b"].state is AgentState.SUSPENDED


def test_a_call_that_a_pause_waits_for_can_call_resume(probe, hold, aside, until):
    one = probe(work=lambda env: env.payload and (hold(), router.resume("a")))
    with Router([one]) as router:
        call = aside(router.send, "a", "hold")
        hold.reached()
        paused = aside(router.pause, "a")
        until(lambda: not router.send("a").ok)
        hold.release()
        assert call().ok
        paused()


def test_pausing_needs_a_started_agent_of_that_name(probe):
    router = Router([probe("billing")])
    with pytest.raises(LifecycleError, match="has not started"):
        router.pause("billing")
    with pytest.raises(RegistrationError, match="Did you mean 'billing'"):
        router.pause("biling")
    with router:
        assert router.send("billing").ok
