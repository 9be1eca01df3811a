"""Finding, claiming, answering and cancelling requests. What a lease's holder writes is apart."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from enum import Enum
from math import inf
from time import monotonic
from typing import Any

import attrs

from intentrouter.plugin_kit import printable

from .._errors import DurableError
from .database import Database, Execute
from .records import Question, Status, Step, StoredAttempt, StoredRequest

FINISHED = "status IN ('succeeded', 'failed', 'cancelled') AND NOT due"

STEP_COLUMNS = [field.name for field in attrs.fields(Step)]
ATTEMPT_COLUMNS = [field.name for field in attrs.fields(StoredAttempt)]
_BY_THE_CLOCK = {"leased": "lease_until > clock()", "backs_off": "due_at > clock()"}
_REQUEST_COLUMNS = ", ".join(
    _BY_THE_CLOCK.get(field.name, field.name) for field in attrs.fields(StoredRequest)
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
        values: list[Any] = [
            new.id,
            new.request_id,
            new.key,
            new.tenant,
            new.intent,
            new.fingerprint,
        ]
        values += [new.envelope, new.schema_version, new.caller, new.services, new.dropped]
        with self.transaction() as execute:
            added = execute(
                """INSERT INTO durable_requests (
                    id, request_id, key, tenant, intent, fingerprint, envelope, schema_version,
                    caller, services, dropped, owner, lease_until,
                    status, due, runs, crashes, answers, created_at, updated_at
                ) VALUES (
                    ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, clock() + ?,
                    'running', TRUE, 1, 1, 0, clock(), clock()
                ) ON CONFLICT DO NOTHING RETURNING id""",
                [*values, owner, self.lease],
            )
            # Asked second, since the insertion waits for a transaction that is pruning the key.
            if added and execute("SELECT 1 FROM durable_expired_keys WHERE id = ?", [new.id]):
                raise KeyExpired
        return bool(added)

    def claim(
        self, id: str, owner: str, may_resume: Callable[[StoredRequest], bool]
    ) -> tuple[StoredRequest | None, bool]:
        """The request as it was found, and whether `owner` now holds its lease."""
        with self.transaction() as execute:
            found = next(iter(_requests(execute, "id = ? FOR UPDATE", [id])), None)
            if found is None or found.leased or not may_resume(found):
                return found, False
            # A run counts as a crash, and as due, until it says otherwise.
            execute(
                """UPDATE durable_requests SET owner = ?, lease_until = clock() + ?, due = TRUE,
                    due_at = 0, status = 'running', runs = runs + 1, crashes = crashes + 1,
                    updated_at = clock()
                WHERE id = ?""",
                [owner, self.lease, id],
            )
        return found, True

    def get(self, id: str) -> StoredRequest | None:
        return next(iter(self._select("id = ?", [id])), None)

    def named(self, request_id: str) -> StoredRequest:
        with self.transaction() as execute:
            return _named(execute, request_id)

    def newest(self, limit: int, *, unfinished: bool) -> list[StoredRequest]:
        where = f"NOT ({FINISHED})" if unfinished else "TRUE"
        return self._select(f"{where} ORDER BY created_at DESC LIMIT ?", [limit])

    def due(self) -> list[str]:
        """The ids of the requests that are to be recovered. Troubled ones come last."""
        with self.transaction() as execute:
            [(now,)] = execute("SELECT clock()")  # as a value, which the index can be searched for
            rows = execute(
                """SELECT id FROM durable_requests
                WHERE due AND due_at <= ? AND lease_until <= ? AND runs < ?
                ORDER BY crashes + setbacks, created_at""",
                [now, now, self.max_runs],
            )
        return [id for (id,) in rows]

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

    def questions(
        self, *, tenant_id: str | Every | None = Every.TENANT, of: str | None = None
    ) -> list[Question]:
        """The open ones, the oldest first: all, a tenant's, or those `of` one request."""
        where, values = "TRUE", []
        if of is not None:
            where, values = "request = ?", [of]
        elif tenant_id is not Every.TENANT:
            where, values = "tenant = ?", [json.dumps(tenant_id)]
        with self.transaction() as execute:
            rows = execute(
                f"""SELECT asked.id, payload, intent, key, tenant, asked_at, request_id
                FROM durable_questions AS asked JOIN durable_requests AS asker ON asker.id = request
                WHERE answer IS NULL AND status NOT IN ('succeeded', 'cancelled') AND {where}
                ORDER BY asked_at""",
                values,
            )
        return [
            Question(
                id=id,
                payload=json.loads(payload),
                intent=intent,
                key=key,
                tenant_id=json.loads(tenant),
                asked_at=datetime.fromtimestamp(asked_at, UTC),
                request_id=request_id,
            )
            for id, payload, intent, key, tenant, asked_at, request_id in rows
        ]

    def answer(self, question_id: str, answer: str, tenant_id: str | Every | None) -> StoredRequest:
        """Commit a person's answer, which is JSON. Returns the request that asked."""
        question_id = printable(question_id)
        with self.transaction() as execute:
            where = "id = (SELECT request FROM durable_questions WHERE id = ?) FOR UPDATE"
            asker = next(iter(_requests(execute, where, [question_id])), None)
            # Another tenant must not learn that the question exists.
            if asker is None or tenant_id not in (Every.TENANT, json.loads(asker.tenant)):
                whose = "" if tenant_id is Every.TENANT else f" of tenant {tenant_id!r}"
                raise DurableError(
                    f"No question{whose} has the id {question_id!r}. Take one from questions()."
                )
            [(given,)] = execute("SELECT answer FROM durable_questions WHERE id = ?", [question_id])
            if given is None:
                _record_answer(execute, asker, question_id, answer)
            elif _sorted(given) != _sorted(answer):
                raise DurableError(
                    f"Question {question_id!r} has another answer already, and that one stands."
                )
        return asker

    def cancel(self, request_id: str) -> None:
        with self.transaction() as execute:
            found = _named(execute, request_id)
            if found.status is Status.SUCCEEDED:
                raise DurableError(f"Request {request_id!r} has succeeded, so it cannot be undone.")
            execute(
                """UPDATE durable_requests
                SET status = 'cancelled', error = NULL, due = FALSE, updated_at = clock()
                WHERE id = ?""",
                [found.id],
            )

    def _select(self, where: str, values: Sequence[Any]) -> list[StoredRequest]:
        with self.transaction() as execute:
            return _requests(execute, where, values)


def _requests(execute: Execute, where: str, values: Sequence[Any]) -> list[StoredRequest]:
    rows = execute(f"SELECT {_REQUEST_COLUMNS} FROM durable_requests WHERE {where}", values)
    return [StoredRequest(*row) for row in rows]


def _named(execute: Execute, request_id: str) -> StoredRequest:
    for found in _requests(execute, "request_id = ? FOR UPDATE", [printable(request_id)]):
        return found
    raise DurableError(
        f"No durable request has the id {request_id!r}. Take one from 'intentrouter durable list'."
    )


def _record_answer(execute: Execute, asker: StoredRequest, question_id: str, answer: str) -> None:
    if asker.status in (Status.SUCCEEDED, Status.CANCELLED):
        raise DurableError(
            f"Question {question_id!r} needs no answer: its request has ended as {asker.status}."
        )
    execute(
        "UPDATE durable_questions SET answer = ?, answered_at = clock() WHERE id = ?",
        [answer, question_id],
    )
    status = Status.INTERRUPTED if asker.status is Status.WAITING else asker.status
    execute(
        """UPDATE durable_requests SET status = ?, due = TRUE, due_at = 0, runs = 0, setbacks = 0,
            answers = answers + 1, updated_at = clock()
        WHERE id = ?""",
        [str(status), asker.id],
    )


def _sorted(text: str) -> str:
    return json.dumps(json.loads(text), sort_keys=True)
