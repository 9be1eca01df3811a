"""What passes between a worker and a host while a call runs: events, and a cancellation."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from intentrouter import Event, Listener, Router

from .._events import dump_event
from .broker import BROKER_ERRORS
from .mailbox import Mailbox, look_seconds

_MOST_UNREAD = 256
_PAUSE_FOR_THE_READER = 0.02


@contextmanager
def listening(
    router: Router, mailbox: Mailbox, ticket: str, expires: float, *, streamed: bool
) -> Iterator[Listener]:
    over = threading.Event()

    def send(event: Event) -> None:
        if (line := dump_event(event, router.converter)) is None:
            return
        unread = mailbox.reply(ticket, line, expires)
        while unread >= _MOST_UNREAD and not over.wait(_PAUSE_FOR_THE_READER):
            unread = mailbox.unread(ticket)
            if monotonic() > expires:  # the host has stopped reading for good
                cancel()

    def cancel() -> None:
        listener.cancel()
        over.set()

    def watch() -> None:
        began = monotonic()
        while not over.wait(look_seconds(monotonic() - began)):
            with suppress(*BROKER_ERRORS):
                if mailbox.is_cancelled(ticket):
                    cancel()

    listener = Listener(send if streamed else None)
    watcher = threading.Thread(None, watch, "intentrouter-watcher", daemon=True)
    watcher.start()
    try:
        yield listener
    finally:
        over.set()
        watcher.join()
