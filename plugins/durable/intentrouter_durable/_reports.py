"""What `Durable.requests` and `Durable.get` tell of a stored request. Payloads are JSON data."""

import json
import sys
from datetime import datetime
from typing import Any

import attrs

from intentrouter import ErrorInfo, wire

from ._running.history import History
from ._storage import waits
from ._storage.records import (
    Kind,
    State,
    Status,
    Step,
    StoredAttempt,
    StoredRequest,
    StoredWait,
    moment,
)
from ._storage.store import Store


@attrs.frozen(kw_only=True)
class RequestSummary:
    """`status` is running, waiting, interrupted, crashed, given-up, failed, succeeded or cancelled.

    `due_at` is when a watcher takes it up, if one is to. With `undoing`, that is only to undo.
    """

    request_id: str
    key: str
    tenant_id: str | None
    user_id: str | None
    intent: str
    payload: Any
    status: str
    error_code: str | None
    undoing: bool
    started_by: str | None
    created_at: datetime
    updated_at: datetime
    due_at: datetime | None


@attrs.frozen(kw_only=True)
class WaitReport:
    """`kind` is question, sleep or signal, and `status` open, answered, expired or withdrawn."""

    id: str
    kind: str
    payload: Any
    signal: str | None
    answer_type: str | None
    status: str
    began_at: datetime
    expires_at: datetime | None
    answer: Any
    answered_at: datetime | None
    answered_by: str | None


@attrs.frozen(kw_only=True)
class AttemptReport:
    """`undo_status` is None, due, done or failed, or settled if its emitter has sent the undo."""

    agent: str
    key: str
    status: str
    error_code: str | None
    answer: Any
    steps: tuple["StepReport", ...]
    wait: WaitReport | None
    undo_status: str | None
    undone_by: "StepReport | None"


@attrs.frozen(kw_only=True)
class StepReport:
    intent: str
    payload: Any
    status: str
    error_code: str | None
    undo: str | None
    attempts: tuple[AttemptReport, ...]


@attrs.frozen(kw_only=True)
class RequestReport(RequestSummary):
    """`result` is its answer, once it has succeeded, and `error` says why it has failed.

    With `work_stands`, a `once` or undoable step may have run, and no undo is done or due for it.
    """

    result: Any
    error: ErrorInfo | None
    work_stands: bool
    attempts: tuple[AttemptReport, ...]
    waits: tuple[WaitReport, ...]


def summary(request: StoredRequest, max_runs: int) -> RequestSummary:
    status = _status(request, max_runs)
    is_due = request.due and status not in ("running", "given-up")
    return RequestSummary(
        request_id=request.request_id,
        key=request.key,
        tenant_id=json.loads(request.tenant),
        user_id=json.loads(request.user_id),
        intent=request.intent,
        payload=_payload_in(request.envelope),
        status=status,
        error_code=request.error,
        undoing=request.undo_only,
        started_by=request.started_by,
        created_at=moment(request.created_at),
        updated_at=moment(request.updated_at),
        due_at=moment(max(request.due_at, request.updated_at)) if is_due else None,
    )


def report(store: Store, request: StoredRequest) -> RequestReport:
    history, time = History(*store.records(request.id)), store.now()
    by_attempt = {
        it.attempt: _wait(it, request, time) for it in waits.of_request(store, request.id)
    }
    root = history.root
    # The process that runs it may not have heard yet that it is cancelled.
    to_undo = history.undoable() if request.status is Status.CANCELLED else []
    return RequestReport(
        **attrs.asdict(summary(request, store.max_runs), recurse=False),
        result=_payload_in(root.answer) if root and root.succeeded else None,
        error=_error(request, history),
        work_stands=root is not None and history.stands(root, to_undo),
        attempts=_step(history, root, by_attempt).attempts if root else (),
        waits=tuple(by_attempt.values()),
    )


def _error(request: StoredRequest, history: History) -> ErrorInfo | None:
    """As its sender got it, or else the last agent's, or else only the code."""
    if request.status is not Status.FAILED or request.error is None:
        return None
    attempts = list(history.attempts_at(history.root)) if history.root else []
    for record in filter(None, [history.root, *attempts[-1:]]):
        if record.error == request.error and record.answer:
            return wire.load_response(record.answer, max_bytes=sys.maxsize).error
    may_have_run = any(each.in_doubt for each in attempts)
    return ErrorInfo(request.error, "The request has failed.", may_have_run=may_have_run)


def _status(request: StoredRequest, max_runs: int) -> str:
    """The stored status, and the two that follow from the lease and the count of runs."""
    if request.status is Status.RUNNING and request.leased:
        return "running"
    if request.due and request.runs >= max_runs and not request.leased:
        return "given-up"
    return "crashed" if request.status is Status.RUNNING else str(request.status)


def _wait(wait: StoredWait, request: StoredRequest, time: float) -> WaitReport:
    if wait.answer is not None:
        status = "answered"
    elif wait.outcome is not None:
        status = str(wait.outcome)
    elif request.status in (Status.SUCCEEDED, Status.CANCELLED):
        status = "withdrawn"
    else:
        status = "open" if wait.is_open(time) else "expired"
    return WaitReport(
        id=wait.id,
        kind=str(wait.kind),
        payload=json.loads(wait.payload),
        signal=wait.signal,
        answer_type=json.loads(wait.answer_type or "{}").get("name"),
        status=status,
        began_at=moment(wait.asked_at),
        expires_at=None if wait.expires_at is None else moment(wait.expires_at),
        answer=json.loads(wait.answer or "null"),
        answered_at=None if wait.answered_at is None else moment(wait.answered_at),
        answered_by=json.loads(wait.answered_by or "null"),
    )


def _step(history: History, step: Step, by_attempt: dict[str, WaitReport]) -> StepReport:
    return StepReport(
        intent=step.intent,
        payload=json.loads(step.payload or "null"),
        status="succeeded" if step.succeeded else "failed" if step.error else "unfinished",
        error_code=step.error,
        undo=step.undo,
        attempts=tuple(_attempt(history, it, by_attempt) for it in history.attempts_at(step)),
    )


def _attempt(
    history: History, attempt: StoredAttempt, by_attempt: dict[str, WaitReport]
) -> AttemptReport:
    steps = {each: _step(history, each, by_attempt) for each in history.steps_of(attempt)}
    return AttemptReport(
        agent=attempt.agent,
        key=attempt.id,
        status=_attempt_status(attempt),
        error_code=attempt.error,
        answer=_payload_in(history.success_of(attempt)),
        steps=tuple(steps[each] for each in steps if each.kind is not Kind.UNDO),
        wait=by_attempt.get(attempt.id),
        undo_status=attempt.undo_state and str(attempt.undo_state),
        undone_by=next((steps[each] for each in steps if each.kind is Kind.UNDO), None),
    )


def _attempt_status(attempt: StoredAttempt) -> str:
    if attempt.late_answer is not None:
        return "unused" if attempt.sealed else "succeeded late"
    if attempt.state in (State.STARTED, State.REOPENED):
        return "unfinished"
    if attempt.in_doubt:
        return "may have run"
    return "succeeded" if attempt.error is None else "failed"


def _payload_in(message: str | None) -> Any:
    return None if message is None else json.loads(message).get("payload")
