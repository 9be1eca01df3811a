"""Counting the work in flight, and waiting for it to end."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Generic, TypeVar

from .._current import held_up_here

T = TypeVar("T")

# Seconds at a stretch. A Ctrl-C that lands on another thread is raised only when this one wakes.
LONGEST_WAIT = 0.5


class InFlight(Generic[T]):
    """Lets work in while it is open.

    Passing takes no lock: work is added before `open` is read, and `open` is cleared before
    the work is counted, so one side always sees the other.
    """

    def __init__(self, *, open: bool) -> None:
        self.open = open
        self.forget_threads()

    def forget_threads(self) -> None:
        self.inside: dict[T, int] = {}  # with the thread that does it
        self._counting: set[queue.SimpleQueue[None]] = set()

    def set_open(self, open: bool) -> None:
        self.open = open

    def enter(self, work: T) -> bool:
        self.inside[work] = threading.get_ident()
        if self.open:
            return True
        self.leave(work)
        return False

    def leave(self, work: T) -> None:
        self.inside.pop(work, None)
        if not self.open:
            self.recount()

    def recount(self) -> None:
        for inbox in self._counting.copy():
            inbox.put(None)

    def held_up(self) -> set[T]:
        """The work that cannot go on while this thread waits, be it in a hook or a signal."""
        own, above = threading.get_ident(), held_up_here()
        inside = self.inside.copy()
        return {work for work, thread in inside.items() if thread == own or work in above}

    def drain(self, timeout: float, counts: Callable[[T], bool]) -> set[T]:
        """Shut, and wait for the work that `counts`. Returns all that was inside at the end.

        A later look at `inside` could catch work that is only being turned away.
        """
        self.open = False
        cutoff = perf_counter() + timeout
        inbox: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._counting.add(inbox)
            while True:
                inside, left = set(self.inside.copy()), cutoff - perf_counter()
                if left <= 0 or not any(map(counts, inside)):
                    return inside
                with suppress(queue.Empty):
                    inbox.get(timeout=min(left, LONGEST_WAIT))
        finally:
            self._counting.discard(inbox)
