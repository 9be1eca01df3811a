"""One connection to the file, shared by a process's threads and opened when first needed."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any, TypeVar

from .._errors import JournalError, LockedError, UnavailableError
from . import schema
from .files import OpenFiles

T = TypeVar("T")
Values = Sequence[Any] | Mapping[str, Any]

_OWNER_ONLY = 0o600  # SQLite gives the -wal and -shm files the mode of the main one
_MAX_LOG_BYTES = 16 * 1024 * 1024
_CHECK_LOG_EVERY = 16
_SETTINGS = (
    "page_size = 2048",  # a write logs whole pages, and most change a few bytes of each
    "journal_mode = WAL",
    "synchronous = NORMAL",  # a commit outlives the process at once, and the machine soon after
    "wal_autocheckpoint = 4000",
    f"journal_size_limit = {_MAX_LOG_BYTES}",
)
_RETRY_SECONDS = 0.001
_CONTENDED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
_PASSING = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class Database:
    """`on_lost` is told when the file has been taken from under the connection."""

    _connection: sqlite3.Connection | None = None
    _files: OpenFiles | None = None
    _writes = 0

    def __init__(self, path: Path, lock_timeout: float) -> None:
        self.path = Path(os.path.realpath(path))
        self.lock_timeout = min(lock_timeout, threading.TIMEOUT_MAX)
        self.on_lost: Callable[[str], None] = lambda reason: None
        self._lock = threading.RLock()
        with _registry_lock:
            _databases.add(self)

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
        return self._patiently(self._stored_version, None) > 0

    def open(self) -> None:
        self._patiently(self._open, None)

    def read(self, sql: str, values: Values = ()) -> list[Any]:
        """The rows. A journal that has not been made yet has none, and stays unmade."""

        def fetch() -> list[Any]:
            self._notice_loss()
            if self._connection is None and not self._stored_version():
                return []
            return self._open().execute(sql, values).fetchall()

        return self._patiently(fetch, None)

    def write(self, sql: str, values: Values, wait: float | None = None) -> tuple[int, int]:
        """Commit one statement. Gives the count of rows changed, and the last one inserted."""

        def commit() -> tuple[int, int]:
            self._writes += 1
            is_due = self._writes % _CHECK_LOG_EVERY == 0
            self._notice_loss(of_log=is_due)
            cursor = self._open().execute(sql, values)
            if is_due:
                self._restart_long_log()
            return cursor.rowcount, cursor.lastrowid or 0

        return self._patiently(commit, wait)

    def close(self) -> None:
        with self._lock:
            self._disconnect()
            self._files = None

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _disconnect(self) -> None:
        with suppress(PermissionError):  # it must close even if it may no longer look
            self._notice_loss(of_log=True)
        if self._files is not None:
            self._files.forget_log()
        self._close_connection()

    def _close_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _notice_loss(self, *, of_log: bool = False) -> None:
        """Let go of a file that is no longer at the path, so that the next write opens the path."""
        files = self._files
        if files is None or not (files.journal_is_gone() or (of_log and files.log_is_gone())):
            return
        files.remove_remains()
        if self._connection is not None:
            with suppress(sqlite3.Error):  # a file that was only moved gets its last requests
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        self._close_connection()
        self._files = None
        self.on_lost(
            f"{str(self.path)!r} or its log was deleted, moved or replaced while in use, with the "
            "requests and checkpoints in it. Recording goes on at that path. To free space, use "
            "'intentrouter journal prune'."
        )

    def _patiently(self, work: Callable[[], T], wait: float | None) -> T:
        """SQLite's own waiting backs off ever longer, so busy writers would starve a slow one."""
        wait = self.lock_timeout if wait is None else wait
        give_up = monotonic() + wait
        # A signal handler can raise as any call returns or begins. So the lock is taken inside the
        # `try`, and its release is the first call of the `finally`.
        try:
            if not self._lock.acquire(True, wait):
                raise self._locked()
            while True:
                try:
                    return work()
                except (sqlite3.Error, OSError) as error:
                    self._raise_unless_contended(error)
                if monotonic() >= give_up:
                    raise self._locked()
                sleep(_RETRY_SECONDS)
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # it was never taken
                pass

    def _raise_unless_contended(self, error: sqlite3.Error | OSError) -> None:
        if isinstance(error, OSError) and error.errno is None:
            raise error  # no system call's, but a signal handler's, such as its TimeoutError
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            raise schema.not_a_journal(self.path) from None
        if code not in _CONTENDED:
            raise (UnavailableError if code in _PASSING else JournalError)(
                f"Cannot use the journal {str(self.path)!r}: {getattr(error, 'strerror', error)}. "
                "Check the file, its permissions and the free space."
            ) from error

    def _restart_long_log(self) -> None:
        """SQLite restarts its log only in a lull, and several busy processes never leave one."""
        with suppress(sqlite3.Error, FileNotFoundError):  # the write is committed either way
            if os.path.getsize(f"{self.path}-wal") > _MAX_LOG_BYTES:
                self._open().execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def _locked(self) -> LockedError:
        return LockedError(
            f"The journal {str(self.path)!r} is locked by another writer. "
            "End that one's transaction, or raise lock_timeout."
        )

    def _stored_version(self) -> int:
        if not self.path.exists():
            return 0
        if not self.path.is_file() or self.path.stat().st_size == 1:  # SQLite takes 1 byte for 0
            raise schema.not_a_journal(self.path)
        # A writer would fold a stranger's log into the file, and a reader would leave one behind.
        with closing(self._connect("ro" if os.path.exists(f"{self.path}-wal") else "rw")) as probe:
            return schema.version_of(probe, self.path)

    def _open(self) -> sqlite3.Connection:
        if self._connection is not None:
            return self._connection
        version = self._stored_version()
        if version == 0:
            self._make_private_file()
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(self._connect("rw")))
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
            if version < schema.VERSION:
                schema.migrate(connection, self.path)
            connection.execute("PRAGMA user_version").fetchall()  # a first read opens the log
            self._files = OpenFiles(self.path)
            on_failure.pop_all()
        self._connection = connection
        return connection

    def _make_private_file(self) -> None:
        # Closing any descriptor of a file drops all of the process's locks on it, so only a new
        # file may be opened here, and no other thread may connect to it meanwhile.
        with _connecting:
            try:
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))
            except FileExistsError:
                self.path.chmod(_OWNER_ONLY)

    def _connect(self, mode: str) -> sqlite3.Connection:
        with _connecting:
            return sqlite3.connect(
                f"{self.path.as_uri()}?mode={mode}",
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.RLock()
_connecting = threading.RLock()  # a signal handler may close the router, and so connect
_held_for_fork: list[Database] = []


def _before_fork() -> None:
    """A child inherits SQLite's belief that it holds locks, but not the locks. Close first."""
    _registry_lock.acquire()
    for database in list(_databases):
        database._lock.acquire()
        _held_for_fork.append(database)
        database._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
