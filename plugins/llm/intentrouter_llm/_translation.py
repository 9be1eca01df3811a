"""Our messages as pydantic-ai's, and the reverse."""

from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from ._messages import Message, Prompt, ToolCall

_RESPONSE = TypeAdapter(ModelResponse)


def parameters_of(prompt: Prompt) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=each.name, description=each.description, parameters_json_schema=each.parameters
        )
        for each in prompt.tools
    ]
    instructions = [InstructionPart(prompt.instructions)] if prompt.instructions else None
    return ModelRequestParameters(function_tools=tools, instruction_parts=instructions)


def history_of(prompt: Prompt) -> list[ModelMessage]:
    """Raises `ValueError` for messages that make no conversation."""
    if not prompt.messages or prompt.messages[-1].role == "assistant":
        raise ValueError("messages must end with a user's or a tool's, for the model to answer.")
    history: list[ModelMessage] = []
    names: dict[str, str] = {}
    for message in prompt.messages:
        if message.role == "assistant":
            names = {call.id: call.name for call in message.calls}
            history.append(_models_turn(message))
        elif history and isinstance(last := history[-1], ModelRequest):
            last.parts = [*last.parts, _request_part(message, names)]
        else:
            history.append(ModelRequest([_request_part(message, names)]))
    return history


def _request_part(message: Message, names: dict[str, str]) -> ModelRequestPart:
    if message.role == "user":
        return UserPromptPart(message.text)
    if message.call_id not in names:
        raise ValueError("A tool's message needs the call_id of a call in the turn before it.")
    return ToolReturnPart(names[message.call_id], message.text, message.call_id)


def _models_turn(message: Message) -> ModelResponse:
    if message.dump is not None:
        with suppress(ValidationError):  # another version's: the plain fields will do
            turn = _RESPONSE.validate_json(message.dump)
            # A sender may have written it, and other parts can name files to fetch.
            if all(isinstance(part, TextPart | ThinkingPart | ToolCallPart) for part in turn.parts):
                return turn
    parts: list[ModelResponsePart] = [TextPart(message.text)] if message.text else []
    parts += [ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
    return ModelResponse(parts)


def message_of(response: ModelResponse) -> Message:
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    calls = tuple(
        ToolCall(part.tool_call_id, part.tool_name, part.args_as_json_str())
        for part in response.tool_calls
    )
    return Message("assistant", text, calls, dump=_RESPONSE.dump_json(response).decode())
