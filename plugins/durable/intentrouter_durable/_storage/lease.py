"""The writes of a run. Each first checks, under the request's row lock, that it holds the lease."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

import attrs

from . import waits
from .database import Execute
from .records import Ending, Status, Step, StoredAttempt, StoredRequest, StoredWait
from .store import ATTEMPT_COLUMNS, STEP_COLUMNS, Store, now

Record = Step | StoredAttempt

_LONGEST_BACK_OFF = 300  # seconds
_EXTEND_BELOW = 0.75  # of the lease; most commits come sooner, and so spare that write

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
    is_recovery: bool = False
    undo_only: bool = False  # the request has its ending, and keeps it

    def save(self, changes: Changes, *, extend: bool) -> None:
        with self.store.transaction() as execute:
            lost = self._hold(execute, changes, extend=extend)
        if lost:
            raise lost

    def look_at(self, changes: Changes, new: waits.NewWait, misfit: waits.Misfit) -> StoredWait:
        """Open the wait, unless an earlier run has, and say how it stands."""
        with self.store.transaction() as execute:
            tenant, name = self.request.tenant, new.signal
            signalled = waits.lock_signal(execute, self.store, tenant, name) if name else None
            lost = self._hold(execute, changes, extend=False)
            found = waits.look(execute, self.request, new, signalled, misfit)
        if lost:
            raise lost
        return found

    def set_withdrawn(self, by_attempt: Mapping[str, bool]) -> None:
        with self.store.transaction() as execute:
            self._check(execute)
            for attempt, withdrawn in by_attempt.items():
                waits.set_withdrawn(execute, self.request.id, attempt, withdrawn)

    def end(self, changes: Changes, ending: Ending, *, hold_on: bool) -> Ending:
        """Commit how the run ended. Release the lease, or `hold_on` to it for one more term."""
        with self.store.transaction() as execute:
            status, _, answers = self._check(execute)
            self._write(execute, changes)
            before = self.request
            # An impatient sender must not use up the tries that the back-off spreads out.
            counts = ending.counts and (self.is_recovery or before.runs == 0)
            runs = before.runs + counts if ending.due or self.undo_only else 0
            setbacks = before.setbacks + self.is_recovery if ending.due or ending.undos_due else 0
            if status == Status.CANCELLED:
                ending = Ending(Status.CANCELLED, undos_due=ending.undos_due or ending.can_undo)
                runs, setbacks = (runs, setbacks) if self.undo_only else (0, 0)
            elif answers != before.answers and ending.status is not Status.SUCCEEDED:
                # An answer came during the run, which may have stopped at that very question.
                ending, runs, setbacks = Ending(Status.INTERRUPTED, ending.error, due=True), 0, 0
            pause = _back_off(setbacks) if ending.retry_after is None else ending.retry_after
            due_at = now(execute) + (min(pause, _LONGEST_BACK_OFF) if setbacks else 0)
            due, is_waiting = ending.due or ending.undos_due, ending.status is Status.WAITING
            undo_only = ending.undos_due and not (ending.due or is_waiting)
            if is_waiting and (expiry := waits.next_expiry(execute, before.id)) is not None:
                due, due_at = True, min(due_at, expiry) if due else expiry
            lease_until = f"clock() + {self.store.lease:f}" if hold_on else "0"
            outcome = [str(ending.status), ending.error, due, undo_only]
            execute(
                f"""UPDATE durable_requests SET status = ?, error = ?, due = ?, undo_only = ?,
                    runs = ?, setbacks = ?, due_at = ?, crashes = 0, lease_until = {lease_until},
                    updated_at = clock()
                WHERE id = ?""",
                [*outcome, runs if due else 0, setbacks, due_at, before.id],
            )
        return attrs.evolve(ending, due=due)

    def leave_undos(self, changes: Changes) -> None:
        """After the run's end: commit undos that are due, and have the request taken up again."""
        with self.store.transaction() as execute:
            self._check(execute)
            self._write(execute, changes)
            execute(
                """UPDATE durable_requests SET due = TRUE, due_at = 0,
                    undo_only = undo_only OR (NOT due AND status <> 'waiting')
                WHERE id = ?""",
                [self.request.id],
            )

    def release(self) -> None:
        with self.store.transaction() as execute:
            execute(
                "UPDATE durable_requests SET lease_until = 0 WHERE id = ? AND owner = ?",
                [self.request.id, self.owner],
            )

    def free_key(self) -> None:
        with self.store.transaction() as execute:
            execute(
                "DELETE FROM durable_requests WHERE id = ? AND owner = ? AND status = 'running'",
                [self.request.id, self.owner],
            )

    def _hold(self, execute: Execute, changes: Changes, *, extend: bool) -> LeaseLost | None:
        """Write, and say what to raise after the commit.

        Until another run takes over, what has happened is worth recording, even too late.
        """
        status, left, _ = self._check(execute)
        self._write(execute, changes)
        if extend and 0 < left < self.store.lease * _EXTEND_BELOW:
            execute(
                "UPDATE durable_requests SET lease_until = clock() + ? WHERE id = ?",
                [self.store.lease, self.request.id],
            )
        if status == Status.CANCELLED and not self.undo_only:
            return Cancelled()
        return LeaseLost() if left <= 0 else None

    def _check(self, execute: Execute) -> tuple[str, float, int]:
        """The status, the seconds left of the lease, and the count of answers."""
        for status, left, answers in execute(
            """SELECT status, lease_until - clock(), answers FROM durable_requests
            WHERE id = ? AND owner = ? FOR UPDATE""",
            [self.request.id, self.owner],
        ):
            return status, left, answers
        raise LeaseLost

    def _write(self, execute: Execute, changes: Changes) -> None:
        for record in changes.deleted:  # first, since a step that is sent again has the same id
            table = _TABLES[type(record)]
            execute(
                f"DELETE FROM {table} WHERE request = ? AND id = ?", [self.request.id, record.id]
            )
        for record in changes.saved:
            execute(_SAVE[type(record)], [self.request.id, *_VALUES[type(record)](record)])


def renew(store: Store, leases: Sequence[Lease]) -> dict[str, LeaseLost]:
    """Extend them all in one statement. Returns, by owner, why some runs may not go on."""
    marks = ", ".join("?" * len(leases))
    ours = f"id IN ({marks}) AND owner IN ({marks}) AND lease_until > clock()"
    values = [each.request.id for each in leases] + [each.owner for each in leases]
    with store.database.transaction(urgent=True) as execute:
        # A row that is locked is in a commit, which extends its own lease.
        execute(
            f"""UPDATE durable_requests SET lease_until = clock() + ? WHERE id IN (
                SELECT id FROM durable_requests WHERE {ours} FOR UPDATE SKIP LOCKED
            )""",
            [store.lease, *values],
        )
        held = dict(execute(f"SELECT owner, status FROM durable_requests WHERE {ours}", values))
    lost = {each.owner: LeaseLost() for each in leases if each.owner not in held}
    running = (each.owner for each in leases if not each.undo_only)
    return lost | {owner: Cancelled() for owner in running if held.get(owner) == Status.CANCELLED}


def _back_off(setbacks: int) -> float:
    """No pause after the first, and then 1, 2, 4... seconds."""
    return 0.0 if setbacks <= 1 else 2.0 ** min(setbacks - 2, 30)
