"""A router in each process of a Celery worker."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

import attrs
import celery
from celery import Celery, signals

from intentrouter import ConfigError, Router, WireError, wire

from .. import _arguments as arguments
from .. import _serving as serving
from .._proxy import GRACE
from .._spares import Spares
from .mailbox import BROKER_ERRORS, LIST_AGENTS, TASK, Mailbox

_START_SECONDS = 60


class Worker:
    def __init__(self, app: "Celery[Any]", make_router: Callable[[], Router]) -> None:
        self._app = app
        self._make_router = make_router
        self._routers: dict[int, Router] = {}  # by process id
        self._starting = threading.Lock()
        self._mailboxes = Spares(lambda: Mailbox(app))

    def install(self) -> None:
        if getattr(self._app, "_serves_intentrouter", False):
            raise ConfigError("serve_celery() was called twice for one app. It has one router.")
        vars(self._app)["_serves_intentrouter"] = True

        def run(call: str) -> None:
            self._run(call)

        self._app.task(
            name=TASK,
            shared=False,
            acks_late=False,
            ignore_result=True,
            store_errors_even_if_ignored=False,
        )(run)
        # The task keeps this object alive, and the signals hold it weakly.
        signals.worker_init.connect(self._before_the_fork)
        signals.worker_process_init.connect(self._after_the_fork)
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

    def _shut_down(self, **_: Any) -> None:
        if router := self._routers.get(os.getpid()):
            router.close()
        self._mailboxes.hang_up()

    def _router(self) -> Router:
        with self._starting:
            if os.getpid() not in self._routers:
                router = arguments.instance("What make_router gives", self._make_router(), Router)
                router.start()
                self._routers[os.getpid()] = router
            return self._routers[os.getpid()]

    def _run(self, call: str) -> None:
        with ExitStack() as stack:
            try:
                mailbox = stack.enter_context(self._attending(call))
            except BROKER_ERRORS:  # Redis may have restarted since the connections were last used
                self._mailboxes.hang_up()
                mailbox = stack.enter_context(self._attending(call))
            request, seconds = mailbox.claim(call)
            if seconds > 0:
                mailbox.reply(call, self._answer(request, monotonic() + seconds))

    @contextmanager
    def _attending(self, call: str) -> Iterator[Mailbox]:
        with self._mailboxes.borrow() as mailbox:
            mailbox.attend(call)
            yield mailbox
            mailbox.leave()

    def _answer(self, request: bytes, expires: float) -> str:
        try:
            router = self._router()
        except Exception as error:
            logging.getLogger("intentrouter").exception("The worker's router did not start")
            return json.dumps(f"has no router: starting it raised {type(error).__name__}")
        if request == LIST_AGENTS.encode():
            return serving.listing(router)
        try:
            envelope = wire.load_envelope(request)
        except WireError as error:
            return json.dumps(f"cannot read the request. {error}")
        if envelope.routing.deadline is not None:  # less the time in the queue
            left = max(0.0, expires - GRACE - monotonic())
            envelope = attrs.evolve(envelope, routing=attrs.evolve(envelope.routing, deadline=left))
        return serving.answer(router, envelope)
