"""What an assistant is asked, and how much of it the model gets."""

import inspect
import json
from dataclasses import dataclass
from typing import Any, Literal, get_origin, is_typeddict

from cattrs import BaseValidationError

from intentrouter import Router, WireError, wire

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


def can_be_question(type_: Any) -> bool:
    """Is it a string, a dict, or a class with `text` and nothing that the model would not get?"""
    if type_ is str or (get_origin(type_) or type_) is dict:
        return True
    try:
        keys = type_.__annotations__ if is_typeddict(type_) else inspect.signature(type_).parameters
    except (TypeError, ValueError):
        return False
    return set(keys) - {"history"} == {"text"}


def question_of(payload: Any, router: Router) -> Question:
    """Raises `ValueError` for one that no model should be asked."""
    question = _built(payload, router)
    if fault := _fault_of(question):
        raise ValueError(fault)
    return question


def _built(payload: Any, router: Router) -> Question:
    """Under a contract, the router has built the contract's type and not ours."""
    if isinstance(payload, Question):
        return payload
    if isinstance(payload, str):
        return Question(payload)
    try:
        plain = wire.to_dict(payload, converter=router.converter)
        return router.converter.structure(plain, Question)
    except (BaseValidationError, WireError, ValueError):
        raise ValueError(
            "The payload needs a `text`, and any `history` a list with a `role` in each entry."
        ) from None


def _fault_of(question: Question) -> str | None:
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
