"""Keeping connections between calls."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Protocol, TypeVar

_MOST_KEPT = 64


class Closable(Protocol):
    def close(self) -> None: ...


T = TypeVar("T", bound=Closable)


class Spares(Generic[T]):
    """Gives each call a connection to itself, so that no reply can reach another caller."""

    def __init__(self, connect: Callable[[], T]) -> None:
        self._connect = connect
        self._idle: dict[int, list[T]] = {}  # by process id: a fork must not share its parent's
        self.hang_ups = 0

    @contextmanager
    def borrow(self) -> Iterator[T]:
        """One that was in use when something raised is closed, since its state is unknown."""
        idle, hang_ups = self._idle.setdefault(os.getpid(), []), self.hang_ups
        connection = None
        with suppress(IndexError):
            connection = idle.pop()
        connection = connection or self._connect()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        idle.append(connection)
        self._trim(_MOST_KEPT if hang_ups == self.hang_ups else 0)

    def hang_up(self) -> None:
        """Close the idle ones now, and the borrowed ones as they come back."""
        self.hang_ups += 1
        self.drop_idle()

    def drop_idle(self) -> None:
        self._trim(0)

    def _trim(self, most: int) -> None:
        idle = self._idle.get(os.getpid(), [])
        with suppress(IndexError):  # another thread took the last
            while len(idle) > most:
                idle.pop(0).close()
