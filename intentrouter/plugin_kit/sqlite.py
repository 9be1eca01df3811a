"""A plugin's own SQLite file: opening it safely, waiting for other writers, and forks.

It is apart from the rest of the kit, so that an idle plugin does not import `sqlite3`.
"""

import os
import sqlite3
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

__all__ = ["SQLiteFile"]

T = TypeVar("T")

_OWNER_ONLY = 0o600  # SQLite gives the -wal and -shm files the mode of the main one
_PRAGMAS = (
    "page_size = 2048",  # a commit logs whole pages, and most change a few bytes of each
    "journal_mode = WAL",
    "wal_autocheckpoint = 4000",
)
_CONTENDED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
_RETRY_SECONDS = 0.001


class SQLiteFile(ABC):
    """One connection, which a process's threads take turns at. Faults are `sqlite3`'s and the OS's.

    Use the connection inside `patiently`, or while holding `lock`. It commits each statement that
    is in no transaction.

    Subclass it, and write `version_of` and `prepare`. The file is made when first needed, in WAL
    mode, and only its owner can read it. It is looked at before anything is written, so another
    program's file stays as it is. The connection is closed before a fork, and both sides open a new
    one.
    """

    _connection: sqlite3.Connection | None = None

    def __init__(self, path: str | os.PathLike[str], pragmas: Iterable[str] = ()) -> None:
        self.path = Path(os.path.realpath(path))
        self.lock = threading.RLock()
        self._pragmas = (*_PRAGMAS, *pragmas)
        with _files_lock:
            _files.add(self)

    @abstractmethod
    def version_of(self, connection: sqlite3.Connection) -> int:
        """The schema's version, or 0 for an empty file. Only read, and raise for a stranger's."""

    @abstractmethod
    def prepare(self, connection: sqlite3.Connection) -> None:
        """Make a new connection ready for use, and bring the tables up to date."""

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def probe(self) -> int:
        """What `version_of` says of the file, which is neither made nor changed.

        What is no database raises `SQLITE_NOTADB`.
        """
        if not self.path.exists():
            return 0
        if not self.path.is_file() or self.path.stat().st_size == 1:  # SQLite takes 1 byte for 0
            raise _fault(sqlite3.SQLITE_NOTADB, "file is not a database")
        # A writer would fold a stranger's log into the file, and a reader would leave one behind.
        with closing(self._connect("ro" if os.path.exists(f"{self.path}-wal") else "rw")) as probe:
            return self.version_of(probe)

    def connection(self) -> sqlite3.Connection:
        """Opened when first needed, and again after `close()` or a fork."""
        if self._connection is None:
            if self.probe() == 0:
                self._make_private_file()
            with ExitStack() as on_failure:
                connection = on_failure.enter_context(closing(self._connect("rw")))
                for pragma in self._pragmas:
                    connection.execute(f"PRAGMA {pragma}").fetchall()
                self.prepare(connection)
                on_failure.pop_all()
            self._connection = connection
        return self._connection

    def patiently(self, work: Callable[[], T], seconds: float) -> T:
        """Call `work` with the lock held, and again while the file is busy, for up to `seconds`.

        SQLite's own waiting backs off ever longer, so busy writers would starve a slow one.

        So this asks again at short intervals, and in the end raises `SQLITE_BUSY`.
        """
        give_up = monotonic() + seconds
        # A signal handler can raise as any call returns or begins. So the lock is taken inside the
        # `try`, and its release is the first call of the `finally`.
        try:
            if self.lock.acquire(True, min(seconds, threading.TIMEOUT_MAX)):
                while True:
                    try:
                        return work()
                    except sqlite3.Error as error:
                        if self.code_of(error) not in _CONTENDED:
                            raise
                    if monotonic() >= give_up:
                        break
                    sleep(_RETRY_SECONDS)
            raise _fault(sqlite3.SQLITE_BUSY, "database is locked")
        finally:
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:  # it was never taken
                pass

    @staticmethod
    def code_of(error: Exception) -> int:
        """SQLite's primary result code, such as `sqlite3.SQLITE_BUSY`. 0 for another error."""
        return getattr(error, "sqlite_errorcode", 0) & 0xFF

    def close(self) -> None:
        """Also called before each fork."""
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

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


def _fault(code: int, message: str) -> sqlite3.Error:
    error = sqlite3.DatabaseError(message)
    error.sqlite_errorcode = code
    return error


_files: weakref.WeakSet[SQLiteFile] = weakref.WeakSet()
_files_lock = threading.RLock()
_connecting = threading.RLock()  # a signal handler may close the router, and so connect
_until_forked = ExitStack()


def _before_fork() -> None:
    """A child inherits SQLite's belief that it holds locks, but not the locks. Close first."""
    _until_forked.enter_context(_files_lock)
    for file in list(_files):
        _until_forked.enter_context(file.lock)
        file.close()


def _after_fork() -> None:
    _until_forked.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
