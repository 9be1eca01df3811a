"""A SQLite file, through one connection that a process's threads take turns at."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._errors import StoreError
from . import schema
from .database import Execute

_LOCK_TIMEOUT = 10
_OWNER_ONLY = 0o600  # SQLite gives the -wal and -shm files the mode of the main one
_SETTINGS = (
    "page_size = 2048",  # a commit logs whole pages, and ours change little of each
    "journal_mode = WAL",
    "wal_autocheckpoint = 4000",
    "foreign_keys = ON",
)


class SQLite:
    _connection: sqlite3.Connection | None = None

    def __init__(self, path: Path, synchronous: str) -> None:
        self._path = path.absolute()
        self._name = repr(str(self._path))
        self._synchronous = synchronous
        self._lock = threading.RLock()
        with _files_lock:
            _files.add(self)

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        try:
            with self._lock:
                connection = self._connection = self._connection or self._open()
                with connection:
                    _when_unlocked(connection, "BEGIN IMMEDIATE")
                    yield partial(_execute, connection)
        except (sqlite3.Error, OSError) as error:
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise schema.foreign(self._name) from None
            raise StoreError(
                f"Cannot use the store {self._name}: {getattr(error, 'strerror', error)}. Check "
                "its folder, its permissions and the free space, and that nothing keeps it locked."
            ) from error

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _open(self) -> sqlite3.Connection:
        with suppress(FileExistsError):
            self._path.touch(_OWNER_ONLY, exist_ok=False)
        if self._path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it
            raise schema.foreign(self._name)
        # Closing a writer would fold a stranger's log into its file, so a reader looks first.
        with closing(self._connect("ro" if Path(f"{self._path}-wal").exists() else "rw")) as probe:
            if self._version(probe) == 0:
                self._path.chmod(_OWNER_ONLY)
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(closing(self._connect("rw")))
            for setting in (*_SETTINGS, f"synchronous = {self._synchronous}"):
                _when_unlocked(connection, f"PRAGMA {setting}")
            with connection:
                _when_unlocked(connection, "BEGIN IMMEDIATE")
                schema.migrate(partial(_execute, connection), self._version(connection))
            on_failure.pop_all()
        return connection

    def _connect(self, mode: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode={mode}",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.create_function("clock", 0, time.time)
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        execute = partial(_when_unlocked, connection)
        tables = [name for (name,) in execute("SELECT name FROM sqlite_master")]
        return schema.version_of(execute, tables, self._name)


def _execute(connection: sqlite3.Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    # A transaction has locked the whole file already.
    return connection.execute(sql.removesuffix(" FOR UPDATE"), values).fetchall()


def _when_unlocked(
    connection: sqlite3.Connection, sql: str, values: Sequence[Any] = ()
) -> list[Any]:
    """SQLite's own wait backs off, so busy processes could keep one from renewing its leases."""
    give_up = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            return _execute(connection, sql, values)
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
        time.sleep(0.002)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_files: weakref.WeakSet[SQLite] = weakref.WeakSet()
_files_lock = threading.Lock()
_until_forked = ExitStack()


def _close_for_fork() -> None:
    """File locks do not cross a fork, so neither may a connection. Both sides open a new one."""
    _until_forked.enter_context(_files_lock)
    for file in _files:
        _until_forked.enter_context(file._lock)
        file.close()


def _forked() -> None:
    _until_forked.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_for_fork, after_in_parent=_forked, after_in_child=_forked)
