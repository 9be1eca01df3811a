import os
import subprocess
import sys

import pytest

SCRIPT = """
import asyncio, os, sys, warnings
from intentrouter import AgentDefinition, AgentResponse, Router, aio

warnings.filterwarnings("ignore", "This process .* is multi-threaded")

class Counter(aio.BaseAgent):
    definition = AgentDefinition("counter", ["count"])

    async def on_start(self):
        self.loop, self.count = asyncio.get_running_loop(), 0
        print("start")

    async def on_resume(self, state):
        self.count = state["count"]

    async def on_stop(self, reason):
        print("stop")

    async def handle_intent(self, env):
        assert self.loop is asyncio.get_running_loop()
        self.count += 1
        await self.context.checkpoint({"count": self.count})
        return AgentResponse.success(self.count)

with Router([Counter()], strict=True) as router:
    print(router.send("count").unwrap())
    for calls in (2, 0):
        if os.fork() == 0:
            for _ in range(calls):
                print(router.send("count").unwrap())
            sys.exit()
        os.wait()
    print(router.send("count").unwrap())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_an_agent_again_and_stops_only_what_it_started():
    command = [sys.executable, "-u", "-c", SCRIPT]

    done = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert done.stdout.split() == ["start", "1", "start", "2", "3", "stop", "2", "stop"]
    assert done.stderr == ""
