"""Calling the routers on Celery workers."""

import json
import uuid
from time import monotonic
from typing import Any

import redis
from celery import Celery

from intentrouter import ConfigError

from .._calls import Call, Refused
from .._events import is_event
from .._proxy import Cancelled, OutOfTime, TransportError
from .._spares import Spares
from .broker import BROKER_ERRORS, Brokers, cause_of, lasting_fault
from .mailbox import (
    LIST_AGENTS,
    LONGEST_LOOK,
    MISCONFIGURED,
    OVERLOADED,
    Mailbox,
    Place,
    Stage,
    look_seconds,
)

_SECONDS_TO_LEAVE_A_BACKLOG = 2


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
        brokers = Brokers(app)
        self._mailboxes = Spares(lambda: Mailbox(app, brokers.connect()))
        self.label = f"celery:{'_'.join(self._queue.split())}"

    def describe(self, seconds: float) -> bytes:
        mailboxes, hang_ups = self._mailboxes, self._mailboxes.hang_ups
        call = Call(LIST_AGENTS, seconds, is_cancelled=lambda: mailboxes.hang_ups != hang_ups)
        return self._call(call)

    def send(self, call: Call) -> bytes:
        for _ in range(self._retries if call.may_repeat else 0):
            try:
                return self._call(call)
            except _Lost:
                if not call.left() or call.is_cancelled():
                    raise
                call.sent_before = True
        return self._call(call)

    def hang_up(self) -> None:
        self._mailboxes.hang_up()

    def _call(self, call: Call) -> bytes:
        ticket, used, posted = str(uuid.uuid4()), False, False
        try:
            with self._mailboxes.borrow() as mailbox:
                used = mailbox.has_issued
                mailbox.issue(ticket, call.message, call.left())
                posted = True
                mailbox.post(ticket, self._queue, call)
                outcome = self._await(mailbox, ticket, call)
        except BROKER_ERRORS as error:
            if used and not posted and call.left():  # a new connection can fail over
                self._mailboxes.drop_idle()
                return self._call(call)
            raise self._broker_fault(error, posted) from error
        if isinstance(outcome, TransportError):  # raised out here, so the connections are kept
            raise outcome
        return self._opened(outcome)

    def _await(self, mailbox: Mailbox, ticket: str, call: Call) -> bytes | TransportError:
        began, taken, fetched, cancelled = monotonic(), False, False, False
        place = Place.QUEUE
        last_start = call.due - call.notice
        # Workers that had to refuse each call of a backlog would have no time to run any.
        last_in_backlog = call.due - min(call.allowed / 2, _SECONDS_TO_LEAVE_A_BACKLOG)
        while True:
            now = monotonic()
            # The looks of a backlog's many callers would leave the host no time for the replies.
            pause = LONGEST_LOOK if place is Place.BACKLOG else look_seconds(now - began)
            next_look = min(now + pause, call.expires if taken else last_start)
            if reply := _collect(mailbox, ticket, call, next_look):
                return reply
            if not cancelled and call.is_cancelled():
                if mailbox.withdraw(ticket) or call.message == LIST_AGENTS:
                    return Cancelled(sent=False)
                mailbox.cancel(ticket)  # and wait on, for what the agent has done and spent
                cancelled = True
            stage = mailbox.stage(ticket)
            taken = stage is not Stage.WAITING
            if stage is Stage.LOST:
                return _Lost(f"the worker on {self.label} was lost", sent=True)
            if stage is Stage.RUNNING and not call.left():
                return OutOfTime(f"{self.label} did not reply in time", sent=True)
            if taken:
                continue
            place = mailbox.place(ticket, self._queue)
            fetched |= place is Place.PARKED
            now = monotonic()
            gives_up = now >= last_start or (
                now >= last_in_backlog and mailbox.leave_backlog(ticket, self._queue)
            )
            if gives_up and mailbox.withdraw(ticket):
                return self._not_taken(fetched)
            if place is Place.PARKED:
                mailbox.post(ticket, self._queue, call, again=True)

    def _not_taken(self, fetched: bool) -> OutOfTime:
        advice = (
            "A worker fetched it, so the workers are busy, or their logs say why they dropped it"
            if fetched
            else f"Check that one is free, has -Q {self._queue}, and that its app calls "
            "serve_celery()"
        )
        return OutOfTime(f"no worker on {self.label} took the call in time. {advice}")

    def _broker_fault(self, error: Exception, posted: bool) -> TransportError:
        broker, cause = f"the broker of {self.label}", cause_of(error)
        if fault := lasting_fault(error):
            return Refused(f"{broker} {fault}", sent=posted)
        # Redis's own complaints can quote a command, and so a password or a payload.
        told = cause if isinstance(cause, redis.ConnectionError) else type(cause).__name__
        return TransportError(f"{broker} cannot be used ({told})", sent=posted)

    def _opened(self, reply: bytes) -> bytes:
        if not reply.startswith(b'"'):
            return reply
        reason = json.loads(reply)  # a JSON string is the worker's reason for running nothing
        kinds = {MISCONFIGURED: Refused, OVERLOADED: OutOfTime}
        kind = kinds.get(reason.partition(":")[0], TransportError)
        raise kind(f"the worker on {self.label} {reason}")


def _collect(mailbox: Mailbox, ticket: str, call: Call, until: float) -> bytes | None:
    """The reply, if it comes by then. The events before it are passed on."""
    while (found := mailbox.collect(ticket, until - monotonic())) and is_event(found):
        if call.on_event is not None:
            call.on_event(found)
        if monotonic() >= until:
            return None
    return found


def _expect_redis(app: "Celery[Any]") -> None:
    connection: Any = app.connection_for_write()
    kind = connection.get_transport_cls().driver_type
    if kind != "redis":
        raise ConfigError(
            f'The Celery app\'s broker must be Redis, not {kind}. Give it broker="redis://...".'
        )
