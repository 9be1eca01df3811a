"""Finding, claiming and cancelling requests. What a lease's holder writes is apart."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from math import inf
from time import monotonic
from typing import Any

import attrs

from intentrouter.plugin_kit import printable

from .._errors import DurableError
from .._terms import Terms
from .database import Database, Execute
from .records import Status, Step, StoredAttempt, StoredRequest

FINISHED = "status IN ('succeeded', 'failed', 'cancelled') AND NOT due"
# An undo was refused, or a step that has one was cut off and left no answer to send it with.
_NOT_UNDONE = """status IN ('failed', 'cancelled') AND EXISTS (
    SELECT 1 FROM durable_attempts AS attempt
    JOIN durable_steps AS step ON step.request = attempt.request AND step.id = attempt.step
    WHERE attempt.request = durable_requests.id AND step.undo IS NOT NULL AND (
        undo_state = 'failed' OR undo_state IS NULL AND (in_doubt OR state = 'started'
            AND NOT EXISTS (
                SELECT 1 FROM durable_steps WHERE request = attempt.request AND emitter = attempt.id
            )
        )
    )
)"""

_VISIT_EVERY = 10  # seconds; a watcher's other rounds write nothing
_LATELY = 600  # seconds, which leaves room for a `recover` that cron runs

STEP_COLUMNS = [field.name for field in attrs.fields(Step)]
ATTEMPT_COLUMNS = [field.name for field in attrs.fields(StoredAttempt)]
_BY_THE_CLOCK = {"leased": "lease_until > clock()", "backs_off": "due_at > clock()"}
_REQUEST_COLUMNS = ", ".join(
    _BY_THE_CLOCK.get(field.name, field.name) for field in attrs.fields(StoredRequest)
)
_AS_SENT = (
    *("id", "request_id", "key", "tenant", "user_id", "intent", "fingerprint", "envelope"),
    *("schema_version", "started_by", "caller", "services", "dropped"),
)


class Every(Enum):
    """For a `tenant_id` that is left out. None stands for the requests that have no tenant."""

    TENANT = "every tenant"


class KeyExpired(Exception):
    """The key's request has been pruned."""


@attrs.frozen
class Store:
    database: Database
    lease: float
    max_runs: int
    keep_days: float
    deadline: float = inf

    def within(self, seconds: float | None) -> "Store":
        """The store as a request with that much time left uses it."""
        return self if seconds is None else attrs.evolve(self, deadline=monotonic() + seconds)

    def transaction(self) -> AbstractContextManager[Execute]:
        return self.database.transaction(self.deadline)

    def is_of_schema_1(self, id: str) -> bool:
        """Was a request sent under this id, pruned or not, before keys were scoped by user?"""
        query = "SELECT 1 FROM {} WHERE id = ? AND schema_version = 1"
        with self.transaction() as execute:
            tables = "durable_requests", "durable_expired_keys"
            return any(execute(query.format(table), [id]) for table in tables)

    def add(self, new: StoredRequest, owner: str) -> bool:
        """Store a request and lease it to `owner`, unless its key or its request id is taken."""
        running = {"status": "running", "owner": owner, "runs": 1, "crashes": 1}
        with self.transaction() as execute:
            return _insert(execute, new, running, f"clock() + {self.lease:f}")

    def add_for_later(self, new: StoredRequest, terms: Terms) -> bool:
        """As `add`, for a request that waits for a watcher."""
        with self.transaction() as execute:
            at = terms.moment(now(execute)) or 0
            waiting = {"status": "waiting", "due_at": at, "runs": 0, "crashes": 0}
            return _insert(execute, new, waiting, "0")

    def claim(
        self, id: str, owner: str, may_resume: Callable[[StoredRequest], bool], *, resend: bool
    ) -> tuple[StoredRequest | None, bool]:
        """The request as it was found, and whether `owner` now holds its lease.

        One that is due only for its undos keeps its ending, unless this is a `resend`.
        """
        with self.transaction() as execute:
            found = next(iter(select_requests(execute, "id = ? FOR UPDATE", [id])), None)
            if found is None or found.leased or not may_resume(found):
                return found, False
            undo_only = found.undo_only and not resend
            # A run counts as a crash, and as due, until it says otherwise.
            execute(
                """UPDATE durable_requests SET owner = ?, lease_until = clock() + ?, due = TRUE,
                    due_at = 0, status = ?, undo_only = ?, runs = runs + 1, crashes = crashes + 1,
                    updated_at = clock()
                WHERE id = ?""",
                [
                    owner,
                    self.lease,
                    str(found.status if undo_only else Status.RUNNING),
                    undo_only,
                    id,
                ],
            )
        return found, True

    def get(self, id: str) -> StoredRequest | None:
        return next(iter(self._select("id = ?", [id])), None)

    def named(self, request_id: str, tenant_id: str | Every | None = Every.TENANT) -> StoredRequest:
        with self.transaction() as execute:
            return _named(execute, request_id, tenant_id)

    def newest(
        self, limit: int, *, unfinished: bool, tenant_id: str | Every | None = Every.TENANT
    ) -> list[StoredRequest]:
        where = f"(NOT ({FINISHED}) OR {_NOT_UNDONE})" if unfinished else "TRUE"
        values: list[Any] = []
        if tenant_id is not Every.TENANT:
            where, values = f"{where} AND tenant = ?", [json.dumps(tenant_id)]
        return self._select(f"{where} ORDER BY created_at DESC LIMIT ?", [*values, limit])

    def could_not_undo(self, request_id: str) -> bool:
        """Has it ended with a step that has an undo, and is left for a person to settle?"""
        return bool(self._select(f"request_id = ? AND NOT due AND {_NOT_UNDONE}", [request_id]))

    def due(self, *, without_services: bool = False) -> list[str]:
        """The ids of the requests that are to be recovered, troubled ones last. It is a visit."""
        with self.transaction() as execute:
            time = now(execute)  # as a value, which the index can be searched for
            rows = execute(
                f"""SELECT id FROM durable_requests
                WHERE due AND due_at <= ? AND lease_until <= ? AND runs < ?
                    {"AND services IS NULL" if without_services else ""}
                ORDER BY crashes + setbacks, created_at""",
                [time, time, self.max_runs],
            )
            visit = "UPDATE durable_watch SET visited_at = ? WHERE visited_at < ?"
            execute(visit, [time, time - _VISIT_EVERY])
        return [id for (id,) in rows]

    def has_unwatched_timers(self) -> bool:
        with self.transaction() as execute:
            [(since,)] = execute("SELECT clock() - visited_at FROM durable_watch")
            timers = "SELECT 1 FROM durable_requests WHERE due AND status = 'waiting' LIMIT 1"
            return since > _LATELY and bool(execute(timers))

    def now(self) -> float:
        with self.transaction() as execute:
            return now(execute)

    def move_clock(self, seconds: float) -> None:
        with self.transaction() as execute:
            execute("UPDATE durable_clock SET ahead = ahead + ?", [seconds])
            execute("UPDATE durable_watch SET visited_at = visited_at + ?", [seconds])

    def records(self, id: str) -> tuple[list[Step], list[StoredAttempt]]:
        query = "SELECT {} FROM {} WHERE request = ? ORDER BY started"
        with self.transaction() as execute:
            steps = execute(query.format(", ".join(STEP_COLUMNS), "durable_steps"), [id])
            attempts = execute(query.format(", ".join(ATTEMPT_COLUMNS), "durable_attempts"), [id])
        return [Step(*row) for row in steps], [StoredAttempt(*row) for row in attempts]

    def answers(self, id: str) -> dict[str | None, str]:
        """The answers of a request's steps by their ids, and its own under None."""
        with self.transaction() as execute:
            rows = execute(
                """SELECT CASE WHEN emitter IS NOT NULL THEN id END, answer FROM durable_steps
                WHERE request = ? AND answer IS NOT NULL""",
                [id],
            )
        return dict(rows)

    def cancel(self, request_id: str, tenant_id: str | Every | None) -> StoredRequest:
        with self.transaction() as execute:
            found = _named(execute, request_id, tenant_id)
            if found.status is Status.SUCCEEDED:
                message = f"Request {request_id!r} has succeeded, so it cannot be undone."
                raise DurableError(message, "ALREADY_SUCCEEDED")
            undos = "SELECT 1 FROM durable_steps WHERE request = ? AND undo IS NOT NULL LIMIT 1"
            # A run that is under way may be about to record one, and says so when it ends.
            due = found.leased or bool(execute(undos, [found.id]))
            execute(
                """UPDATE durable_requests SET status = 'cancelled', error = NULL, due = ?,
                    undo_only = ?, due_at = 0, runs = 0, crashes = 0, setbacks = 0,
                    updated_at = clock()
                WHERE id = ?""",
                [due, due, found.id],
            )
            if not found.leased:  # whoever cancels may have removed why an undo was refused
                execute(
                    """UPDATE durable_attempts SET undo_state = 'due'
                    WHERE request = ? AND undo_state = 'failed'""",
                    [found.id],
                )
        return found

    def _select(self, where: str, values: Sequence[Any]) -> list[StoredRequest]:
        with self.transaction() as execute:
            return select_requests(execute, where, values)


def select_requests(execute: Execute, where: str, values: Sequence[Any]) -> list[StoredRequest]:
    rows = execute(f"SELECT {_REQUEST_COLUMNS} FROM durable_requests WHERE {where}", values)
    return [StoredRequest(*row) for row in rows]


def now(execute: Execute) -> float:
    return float(execute("SELECT clock()")[0][0])


def _named(execute: Execute, request_id: str, tenant_id: str | Every | None) -> StoredRequest:
    for found in select_requests(execute, "request_id = ? FOR UPDATE", [printable(request_id)]):
        if tenant_id in (Every.TENANT, json.loads(found.tenant)):
            return found
    raise DurableError(
        f"No durable request has the id {request_id!r}. Take one from 'intentrouter durable list'.",
        "NOT_FOUND",
    )


def _insert(execute: Execute, new: StoredRequest, state: dict[str, Any], lease_until: str) -> bool:
    values = {name: getattr(new, name) for name in _AS_SENT} | state
    added = execute(
        f"""INSERT INTO durable_requests
            ({", ".join(values)}, lease_until, due, answers, created_at, updated_at)
        VALUES ({"?, " * len(values)}{lease_until}, TRUE, 0, clock(), clock())
        ON CONFLICT DO NOTHING RETURNING id""",
        list(values.values()),
    )
    # Asked second, since the insertion waits for a transaction that is pruning the key.
    if added and execute("SELECT 1 FROM durable_expired_keys WHERE id = ?", [new.id]):
        raise KeyExpired
    return bool(added)
