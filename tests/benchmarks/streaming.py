"""Crossing between sync and async code, and streaming, beside the usual ways to do each."""

import asyncio
import os
from contextlib import ExitStack
from typing import TypedDict

import peers
from anyio.from_thread import start_blocking_portal
from asgiref.sync import async_to_sync
from rounds import best_of, report

from intentrouter import IntentEnvelope, Router, agent, aio

PAYLOAD = peers.PAYLOAD
BATCH = 100
EVENTS = 2000


async def echo(env):
    return env.payload


def sends(cleanup, handler):
    router = cleanup.enter_context(Router([handler]))
    return lambda: router.send("job", PAYLOAD).payload == PAYLOAD


def calling_an_async_agent(cleanup):
    """The peers bridge inside a plain agent, so that each case pays for the same route."""
    portal, bridged = cleanup.enter_context(start_blocking_portal()), async_to_sync(echo)
    handlers = {
        "ours": aio.agent("job")(echo),
        "asgiref": agent("job", name="echo")(lambda env: bridged(env)),
        "anyio": agent("job", name="echo")(lambda env: portal.call(echo, env)),
    }
    best = best_of({name: sends(cleanup, each) for name, each in handlers.items()}, calls=300)
    for peer in ("asgiref", "anyio"):
        report(f"A sync call of an async agent / {peer}", best["ours"], best[peer], at_most=1)


def on_a_loop(cleanup, handler):
    runner = cleanup.enter_context(asyncio.Runner())
    router = runner.run(aio.AsyncRouter(Router([handler])).__aenter__())
    cleanup.callback(lambda: runner.run(router.close()))
    return runner, router


def awaited_sends(cleanup, handler):
    runner, router = on_a_loop(cleanup, handler)

    async def batch():
        return all([(await router.send("job", PAYLOAD)).payload == PAYLOAD for _ in range(BATCH)])

    return lambda: runner.run(batch())


def awaiting_a_route(cleanup):
    cases = {
        "a plain": awaited_sends(cleanup, agent("job", name="echo")(lambda env: env.payload)),
        "an async": awaited_sends(cleanup, aio.agent("job")(echo)),
        "autogen": peers.autogen(cleanup, BATCH),
    }
    best = {name: time / BATCH for name, time in best_of(cases, calls=3).items()}
    for kind in ("a plain", "an async"):
        report(f"An awaited route, {kind} agent / autogen", best[kind], best["autogen"], at_most=1)


def langgraph_streams(cleanup):
    """One node that writes to the custom stream, read with `stream` and with `astream`."""
    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.config import get_stream_writer
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        count: int

    def write(state):
        writer = get_stream_writer()
        for number in range(state["count"]):
            writer(number)
        return state

    async def write_async(state):
        return write(state)

    def graph_of(node):
        return StateGraph(State).add_node("write", node).add_edge(START, "write").compile()

    plain, awaited, start = graph_of(write), graph_of(write_async), {"count": EVENTS}
    runner = cleanup.enter_context(asyncio.Runner())

    async def read():
        return [each async for each in awaited.astream(start, stream_mode="custom")]

    return lambda: list(plain.stream(start, stream_mode="custom")), lambda: runner.run(read())


def our_streams(cleanup):
    @agent("job")
    def publish(env, context):
        for number in range(EVENTS):
            context.publish(number)

    @aio.agent("job")
    async def publish_async(env, context):
        for number in range(EVENTS):
            await context.publish(number)

    plain = cleanup.enter_context(Router([publish]))
    runner, awaited = on_a_loop(cleanup, publish_async)

    def read():
        with plain.stream(IntentEnvelope.create("job")) as stream:
            return [event.data for event in stream]

    async def read_async():
        async with awaited.stream(IntentEnvelope.create("job")) as stream:
            return [event.data async for event in stream]

    return read, lambda: runner.run(read_async())


def streaming_events(cleanup):
    expected = list(range(EVENTS))
    pairs = zip(("sync", "async"), our_streams(cleanup), langgraph_streams(cleanup), strict=True)
    for kind, *reads in pairs:
        cases = {at: lambda read=read: read() == expected for at, read in enumerate(reads)}
        ours, other = (time / EVENTS for time in best_of(cases, calls=1).values())
        report(f"An event, {kind} / LangGraph", ours, other, at_most=0.5)


def main():
    for part in (calling_an_async_agent, awaiting_a_route, streaming_events):
        with ExitStack() as cleanup:
            part(cleanup)
