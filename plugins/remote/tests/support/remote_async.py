"""Async agents for a child process."""

import asyncio
import os

from remote_specimens import note

from intentrouter import AgentDefinition, AgentResponse, aio


@aio.agent("chat", timeout=60, emits=["price", "halt"])
async def chat(env, context):
    await context.publish("one")
    alone = await context.emit_intent(env.payload)
    both = await asyncio.gather(context.emit_intent("price"), context.emit_intent("price"))
    await context.publish("two")
    return [each.unwrap() for each in (alone, *both)]


class Sleeper(aio.BaseAgent):
    definition = AgentDefinition("sleeper", ["sleep"])
    calls = 0

    async def on_start(self):
        self.loop = asyncio.get_running_loop()

    async def on_pause(self):
        return {"calls": self.calls}

    async def on_resume(self, state):
        self.calls = state["calls"]

    async def handle_intent(self, env):
        self.calls += 1
        if env.payload:
            try:
                await self.context.publish("asleep")
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                note(env.payload, "cancelled")
                raise
        same_loop = self.loop is asyncio.get_running_loop()
        return AgentResponse.success([os.getpid(), self.calls, same_loop])
