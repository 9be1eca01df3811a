"""Counting the work in flight, and waiting for it to end."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Gate(Generic[T]):
    """Lets work in while it is open.

    Passing takes no lock: work is added before `open` is read, and `open` is cleared before
    the work is counted, so one side always sees the other.
    """

    def __init__(self, *, open: bool) -> None:
        self.open = open
        self.forget_threads()

    def forget_threads(self) -> None:
        self.inside: set[T] = set()
        self._changed = threading.Condition()

    def enter(self, work: T) -> bool:
        self.inside.add(work)
        if self.open:
            return True
        self.leave(work)
        return False

    def leave(self, work: T) -> None:
        self.inside.discard(work)
        if not self.open:
            self.recount()

    def recount(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def drain(self, timeout: float, counts: Callable[[T], bool]) -> bool:
        """Shut, and wait for the work that `counts`. Tells whether it has all left."""
        self.open = False
        with self._changed:
            return self._changed.wait_for(
                lambda: not any(map(counts, self.inside.copy())),
                min(timeout, threading.TIMEOUT_MAX),
            )
