"""Counting the work in flight, and waiting for it to end."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Generic, TypeVar

T = TypeVar("T")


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
        self._changed = threading.Condition()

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
        with self._changed:
            self._changed.notify_all()

    def on_this_thread(self) -> list[T]:
        """The work that cannot go on while this thread waits, be it in a hook or a signal."""
        return [
            work for work, thread in self.inside.copy().items() if thread == threading.get_ident()
        ]

    def drain(self, timeout: float, counts: Callable[[T], bool]) -> set[T]:
        """Shut, and wait for the work that `counts`. Returns all that was inside at the end.

        A later look at `inside` could catch work that is only being turned away.
        """
        self.open = False
        inside: set[T] = set()

        def drained() -> bool:
            nonlocal inside
            inside = set(self.inside.copy())
            return not any(map(counts, inside))

        cutoff = perf_counter() + timeout
        with self._changed:
            # In stretches: a signal that comes just as a wait begins is raised only when it ends.
            while not drained() and (left := cutoff - perf_counter()) > 0:
                self._changed.wait(min(left, 0.5))
        return inside
