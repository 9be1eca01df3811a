"""The one interface that SQLite and PostgreSQL stand behind."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

LONGEST_SILENCE = 10.0  # seconds after which a store that answers nobody counts as failed
AHEAD = "(SELECT ahead FROM durable_clock)"  # of the real time, in seconds
_GRACE = 1.0  # what has happened is worth recording even after the deadline


class Execute(Protocol):
    """Runs one statement, and returns its rows.

    The SQL is what both databases share, with `?` for a value, `clock()` for the database's time
    in seconds, and `FOR UPDATE [SKIP LOCKED]` to lock the rows that are read.
    """

    def __call__(self, sql: str, values: Sequence[Any] = (), /) -> list[Any]: ...


class Database(Protocol):
    """Connects when first used, and again after `close()`, a fork or an outage."""

    def transaction(
        self, deadline: float = ..., *, urgent: bool = False
    ) -> AbstractContextManager[Execute]:
        """Commits if the block ends without an exception. Any fault is a `StoreError`.

        `deadline` is by `time.monotonic`. An `urgent` one does not wait in line with requests.
        """

    def may_exist(self) -> bool:
        """False if using it would surely create it."""

    def close(self) -> None: ...


def give_up_at(silent_since: float, deadline: float) -> float:
    """A long line is no fault while it moves, so only the store's silence is timed."""
    return min(max(deadline, silent_since + _GRACE), silent_since + LONGEST_SILENCE)
