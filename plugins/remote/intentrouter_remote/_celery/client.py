"""Calling the routers on Celery workers."""

import json
import uuid
from collections.abc import Callable
from time import monotonic
from typing import Any

import kombu.exceptions
import redis
from celery import Celery

from intentrouter import ConfigError

from .._peers import Refused
from .._proxy import OutOfTime, TransportError
from .._spares import Spares
from .mailbox import BROKER_ERRORS, LIST_AGENTS, Mailbox

_CHECK_SECONDS = 0.5


class _Lost(TransportError):
    """The worker that took the call has gone."""


class CeleryPeer:
    def __init__(self, app: "Celery[Any]", queue: str | None, retries: int) -> None:
        _expect_redis(app)
        self._queue = queue or app.conf.task_default_queue
        if self._queue not in app.amqp.queues and not app.conf.task_create_missing_queues:
            raise ConfigError(
                f"The Celery app has no queue {self._queue!r}. Add it to task_queues."
            )
        self._retries = retries
        self._mailboxes = Spares(lambda: Mailbox(app))
        self.label = f"celery:{'_'.join(self._queue.split())}"

    def describe(self, seconds: float) -> bytes:
        hang_ups = self._mailboxes.hang_ups
        expires = monotonic() + seconds
        return self._call(LIST_AGENTS, expires, lambda: self._mailboxes.hang_ups == hang_ups)

    def send(self, message: str, seconds: float) -> bytes:
        expires, retries = monotonic() + seconds, self._retries
        while True:
            try:
                return self._call(message, expires, lambda: True)
            except TransportError as error:
                error.may_have_run |= retries < self._retries
                if not (isinstance(error, _Lost) and retries and monotonic() < expires):
                    raise
            retries -= 1

    def hang_up(self) -> None:
        self._mailboxes.hang_up()

    def _call(self, request: str, expires: float, wanted: Callable[[], bool]) -> bytes:
        call, posted = str(uuid.uuid4()), False
        try:
            with self._mailboxes.borrow() as mailbox:
                seconds = max(0.0, expires - monotonic())
                mailbox.issue(call, request, seconds)
                posted = True
                mailbox.post(call, self._queue, seconds)
                while (left := expires - monotonic()) > 0 and wanted():
                    if reply := mailbox.collect(call, min(left, _CHECK_SECONDS)):
                        return self._opened(reply)
                    if mailbox.is_lost(call):
                        reason = f"the worker on {self.label} was lost"
                        raise _Lost(reason, may_have_run=True)
                if mailbox.withdraw(call):
                    raise OutOfTime(
                        f"no worker on {self.label} took the call in time. Check that one is free, "
                        f"has -Q {self._queue}, and that its app calls serve_celery()"
                    )
                raise OutOfTime(f"{self.label} did not reply in time", may_have_run=True)
        except BROKER_ERRORS as error:
            raise self._broker_fault(error, posted) from error

    def _broker_fault(self, error: Exception, posted: bool) -> TransportError:
        wrapped = isinstance(error, kombu.exceptions.OperationalError)
        cause = (wrapped and error.__cause__) or error
        broker = f"the broker of {self.label}"
        if isinstance(cause, redis.AuthenticationError):
            reason = f"{broker} wants another password. Put it in the Celery app's broker URL"
            return Refused(reason, may_have_run=posted, retryable=False)
        # Redis's own complaints can quote a command, and so a password or a payload.
        told = cause if isinstance(cause, redis.ConnectionError) else type(cause).__name__
        return TransportError(f"{broker} cannot be used ({told})", may_have_run=posted)

    def _opened(self, reply: bytes) -> bytes:
        if reply.startswith(b'"'):  # a JSON string is the worker's reason for running nothing
            raise TransportError(f"the worker on {self.label} {json.loads(reply)}")
        return reply


def _expect_redis(app: "Celery[Any]") -> None:
    with app.connection_for_write() as connection:
        transport: Any = connection.transport
    if transport.driver_type != "redis":
        raise ConfigError(
            f"The Celery app's broker must be Redis, not {transport.driver_type}. "
            'Give it broker="redis://...".'
        )
