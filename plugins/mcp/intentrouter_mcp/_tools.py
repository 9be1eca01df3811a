"""A router's intents as tools."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs
from mcp.types import CallToolResult, TextContent, Tool

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    Capability,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    IntentRef,
    Router,
    RoutingStrategy,
    WireError,
)
from intentrouter.plugin_kit import IntentPattern

from ._agents import KIND
from ._names import tool_names
from ._payloads import sendable
from ._schemas import tool_schema

Offer = tuple[AgentDefinition, Capability]

INPUT_KEY = "input"
RESULT_KEY = "result"
ANY_OBJECT = {"type": "object", "properties": {}}  # some assistants insist on `properties`
NEVER_OFFERED = "human.ask"  # only an agent may ask, from inside a durable request


@attrs.frozen
class IntentTool:
    router: Router
    intent: IntentRef
    listing: Tool
    other_name: str  # the spelling that is not listed, which calls may use too
    wraps_input: bool
    wraps_output: bool
    outputs: Mapping[str | None, Any]  # each agent's declared type

    def call(self, arguments: dict[str, Any]) -> CallToolResult:
        if self.wraps_input and INPUT_KEY not in arguments:
            message = f"The argument {INPUT_KEY!r} is required."
            return _failure(ErrorInfo(ErrorCode.VALIDATION_ERROR, message))
        payload = arguments[INPUT_KEY] if self.wraps_input else arguments
        # Not `send`, which takes None for no payload and makes it {}.
        envelope = attrs.evolve(IntentEnvelope.create(self.intent, source="mcp"), payload=payload)
        response = self.router.route(envelope)
        if response.error is not None:
            return _failure(response.error)
        try:
            data = sendable(self._json_form(response), self.router.converter)
        except WireError as error:
            message = f"The call succeeded, but its result cannot be sent: {error}"
            return _failure(ErrorInfo(ErrorCode.INVALID_RESPONSE, message))
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        if self.wraps_output or not isinstance(data, dict):
            data = {RESULT_KEY: data}
        return CallToolResult(content=[TextContent(text=text)], structured_content=data)

    def _json_form(self, response: AgentResponse) -> Any:
        """Only its type says that a dict's sets are lists and its numeric keys are text."""
        if (kind := self.outputs.get(response.metadata.agent)) is not None:
            with suppress(Exception):  # `sendable` says what is wrong, and where
                return self.router.converter.unstructure(response.payload, kind)
        return response.payload


def _failure(error: ErrorInfo) -> CallToolResult:
    text = f"{error.code}: {error.message}".encode(errors="backslashreplace").decode()
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def tools_of(router: Router, patterns: tuple[str, ...], *, plain_names: bool) -> list[IntentTool]:
    """The exact intents that `patterns` match."""
    served = [each.intent for one in router.agents.values() for each in one.definition.capabilities]
    # Named in full, an intent is exact even if only a prefix serves it.
    exact = filter(None, map(_exact, (*served, *patterns)))
    intents = {str(intent) for intent in exact if intent.name != NEVER_OFFERED}
    names = tool_names(intents, plain=plain_names)
    other_names = tool_names(intents, plain=not plain_names)
    tools = []
    for text, name in names.items():
        intent = IntentRef(text)
        if any(matches(one, intent) for one in patterns) and (offers := _offers(router, intent)):
            tools.append(_tool(router, name, other_names[text], intent, offers))
    return tools


def matches(pattern: str, intent: IntentRef) -> bool:
    return _parsed(pattern).matches(intent)


def _parsed(pattern: str) -> IntentPattern:
    """As in a capability, an exact name with no version means the first."""
    return IntentPattern(pattern if "@" in pattern or "*" in pattern else f"{pattern}@1.0")


def _exact(pattern: str) -> IntentRef | None:
    """An exact name that serves many versions stands for the first of them."""
    name, _, version = pattern.partition("@")
    first = "1.0" if version in ("", "*") else version.replace("*", "0")
    return None if "*" in name else IntentRef(name, first)


def _offers(router: Router, intent: IntentRef) -> list[Offer]:
    """The agents that can come to answer, in rank order, each with the capability it would use."""
    plan, offers = router.explain(intent), []
    for candidate in plan.candidates[: 1 if plan.strategy is RoutingStrategy.DIRECT else None]:
        if serving := router.agents.get(candidate.agent):
            fitting = [
                one for one in serving.definition.capabilities if matches(one.intent, intent)
            ]
            if best := min(fitting, key=lambda one: _parsed(one.intent).rank, default=None):
                offers.append((serving.definition, best))
    return offers


def _tool(
    router: Router, name: str, other_name: str, intent: IntentRef, offers: list[Offer]
) -> IntentTool:
    capabilities = [capability for _, capability in offers]
    texts = (one.description or definition.description for definition, one in offers)
    listing = Tool(name=name, description=next(filter(None, texts), None), input_schema=ANY_OBJECT)
    outputs: dict[str | None, Any] = {definition.name: one.output for definition, one in offers}
    wraps_input = wraps_output = False
    if (first := offers[0][0]).kind == KIND and "input_schema" in first.metadata:
        listing.input_schema = ANY_OBJECT | sendable(first.metadata["input_schema"], None)
    elif typed := next((one for one in capabilities if one.input not in (None, Any)), None):
        listing.input_schema, wraps_input = tool_schema(
            f"The input of {intent}",
            [typed.input],
            INPUT_KEY,
            router.converter,
            forbid_extra=typed.forbid_extra,
        )
    # Clients hold a result to this schema, so it has to be true of whichever agent answers.
    if all(kind not in (None, Any) for kind in outputs.values()):
        listing.output_schema, wraps_output = tool_schema(
            f"The output of {intent}", outputs.values(), RESULT_KEY, router.converter, output=True
        )
    return IntentTool(router, intent, listing, other_name, wraps_input, wraps_output, outputs)
