"""What `llm.complete` takes and gives. A prompt has no time in it, so a resumed call is equal."""

from dataclasses import dataclass
from typing import Any, Literal

from intentrouter import Intent


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is the model's own text, which should be JSON."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Message:
    """One turn. A tool's answer has the `call_id` of one of the `calls` before it.

    `dump` is a model's turn in its own form, with its reasoning. Send it back as it came.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    dump: str | None = None


@dataclass(frozen=True)
class ToolSpec:
    """A tool that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    """The conversation so far, oldest first."""

    messages: list[Message]
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()


COMPLETE = Intent[Prompt, Message](
    "llm.complete",
    effects="repeatable",
    forbid_extra=True,
    description="A language model's next turn.",
)


def cut(text: str, limit: int) -> str:
    """A stranger's text, as one that can be sent: bounded, and with no half of a surrogate pair."""
    kept = text[:limit].encode(errors="replace").decode()
    return kept if len(text) <= limit else f"{kept}... [cut, of {len(text)} characters]"
