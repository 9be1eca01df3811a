import asyncio
import threading
from contextvars import ContextVar

import pytest

from intentrouter import (
    AgentDefinition,
    AgentInitializationError,
    AgentResponse,
    IntentEnvelope,
    LifecycleError,
    Router,
    RoutingOptions,
    agent,
    aio,
    current_context,
    hookimpl,
)

GO = IntentEnvelope.create("go")


def async_router(*agents, max_requests=512, **arguments):
    return aio.AsyncRouter(Router(agents, **arguments), max_requests=max_requests)


@aio.agent("loop")
async def which_loop(env):
    return asyncio.get_running_loop()


class Gate(aio.BaseAgent):
    definition = AgentDefinition("gate", ["go"])

    def __init__(self):
        self.entered, self.open, self.left = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def handle_intent(self, env):
        self.entered.set()
        try:
            await self.context.publish("waiting")
            await self.open.wait()
        finally:
            self.left.set()
        return AgentResponse.success(self.context.time_left())


async def test_async_agents_run_on_the_hosts_loop_and_plain_ones_off_it():
    user = ContextVar("user")
    user.set("ada")
    plain = agent("go", name="plain")(lambda env: (user.get(), threading.current_thread().name))

    async with async_router(which_loop, plain) as router:
        assert (await router.send("loop")).payload is asyncio.get_running_loop()
        assert (await router.route(GO)).payload == ("ada", "intentrouter-worker")

    assert (await router.send("loop")).error.code == "CANCELLED"


async def test_a_router_whose_agents_have_a_loop_keeps_it():
    plain = Router([which_loop])
    first = plain.send("loop").payload

    async with aio.AsyncRouter(plain) as router:
        assert (await router.send("loop")).payload is first


async def test_cancelling_the_awaiting_task_aborts_the_request_through_a_plain_emitter():
    gate = Gate()
    emitter = agent("top", name="top")(lambda env, context: context.emit_intent("go"))

    async with async_router(emitter, gate) as router:
        task = asyncio.create_task(router.send("top"))
        await gate.entered.wait()
        task.cancel()
        await gate.left.wait()

    assert task.cancelled()


async def test_further_requests_wait_their_turn_within_their_deadline():
    gate, routed = Gate(), []

    class Observer:
        @hookimpl
        def intentrouter_routed(self, response):
            routed.append(response.error and response.error.code)

    routes = {"loop": RoutingOptions(deadline=0.05)}
    async with async_router(
        gate, which_loop, max_requests=1, routes=routes, plugins=[Observer()]
    ) as router:
        first = asyncio.create_task(router.route(GO))
        await gate.entered.wait()
        patient = asyncio.create_task(router.send("go", deadline=100))
        assert (await router.send("go", deadline=0.05)).error.code == "DEADLINE_EXCEEDED"
        assert (await router.send("loop")).error.code == "DEADLINE_EXCEEDED"
        gate.open.set()

        assert (await first).ok
        assert (await patient).payload < 99.91
    assert routed == ["DEADLINE_EXCEEDED"] * 2 + [None] * 2


async def test_a_cancelled_request_keeps_its_turn_until_its_thread_is_done():
    entered, release = threading.Event(), threading.Event()
    deaf = agent("go", name="deaf")(lambda env: entered.set() or release.wait(20))

    async with async_router(deaf, which_loop, max_requests=1) as router:
        task = asyncio.create_task(router.route(GO))
        await asyncio.to_thread(entered.wait, 20)
        task.cancel()
        assert (await router.send("loop", deadline=0.05)).error.code == "DEADLINE_EXCEEDED"
        release.set()

        assert (await router.send("loop")).ok


async def test_an_agents_requests_take_no_turn_and_are_follow_ups():
    @aio.agent("go")
    async def nested(env):
        await router.send("loop")
        async with router.stream(IntentEnvelope.create("loop")) as stream:
            return [event async for event in stream]

    async with async_router(nested, which_loop, max_requests=1) as router:
        assert [each.ok for each in (await router.route(GO)).follow_ups] == [True, True]


@pytest.mark.parametrize("strategy", ["direct", "fallback", "broadcast", "gather", "parallel"])
@pytest.mark.parametrize("intent", ["loop", "timed"])
async def test_a_blocking_route_on_the_loops_thread_fails_with_the_remedy(strategy, intent):
    timed = agent("timed", name="timed", timeout=60)(lambda env, ctx: ctx.emit_intent("loop"))

    async with async_router(which_loop, timed) as router:
        response = router.router.send(intent, strategy=strategy)

    assert "await aio.AsyncRouter's" in response.error.message


async def test_other_blocking_calls_on_the_loops_thread_fail_with_the_remedy():
    @aio.agent("go")
    async def blocking(env):
        return current_context().emit_intent("loop", strategy="gather")

    async with async_router(which_loop, blocking) as router:
        with router.router.stream(IntentEnvelope.create("loop")) as stream:
            list(stream)

        assert "await aio.AsyncRouter's" in stream.response.error.message
        assert "await aio.AsyncRouter's" in (await router.route(GO)).error.message


async def test_a_blocking_publish_fails_where_it_would_hang_its_own_reader():
    @aio.agent("go")
    async def blocking(env):
        for number in range(1000):
            current_context().publish(number)

    async with async_router(blocking) as router, router.stream(GO) as stream:
        assert len([event async for event in stream]) == 512

    assert "aio.current_context()" in str(stream.response.error.exception)


@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_a_stream_gives_every_event_in_order(kind):
    @agent("plain")
    def plain(env, context):
        for number in range(2000):
            context.publish(number)

    @aio.agent("async")
    async def awaiting(env, context):
        for number in range(2000):
            await context.publish(number)

    async with (
        async_router(plain, awaiting) as router,
        router.stream(IntentEnvelope.create(kind)) as stream,
    ):
        assert [event.data async for event in stream] == list(range(2000))

    assert stream.response.ok


async def test_leaving_a_stream_cancels_the_coroutine():
    gate = Gate()

    async with async_router(gate) as router:
        async with router.stream(GO) as stream:
            assert (await anext(stream)).data == "waiting"
        await gate.left.wait()

        assert stream.response.error.code == "CANCELLED"
        with pytest.raises(LifecycleError, match="entered once"):
            await stream.__aenter__()
        with pytest.raises(LifecycleError, match="Enter the stream first"):
            await anext(router.stream(GO))


async def test_an_async_publishers_timeout_under_a_slow_reader_is_the_callers():
    ended, loop = asyncio.Queue(), asyncio.get_running_loop()

    class Observer:
        @hookimpl
        def intentrouter_attempted(self, attempt, response):
            loop.call_soon_threadsafe(ended.put_nowait, (response.error.code, attempt.timeout_from))

    @aio.agent("go", timeout=1)
    async def flood(env, context):
        while True:
            await context.publish("x")

    async with async_router(flood, plugins=[Observer()]) as router, router.stream(GO) as stream:
        assert await ended.get() == ("AGENT_TIMEOUT", "caller")
        assert len([event async for event in stream]) == 512


async def test_agents_can_be_added_paused_and_removed_from_the_loop():
    class Counter(aio.BaseAgent):
        definition = AgentDefinition("counter", ["go"])
        calls = 0

        async def on_start(self):
            self.loop = (await router.send("loop")).payload

        async def handle_intent(self, env):
            self.calls += 1
            return AgentResponse.success(self.calls)

        async def on_pause(self):
            return {"calls": self.calls}

        def on_resume(self, state):
            self.calls = state["calls"] + 10

    async with async_router(which_loop) as router:
        await router.register(counter := Counter())
        await router.route(GO)
        await router.pause("counter")
        assert (await router.route(GO)).error.code == "AGENT_NOT_READY"
        await router.resume("counter")
        assert (await router.route(GO)).payload == 12
        await router.unregister("counter")

    assert (counter.state, counter.loop) == ("terminated", asyncio.get_running_loop())


async def test_a_failed_start_is_raised_and_the_agent_is_stopped():
    class Broken(Gate):
        async def on_start(self):
            raise KeyError

        async def on_stop(self, reason):
            self.reason = reason

    with pytest.raises(AgentInitializationError, match="on_start raised KeyError"):
        await async_router(broken := Broken(), strict=True).__aenter__()

    assert broken.reason == "error"


async def test_close_cancels_the_coroutines_that_outlast_its_timeout():
    gate = Gate()

    async with async_router(gate) as router:
        task = asyncio.create_task(router.route(GO))
        await gate.entered.wait()
        await router.close(timeout=0)

        assert (await task).error.code == "CANCELLED"
        await gate.left.wait()
