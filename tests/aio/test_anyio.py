"""Agents and hosts that are built on anyio."""

import asyncio
from contextlib import AsyncExitStack

import anyio

from intentrouter import AgentDefinition, AgentResponse, Router, aio


class Client(aio.BaseAgent):
    """Holds a task group open from its start to its stop, as many clients do."""

    definition = AgentDefinition("client", ["ask"])
    stopped_as = None

    async def on_start(self):
        self.held = AsyncExitStack()
        self.group = await self.held.enter_async_context(anyio.create_task_group())
        self.group.start_soon(anyio.sleep_forever)

    async def on_stop(self, reason):
        await asyncio.sleep(0.01)
        self.group.cancel_scope.cancel()
        await self.held.aclose()
        self.stopped_as = aio.current_context().agent_id

    async def handle_intent(self, env):
        return AgentResponse.success("answer")


def test_on_stop_can_leave_what_on_start_entered():
    with Router([client := Client()]) as router:
        assert router.send("ask").ok

    assert client.stopped_as == client.id


async def test_a_host_that_anyio_cancels_still_stops_its_agents():
    client = Client()

    with anyio.CancelScope() as scope:
        async with aio.AsyncRouter(Router([client])):
            scope.cancel()
            await anyio.sleep_forever()

    assert scope.cancelled_caught
    assert client.stopped_as == client.id


async def test_an_agent_that_has_stopped_leaves_no_task_behind():
    before = asyncio.all_tasks()

    async with aio.AsyncRouter(Router([Client()])):
        assert asyncio.all_tasks() > before

    assert asyncio.all_tasks() == before


async def test_on_stop_runs_even_if_the_task_of_on_start_was_cancelled():
    class Plain(aio.BaseAgent):
        definition = AgentDefinition("plain", [])
        stopped = False

        async def on_start(self):
            self.task = asyncio.current_task()

        async def on_stop(self, reason):
            self.stopped = True

        async def handle_intent(self, env): ...

    async with aio.AsyncRouter(Router([plain := Plain()])):
        plain.task.cancel()

    assert plain.stopped
