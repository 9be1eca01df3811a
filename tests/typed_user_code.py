"""Typical user code, for mypy. Each `type: ignore` marks a mistake that it has to catch."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any, assert_type

import attrs

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentProtocol,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorCode,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    Router,
    RoutingOptions,
    ShutdownReason,
    agent,
    aio,
    current_context,
    hookimpl,
    wire,
)
from intentrouter.testing import Harness


@dataclass
class Order:
    qty: int


@agent("order.price", input=Order, timeout=5)
def price(env: IntentEnvelope[Order], context: AgentContext) -> float | ErrorInfo:
    assert_type(env.payload.qty, int)
    env.payload.quantity  # type: ignore[attr-defined]  # noqa: B018
    return env.payload.qty * 2.5 or context.error("Nothing to price.", final=True)


class Checkout(BaseAgent):
    definition = AgentDefinition("checkout", [Capability("order.create", input=Order), "order.*"])

    def handle_intent(self, env: IntentEnvelope[Order]) -> AgentResponse:
        total = self.emit_intent("order.price", env.payload, strategy="fallback").unwrap()
        if not total:
            return AgentResponse.failure(self.error("Empty.", code=ErrorCode.VALIDATION_ERROR))
        return AgentResponse.success({"total": total})

    def on_pause(self) -> dict[str, Any]:
        return {}

    def on_stop(self, reason: ShutdownReason) -> None:
        self.context.logger.info("Stopping: %s", reason)


class Plain:
    definition = AgentDefinition("plain", ["ping"])

    def handle_intent(self, envelope: IntentEnvelope) -> AgentResponse:
        return current_context().emit_intent("pong")


class Plugin:
    @hookimpl
    def intentrouter_agents(self, config: Mapping[str, Any]) -> list[AgentProtocol]:
        return [price, Checkout(), Plain()]

    @hookimpl
    def intentrouter_admit(self, envelope: IntentEnvelope) -> IntentEnvelope:
        return attrs.evolve(envelope, context=attrs.evolve(envelope.context, tenant_id="acme"))

    @hookimpl(wrapper=True)
    def intentrouter_route(self) -> Generator[None, AgentResponse, AgentResponse]:
        return (yield)


@aio.agent("llm.chat", timeout=20)
async def chat(env: IntentEnvelope, context: aio.AgentContext) -> str:
    context.publish("not awaited")  # type: ignore[unused-coroutine]
    context.emit_intent("search").unwrap()  # type: ignore[attr-defined]
    return str((await context.emit_intent("search")).unwrap())


class Searcher(aio.BaseAgent):
    definition = AgentDefinition("searcher", ["search"])

    async def on_start(self) -> None:
        await self.context.register(chat)

    def on_pause(self) -> dict[str, Any]:
        return {}

    async def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        self.emit_intent("ping")  # type: ignore[unused-coroutine]
        return await self.emit_intent("ping")


async def serve(envelope: IntentEnvelope) -> None:
    async with aio.AsyncRouter(Router([chat, Searcher(), price])) as router:
        router.send("llm.chat")  # type: ignore[unused-coroutine]
        assert_type(await router.route(envelope), AgentResponse)
        async with router.stream(envelope) as stream:
            async for event in stream:
                assert_type(event.attempt, str)


def main() -> None:
    routes = {"order.*": RoutingOptions(strategy="fallback", deadline=3)}
    with Router([price, Checkout(), Plain()], routes=routes) as router:
        response = router.route(IntentEnvelope.create("order.create", {"qty": 2}))
        router.send("order.create", context=IntentContext(priority="high", tags=["a"]))
        router.route("order.create")  # type: ignore[arg-type]
        router.register(object())  # type: ignore[arg-type]
    assert_type(response.error, ErrorInfo | None)
    assert_type(response.metadata.trace_id, str | None)
    assert_type(wire.load_response(wire.dump_response(response)), AgentResponse)
    response.payload = 1  # type: ignore[misc]
    with Harness(Checkout(), max_depth=2) as harness:
        harness.stub("order.price", 5.0)
