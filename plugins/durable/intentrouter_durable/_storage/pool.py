"""A process's connections to PostgreSQL, none of which waits for ever on a silent server."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from time import monotonic
from typing import Any, Self

import attrs
import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from .database import give_up_at
from .line import Line

_FOR_REQUESTS = 8
_FOR_LEASES = 1
_LOOK_UP_EVERY = 0.1  # seconds


@attrs.define
class Health:
    """What the connections of one pool have last heard, by `time.monotonic`."""

    answered_at: float = 0
    refused_at: float = 0
    refusal: str = ""


@attrs.frozen
class _Wait:
    deadline: float
    began: float


# In a variable, since the pool checks a connection before it hands that out.
_wait: ContextVar[_Wait | None] = ContextVar("intentrouter_durable_wait", default=None)


class Connection(psycopg.Connection[Any]):
    """libpq has no time limit for a statement, and a stalled server cannot keep one of its own."""

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        health: Health = options.pop("health")
        try:
            connection = super().connect(conninfo, **options)
        except psycopg.Error as error:  # the pool would only say that it has timed out
            health.refusal, health.refused_at = str(error), monotonic()
            raise
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return connection

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        if (wait := _wait.get()) is not None:
            gen = self._until(give_up_at(monotonic(), wait.deadline), gen)
        return super().wait(gen, *arguments, **options)

    def _until(self, give_up: float, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes a statement several times a second, with nothing if nothing has come."""
        try:
            wanted = next(gen)
            while (ready := (yield wanted)) or monotonic() < give_up:
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value
        self.pgconn.finish()
        raise _silence()


class Pool:
    def __init__(self, parameters: dict[str, Any]) -> None:
        self._health = Health()
        self._line = Line(_FOR_REQUESTS)
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            connection_class=Connection,
            kwargs={**parameters, "health": self._health},
            check=ConnectionPool.check_connection,
            min_size=1,
            max_size=_FOR_REQUESTS + _FOR_LEASES,
            reconnect_timeout=0,  # connect when asked to, and not after an ever longer pause
            num_workers=1,
            open=True,
        )

    @contextmanager
    def connection(self, deadline: float, *, urgent: bool) -> Iterator[Connection]:
        wait = _Wait(deadline, monotonic())
        token = _wait.set(wait)
        try:
            with nullcontext() if urgent else self._line.turn(lambda: self._give_up_if_down(wait)):
                connection = self._take(wait)
                try:
                    yield connection
                    self._health.answered_at = monotonic()
                except psycopg.errors.ReadOnlySqlTransaction:  # its server has become a standby
                    connection.close()
                    raise
                finally:
                    self._pool.putconn(connection)
        finally:
            _wait.reset(token)

    def close(self) -> None:
        self._pool.close(timeout=1)

    def _take(self, wait: _Wait) -> Connection:
        while True:
            try:
                return self._pool.getconn(_LOOK_UP_EVERY)
            except PoolTimeout:
                self._give_up_if_down(wait)

    def _give_up_if_down(self, wait: _Wait) -> None:
        health = self._health
        silent_since = max(wait.began, health.answered_at)
        if health.refused_at > silent_since and not self._pool.get_stats()["pool_size"] > 1:
            raise psycopg.OperationalError(health.refusal)
        if monotonic() > give_up_at(silent_since, wait.deadline):
            raise _silence()


@contextmanager
def without_a_time_limit() -> Iterator[None]:
    token = _wait.set(None)
    try:
        yield
    finally:
        _wait.reset(token)


def _silence() -> psycopg.OperationalError:
    return psycopg.OperationalError("the server did not answer in time")
