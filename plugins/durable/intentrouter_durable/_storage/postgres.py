"""A PostgreSQL database, through a pool of connections in each process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from .._errors import StoreError
from . import schema
from .database import Execute

Connection = psycopg.Connection[Any]

_TIMEOUT = 10
_MAX_CONNECTIONS = 8
_DEFAULTS = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000}
_MIGRATION_LOCK = int.from_bytes(b"durable")
_OUR_TABLES = """
    SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename IN (
        'durable_schema', 'durable_requests', 'durable_steps', 'durable_attempts',
        'durable_questions'
    )
"""


class PostgreSQL:
    def __init__(self, url: str, synchronous: str, lease: float) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # its text may quote the password
            raise ValueError(
                "store is no valid URL. Write postgresql://user:password@host/database, with "
                "special characters percent-encoded."
            ) from None
        self._name = f"PostgreSQL database {given.get('dbname', '(the default)')!r}"
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "autocommit": True}
        self._settings = {
            "synchronous_commit": "on" if synchronous == "full" else "off",
            "default_transaction_isolation": "read committed",
            "lock_timeout": f"{_TIMEOUT}s",
            # A frozen process must lose its row locks along with its lease.
            "idle_in_transaction_session_timeout": f"{max(1, round(lease))}s",
        }
        # By process id: a fork must neither use nor close its parent's connections.
        self._pools: dict[int, ConnectionPool[Connection]] = {}

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        try:
            with ExitStack() as held:
                yield partial(_execute, self._begin(held))
        except psycopg.Error as error:
            raise StoreError(
                f"Cannot use the {self._name}: {str(error).partition(chr(10))[0]}. "
                "Check that the server is up, and the store's URL."
            ) from error

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _begin(self, held: ExitStack) -> Connection:
        if pool := self._pools.get(os.getpid()):
            try:
                return _begin_on(pool, held)
            except psycopg.OperationalError:  # after a restart, all of its connections are dead
                if self._pools.get(os.getpid()) is pool:
                    self.close()
        return _begin_on(self._open(), held)

    def _open(self) -> ConnectionPool[Connection]:
        # A pool would keep trying and then time out. One plain connection fails with the cause.
        with psycopg.connect(**self._parameters) as connection:
            self._configure(connection)
            with connection.transaction():
                execute = partial(_execute, connection)
                execute("SELECT pg_advisory_xact_lock(?)", [_MIGRATION_LOCK])
                tables = [name for (name,) in execute(_OUR_TABLES)]
                schema.migrate(execute, schema.version_of(execute, tables, self._name))
        fresh: ConnectionPool[Connection] = ConnectionPool(
            kwargs=self._parameters,
            configure=self._configure,
            min_size=1,
            max_size=_MAX_CONNECTIONS,
            timeout=_TIMEOUT,
            num_workers=1,
            open=True,
        )
        pool = self._pools.setdefault(os.getpid(), fresh)
        if pool is not fresh:
            fresh.close()
        return pool

    def _configure(self, connection: Connection) -> None:
        for setting in self._settings.items():
            connection.execute("SELECT set_config(%s, %s, false)", setting)


def _begin_on(pool: ConnectionPool[Connection], held: ExitStack) -> Connection:
    with ExitStack() as begun:
        connection = pool.getconn()
        begun.callback(pool.putconn, connection)
        begun.enter_context(connection.transaction())
        held.push(begun.pop_all())
    return connection


def _execute(connection: Connection, sql: str, values: Sequence[Any] = ()) -> list[Any]:
    sql = sql.replace("?", "%s").replace("clock()", "date_part('epoch', clock_timestamp())")
    cursor = connection.execute(sql, values)
    return cursor.fetchall() if cursor.description else []
