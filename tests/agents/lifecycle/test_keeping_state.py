"""State is saved where it can be, and its loss is never silent."""

import logging
import threading

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    LifecycleError,
    agent,
)


class Counter(BaseAgent):
    """A call lasts a moment, or, if the agent is deaf, until it is released."""

    definition = AgentDefinition("counter", [Capability("count", effects="repeatable")])

    def __init__(self, deaf=False):
        self.deaf, self.entered, self.released = deaf, threading.Event(), threading.Event()

    def handle_intent(self, env):
        self.call = self.context
        self.entered.set()
        self.released.wait(60 if self.deaf else 0.05)
        return AgentResponse.success()

    def on_pause(self):
        return {"saved": True}


def race(make_router, counter):
    quick = agent("count", name="quick", effects="none")(lambda env: counter.entered.wait())
    router = make_router(counter, quick)
    assert router.send("count", strategy="parallel").ok
    return router


def test_the_loser_of_a_race_gets_a_moment_to_end_and_save_its_state(make_router):
    router = race(make_router, Counter())

    router.close()

    assert router.checkpoints.load("counter") == {"saved": True}


def test_state_that_cannot_be_saved_is_warned_of(make_router, caplog):
    counter = Counter(deaf=True)
    router = race(make_router, counter)

    router.close(timeout=0)
    counter.released.set()

    assert router.checkpoints.load("counter") is None
    (record,) = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "'counter' is stopped without saving its state" in record.getMessage()


def test_an_unregistered_agent_cannot_overwrite_its_successors_checkpoint(make_router):
    old = Counter(deaf=True)
    router = race(make_router, old)
    router.unregister("counter")
    router.register(Counter())
    router.pause("counter")

    with pytest.raises(LifecycleError, match="unregistered"):
        old.call.checkpoint({"saved": "by the old one"})
    old.released.set()
    assert router.checkpoints.load("counter") == {"saved": True}
