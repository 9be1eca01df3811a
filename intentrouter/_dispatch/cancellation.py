"""How a request is ended early: aborted with its whole tree, or given up by itself."""

import queue
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, RequestAborted

CLOSED = ErrorInfo(ErrorCode.CANCELLED, "The router is closed. Make a new one to route again.")
NOT_AWAITED = ErrorInfo(ErrorCode.CANCELLED, "Cancelled: nobody waits for this answer any more.")


class Cancellation:
    __slots__ = ("_abort", "_inbox", "_root", "given_up", "has_come", "has_crashed")

    def __init__(self, above: "Cancellation | None") -> None:
        self._root: Cancellation | None = None if above is None else above._root or above
        self._abort: ErrorInfo | None = None  # only a root's counts
        self._inbox: queue.SimpleQueue[Any] | None = None
        self.given_up = False  # nobody waits for the answer any more
        self.has_come = False  # in either way
        self.has_crashed = False  # Ctrl-C or its like is passing, so nothing is undone

    @property
    def aborted(self) -> ErrorInfo | None:
        return (self._root or self)._abort

    def reason(self) -> ErrorInfo | None:
        """Why the request must not go on."""
        return self.aborted or (NOT_AWAITED if self.given_up else None)

    def abort(self, error: ErrorInfo, *, replace: bool = False) -> None:
        """Each request in the tree has to be told, so that it has `has_come`."""
        top = self._root or self
        top._abort = error if replace else top._abort or error
        self.has_come = True
        self.wake()

    def give_up(self) -> None:
        self.given_up = self.has_come = True
        self.wake()

    def crash(self) -> None:
        self.has_crashed = True

    def new_inbox(self) -> "queue.SimpleQueue[Any]":
        """What the request's thread waits on. `wake` puts None in it."""
        self._inbox = queue.SimpleQueue()  # looked up now, since gevent may have patched it
        return self._inbox

    def wake(self) -> None:
        if self._inbox is not None:
            self._inbox.put(None)


class Callbacks:
    """What an agent wants called when its attempt is cancelled. Each is called once."""

    __slots__ = ("_waiting",)

    def __init__(self) -> None:
        self._waiting: list[Callable[[], object]] = []

    def add(self, callback: Callable[[], object]) -> None:
        self._waiting.append(callback)

    def forget(self, callback: Callable[[], object]) -> None:
        with suppress(ValueError):  # it has been called
            self._waiting.remove(callback)

    def call(self, log: Callable[[str, BaseException], None]) -> None:
        while True:
            try:
                callback = self._waiting.pop()
            except IndexError:
                return
            try:
                callback()
            except (Exception, RequestAborted) as error:  # or the abort would stop half-way
                log("An on_cancel callback raised", error)
