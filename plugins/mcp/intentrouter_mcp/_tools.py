"""A router's intents as tools."""

import json
from typing import Any

import attrs
from mcp.types import CallToolResult, TextContent, Tool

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
from intentrouter.plugin_kit import IntentPattern, tools

from ._effects import MAY_HAVE_RUN, hints_for
from ._gate import SOURCE
from ._payloads import sendable

RESULT_KEY = "result"


@attrs.frozen
class IntentTool:
    router: Router
    offered: tools.Tool
    listing: Tool

    @property
    def intent(self) -> IntentRef:
        return self.offered.intent

    @property
    def is_read_only(self) -> bool:
        hints = self.listing.annotations
        return hints is not None and bool(hints.read_only_hint)

    @property
    def _may_repeat(self) -> bool:
        hints = self.listing.annotations
        return hints is not None and bool(hints.read_only_hint or hints.idempotent_hint)

    def call(self, arguments: dict[str, Any], listener: Listener) -> CallToolResult:
        key = self.offered.input_key
        if key is not None and key not in arguments:
            message = f"The argument {key!r} is required."
            return _failure(ErrorInfo(ErrorCode.VALIDATION_ERROR, message))
        payload = arguments if key is None else arguments[key]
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
        if self.offered.output_key or not isinstance(data, dict):
            data = {self.offered.output_key or RESULT_KEY: data}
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
    offered = tools.list_tools(router, patterns)
    return [IntentTool(router, each, _listing(router, each, plain_names)) for each in offered]


def _listing(router: Router, tool: tools.Tool, plain_name: bool) -> Tool:
    return Tool(
        name=tool.name if plain_name else tool.dotted_name,
        description=tool.description,
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        annotations=hints_for(router, tool.intent),
    )


def matches(pattern: str, intent: IntentRef) -> bool:
    """As in a capability, an exact name with no version means the first."""
    is_open = "@" in pattern or "*" in pattern
    return IntentPattern(pattern if is_open else f"{pattern}@1.0").matches(intent)
