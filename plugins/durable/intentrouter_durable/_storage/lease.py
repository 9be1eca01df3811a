"""The writes of a run. Each first checks, under the request's row lock, that it holds the lease."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

import attrs

from .database import Execute
from .records import Ending, Status, Step, StoredAttempt, StoredRequest
from .store import ATTEMPT_COLUMNS, STEP_COLUMNS, Store

Record = Step | StoredAttempt

_TABLES = {Step: "durable_steps", StoredAttempt: "durable_attempts"}
_COLUMNS = {Step: STEP_COLUMNS, StoredAttempt: ATTEMPT_COLUMNS}
_VALUES = {type_: attrgetter(*columns) for type_, columns in _COLUMNS.items()}
_SAVE = {
    type_: f"""INSERT INTO {_TABLES[type_]} (request, {", ".join(columns)})
        VALUES (?{", ?" * len(columns)}) ON CONFLICT (request, id)
        DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in columns[1:])}"""
    for type_, columns in _COLUMNS.items()
}


class LeaseLost(Exception):
    """The run may start nothing more."""


class Cancelled(LeaseLost):
    pass


@attrs.define
class Changes:
    """What has changed in a request's record since its last commit."""

    saved: set[Record] = attrs.Factory(set)
    deleted: set[Record] = attrs.Factory(set)


@attrs.frozen
class Lease:
    store: Store
    request: StoredRequest  # as it was before this run
    owner: str

    def save(self, changes: Changes) -> None:
        with self._held(changes):
            pass

    def renew(self) -> None:
        with self._held(Changes()) as execute:
            execute(
                """UPDATE durable_requests SET lease_until = clock() + ?
                WHERE id = ? AND lease_until > clock()""",
                [self.store.lease, self.request.id],
            )

    def ask(self, attempt_id: str, payload: str) -> str | None:
        """Open the attempt's question, unless it was asked before. Returns the answer, if any."""
        ids = [self.request.id, attempt_id]
        with self._held(Changes()) as execute:
            execute(
                """INSERT INTO durable_questions (request, attempt, id, payload, asked_at)
                VALUES (?, ?, ?, ?, clock()) ON CONFLICT DO NOTHING""",
                [*ids, uuid.uuid4().hex, payload],
            )
            rows = execute(
                "SELECT answer FROM durable_questions WHERE request = ? AND attempt = ?", ids
            )
        answer: str | None = rows[0][0]
        return answer

    def end(self, changes: Changes, ending: Ending, *, hold_on: bool) -> None:
        """Commit how the run ended. Release the lease, or `hold_on` to it for one more term."""
        with self.store.database.transaction() as execute:
            status, _, answers = self._check(execute)
            self._write(execute, changes)
            runs = self.request.runs + ending.counts if ending.due else 0
            if status == Status.CANCELLED:
                ending = Ending(Status.CANCELLED)
            elif answers != self.request.answers and ending.status is not Status.SUCCEEDED:
                # An answer came during the run, which may have stopped at that very question.
                ending, runs = Ending(Status.INTERRUPTED, ending.error, due=True), 0
            lease_until = f"clock() + {self.store.lease:f}" if hold_on else "0"
            execute(
                f"""UPDATE durable_requests SET status = ?, error = ?, due = ?, runs = ?,
                    crashes = 0, lease_until = {lease_until}, updated_at = clock()
                WHERE id = ?""",
                [str(ending.status), ending.error, ending.due, runs, self.request.id],
            )
        if status == Status.CANCELLED:
            raise Cancelled

    def release(self) -> None:
        with self.store.database.transaction() as execute:
            execute(
                "UPDATE durable_requests SET lease_until = 0 WHERE id = ? AND owner = ?",
                [self.request.id, self.owner],
            )

    def free_key(self) -> None:
        with self.store.database.transaction() as execute:
            execute(
                "DELETE FROM durable_requests WHERE id = ? AND owner = ? AND status = 'running'",
                [self.request.id, self.owner],
            )

    @contextmanager
    def _held(self, changes: Changes) -> Iterator[Execute]:
        """Until another run takes over, what has happened is worth recording, even too late."""
        with self.store.database.transaction() as execute:
            status, leased, _ = self._check(execute)
            self._write(execute, changes)
            yield execute
        if status == Status.CANCELLED:
            raise Cancelled
        if not leased:
            raise LeaseLost

    def _check(self, execute: Execute) -> tuple[str, bool, int]:
        for status, leased, answers in execute(
            """SELECT status, lease_until > clock(), answers FROM durable_requests
            WHERE id = ? AND owner = ? FOR UPDATE""",
            [self.request.id, self.owner],
        ):
            return status, leased, answers
        raise LeaseLost

    def _write(self, execute: Execute, changes: Changes) -> None:
        for record in changes.deleted:  # first, since a step that is sent again has the same id
            table = _TABLES[type(record)]
            execute(
                f"DELETE FROM {table} WHERE request = ? AND id = ?", [self.request.id, record.id]
            )
        for record in changes.saved:
            execute(_SAVE[type(record)], [self.request.id, *_VALUES[type(record)](record)])
