"""PostgreSQL. Each statement stands alone, so PgBouncer may be in between."""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from intentrouter.plugin_kit.postgres import PostgreSQLDatabase

from .store import PATIENCE, SCHEMA, SCHEMA_VERSION, StoreError, check_version

_MAX_CONNECTIONS = 8
_CREATION_LOCK = int.from_bytes(b"chat")
_LABEL = "intentrouter-chat schema "
_FIND = """
    SELECT to_regclass('chat_sessions'), obj_description(to_regclass('chat_sessions'), 'pg_class')
"""


class PostgreSQL(PostgreSQLDatabase[ConnectionPool]):
    def __init__(self, url: str) -> None:
        super().__init__("store", url, PATIENCE)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        sql = sql.replace("?", "%s").replace("clock()", "date_part('epoch', clock_timestamp())")
        try:
            with self.pool().connection() as connection:
                cursor = connection.execute(sql, values)
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0]
            raise StoreError(
                f"Cannot keep sessions in the {self.name}: {reason}. Check that the server is "
                "up, and the store's URL."
            ) from error

    def trim(self) -> None:
        pass  # expiry alone bounds a database

    def open_pool(self, parameters: dict[str, Any]) -> ConnectionPool:
        def check(connection: psycopg.Connection[Any]) -> None:
            """After a server's restart all are dead, and the pool would pause longer after each."""
            try:
                ConnectionPool.check_connection(connection)
            except psycopg.Error:
                if not pool.closed:
                    pool.check()
                raise

        self._prepare(parameters)
        pool: ConnectionPool = ConnectionPool(
            kwargs=parameters,
            min_size=1,
            max_size=_MAX_CONNECTIONS,
            timeout=PATIENCE,
            check=check,
            open=True,
        )
        return pool

    def _prepare(self, parameters: dict[str, Any]) -> None:
        """Outside the pool, whose time-out would hide why it cannot connect."""
        with psycopg.connect(**parameters) as connection, connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            [(table, label)] = connection.execute(_FIND).fetchall()
            if table is None:
                for statement in SCHEMA:
                    connection.execute(statement)
                connection.execute(f"COMMENT ON TABLE chat_sessions IS '{_LABEL}{SCHEMA_VERSION}'")
            elif (version := str(label).removeprefix(_LABEL)).isdecimal():
                check_version(int(version), f"The {self.name}")
            else:
                raise StoreError(
                    f"The {self.name} has a table chat_sessions that is not ours. Give the "
                    "sessions another schema: add ?options=-csearch_path%3Dchat to the URL."
                )
