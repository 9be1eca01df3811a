"""A router in each process of a Celery worker."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from math import inf
from time import monotonic
from typing import Any

import celery
from celery import Celery, signals
from kombu.exceptions import ContentDisallowed

from intentrouter import ConfigError, Listener, Router, WireError, wire
from intentrouter.plugin_kit import Lock, check_type

from .. import _serving as serving
from .._overload import Pace
from .._proxy import GRACE
from .._spares import Spares
from .broker import BROKER_ERRORS, Brokers, lasting_fault
from .mailbox import LIST_AGENTS, MISCONFIGURED, OVERLOADED, TASK, TERMS, Mailbox
from .running import listening

_START_SECONDS = 60
_BROKER = "intentrouter_broker"
_TOO_LATE = json.dumps(f"{OVERLOADED}: this one waited until it could no longer finish")

_log = logging.getLogger("intentrouter")


class Worker:
    def __init__(self, app: "Celery[Any]", make_router: Callable[[], Router]) -> None:
        self._app = app
        self._make_router = make_router
        self._routers: dict[int, Router] = {}  # by process id
        self._starting = Lock()
        self._brokers = Brokers(app)
        self._mailboxes: dict[str | None, Spares[Mailbox]] = {}  # by broker
        self._pace = Pace()
        self._last_ended = -inf

    def install(self) -> None:
        if getattr(self._app, "_serves_intentrouter", False):
            raise ConfigError("serve_celery() was called twice for one app. It has one router.")
        vars(self._app)["_serves_intentrouter"] = True

        def run(task: Any, ticket: str) -> None:
            broker, terms = task.request.get(_BROKER), task.request.get(TERMS)
            is_used, is_spare = self._run(ticket, broker, terms), task.request.id != ticket
            if not is_used and not is_spare:
                self._run_newest(terms["queue"], broker)
            self._last_ended = monotonic()

        self._app.task(
            name=TASK,
            bind=True,
            shared=False,
            acks_late=False,
            ignore_result=True,
            store_errors_even_if_ignored=False,
        )(run)
        # The task keeps this object alive, and the signals hold it weakly.
        signals.worker_init.connect(self._before_the_fork)
        signals.worker_process_init.connect(self._after_the_fork)
        signals.task_received.connect(self._note_the_broker)
        signals.task_rejected.connect(self._explain_rejection)
        signals.worker_process_shutdown.connect(self._shut_down)
        signals.worker_shutdown.connect(self._shut_down)  # for the pools that do not fork

    def _before_the_fork(self, sender: Any, **_: Any) -> None:
        """Celery kills a process that takes four seconds to start, and agents may take longer."""
        if sender.app is self._app:
            conf = self._app.conf
            conf.worker_proc_alive_timeout = max(conf.worker_proc_alive_timeout, _START_SECONDS)

    def _after_the_fork(self, **_: Any) -> None:
        if celery.current_app == self._app:
            self._router()

    def _note_the_broker(self, sender: Any, request: Any, **_: Any) -> None:
        """Of several failover URLs, the ticket is at the one that the message came from."""
        if request.name == TASK:
            request.request_dict[_BROKER] = sender.connection.as_uri()

    def _explain_rejection(self, sender: Any, message: Any, exc: Exception, **_: Any) -> None:
        headers = message.headers or {}
        ours = sender.app is self._app and headers.get("task") == TASK
        if ours and isinstance(exc, ContentDisallowed):
            fault = "its app does not accept JSON. Add 'json' to accept_content"
            self._refuse(headers[TERMS]["ticket"], sender.connection.as_uri(), fault)

    def _shut_down(self, **_: Any) -> None:
        if router := self._routers.get(os.getpid()):
            router.close()
        for mailboxes in self._mailboxes.copy().values():
            mailboxes.hang_up()

    def _router(self) -> Router:
        with self._starting:
            if os.getpid() not in self._routers:
                router = check_type("What make_router gives", self._make_router(), Router)
                router.start()
                self._routers[os.getpid()] = router
            return self._routers[os.getpid()]

    def _mailboxes_at(self, broker: str | None) -> Spares[Mailbox]:
        fresh = Spares(lambda: Mailbox(self._app, self._brokers.connect(broker)))
        return self._mailboxes.setdefault(broker, fresh)

    def _run_newest(self, queue: str, broker: str | None) -> None:
        """Give the turn of a call that could not use it to the one with the most time left.

        Under overload the next in line is hardly younger, and a worker would only ever refuse.
        """
        with self._mailboxes_at(broker).borrow() as mailbox:
            terms = mailbox.take_newest(queue)
        if terms:
            self._run(terms["ticket"], broker, terms)

    def _run(self, ticket: str, broker: str | None, terms: dict[str, Any]) -> bool:
        """False if its turn is left unused, as the call had gone or had waited too long."""
        mailboxes = self._mailboxes_at(broker)
        with ExitStack() as stack:
            try:
                mailbox = stack.enter_context(_attending(mailboxes, ticket))
            except BROKER_ERRORS as error:
                if fault := lasting_fault(error):
                    self._refuse(ticket, broker, f"its broker {fault}")
                    return True
                mailboxes.hang_up()  # Redis may have restarted since they were last used
                mailbox = stack.enter_context(_attending(mailboxes, ticket))
            request, seconds = mailbox.claim(ticket)
            if seconds <= 0:
                return False
            expires, streamed = monotonic() + seconds, terms["streamed"]
            listen = partial(
                listening, mailbox=mailbox, ticket=ticket, expires=expires, streamed=streamed
            )
            reply = self._answer(request, expires, terms["allowed"], listen)
            mailbox.reply(ticket, reply, expires)
            return reply != _TOO_LATE

    def _refuse(self, ticket: str, broker: str | None, fault: str) -> None:
        _log.error("This worker cannot serve agents: %s.", fault)
        with self._mailboxes_at(broker).borrow() as mailbox:
            mailbox.refuse(ticket, json.dumps(f"{MISCONFIGURED}: {fault}"))

    def _answer(
        self,
        request: bytes,
        expires: float,
        allowed: float,
        listen: Callable[[Router], AbstractContextManager[Listener]],
    ) -> str:
        try:
            router = self._router()
        except Exception as error:
            _log.exception("The worker's router did not start")
            return json.dumps(f"has no router: starting it raised {type(error).__name__}")
        if request == LIST_AGENTS.encode():
            return serving.listing(router)
        try:
            envelope = wire.load_envelope(request)
        except WireError as error:
            return json.dumps(f"cannot read the request. {error}")
        left = expires - monotonic()
        if envelope.routing.deadline is not None:  # the host waits a little longer than that
            allowed, left = envelope.routing.deadline, left - GRACE
            envelope = serving.with_deadline(envelope, left)
        kind = serving.kind_of(envelope)
        waited_for_us = self._last_ended > monotonic() - (allowed - left)
        if waited_for_us and left < self._pace.needed(kind, allowed):
            return _TOO_LATE
        with self._pace.timing(kind), listen(router) as listener:
            return serving.Received(router, envelope).answer(listener)


@contextmanager
def _attending(mailboxes: Spares[Mailbox], ticket: str) -> Iterator[Mailbox]:
    with mailboxes.borrow() as mailbox:
        mailbox.attend(ticket)
        yield mailbox
        mailbox.leave()
