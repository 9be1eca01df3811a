"""A PostgreSQL database. Nothing is kept in a session, so PgBouncer may stand in between."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import inf
from typing import Any

import psycopg

from intentrouter.plugin_kit.postgres import PostgreSQLDatabase

from .._errors import StoreError
from . import schema
from .database import AHEAD, LONGEST_SILENCE, Execute
from .pool import Connection, Pool, without_a_time_limit

_MIGRATION_LOCK = int.from_bytes(b"durable")
# A schema that has since been put first in the search_path must not hide the store.
_OUR_SCHEMA = """
    SELECT quote_ident(coalesce((
        SELECT nspname FROM pg_namespace JOIN pg_class ON relnamespace = pg_namespace.oid
        WHERE relname = 'durable_schema' AND nspname = ANY (current_schemas(FALSE))
        ORDER BY array_position(current_schemas(FALSE), nspname) LIMIT 1
    ), current_schema()))
"""
_OUR_TABLES = """
    SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename = ANY (?)
"""
_SETTINGS = """
    SELECT set_config('search_path', ?, TRUE), set_config('synchronous_commit', ?, TRUE),
        set_config('lock_timeout', ?, TRUE),
        set_config('idle_in_transaction_session_timeout', ?, TRUE)
"""


class PostgreSQL(PostgreSQLDatabase[Pool]):
    def __init__(self, address: str, synchronous: str, lease: float) -> None:
        super().__init__("store", address, LONGEST_SILENCE)
        self._settings = [
            "on" if synchronous == "full" else "off",
            f"{round(LONGEST_SILENCE)}s",
            f"{max(1, round(lease))}s",  # a frozen process must lose its row locks with its lease
        ]
        self._schema: str | None = None  # once its tables are up to date

    @contextmanager
    def transaction(self, deadline: float = inf, *, urgent: bool = False) -> Iterator[Execute]:
        try:
            with self.pool().connection(deadline, urgent=urgent) as connection:
                self._schema = where = self._schema or self._prepare(connection)
                with connection.transaction():
                    _execute(connection, _SETTINGS, [where, *self._settings])
                    yield partial(_execute, connection)
        except psycopg.Error as error:
            raise StoreError(
                f"Cannot use the {self.name}: {str(error).partition(chr(10))[0]}. "
                "Check that the server is up, and the store's URL."
            ) from error

    def may_exist(self) -> bool:
        return True

    def open_pool(self, parameters: dict[str, Any]) -> Pool:
        return Pool(parameters)

    def _prepare(self, connection: Connection) -> str:
        """Find the tables, or make them, and bring them up to date. Returns their schema."""
        execute = partial(_execute, connection)
        with connection.transaction():
            execute("SELECT pg_advisory_xact_lock(?)", [_MIGRATION_LOCK])
            [(where,)] = execute(_OUR_SCHEMA)
            if where is None:
                raise StoreError(
                    f"No schema in the search_path of the {self.name} exists. Create one."
                )
            execute("SELECT set_config('search_path', ?, TRUE)", [where])
            tables = [name for (name,) in execute(_OUR_TABLES, [schema.TABLES])]
            version = schema.version_of(execute, tables, self.name)
            with without_a_time_limit() if version else nullcontext():  # it may be a large store
                schema.migrate(execute, version)
        return str(where)


def _execute(connection: Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    sql = sql.replace("%", "%%").replace("?", "%s")
    sql = sql.replace("clock()", f"(date_part('epoch', clock_timestamp()) + {AHEAD})")
    cursor = connection.execute(sql, values)
    return cursor.fetchall() if cursor.description else []
