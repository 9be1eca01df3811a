"""The tools that an assistant offers. A model's call and a tool's answer are a stranger's input."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import attrs

from intentrouter import AgentResponse, Router, WireError, wire
from intentrouter.plugin_kit.tools import Tool

from ._messages import ToolCall, ToolSpec, cut

MAX_RESULT = 8000  # characters
MAX_DESCRIPTION = 1000

_TEXT_ALONE = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class MistakeError(Exception):
    """The model's, in words for the model."""


class Toolbox:
    def __init__(self, tools: Iterable[Tool], assistants: Collection[str]) -> None:
        self._assistants = frozenset(assistants)
        # A model writes another assistant's question, and never its history.
        self._by_name = {
            tool.name: attrs.evolve(tool, input_schema=_TEXT_ALONE)
            if self.asks(tool) and tool.input_key is None
            else tool
            for tool in tools
        }
        self.specs = tuple(
            ToolSpec(name, cut(tool.description or "", MAX_DESCRIPTION), tool.input_schema)
            for name, tool in self._by_name.items()
        )

    def is_assistant(self, agent: str) -> bool:
        return agent in self._assistants

    def asks(self, tool: Tool) -> bool:
        """Is it served by assistants alone?"""
        return self._assistants.issuperset(tool.agents)

    def read(self, call: ToolCall) -> tuple[Tool, Any]:
        """The tool and its payload. Raises `MistakeError`."""
        tool = self._by_name.get(call.name)
        if tool is None:
            raise MistakeError(f"There is no such tool. There are: {', '.join(self._by_name)}.")
        arguments = _arguments(call.arguments)
        # A person who is asked for a yes would be shown values that have no effect.
        schema = tool.input_schema
        listed = schema.get("properties") or {}
        if not schema.get("additionalProperties", not listed) and arguments.keys() - listed:
            raise MistakeError(f"Send only these arguments: {', '.join(listed) or 'none'}.")
        if tool.input_key is None:
            return tool, arguments
        if tool.input_key not in arguments:
            raise MistakeError(f"The argument {tool.input_key!r} is required.")
        return tool, arguments[tool.input_key]

    def as_call(self, intent: str, payload: Any) -> tuple[str, dict[str, Any]]:
        """The reverse of `read`. It may have been another assistant's tool."""
        tool = next((each for each in self._by_name.values() if str(each.intent) == intent), None)
        name = tool.name if tool else re.sub(r"[^A-Za-z0-9_-]", "_", intent[:64]) or "tool"
        is_wrapped = (tool and tool.input_key) or not isinstance(payload, dict)
        return name, {"input": payload} if is_wrapped else payload


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = wire.to_dict(json.loads(text or "{}"))  # which refuses NaN, and deep nesting
        json.dumps(arguments, ensure_ascii=False).encode()  # or half of a surrogate pair
    except (ValueError, RecursionError, WireError):
        arguments = None
    if not isinstance(arguments, dict):
        raise MistakeError("The arguments must be one valid JSON object.")
    return arguments


def result_of(response: AgentResponse, router: Router) -> str:
    """What a client that we do not trust would get."""
    try:
        answer = wire.to_answer(response, converter=router.converter)
    except WireError:
        outcome = "succeeded" if response.ok else "failed"
        return f"The call {outcome}, but its answer cannot be shown."
    del answer["metadata"]  # its trace id would differ when the request is resumed
    del answer["error" if response.ok else "payload"]
    return cut(json.dumps(answer, ensure_ascii=False, sort_keys=True), MAX_RESULT)
