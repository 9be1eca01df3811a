"""The application under load: `intentrouter serve --app host:router`, with every plugin on."""

import asyncio
import gc
import logging
import os
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta

import httpx2
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    Intent,
    Router,
    TokenUsage,
    agent,
    aio,
)
from intentrouter_durable import Durable, DurableError, sleep, wait_for

KEY, SECOND = "Idempotency-Key", timedelta(seconds=1)
http = httpx2.Client(base_url=os.environ["SOAK_SERVICES"], timeout=30, trust_env=False)


@agent("order.refund", effects="repeatable")
def refund(env, context):
    context.emit_intent("math.square", {"number": env.payload["amount"]}).unwrap()
    return context.emit_intent("payment.refund", env.payload).unwrap()


@aio.agent("order.refund", when={"review": True}, effects="repeatable")
async def reviewed_refund(env, context):
    if not (await context.emit_intent("human.ask", env.payload)).unwrap():
        return "declined"
    receipt = (await context.emit_intent("payment.refund", env.payload)).unwrap()
    await asyncio.gather(
        context.emit_intent("math.square", {"number": env.payload["amount"]}),
        context.emit_intent("tools.shout", {"text": receipt}),
    )
    return receipt


@agent("payment.refund", effects="once")
def pay(env):
    payment = {"key": env.metadata.headers[KEY], "pid": os.getpid()}
    return http.post("/pay", json=env.payload | payment).raise_for_status().text


def at_the_airline(action, effects):
    @agent(f"seat.{action}", name=action, effects=effects)
    def call(env):
        asked = {"action": action, "trip": env.payload, "key": env.metadata.headers[KEY]}
        http.post("/seat", json=asked).raise_for_status()
        return env.payload

    return call


@agent("trip.book", effects="repeatable")
def book(env, context):
    """Of three trips one is booked, one is declined, and one waits in vain for its payment."""
    trip = context.call("seat.hold", env.payload, undo="seat.release")
    sleep(context, SECOND)
    if trip % 3 == 1:
        return context.error("No rooms.", code="DECLINED")
    if trip % 3 == 2 and not wait_for(context, f"paid:{trip}", bool, expires=SECOND, default=False):
        return context.error("Not paid.", code="DECLINED")
    return context.call("seat.confirm", trip)


@dataclass
class Gift:
    order: int


GIFT = Intent[Gift, str](
    "gift.send",
    effects="repeatable",
    examples=["send a gift for order [17](order)", "a gift for order [2040](order), please"],
)


@GIFT.handler()
def gift(asked: Gift, context: AgentContext) -> str:
    return context.call("payment.refund", {"order": asked.order, "amount": 5})


class Primary(aio.BaseAgent):
    definition = AgentDefinition(
        "primary", [Capability("llm.chat", effects="repeatable")], node_priority=1, timeout=2
    )

    async def on_start(self):
        self.http = httpx2.AsyncClient(base_url=http.base_url, timeout=30, trust_env=False)

    async def on_stop(self, reason):
        await self.http.aclose()

    async def handle_intent(self, env):
        words = []
        try:
            async with self.http.stream("POST", "/flapping", json=env.payload) as reply:
                if reply.status_code == 429:
                    error = self.error("Throttled.", code="THROTTLED", retry_after=1)
                    return AgentResponse.failure(error)
                async for word in reply.raise_for_status().aiter_lines():
                    words.append(word)
                    await self.context.publish(word)
        except httpx2.HTTPError:
            return AgentResponse.failure(self.error("Down.", code="DOWN", retryable=True))
        return AgentResponse.success(words, usage=TokenUsage(output_tokens=len(words)))


@agent("llm.chat", node_priority=2, timeout=30, effects="repeatable")
def backup(env, context):
    words = []
    with http.stream("POST", "/steady", json=env.payload) as reply:
        for word in reply.raise_for_status().iter_lines():
            if context.is_stopping():
                break
            words.append(word)
            context.publish(word)
    return words


@agent("order.track", examples=["where is my parcel", "has my order shipped"], effects="none")
def track(env):
    return "on its way"


@agent("shop.hours", examples=["when do you open", "are you open on Sunday"], effects="none")
def hours(env):
    return "nine to five"


class SpanCounter(SpanExporter):
    count = 0

    def export(self, spans):
        self.count += len(spans)
        return SpanExportResult.SUCCESS


class Clerk(BaseAgent):
    """Approves the even orders, and tells how the process is doing."""

    definition = AgentDefinition("clerk", [Capability("soak.vitals", effects="none")])

    def on_start(self):
        self.stopped = threading.Event()
        threading.Thread(target=self.work, daemon=True).start()

    def on_stop(self, reason):
        self.stopped.set()

    def work(self):
        durable = router.find_plugin(Durable)
        try:
            while not self.stopped.wait(1):
                for question in durable.questions():
                    durable.answer(question.id, question.payload["order"] % 2 == 0)
        except DurableError:
            if not self.stopped.wait(30):  # a closing router refuses work before it stops agents
                raise

    def handle_intent(self, env):
        gc.collect()
        return AgentResponse.success({"blocks": sys.getallocatedblocks(), "spans": spans.count})


logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
spans, tracing = SpanCounter(), TracerProvider()
tracing.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=500))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))

PLUGINS = {
    "chat": {"store": "chat.db", "expires": 60},
    "durable": {"store": "state.db", "lease": 5, "watch": True},
    "journal": {"path": "journal.db", "keep_requests": 2000},
    "mcp": {"tools": {"command": [sys.executable, os.path.dirname(__file__) + "/tool_server.py"]}},
    "otel": {},
    "remote": {"process": [{"agent": "child:square"}]},
    "resilience": {
        "retry": [{"intents": "llm.*", "attempts": 2, "delay": 0.02, "max_delay": 0.5}],
        "circuit_breaker": [{"intents": "llm.*", "failures": 3, "reset_after": 1}],
        "rate_limit": [{"intents": "llm.*", "rate": "1000/second"}],
        "token_budget": [{"intents": "llm.*", "rate": "1000000/minute"}],
    },
    "text": {},
}
AIRLINE = {"hold": "once", "confirm": "once", "release": "repeatable"}
airline = [at_the_airline(*each) for each in AIRLINE.items()]
router = Router(
    [refund, reviewed_refund, pay, Primary(), backup, track, hours, Clerk(), book, gift, *airline],
    config={"routes": {"llm.*": {"strategy": "fallback", "deadline": 60}}, "plugins": PLUGINS},
)
router.load_plugins([*PLUGINS, "repobot"])
