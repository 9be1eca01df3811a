import asyncio
import os
import subprocess
import sys
from itertools import pairwise

import pytest

from intentrouter import IntentEnvelope, Router, agent, aio

pytestmark = pytest.mark.whole_project

KEY = {"Idempotency-Key": "r-17"}


def link(number):
    @agent(f"step.{number}", name=f"a{number}")
    def plain(env, context):
        return context.emit_intent(f"step.{number + 1}").unwrap() + 1

    @aio.agent(f"step.{number}", name=f"a{number}", timeout=60)
    async def awaiting(env, context):
        return (await context.emit_intent(f"step.{number + 1}")).unwrap() + 1

    return awaiting if number % 2 else plain


async def test_both_kinds_emit_to_each_other_ten_deep_with_spans_nested_and_the_journal_whole(
    tmp_path,
):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from intentrouter_journal import Journal
    from intentrouter_otel import Telemetry

    exporter, provider, path = InMemorySpanExporter(), TracerProvider(), tmp_path / "journal.db"
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("host")

    @aio.agent("step.10")
    async def a10(env):
        with tracer.start_as_current_span("provider"):
            return 0

    router = Router([*map(link, range(10)), a10], plugins=[Telemetry(provider), Journal(path)])
    async with aio.AsyncRouter(router) as awaited:
        with tracer.start_as_current_span("host"):
            assert (await awaited.send("step.0")).payload == 10

    spans = exporter.get_finished_spans()
    assert len(spans) == 2 * 11 + 2
    assert all(inner.parent.span_id == outer.context.span_id for inner, outer in pairwise(spans))
    show = [sys.executable, "-m", "intentrouter", "journal", "show", "@1", "--db", path]
    shown = [line.split() for line in subprocess.check_output(show, text=True).splitlines()]
    assert [words[2:5] for words in shown if words[1:2] == ["->"]] == [
        [f"a{number}", "[once]", "ok"] for number in range(11)
    ]


@pytest.mark.parametrize("at_once", [False, True])
async def test_an_async_agent_asks_a_person_and_goes_on_in_a_new_router(tmp_path, at_once):
    from intentrouter_durable import Durable

    ran = []

    @aio.agent("step")
    async def step(env):
        ran.append(env.payload)
        return env.payload

    @aio.agent("refund", timeout=60)
    async def refund(env, context):
        emits = [context.emit_intent("step", name) for name in ("a", "b")]
        done = await asyncio.gather(*emits) if at_once else [await each for each in emits]
        approved = await context.emit_intent("human.ask", "Refund?")
        paid = await context.emit_intent("step", "pay")
        return [each.unwrap() for each in (*done, approved, paid)]

    def start():
        durable = Durable(tmp_path / "state.db")
        return durable, aio.AsyncRouter(Router([refund, step], plugins=[durable], strict=True))

    async with start()[1] as router:
        assert (await router.send("refund", headers=KEY)).error.code == "REQUEST_WAITING"

    durable, router = start()
    async with router:
        [question] = await asyncio.to_thread(durable.questions)
        answered = await asyncio.to_thread(durable.answer, question.id, True)
        again = await router.send("refund", headers=KEY)

    assert answered.payload == again.payload == ["a", "b", True, "pay"]
    assert sorted(ran) == ["a", "b", "pay"]


def test_an_async_agent_asks_two_people_at_once(make_router, tmp_path):
    from intentrouter_durable import Durable

    @aio.agent("sign")
    async def sign(env, context):
        asked = [context.emit_intent("human.ask", who) for who in ("legal", "finance")]
        return [each.unwrap() for each in await asyncio.gather(*asked)]

    durable = Durable(tmp_path / "state.db")
    response = make_router(sign, plugins=[durable], strict=True).send("sign", headers=KEY)

    for _ in range(2):
        assert response.error.code == "REQUEST_WAITING"
        question = durable.questions()[0]
        response = durable.answer(question.id, f"{question.payload} agrees")
    assert response.unwrap() == ["legal agrees", "finance agrees"]


async def test_a_durable_request_that_was_cancelled_goes_on_from_its_finished_steps(tmp_path):
    from intentrouter_durable import Durable

    ran = []

    @aio.agent("step")
    async def step(env, context):
        ran.append(env.payload)
        if ran == ["first", "second"]:
            await context.publish("hanging")
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                return "cut short"
        return env.payload

    @aio.agent("go")
    async def both(env, context):
        return [(await context.emit_intent("step", each)).unwrap() for each in ("first", "second")]

    plugins, envelope = [Durable(tmp_path / "state.db")], IntentEnvelope.create("go", headers=KEY)
    # With one turn, the second request waits until the first has wholly ended.
    async with aio.AsyncRouter(Router([both, step], plugins=plugins), max_requests=1) as router:
        async with router.stream(envelope) as stream:
            await anext(stream)

        assert (await router.send("go", headers=KEY)).unwrap() == ["first", "second"]
    assert ran == ["first", "second", "second"]


CHILD = """
import asyncio, os
from intentrouter import AgentDefinition, AgentResponse, aio

@aio.agent("far", timeout=60)
async def function(env, context):
    found = await asyncio.gather(*(context.emit_intent("near", n) for n in (1, 2)))
    found.append(await context.emit_intent("near", 3))
    await context.publish(os.getpid())
    return [each.unwrap() for each in found]

class Class(aio.BaseAgent):
    definition = AgentDefinition("far", ["far"])

    async def on_start(self):
        self.loop = asyncio.get_running_loop()

    async def handle_intent(self, env):
        assert self.loop is asyncio.get_running_loop()
        return AgentResponse.success(await function(env, self.context))
"""


@pytest.mark.parametrize("name", ["function", "Class"])
def test_a_child_process_takes_an_async_agent(make_router, tmp_path, monkeypatch, name):
    from intentrouter_remote import ProcessAgent

    (tmp_path / "far_away.py").write_text(CHILD)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "far_away", raising=False)
    near = agent("near", name="near")(lambda env: env.payload * 10)
    router = make_router(ProcessAgent(f"far_away:{name}"), near, strict=True)

    with router.stream(IntentEnvelope.create("far")) as stream:
        [event] = stream

    assert event.data != os.getpid()
    assert stream.response.unwrap() == [10, 20, 30]
