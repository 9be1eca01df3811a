"""Nothing grows, and nothing is left. CANCELLED_STREAMS=10000 makes the long run."""

import asyncio
import gc
import os
import subprocess
import sys
import threading

import pytest

from intentrouter import IntentEnvelope, Router, agent, aio

STREAMS = int(os.environ.get("CANCELLED_STREAMS", "300"))
GO = IntentEnvelope.create("go")


@aio.agent("talk", timeout=100)
async def talker(env, context):
    await context.publish("first")
    await asyncio.Event().wait()


@agent("go")
def emitter(env, context):
    return context.emit_intent("talk")


def descriptors():
    gc.collect()
    return len(os.listdir("/dev/fd"))


def threads_left(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
    return set(threading.enumerate()) - before


def test_cancelled_streams_leave_no_thread_task_or_descriptor():
    @aio.agent("tasks")
    async def tasks(env):
        others = asyncio.all_tasks() - {asyncio.current_task()}
        return others and (await asyncio.wait(others, timeout=20))[1]

    threads, files = set(threading.enumerate()), descriptors()
    with Router([emitter, talker, tasks]) as router:
        router.send("tasks")
        with_loop = set(threading.enumerate())
        for _ in range(STREAMS):
            with router.stream(GO) as stream:
                next(stream)
            assert stream.response.error.code == "CANCELLED"
        assert not router.send("tasks").unwrap()
        assert not threads_left(with_loop)

    assert not threads_left(threads)
    assert descriptors() <= files


async def test_cancelled_async_streams_leave_no_thread_task_or_descriptor():
    threads, files, tasks = set(threading.enumerate()), descriptors(), asyncio.all_tasks()

    async def cancel_some():
        for _ in range(STREAMS // 10):
            async with router.stream(GO) as stream:
                await anext(stream)
            assert stream.response.error.code == "CANCELLED"

    async with aio.AsyncRouter(Router([emitter, talker]), max_requests=10) as router:
        await asyncio.gather(*(cancel_some() for _ in range(10)))
        assert len(set(threading.enumerate()) - threads) <= 10

    assert asyncio.all_tasks() == tasks
    assert not threads_left(threads)
    assert descriptors() <= files


def test_a_reader_that_never_reads_is_left_at_most_512_events(make_router):
    held = threading.Event()

    @aio.agent("go", timeout=1)
    async def flood(env, context):
        try:
            while True:
                await context.publish("more")
        finally:
            held.set()

    with make_router(flood).stream(GO) as stream:
        assert held.wait(20)
        assert 0 < len(list(stream)) <= 512


def test_a_router_that_nobody_closes_gives_up_its_loop():
    threads = set(threading.enumerate())

    @aio.agent("go")
    async def quiet(env):
        return None

    assert Router([quiet]).route(GO).ok
    gc.collect()

    assert not threads_left(threads)


def test_an_agent_that_closes_its_own_router_still_answers_and_the_loop_then_ends():
    @aio.agent("go")
    async def closer(env):
        await aio.AsyncRouter(router).close()
        return "closed"

    threads, router = set(threading.enumerate()), Router([closer])

    assert router.route(GO).payload == "closed"
    assert not threads_left(threads)


@pytest.mark.parametrize("ending", ["", "router.close(timeout=0)"])
def test_the_interpreter_exits_with_an_open_stream_and_a_waiting_coroutine(ending):
    script = f"""
import asyncio
from intentrouter import IntentEnvelope, Router, aio

@aio.agent("go")
async def endless(env, context):
    while True:
        await context.publish("x")

router = Router([endless])
next(router.stream(IntentEnvelope.create("go")).__enter__())
{ending}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=25)

    assert (done.returncode, done.stderr) == (0, b"")
