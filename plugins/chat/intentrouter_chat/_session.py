"""All that is remembered of one conversation. Its JSON is a stored format: only add to it."""

import json
from typing import Any

import attrs
from cattrs import Converter

from ._contract import Reply

MAX_TASKS = 20
MAX_STARTED = 20
_MAX_KEYS = 200
_MAX_HISTORY = 40
_MAX_HISTORY_TEXT = 2000

_CONVERTER = Converter(omit_if_default=True, detailed_validation=False)


@attrs.define
class Task:
    """A request that has not been sent yet. Its payload is JSON data."""

    intent: str
    payload: Any
    asked: str | None = None  # the field that the person was asked for
    question: str | None = None  # the confirmation, as it was last worded
    is_doubted: bool = False  # it was said with a negation or a condition, or as a question
    is_assistants: bool = False
    is_offer: bool = False  # the person did not ask for it, so it lapses if they pass over it
    takes_back: str | None = None  # the key of the request that it would stop
    stands: bool = False  # it was confirmed, and is done or goes on

    @property
    def is_the_persons(self) -> bool:
        """They asked for it in their own words."""
        return not (self.is_assistants or self.is_offer)

    def change(self, values: dict[str, Any], without: list[str]) -> None:
        merged = {**self.payload, **values}
        self.payload = {name: merged[name] for name in merged if name not in without}
        self.asked = self.question = None
        self.is_doubted = self.stands = False

    def ask_for(self, field: str) -> None:
        self.asked, self.question = field, None

    def confirm_with(self, question: str) -> None:
        self.asked, self.question = None, question

    def note_standing(self) -> None:
        self.stands = True

    def trust(self) -> None:
        self.is_doubted = False


@attrs.frozen
class Started:
    """A confirmed request whose end the person has not been told."""

    key: str  # its Idempotency-Key
    task: Task
    request_id: str | None = None  # once a `Durable` is known to have it
    trouble: str | None = None  # the phrase that has told the person why it is taking so long


@attrs.define
class Session:
    tasks: list[Task] = attrs.Factory(list)  # the first is being talked about
    started: list[Started] = attrs.Factory(list)
    recent: Task | None = None  # what the last message ended, which "it" may mean
    shown_at: float | None = None  # when the first task's confirmation was the last thing said
    fallback_asked: bool = False
    history: list[dict[str, Any]] = attrs.Factory(list)
    keys: list[str] = attrs.Factory(list)  # digests of the messages' keys
    last_key: str | None = None  # that of the last message, if it had one
    reply: Reply | None = None  # to that message, if it was read to its end

    def begin(self, key: str | None) -> float | None:
        """Note a message. It uses up the chance to say yes, and is given that chance's time."""
        if key is not None:
            self.keys = [*self.keys, key][-_MAX_KEYS:]
        self.last_key = key
        shown_at, self.shown_at, self.reply = self.shown_at, None, None
        return shown_at

    def end(self, reply: Reply | None, shown_at: float | None) -> None:
        self.reply, self.shown_at = reply, shown_at

    def set_recent(self, task: Task | None) -> None:
        self.recent = task

    def set_fallback_asked(self, asked: bool) -> None:
        self.fallback_asked = asked

    def remember(self, role: str, text: str, **more: Any) -> None:
        entry = {"role": role, "text": text[:_MAX_HISTORY_TEXT], **more}
        self.history = [*self.history, entry][-_MAX_HISTORY:]

    def dump(self) -> str:
        return json.dumps(_CONVERTER.unstructure(self))


def load_session(text: str) -> Session:
    return _CONVERTER.structure(json.loads(text), Session)
