import subprocess
import sys
import textwrap
import threading
from queue import SimpleQueue

import pytest

from intentrouter import AgentDefinition, AgentResponse, BaseAgent, Capability


class Hung(BaseAgent):
    """Answers only when it is woken."""

    def __init__(self, name, intent, **fields):
        super().__init__(AgentDefinition(name, [Capability(intent, effects="none")], **fields))
        self.awake = threading.Event()
        self.hooks = []
        self._contexts = SimpleQueue()

    def handle_intent(self, env):
        self._contexts.put(self.context)
        self.awake.wait(60)
        return AgentResponse.success("late")

    def entered(self):
        """Waits for the next call to arrive, and gives its context."""
        return self._contexts.get(timeout=15)

    def on_pause(self):
        self.hooks.append("pause")

    def on_stop(self, reason):
        self.hooks.append(reason)


@pytest.fixture
def hung():
    made = []

    def make(name="hung", intent="job", **fields):
        made.append(Hung(name, intent, **fields))
        return made[-1]

    yield make
    for each in made:
        each.awake.set()


@pytest.fixture
def run_script():
    """Runs code in a new interpreter, which must exit by itself, and gives the lines printed."""

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=25)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run
