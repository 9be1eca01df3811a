"""Counting a call's tokens, even if the provider does not."""

import json
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart
from pydantic_ai.models import StreamedResponse

from intentrouter import TokenUsage

from ._messages import Prompt

_BYTES_A_TOKEN = 4


class ChatCounts:
    """The last counts in an OpenAI-compatible stream.

    pydantic-ai drops a lone `total_tokens`, warns of a missing count, and adds up running totals.
    """

    def __init__(self) -> None:
        self.usage: TokenUsage | None = None

    def take_from(self, stream: StreamedResponse) -> None:
        if chunks := getattr(stream, "validate_chunks", None):  # its hook for reading each chunk
            stream.validate_chunks = lambda: self._without_counts(chunks())  # type: ignore[attr-defined]

    async def _without_counts(self, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for chunk in chunks:
            if (usage := chunk.usage) is not None:
                sent, received = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
                details = getattr(usage, "prompt_tokens_details", None)
                self.usage = TokenUsage(
                    input_tokens=sent,
                    output_tokens=received,
                    cached_tokens=_count(details, "cached_tokens"),
                    total_tokens=max(sent + received, _count(usage, "total_tokens")),
                )
                chunk.usage = None
            yield chunk


def _count(usage: object, name: str) -> int:
    count = getattr(usage, name, None)
    return count if type(count) is int and count > 0 else 0


def reported(response: ModelResponse) -> TokenUsage:
    usage = response.usage
    return TokenUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
    )


def estimated(counted: TokenUsage, prompt: Prompt, response: ModelResponse) -> TokenUsage:
    """For a call with no final counts, which would otherwise be free under a budget."""
    sent = [prompt.instructions]
    for message in prompt.messages:
        sent += [message.text, *(call.arguments for call in message.calls)]
    for tool in prompt.tools:
        sent += [tool.description, json.dumps(tool.parameters, default=str)]
    received = [str(call.args or "") for call in response.tool_calls]
    received += [
        part.content for part in response.parts if isinstance(part, TextPart | ThinkingPart)
    ]
    guess = TokenUsage(
        input_tokens=counted.input_tokens or _tokens_in(sent),
        output_tokens=max(counted.output_tokens, _tokens_in(received)),
        cached_tokens=counted.cached_tokens,
    )
    return guess if guess.total_tokens > counted.total_tokens else counted


def _tokens_in(texts: list[str]) -> int:
    return -(-len("".join(texts).encode(errors="replace")) // _BYTES_A_TOKEN)
