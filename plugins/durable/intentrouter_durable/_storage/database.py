"""The one interface that SQLite and PostgreSQL stand behind."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Execute(Protocol):
    """Runs one statement, and returns its rows.

    The SQL is what both databases share, with `?` for a value, `clock()` for the database's time
    in seconds, and `FOR UPDATE` to lock the rows that are read.
    """

    def __call__(self, sql: str, values: Sequence[Any] = (), /) -> list[Any]: ...


class Database(Protocol):
    """Connects when first used, and again after `close()`, a fork or an outage."""

    def transaction(self) -> AbstractContextManager[Execute]:
        """Commits if the block ends without an exception. Any fault is a `StoreError`."""

    def close(self) -> None: ...
