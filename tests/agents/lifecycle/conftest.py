import threading
import time
from concurrent.futures import Future

import pytest

from intentrouter import AgentDefinition, AgentResponse, BaseAgent, Capability, hookimpl

PATIENCE = 15  # only a hang takes this long; it is less than the router's own 30 seconds


class Probe(BaseAgent):
    """Serves the intent of its own name, and notes each hook that runs.

    A keyword named as a hook, or `work`, gives what happens there: a function of the hook's
    arguments, or an exception to raise.
    """

    def __init__(self, name, journal, *, fields=None, effects=None, **behaviour):
        super().__init__(
            AgentDefinition(name, [Capability(name, effects=effects)], **(fields or {}))
        )
        self.behaviour = behaviour
        self.journal = journal
        self.events = []

    def act(self, step, *args):
        action = self.behaviour.get(step)
        if isinstance(action, BaseException):
            raise action
        return action and action(*args)

    def note(self, event):
        self.events.append(event)
        self.journal.append(f"{self.definition.name} {event}")

    def handle_intent(self, env):
        return AgentResponse.success(self.act("work", env))

    def on_start(self):
        self.note("start")
        self.act("on_start")

    def on_pause(self):
        self.note("pause")
        return self.act("on_pause")

    def on_resume(self, state):
        self.note(f"resume {state}")
        self.act("on_resume", state)

    def on_error(self, error, env):
        self.note("error")
        self.act("on_error", error, env)

    def on_stop(self, reason):
        self.note(f"stop {reason.name}")
        self.act("on_stop", reason)


class Hold:
    """Keeps whoever calls it waiting, until released."""

    def __init__(self):
        self._arrivals = threading.Semaphore(0)
        self._released = threading.Event()
        self.release = self._released.set

    def __call__(self, *_):
        self._arrivals.release()
        assert self._released.wait(4 * PATIENCE)

    def reached(self):
        assert self._arrivals.acquire(timeout=PATIENCE)


class Moves(list):
    """A plugin that lists every change of state."""

    @hookimpl
    def intentrouter_state_changed(self, definition, old, new):
        self.append((definition.name, old.name, new.name))


@pytest.fixture
def journal():
    """What happened to all the test's probes, in order."""
    return []


@pytest.fixture
def probe(journal):
    return lambda name="a", **behaviour: Probe(name, journal, **behaviour)


@pytest.fixture
def hold():
    hold = Hold()
    yield hold
    hold.release()


@pytest.fixture
def moves():
    return Moves()


@pytest.fixture
def aside(hold):
    """Starts a function on another thread. What it returns waits for the result."""
    threads = []

    def start(function, *args, **kwargs):
        future = Future()

        def run():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threads.append(thread := threading.Thread(target=run, daemon=True))
        thread.start()
        return lambda: future.result(PATIENCE)

    yield start
    hold.release()
    for thread in threads:  # or they would log into the next test
        thread.join(PATIENCE)


@pytest.fixture
def until():
    """Waits for a condition that has no event of its own."""

    def wait(condition):
        limit = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < limit, "the condition never came true"
            time.sleep(0.001)

    return wait
