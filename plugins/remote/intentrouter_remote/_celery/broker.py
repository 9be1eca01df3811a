"""The Redis servers that a Celery app names, and what goes wrong with them."""

from typing import TYPE_CHECKING, Any

import kombu.exceptions
import redis

from .._calls import tls_fault

if TYPE_CHECKING:
    from celery import Celery

BROKER_ERRORS = (redis.RedisError, kombu.exceptions.KombuError, OSError)
SOCKET_SECONDS = 5


class Brokers:
    """An app's broker URL, or its failover URLs, of which the last one that worked goes first."""

    def __init__(self, app: "Celery[Any]") -> None:
        self._app = app
        self._urls: list[str] = []

    def connect(self, preferred: str | None = None) -> Any:
        """An open connection, to the one whose `as_uri()` is `preferred` if that is up."""
        orders = self._orders()
        if len(orders) > 1 and preferred is not None:
            orders.sort(key=lambda urls: self._unopened(urls).as_uri() != preferred)
        errors = []
        for urls in orders:
            connection = self._unopened(urls)
            transport = connection.transport
            try:
                connection.ensure_connection(max_retries=0)
            except BROKER_ERRORS as error:
                _release(connection, transport)
                errors.append(error)
            else:
                self._urls = urls
                return connection
        raise next(filter(lasting_fault, errors), errors[0])

    def _orders(self) -> list[list[str]]:
        """Each keeps the other URLs behind its own, since a Sentinel connection uses them all."""
        urls = self._urls or self._unopened([]).alt
        return [urls[at:] + urls[:at] for at in range(len(urls) or 1)]

    def _unopened(self, urls: list[str]) -> Any:
        limits = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": SOCKET_SECONDS}
        return self._app.connection_for_write(";".join(urls) or None, transport_options=limits)


def release(connection: Any) -> None:
    _release(connection, connection.transport)


def _release(connection: Any, transport: Any) -> None:
    connection.release()
    transport.cycle.poller.close()  # kombu leaves this descriptor to the cycle collector


def cause_of(error: BaseException) -> BaseException:
    wrapped = isinstance(error, kombu.exceptions.OperationalError)
    return (wrapped and error.__cause__) or error


def lasting_fault(error: BaseException) -> str | None:
    """What the broker does that waiting will not mend, with the remedy."""
    cause = cause_of(error)
    if isinstance(cause, redis.AuthenticationError):
        return "wants another password. Put it in the Celery app's broker URL"
    if isinstance(cause, redis.exceptions.NoPermissionError):
        return (
            "denies a key, a channel or a command to its Redis user. Beside what Celery needs, "
            "give that user ~intentrouter:* and &intentrouter:*, after any global_keyprefix"
        )
    if isinstance(cause, redis.ResponseError) and "DB index" in str(cause):
        return "has no database of that number. Correct the Celery app's broker URL"
    if fault := tls_fault(cause):
        return f"{fault}. Check the broker URL and broker_use_ssl"
    return None
