"""Where the running code is: in an attempt, in a request's own steps, or in a lifecycle hook."""

import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Place(Protocol):
    @property
    def thread(self) -> int | None:
        """The one that entered it."""

    def outside(self) -> "Place":
        """Where a plugin's hook runs that is called from here."""

    def held_up(self) -> Iterable[object]:
        """The attempts, requests and runtimes that cannot finish while the code here waits."""

    def waiting_threads(self) -> Iterable[int | None]:
        """The threads that wait for the code here."""


current: ContextVar[Place | None] = ContextVar("intentrouter", default=None)

_probe: ContextVar[object] = ContextVar("intentrouter_probe")
_THREADS_INHERIT = getattr(sys.flags, "thread_inherit_context", False)


def here() -> Place | None:
    place = current.get()
    if _THREADS_INHERIT and place is not None and _came_with_the_thread(place):
        return None
    return place


def _came_with_the_thread(place: Place) -> bool:
    """From Python 3.14 on, a new thread can start with a copy of its starter's variables.

    A pool's thread would then do every later job inside the request that happened to start it.
    Variables that come with the job, as by `asyncio.to_thread`, are handed over on purpose.
    """
    born_with = getattr(threading.current_thread(), "_context", None)
    if born_with is None or born_with.get(current) is not place:
        return False
    if place.thread == threading.get_ident():
        return False
    asyncio = sys.modules.get("asyncio")
    if asyncio is not None and asyncio._get_running_loop() is not None:
        return True  # each task on this thread has a copy of them
    token = _probe.set(mark := object())
    runs_with_them = born_with.get(_probe) is mark
    _probe.reset(token)
    return runs_with_them


def run_at(place: Place | None, function: Callable[..., T], *args: Any) -> T:
    outer = current.get()
    try:
        current.set(place)  # inside the `try`, since a signal's exception can come at any call
        return function(*args)
    finally:
        current.set(outer)


def outside_any_attempt(function: Callable[..., T], *args: Any) -> T:
    """Run a hook, which is no part of the attempt that happened to set it off."""
    place = here()
    return run_at(place and place.outside(), function, *args)


def held_up_here() -> list[object]:
    """Waiting for any of these would never end."""
    place = here()
    return [] if place is None else list(place.held_up())
