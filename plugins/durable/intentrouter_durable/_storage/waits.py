"""Questions, timers and signals. A wait changes only under the lock of its request's row.

A signal's row is locked before any request's, so that a signal and its wait cannot miss each other.
"""

import json
import uuid
from collections.abc import Callable
from typing import Any

import attrs

from intentrouter.plugin_kit import printable

from .._errors import DurableError, log
from .._terms import Terms
from .database import Execute
from .records import Outcome, Question, Status, StoredRequest, StoredWait, WaitKind, moment
from .store import Every, Store, now, select_requests

Misfit = Callable[[str | None, str], str | None]  # why an answer is not of a wait's type

_COLUMNS = ", ".join(field.name for field in attrs.fields(StoredWait))
_OPEN = "answer IS NULL AND outcome IS NULL"


@attrs.frozen
class NewWait:
    attempt: str
    kind: WaitKind
    payload: str
    signal: str | None
    terms: Terms


@attrs.frozen
class Signal:
    value: str
    kept_until: float  # a request that has begun by then gets it, however late it comes to its wait


def lock_signal(execute: Execute, store: Store, tenant: str, name: str) -> Signal | None:
    """None if it has not been given. A row with no value serves as the lock."""
    [(value, sent_at)] = execute(
        """INSERT INTO durable_signals (tenant, name, sent_at) VALUES (?, ?, clock())
        ON CONFLICT (tenant, name) DO UPDATE SET name = excluded.name
        RETURNING value, sent_at""",
        [tenant, name],
    )
    return None if value is None else Signal(value, sent_at + store.keep_days * 86400)


def look(
    execute: Execute, asker: StoredRequest, new: NewWait, signalled: Signal | None, misfit: Misfit
) -> StoredWait:
    """Open the wait, unless an earlier run has, and say how it stands."""
    time, ids = now(execute), [asker.id, new.attempt]
    own = [uuid.uuid4().hex, str(new.kind), new.payload, new.signal, new.terms.answer_type]
    is_new = execute(
        """INSERT INTO durable_questions
            (request, attempt, id, kind, payload, signal, answer_type, asked_at, expires_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id""",
        [*ids, *own, time, new.terms.moment(time)],
    )
    [wait] = _select(execute, "request = ? AND attempt = ?", ids)
    if signalled is not None and (is_new or wait.is_open(time)):
        [(began,)] = execute("SELECT created_at FROM durable_requests WHERE id = ?", [asker.id])
        if began < signalled.kept_until:
            _take_early_signal(execute, asker, wait, signalled.value, misfit)
    _expire(execute, "id = ?", wait.id)
    return _select(execute, "id = ?", [wait.id])[0]


def set_withdrawn(execute: Execute, request: str, attempt: str, withdrawn: bool) -> None:
    before, after = (
        ("IS NULL", str(Outcome.WITHDRAWN)) if withdrawn else (f"= '{Outcome.WITHDRAWN}'", None)
    )
    execute(
        f"""UPDATE durable_questions SET outcome = ?
        WHERE request = ? AND attempt = ? AND answer IS NULL AND outcome {before}""",
        [after, request, attempt],
    )


def next_expiry(execute: Execute, request: str) -> float | None:
    """One that has passed counts only this once, since a later run may never come to it."""
    [(first,)] = execute(
        f"SELECT min(expires_at) FROM durable_questions WHERE request = ? AND {_OPEN}", [request]
    )
    if first is None:
        return None
    _expire(execute, "request = ?", request)
    return float(first)


def of_request(store: Store, id: str) -> list[StoredWait]:
    with store.transaction() as execute:
        return _select(execute, "request = ? ORDER BY asked_at", [id])


def questions(
    store: Store, *, tenant_id: str | Every | None = Every.TENANT, of: str | None = None
) -> list[Question]:
    """The open ones, the oldest first: all, a tenant's, or those `of` one request."""
    where, values = "TRUE", []
    if of is not None:
        where, values = "request = ?", [of]
    elif tenant_id is not Every.TENANT:
        where, values = "tenant = ?", [json.dumps(tenant_id)]
    with store.transaction() as execute:
        rows = execute(
            f"""SELECT asked.id, payload, answer_type, asked_at, expires_at,
                intent, key, tenant, user_id, request_id
            FROM durable_questions AS asked JOIN durable_requests AS asker ON asker.id = request
            WHERE {_OPEN} AND kind = 'question' AND (expires_at IS NULL OR expires_at > clock())
                AND status NOT IN ('succeeded', 'cancelled') AND {where}
            ORDER BY asked_at""",
            values,
        )
    return [_question(*row) for row in rows]


def answer(
    store: Store, id: str, value: str, tenant_id: str | Every | None, by: str | None, misfit: Misfit
) -> StoredRequest:
    """Commit a person's answer, which is JSON. Returns the request that asked."""
    id = printable(id)
    with store.transaction() as execute:
        where = "id = (SELECT request FROM durable_questions WHERE id = ? AND kind = 'question')"
        asker = next(iter(select_requests(execute, f"{where} FOR UPDATE", [id])), None)
        # Another tenant must not learn that the question exists.
        if asker is None or tenant_id not in (Every.TENANT, json.loads(asker.tenant)):
            whose = "" if tenant_id is Every.TENANT else f" of tenant {tenant_id!r}"
            message = f"No question{whose} has the id {id!r}. Take one from questions()."
            raise DurableError(message, "NOT_FOUND")
        [wait] = _select(execute, "id = ?", [id])
        if wait.answer is None:
            if why := _why_over(wait, asker, now(execute)):
                raise DurableError(f"Question {id!r} needs no answer: {why}.", "WAIT_OVER")
            if fault := misfit(wait.answer_type, value):
                raise DurableError(f"The answer was not stored. {fault}", "WRONG_ANSWER")
            _record_answer(execute, wait, value, by)
            _wake(execute, asker)
        elif not _is_same(wait.answer, value):
            message = f"Question {id!r} has another answer already, and that one stands."
            raise DurableError(message, "ALREADY_ANSWERED")
    return asker


def signal(store: Store, tenant: str, name: str, value: str, misfit: Misfit) -> list[StoredRequest]:
    """Commit a signal. Returns the requests that have waited for it."""
    with store.transaction() as execute:
        before = lock_signal(execute, store, tenant, name)
        given = before.value if before and now(execute) < before.kept_until else None
        if given is not None and not _is_same(given, value):
            message = f"Signal {name!r} has another value already, and that one stands."
            raise DurableError(message, "ALREADY_ANSWERED")
        where = "id IN (SELECT request FROM durable_questions WHERE signal = ?) AND tenant = ?"
        found = select_requests(execute, f"{where} ORDER BY id FOR UPDATE", [name, tenant])
        if given is None:
            _deliver(execute, {each.id: each for each in found}, name, value, misfit)
            execute(
                "UPDATE durable_signals SET value = ?, sent_at = clock() "
                "WHERE tenant = ? AND name = ?",
                [value, tenant, name],
            )
    return found


def check_needs_no_tenant(store: Store, name: str) -> None:
    """A forgotten `tenant_id` would store the signal for nobody, and let its wait expire."""
    with store.transaction() as execute:
        rows = execute(
            f"""SELECT DISTINCT tenant
            FROM durable_questions JOIN durable_requests AS asker ON asker.id = request
            WHERE signal = ?
                AND (tenant = 'null' OR {_OPEN} AND status NOT IN ('succeeded', 'cancelled'))""",
            [name],
        )
    if rows and all(json.loads(tenant) is not None for (tenant,) in rows):
        message = f"Signal {name!r} was not stored. What waits for it has a tenant, so say which."
        raise DurableError(message, "NOT_FOUND")


def _deliver(
    execute: Execute, askers: dict[str, StoredRequest], name: str, value: str, misfit: Misfit
) -> None:
    time = now(execute)
    waits = [each for each in _select(execute, "signal = ?", [name]) if each.request in askers]
    open_waits = [each for each in waits if not _why_over(each, askers[each.request], time)]
    is_a_repeat = any(each.answer and _is_same(each.answer, value) for each in waits)
    if waits and not (open_waits or is_a_repeat):
        why = _why_over(waits[-1], askers[waits[-1].request], time)
        raise DurableError(f"Nothing waits for signal {name!r} any more: {why}.", "WAIT_OVER")
    for wait in open_waits:
        if fault := misfit(wait.answer_type, value):
            raise DurableError(f"Signal {name!r} was not stored. {fault}", "WRONG_ANSWER")
        _record_answer(execute, wait, value, None)
        _wake(execute, askers[wait.request])


def _take_early_signal(
    execute: Execute, asker: StoredRequest, wait: StoredWait, value: str, misfit: Misfit
) -> None:
    """One that does not fit is discarded, unless it has been a fact for another wait."""
    ids = [asker.tenant, wait.signal]
    if (fault := misfit(wait.answer_type, value)) and not execute(
        """SELECT 1 FROM durable_questions JOIN durable_requests AS asker ON asker.id = request
        WHERE tenant = ? AND signal = ? AND answer = ?""",
        [*ids, value],
    ):
        log.warning("The early signal %r was discarded. %s", wait.signal, printable(fault))
        execute("UPDATE durable_signals SET value = NULL WHERE tenant = ? AND name = ?", ids)
    else:
        _record_answer(execute, wait, value, None)


def _why_over(wait: StoredWait, asker: StoredRequest, time: float) -> str | None:
    if wait.answer is not None:
        return "it has been answered"
    if wait.outcome is Outcome.WITHDRAWN:
        return "its agent has withdrawn it"
    if not wait.is_open(time):
        return "it has expired"
    if asker.status in (Status.SUCCEEDED, Status.CANCELLED):
        return f"its request has ended as {asker.status}"
    return None


def _expire(execute: Execute, where: str, value: str) -> None:
    execute(
        f"""UPDATE durable_questions SET outcome = '{Outcome.EXPIRED}'
        WHERE {where} AND {_OPEN} AND expires_at <= clock()""",
        [value],
    )


def _record_answer(execute: Execute, wait: StoredWait, value: str, by: str | None) -> None:
    execute(
        """UPDATE durable_questions SET answer = ?, answered_at = clock(), answered_by = ?
        WHERE id = ?""",
        [value, by and json.dumps(by), wait.id],
    )


def _wake(execute: Execute, asker: StoredRequest) -> None:
    status = Status.INTERRUPTED if asker.status is Status.WAITING else asker.status
    execute(
        """UPDATE durable_requests SET status = ?, due = TRUE, due_at = 0, runs = 0, setbacks = 0,
            answers = answers + 1, undo_only = FALSE, updated_at = clock()
        WHERE id = ?""",
        [str(status), asker.id],
    )


def _select(execute: Execute, where: str, values: list[str]) -> list[StoredWait]:
    rows = execute(f"SELECT {_COLUMNS} FROM durable_questions WHERE {where}", values)
    return [StoredWait(*row) for row in rows]


def _question(*row: Any) -> Question:
    id, payload, answer_type, asked_at, expires_at, intent, key, tenant, user, request_id = row
    wanted = json.loads(answer_type or "{}")
    return Question(
        id=id,
        payload=json.loads(payload),
        answer_type=wanted.get("name"),
        answer_schema=wanted.get("schema"),
        asked_at=moment(asked_at),
        expires_at=None if expires_at is None else moment(expires_at),
        intent=intent,
        key=key,
        tenant_id=json.loads(tenant),
        user_id=json.loads(user),
        request_id=request_id,
    )


def _is_same(one: str, other: str) -> bool:
    return len({json.dumps(json.loads(text), sort_keys=True) for text in (one, other)}) == 1
