"""SQLite, in a file or in memory."""

import os
import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from intentrouter.plugin_kit import Lock
from intentrouter.plugin_kit.sqlite import SQLiteFile

from .store import PATIENCE, SCHEMA, SCHEMA_VERSION, StoreError, check_version

_APPLICATION_ID = int.from_bytes(b"irch")
_MAX_IN_MEMORY = 100_000
_TRIM = """
    DELETE FROM chat_sessions WHERE owner IS NULL AND expires_at <= (
        SELECT expires_at FROM chat_sessions ORDER BY expires_at DESC LIMIT 1 OFFSET ?
    )
"""
_IDENTITY = """
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version
"""


def _add_clock(connection: sqlite3.Connection) -> None:
    connection.create_function("clock", 0, lambda: time.time())


class Memory:
    def __init__(self) -> None:
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._lock:
            if self._connection is None:
                connection = sqlite3.connect(
                    ":memory:", isolation_level=None, check_same_thread=False
                )
                _add_clock(connection)
                connection.executescript(";".join(SCHEMA))
                self._connection = connection
            return self._connection.execute(sql, values).fetchall()

    def trim(self) -> None:
        self.execute(_TRIM, [_MAX_IN_MEMORY])

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    __del__ = close


class File(SQLiteFile):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, ["synchronous = FULL"])  # a used yes must outlive a power cut

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.patiently(
                lambda: self.connection().execute(sql, values).fetchall(), PATIENCE
            )
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot keep sessions in {self.path}: {error}. Check the file and its folder."
            ) from error

    def trim(self) -> None:
        pass  # expiry alone bounds a file

    def version_of(self, connection: sqlite3.Connection) -> int:
        application, version, tables = connection.execute(_IDENTITY).fetchone()
        if application != _APPLICATION_ID and (application or tables):
            raise StoreError(f"{self.path} holds other data. Give the sessions their own file.")
        check_version(version, str(self.path))
        return int(version) if tables else 0

    def prepare(self, connection: sqlite3.Connection) -> None:
        _add_clock(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self.version_of(connection) == 0:
                for statement in SCHEMA:
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
