"""What an assistant is asked, and how much of it the model gets."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from ._messages import Message, ToolCall, cut
from ._toolbox import MAX_RESULT, Toolbox

MAX_TEXT = 32_000  # characters, of the new message and again of the history
MAX_ENTRIES = 40

_STATUSES = {
    "done": "Done.",
    "failed": "It failed.",
    "declined": "The user said no, so it was not done.",
    "waiting": "It has begun, and has not ended yet. Do not call it again.",
}


@dataclass(frozen=True)
class Entry:
    """An earlier message, or with the role "tool" what became of a call."""

    role: Literal["user", "assistant", "tool"]
    text: str | None = None
    intent: str = ""
    payload: Any = None
    status: Literal["done", "failed", "declined", "waiting"] = "done"


@dataclass(frozen=True)
class Question:
    text: str
    history: tuple[Entry, ...] = ()


def fault_of(question: Question) -> str | None:
    if len(question.text) > MAX_TEXT:
        return f"text has more than {MAX_TEXT:,} characters. Send a shorter one."
    if not question.text.strip() and not (question.history and question.history[-1].role == "tool"):
        return "text is empty. Send a message for the assistant to answer."
    for number, entry in enumerate(question.history):
        if entry.role == "tool" and not entry.intent:
            return f"history[{number}] is a tool's, and needs the `intent` that was called."
        if entry.role != "tool" and entry.text is None:
            return f"history[{number}] has no `text`. Put the message under that key."
    return None


def messages_of(question: Question, toolbox: Toolbox) -> list[Message]:
    """The newest entries that fit, and then the text."""
    messages: list[Message] = []
    room = MAX_TEXT
    for number, entry in reversed(list(enumerate(question.history[-MAX_ENTRIES:]))):
        told = _told(entry, f"past{number:05}", toolbox)  # Mistral takes ids of nine characters
        room -= sum(len(each.text) + sum(len(c.arguments) for c in each.calls) for each in told)
        if room < 0:
            break
        messages[:0] = told
    if messages and messages[0].role != "user":  # some providers insist on that
        messages.insert(0, Message("user", "(Earlier messages are left out.)"))
    if question.text.strip():
        messages.append(Message("user", cut(question.text, MAX_TEXT)))
    return messages


def _told(entry: Entry, call_id: str, toolbox: Toolbox) -> list[Message]:
    text = cut(entry.text or "", MAX_RESULT)
    if entry.role != "tool":
        return [Message(entry.role, text)] if text else []
    name, arguments = toolbox.as_call(entry.intent, entry.payload)
    written = json.dumps(arguments, sort_keys=True, default=str)
    call = ToolCall(call_id, name, written if len(written) <= MAX_RESULT else "{}")
    outcome = f"{_STATUSES[entry.status]} {text}".rstrip()
    return [Message("assistant", calls=(call,)), Message("tool", outcome, call_id=call_id)]
