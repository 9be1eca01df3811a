"""A line for a few places, served in the order of arrival."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from intentrouter.plugin_kit import Lock

_LOOK_UP_EVERY = 0.5  # seconds


class Line:
    """A semaphore would let a thread that has just had its turn pass those that wait."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._lock = Lock()
        self._tickets: deque[threading.Event] = deque()  # the first ones have the places

    @contextmanager
    def turn(self, meanwhile: Callable[[], None]) -> Iterator[None]:
        """`meanwhile` is called now and then during the wait, and raises to end it."""
        ticket = threading.Event()
        try:
            with self._lock:
                self._tickets.append(ticket)
                must_wait = len(self._tickets) > self._places
            while must_wait and not ticket.wait(_LOOK_UP_EVERY):
                meanwhile()
            yield
        finally:
            with self._lock, suppress(ValueError):  # a signal came before it had joined
                self._tickets.remove(ticket)
                if len(self._tickets) >= self._places:
                    self._tickets[self._places - 1].set()
