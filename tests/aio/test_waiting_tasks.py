import asyncio
import threading
from contextlib import suppress

from intentrouter import IntentEnvelope, Router, agent, aio

GO = IntentEnvelope.create("go")


async def test_tasks_that_share_a_stream_get_each_event_once_and_all_end():
    both_wait = asyncio.Event()

    @aio.agent("go")
    async def count(env, context):
        await both_wait.wait()
        for number in range(20):
            await context.publish(number)
            await asyncio.sleep(0)

    async def read():
        return [event.data async for event in stream]

    async with aio.AsyncRouter(Router([count])) as router, router.stream(GO) as stream:
        readers = asyncio.gather(read(), read())
        await asyncio.sleep(0)
        both_wait.set()
        first, second = await asyncio.wait_for(readers, 20)

    assert sorted(first + second) == list(range(20))


async def test_publishes_that_are_given_up_keep_their_order_and_take_one_thread():
    tried, more_threads = asyncio.Event(), []

    @aio.agent("go")
    async def impatient(env, context):
        before = threading.active_count()
        for number in range(560):
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await context.publish(number)
        more_threads.append(threading.active_count() - before)
        tried.set()
        await context.publish("last")

    async with aio.AsyncRouter(Router([impatient])) as router, router.stream(GO) as stream:
        await tried.wait()
        events = [event.data async for event in stream]

    assert more_threads[0] <= 1
    assert events == [*range(513), "last"]


async def test_an_aborted_coroutine_cleans_up_while_its_follow_up_hangs():
    released, cleaned_up = threading.Event(), asyncio.Event()

    @agent("hang")
    def hang(env, context):
        context.publish("hanging")
        released.wait(60)

    @aio.agent("go")
    async def emitter(env, context):
        try:
            await context.emit_intent("hang")
        finally:
            cleaned_up.set()

    async with aio.AsyncRouter(Router([emitter, hang])) as router:
        async with router.stream(GO) as stream:
            await anext(stream)
        try:
            await asyncio.wait_for(cleaned_up.wait(), 20)
        finally:
            released.set()
