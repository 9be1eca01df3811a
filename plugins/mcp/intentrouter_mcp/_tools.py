"""A router's intents as tools."""

import json
from typing import Any

import attrs
from mcp.types import CallToolResult, TextContent

from intentrouter import (
    AgentResponse,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    IntentRef,
    Listener,
    Router,
    WireError,
    wire,
)
from intentrouter.plugin_kit import IntentPattern

from ._effects import MAY_HAVE_RUN
from ._gate import SOURCE
from ._listing import INPUT_KEY, RESULT_KEY, Listing, listing_of, offers_for
from ._names import tool_names
from ._payloads import sendable

NEVER_OFFERED = "human.ask"  # only an agent may ask, from inside a durable request


@attrs.frozen
class IntentTool:
    router: Router
    intent: IntentRef
    listing: Listing
    other_name: str  # the spelling that is not listed, which calls may use too

    @property
    def is_read_only(self) -> bool:
        hints = self.listing.tool.annotations
        return hints is not None and bool(hints.read_only_hint)

    @property
    def _may_repeat(self) -> bool:
        hints = self.listing.tool.annotations
        return hints is not None and bool(hints.read_only_hint or hints.idempotent_hint)

    def call(self, arguments: dict[str, Any], listener: Listener) -> CallToolResult:
        if self.listing.wraps_input and INPUT_KEY not in arguments:
            message = f"The argument {INPUT_KEY!r} is required."
            return _failure(ErrorInfo(ErrorCode.VALIDATION_ERROR, message))
        payload = arguments[INPUT_KEY] if self.listing.wraps_input else arguments
        # Not `send`, which takes None for no payload and makes it {}.
        envelope = attrs.evolve(IntentEnvelope.create(self.intent, source=SOURCE), payload=payload)
        response = self.router.route(envelope, listener=listener)
        if response.error is not None:
            return _failure(response.error)
        try:
            answer = wire.to_answer(response, converter=self.router.converter)
            data = sendable(answer["payload"], None)
        except WireError as error:
            fault = str(error).replace("$.payload", "$", 1)
            message = f"The call succeeded, but its result cannot be sent: {fault}"
            unsent = ErrorInfo(
                ErrorCode.INVALID_RESPONSE, message, may_have_run=not self._may_repeat
            )
            return _failure(unsent)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        if self.listing.wraps_output or not isinstance(data, dict):
            data = {RESULT_KEY: data}
        return CallToolResult(content=[TextContent(text=text)], structured_content=data)


def _failure(error: ErrorInfo) -> CallToolResult:
    # Without its details, which JSON may not hold. `to_answer` hides a follow-up's message.
    shown = wire.to_answer(AgentResponse.failure(ErrorInfo(error.code, error.message)))
    text = f"{error.code}: {shown['error']['message']}".encode(errors="backslashreplace").decode()
    if error.may_have_run:
        text += "\nIts work may have been done. Find out before you call it again."
    meta = {MAY_HAVE_RUN: error.may_have_run}
    return CallToolResult(content=[TextContent(text=text)], is_error=True, _meta=meta)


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
        if any(matches(one, intent) for one in patterns) and (offers := offers_for(router, intent)):
            listing = listing_of(router, name, intent, offers)
            tools.append(IntentTool(router, intent, listing, other_names[text]))
    return tools


def matches(pattern: str, intent: IntentRef) -> bool:
    """As in a capability, an exact name with no version means the first."""
    is_open = "@" in pattern or "*" in pattern
    return IntentPattern(pattern if is_open else f"{pattern}@1.0").matches(intent)


def _exact(pattern: str) -> IntentRef | None:
    """An exact name that serves many versions stands for the first of them."""
    name, _, version = pattern.partition("@")
    first = "1.0" if version in ("", "*") else version.replace("*", "0")
    return None if "*" in name else IntentRef(name, first)
