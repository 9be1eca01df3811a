"""The rows of the store. Each class's fields are named after its table's columns."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import attrs

from intentrouter import Effects


class Status(StrEnum):
    RUNNING = "running"  # or crashed, once its lease is over
    WAITING = "waiting"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"


@attrs.frozen
class StoredRequest:
    id: str  # derived from the scope and the key
    request_id: str
    key: str
    tenant: str  # as JSON, like all text that may hold anything
    intent: str
    fingerprint: str
    envelope: str
    schema_version: int = 2
    user_id: str = "null"  # as JSON
    started_by: str | None = None  # the request that has stored it for later
    caller: str | None = None  # a digest of the baggage, if nothing else says whose key it is
    services: str | None = None  # the names of those that it came with, as JSON
    dropped: str | None = None  # the names of the baggage entries that lost a secret, as JSON
    status: Status = attrs.field(default=Status.RUNNING, converter=Status)
    error: str | None = None  # the code that its last run ended with
    due: bool = attrs.field(default=False, converter=bool)  # `recover` is to resume it
    due_at: float = 0  # no sooner than this: a back-off, a timer or a later start
    undo_only: bool = attrs.field(default=False, converter=bool)  # it has ended, but for undos
    runs: int = 0  # since it last came to an end, or was answered
    crashes: int = 0  # runs in a row that never released their lease
    setbacks: int = 0  # recoveries in a row that have left it due, which lengthen the back-off
    answers: int = 0
    created_at: float = 0
    updated_at: float = 0
    leased: bool = attrs.field(default=False, converter=bool)  # as it was read
    backs_off: bool = attrs.field(default=False, converter=bool)  # likewise


class Kind(StrEnum):
    CALL = "call"
    WAIT = "wait"
    REQUEST = "request"  # it has a key of its own, and so a record of its own
    UNDO = "undo"  # its `emitter` is the attempt that it undoes


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Step:
    """The request itself, or a follow-up. `started` and `ended` count events in the request."""

    id: str
    emitter: str | None  # an attempt's id
    position: int | None
    intent: str
    fingerprint: str
    payload: str | None
    started: int
    strategy: str | None = None
    ended: int | None = None
    error: str | None = None
    answer: str | None = None
    # None in a step of schema 1, which has no place in the order of events either.
    kind: Kind | None = attrs.field(default=Kind.CALL, converter=attrs.converters.optional(Kind))
    follows: str | None = None  # the step that its thread or task had last got
    transient: bool = attrs.field(default=False, converter=bool)  # its failure may pass
    undo: str | None = None  # the intent that undoes each successful attempt

    @property
    def succeeded(self) -> bool:
        return self.answer is not None and self.error is None


class State(StrEnum):
    STARTED = "started"  # and not finished, so it must run again
    FAILED = "failed"
    REOPENED = "reopened"  # its failure is forgotten, but not its work, its doubt or its place
    SUCCEEDED = "succeeded"


class UndoState(StrEnum):
    DUE = "due"
    DONE = "done"
    FAILED = "failed"  # and not in passing
    SETTLED = "settled"  # its emitter has sent the undo itself


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class StoredAttempt:
    """All of one agent's tries at a step. Its id is the key that the agent is given."""

    id: str
    step: str
    agent: str
    started: int
    state: State = attrs.field(default=State.STARTED, converter=State)
    in_doubt: bool = attrs.field(default=False, converter=bool)  # it failed, but may have worked
    error: str | None = None
    answer: str | None = None  # a success has none if it is its step's answer
    late_answer: str | None = None  # a success that came after its caller had stopped waiting
    effects: Effects = attrs.field(default=Effects.ONCE, converter=Effects)
    passed_up: str | None = None  # the step whose failure it has failed with
    undo_state: UndoState | None = attrs.field(
        default=None, converter=attrs.converters.optional(UndoState)
    )
    # Its failure stands for good, since its work is undone. `answer` is from before the undoing.
    sealed: bool = attrs.field(default=False, converter=bool)


class WaitKind(StrEnum):
    QUESTION = "question"
    SLEEP = "sleep"
    SIGNAL = "signal"


class Outcome(StrEnum):
    """Of a wait that is over without an answer."""

    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


@attrs.frozen
class StoredWait:
    id: str
    request: str
    attempt: str
    kind: WaitKind = attrs.field(converter=WaitKind)
    payload: str
    signal: str | None
    answer_type: str | None
    asked_at: float
    expires_at: float | None
    outcome: Outcome | None = attrs.field(converter=attrs.converters.optional(Outcome))
    answer: str | None
    answered_at: float | None
    answered_by: str | None

    def is_open(self, now: float) -> bool:
        has_time = self.expires_at is None or now < self.expires_at
        return self.answer is None and self.outcome is None and has_time


@attrs.frozen
class Ending:
    """How a run leaves its request."""

    status: Status
    error: str | None = None
    due: bool = False
    counts: bool = True  # towards `max_runs`
    retry_after: float | None = None  # seconds, in place of the back-off
    undos_due: bool = False
    can_undo: bool = False  # it has steps that cancelling it would undo


@attrs.frozen(kw_only=True)
class Question:
    """What a request has asked a person. `intent`, `key` and the ids are the whole request's.

    A plain `human.ask` has no `answer_type`, which is a name, and no `answer_schema`.
    """

    id: str
    payload: Any
    intent: str
    key: str
    tenant_id: str | None
    user_id: str | None
    asked_at: datetime
    expires_at: datetime | None
    answer_type: str | None
    answer_schema: dict[str, Any] | None
    request_id: str


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
