import asyncio

from intentrouter import IntentEnvelope, Router, aio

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
