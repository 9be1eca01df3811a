"""The journal's file: reading, writing, and going on when it is taken away."""

import os
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from intentrouter.plugin_kit.sqlite import SQLiteFile

from .._errors import JournalError, LockedError, UnavailableError
from . import schema
from .files import OpenFiles

T = TypeVar("T")
Values = Sequence[Any] | Mapping[str, Any]

_MAX_LOG_BYTES = 16 * 1024 * 1024
_CHECK_LOG_EVERY = 16
_PRAGMAS = (
    "synchronous = NORMAL",  # a commit outlives the process at once, and the machine soon after
    f"journal_size_limit = {_MAX_LOG_BYTES}",
)
_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class Database(SQLiteFile):
    """`on_lost` is told when the file has been taken from under the connection."""

    _files: OpenFiles | None = None
    _writes = 0

    def __init__(self, path: Path, lock_timeout: float) -> None:
        super().__init__(path, _PRAGMAS)
        self.lock_timeout = lock_timeout
        self.on_lost: Callable[[str], None] = lambda reason: None

    def check(self) -> None:
        """Raise `JournalError` unless a journal is at the path or can be made there."""
        folder = self.path.parent
        if not os.path.exists(self.path) and not (
            os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
        ):
            raise JournalError(
                f"The journal's folder {str(folder)!r} is missing or cannot be written. "
                "Make it, or choose another path."
            )
        self.exists()

    def exists(self) -> bool:
        return self._use(self.probe, None) > 0

    def open(self) -> None:
        self._use(self.connection, None)

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        """The rows. A journal that has not been made yet has none, and stays unmade."""

        def fetch() -> list[Any]:
            self._notice_loss()
            if not self.is_open and not self.probe():
                return []
            return self.connection().execute(sql, values).fetchall()

        return self._use(fetch, None)

    def write(self, sql: str, values: Values, wait: float | None = None) -> tuple[int, int]:
        """Commit one statement. Gives the count of rows changed, and the last one inserted."""

        def commit() -> tuple[int, int]:
            self._writes += 1
            is_due = self._writes % _CHECK_LOG_EVERY == 0
            self._notice_loss(of_log=is_due)
            cursor = self.connection().execute(sql, values)
            if is_due:
                self._restart_long_log()
            return cursor.rowcount, cursor.lastrowid or 0

        return self._use(commit, wait)

    def version_of(self, connection: sqlite3.Connection) -> int:
        return schema.version_of(connection, self.path)

    def prepare(self, connection: sqlite3.Connection) -> None:
        if self.version_of(connection) < schema.VERSION:  # a first read also opens the log
            schema.migrate(connection, self.path)
        self._files = OpenFiles(self.path)

    def close(self) -> None:
        """It still knows the file, so that a loss just after a fork is noticed too."""
        with self.lock:
            with suppress(PermissionError):  # it must close even if it may no longer look
                self._notice_loss(of_log=True)
            if self._files is not None:
                self._files.forget_log()
            super().close()

    def let_go(self) -> None:
        """Close for good: what then happens to the file is no loss."""
        with self.lock:
            self.close()
            self._files = None

    def _notice_loss(self, *, of_log: bool = False) -> None:
        """Let go of a file that is no longer at the path, so that the next write opens the path."""
        files = self._files
        if files is None or not (files.journal_is_gone() or (of_log and files.log_is_gone())):
            return
        files.remove_remains()
        if self.is_open:
            with suppress(sqlite3.Error):  # a file that was only moved gets its last requests
                self.connection().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        super().close()
        self._files = None
        self.on_lost(
            f"{str(self.path)!r} or its log was deleted, moved or replaced while in use, with the "
            "requests and checkpoints in it. Recording goes on at that path. To free space, use "
            "'intentrouter journal prune'."
        )

    def _use(self, work: Callable[[], T], wait: float | None) -> T:
        try:
            return self.patiently(work, self.lock_timeout if wait is None else wait)
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, OSError) and error.errno is None:
                raise  # no system call's, but a signal handler's, such as its TimeoutError
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error | OSError) -> JournalError:
        code = self.code_of(error)
        if code == sqlite3.SQLITE_NOTADB:
            return schema.not_a_journal(self.path)
        if code == sqlite3.SQLITE_BUSY:
            return LockedError(
                f"The journal {str(self.path)!r} is locked by another writer. "
                "End that one's transaction, or raise lock_timeout."
            )
        return (UnavailableError if code in _PASSING else JournalError)(
            f"Cannot use the journal {str(self.path)!r}: {getattr(error, 'strerror', error)}. "
            "Check the file, its permissions and the free space."
        )

    def _restart_long_log(self) -> None:
        """SQLite restarts its log only in a lull, and several busy processes never leave one."""
        with suppress(sqlite3.Error, FileNotFoundError):  # the write is committed either way
            if os.path.getsize(f"{self.path}-wal") > _MAX_LOG_BYTES:
                self.connection().execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
