"""PostgreSQL. Each statement stands alone, so PgBouncer may be in between."""

import os
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from intentrouter.plugin_kit import Lock

from .store import PATIENCE, SCHEMA, SCHEMA_VERSION, StoreError, check_version

_DEFAULTS = {
    "connect_timeout": PATIENCE,
    "tcp_user_timeout": PATIENCE * 1000,
    "target_session_attrs": "read-write",
}
_FIXED = {"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
_MAX_CONNECTIONS = 8
_CREATION_LOCK = int.from_bytes(b"chat")
_LABEL = "intentrouter-chat schema "
_FIND = """
    SELECT to_regclass('chat_sessions'), obj_description(to_regclass('chat_sessions'), 'pg_class')
"""


class PostgreSQL:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its text may quote the password
            raise ValueError(
                "store is no valid URL. Write postgresql://user:password@host/database, with "
                "special characters percent-encoded."
            ) from None
        self._name = f"PostgreSQL database {given.get('dbname', '(the default)')!r}"
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, **_FIXED}
        # By process id: a fork must neither use nor close what is its parent's.
        self._pools: dict[int, ConnectionPool] = {}
        self._opening: dict[int, Lock] = {}

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        sql = sql.replace("?", "%s").replace("clock()", "date_part('epoch', clock_timestamp())")
        try:
            with self._pool().connection() as connection:
                cursor = connection.execute(sql, values)
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0]
            raise StoreError(
                f"Cannot keep sessions in the {self._name}: {reason}. Check that the server is "
                "up, and the store's URL."
            ) from error

    def trim(self) -> None:
        pass  # expiry alone bounds a database

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> ConnectionPool:
        pid = os.getpid()
        with self._opening.setdefault(pid, Lock()):
            if pid not in self._pools:
                self._prepare()
                self._pools[pid] = ConnectionPool(
                    kwargs=self._parameters,
                    min_size=1,
                    max_size=_MAX_CONNECTIONS,
                    timeout=PATIENCE,
                    check=self._check,
                    open=True,
                )
            return self._pools[pid]

    def _check(self, connection: psycopg.Connection[Any]) -> None:
        """After a server's restart all are dead, and the pool would pause longer after each."""
        try:
            ConnectionPool.check_connection(connection)
        except psycopg.Error:
            if pool := self._pools.get(os.getpid()):
                pool.check()
            raise

    def _prepare(self) -> None:
        """Outside the pool, whose time-out would hide why it cannot connect."""
        with psycopg.connect(**self._parameters) as connection, connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            [(table, label)] = connection.execute(_FIND).fetchall()
            if table is None:
                for statement in SCHEMA:
                    connection.execute(statement)
                connection.execute(f"COMMENT ON TABLE chat_sessions IS '{_LABEL}{SCHEMA_VERSION}'")
            elif (version := str(label).removeprefix(_LABEL)).isdecimal():
                check_version(int(version), f"The {self._name}")
            else:
                raise StoreError(
                    f"The {self._name} has a table chat_sessions that is not ours. Give the "
                    "sessions another schema: add ?options=-csearch_path%3Dchat to the URL."
                )
