"""A store in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from intentrouter.plugin_kit import Lock
from intentrouter.plugin_kit.sqlite import SQLiteFile

from .._errors import StoreError
from . import schema
from .database import AHEAD, Execute, give_up_at


class SQLite(SQLiteFile):
    def __init__(self, path: Path, synchronous: str) -> None:
        super().__init__(path, ["foreign_keys = ON", f"synchronous = {synchronous}"])
        self._name = repr(str(path.absolute()))
        self._answered_at = 0.0
        # Requests wait here and not for `lock`, where an urgent transaction then has one rival.
        # By process id, since a fork does not bring the thread that holds it.
        self._lines: dict[int, Lock] = {}

    @contextmanager
    def transaction(self, deadline: float = inf, *, urgent: bool = False) -> Iterator[Execute]:
        began = time.monotonic()
        try:
            with nullcontext() if urgent else self._line(), self.lock:
                patience = give_up_at(max(began, self._answered_at), deadline) - time.monotonic()
                with self.patiently(self._begin, max(0, patience)) as connection:
                    yield partial(_execute, connection)
                self._answered_at = time.monotonic()
        except (sqlite3.Error, OSError) as error:
            if self.code_of(error) == sqlite3.SQLITE_NOTADB:
                raise schema.foreign(self._name) from None
            raise StoreError(
                f"Cannot use the store {self._name}: {getattr(error, 'strerror', error)}. Check "
                "its folder, its permissions and the free space, and that nothing keeps it locked."
            ) from error

    def may_exist(self) -> bool:
        return os.path.exists(self.path)

    def version_of(self, connection: sqlite3.Connection) -> int:
        execute = partial(_execute, connection)
        tables = [name for (name,) in execute("SELECT name FROM sqlite_master")]
        return schema.version_of(execute, tables, self._name)

    def prepare(self, connection: sqlite3.Connection) -> None:
        connection.create_function("clock", 0, time.time)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            schema.migrate(partial(_execute, connection), self.version_of(connection))

    def _line(self) -> Lock:
        return self._lines.get(os.getpid()) or self._lines.setdefault(os.getpid(), Lock())

    def _begin(self) -> sqlite3.Connection:
        connection = self.connection()
        connection.execute("BEGIN IMMEDIATE")
        return connection


def _execute(connection: sqlite3.Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    # A transaction has locked the whole file already.
    sql = sql.replace(" FOR UPDATE SKIP LOCKED", "").removesuffix(" FOR UPDATE")
    sql = sql.replace("clock()", f"(clock() + {AHEAD})")
    return connection.execute(sql, values).fetchall()
