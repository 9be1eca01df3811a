"""A checkpoint store that is down when the router starts."""

import sqlite3

import pytest

from intentrouter import AgentDefinition, AgentResponse, AgentState, IntentEnvelope, Router, agent


class Store:
    def __init__(self, fault):
        self.fault = fault
        self.states = {"a": {"n": 7}}
        self.before_load = lambda: None

    def load(self, name):
        self.before_load()
        if self.fault:
            raise self.fault
        return self.states.get(name)

    def save(self, name, state):
        self.states[name] = state

    def delete(self, name):
        self.states.pop(name, None)


class Plain:
    definition = AgentDefinition("plain", ["plain"])

    def handle_intent(self, env):
        return AgentResponse.success()


def test_an_agent_that_takes_no_state_starts_without_the_store():
    agents = [agent("function", name="function")(lambda env: None), Plain()]
    with Router(agents, checkpoints=Store(OSError()), strict=True) as router:
        assert router.send("function").ok
        assert router.send("plain").ok


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("fault", [OSError(28, "Full"), TimeoutError(), sqlite3.OperationalError()])
def test_an_agent_waits_for_the_store_and_then_starts_with_its_state(probe, caplog, fault, strict):
    one, store = probe(), Store(fault)
    with Router([one], checkpoints=store, strict=strict) as router:
        for _ in range(2):
            error = router.send("a").error
            assert (error.code, error.retryable) == ("AGENT_NOT_READY", True)
        assert [problem.message for problem in router.check()] == [error.message]
        assert caplog.text.count("starts once its store is back") == 1
        store.fault = None
        assert router.send("a", timeout=60).ok
        assert (one.events, router.check()) == (["start", "resume {'n': 7}"], [])


def test_a_direct_call_also_ends_the_wait(probe):
    one, store = probe(), Store(OSError())
    with Router([one], checkpoints=store):
        store.fault = None
        assert one.handle(IntentEnvelope.create("a")).ok


def test_an_agent_that_is_closed_while_it_waits_leaves_its_checkpoint_alone(probe):
    one, store = probe(on_pause=dict), Store(OSError())
    with Router([one], checkpoints=store):
        store.fault = None
    assert (store.states, one.events) == ({"a": {"n": 7}}, ["start", "stop SYSTEM_SHUTDOWN"])


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, TimeoutError])
def test_a_load_that_is_interrupted_is_tried_again(probe, interruption):
    one, store = probe(), Store(interruption())
    router = Router([one], checkpoints=store, propagate=[TimeoutError])
    with pytest.raises(interruption):
        router.send("a")
    store.fault = None
    with router:
        assert router.send("a").ok
    assert "resume {'n': 7}" in one.events


def test_a_checkpoint_that_turns_out_damaged_fails_the_agent(probe):
    one, store = probe(), Store(OSError())
    with Router([one], checkpoints=store) as router:
        store.fault = ValueError()
        error = router.send("a").error
        assert (one.state, error.retryable) == (AgentState.FAILED, False)
        assert "router.checkpoints.delete('a')" in error.message


def test_only_one_request_at_a_time_waits_for_a_slow_store(probe, hold, aside):
    one, store = probe(), Store(OSError())
    with Router([one], checkpoints=store) as router:
        store.fault, store.before_load = None, hold
        first = aside(router.send, "a")
        hold.reached()
        assert router.send("a").error.retryable
        hold.release()
        assert first().ok
    assert one.events.count("resume {'n': 7}") == 1
