"""A store in a SQLite file."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from intentrouter.plugin_kit.sqlite import SQLiteFile

from .._errors import StoreError
from . import schema
from .database import Execute

_LOCK_TIMEOUT = 10


class SQLite(SQLiteFile):
    def __init__(self, path: Path, synchronous: str) -> None:
        super().__init__(path, ["foreign_keys = ON", f"synchronous = {synchronous}"])
        self._name = repr(str(path.absolute()))

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        try:
            with self.lock, self.patiently(self._begin, _LOCK_TIMEOUT) as connection:
                yield partial(_execute, connection)
        except (sqlite3.Error, OSError) as error:
            if self.code_of(error) == sqlite3.SQLITE_NOTADB:
                raise schema.foreign(self._name) from None
            raise StoreError(
                f"Cannot use the store {self._name}: {getattr(error, 'strerror', error)}. Check "
                "its folder, its permissions and the free space, and that nothing keeps it locked."
            ) from error

    def version_of(self, connection: sqlite3.Connection) -> int:
        execute = partial(_execute, connection)
        tables = [name for (name,) in execute("SELECT name FROM sqlite_master")]
        return schema.version_of(execute, tables, self._name)

    def prepare(self, connection: sqlite3.Connection) -> None:
        connection.create_function("clock", 0, time.time)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            schema.migrate(partial(_execute, connection), self.version_of(connection))

    def _begin(self) -> sqlite3.Connection:
        connection = self.connection()
        connection.execute("BEGIN IMMEDIATE")
        return connection


def _execute(connection: sqlite3.Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    # A transaction has locked the whole file already.
    return connection.execute(sql.removesuffix(" FOR UPDATE"), values).fetchall()
