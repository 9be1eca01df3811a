"""The one event loop that a router's async agents run on."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

from .._current import held_up_here, here
from .._dispatch.attempt import Attempt
from .._hosting.runtime import Runtime
from .._locks import Lock

_PATIENCE = 1  # seconds at close for the tasks that are left to unwind


class Loop:
    """The host's running loop, or else a new one on a daemon thread."""

    def __init__(self, host: asyncio.AbstractEventLoop | None) -> None:
        # In an empty context, or the loop would keep this request and its router alive.
        self.asyncio = host or Context().run(asyncio.new_event_loop)
        self._calls: dict[Callable[[], None], Attempt | None] = {}  # by what cancels each
        self._kept: set[asyncio.Task[None]] = set()
        self._is_closing = False
        self.starting = Lock()  # held while an agent starts anew on this loop
        self._process = os.getpid()
        self._is_own = host is None
        self._thread = threading.current_thread()
        if self._is_own:
            self._stopping = self.asyncio.create_future()
            self._thread = threading.Thread(None, self._serve, "intentrouter-loop", daemon=True)
            Context().run(self._thread.start)

    @property
    def is_alive(self) -> bool:
        """False in a forked child, which has the loop's files but not its thread."""
        return self._process == os.getpid() and not self.asyncio.is_closed()

    def is_blocked(self) -> bool:
        """Is the loop's thread waiting for the code that asks? Then no coroutine could run."""
        place = here()
        waiting = () if place is None else place.waiting_threads()
        return self._thread.ident in (threading.get_ident(), *waiting)

    def keep(self, task: "asyncio.Task[None]") -> None:
        """asyncio holds its tasks only weakly."""
        self._kept.add(task)
        task.add_done_callback(self._kept.discard)

    def add_call(self, cancel: Callable[[], None], attempt: Attempt | None) -> None:
        self._calls[cancel] = attempt

    def remove_call(self, cancel: Callable[[], None]) -> None:
        del self._calls[cancel]
        self._stop_if_done()

    def close(self) -> None:
        """Cancel the calls that are left, but for those that wait for this very close."""
        if not self.is_alive:
            return
        own, calls = held_up_here(), self._calls.copy()
        for cancel, attempt in calls.items():
            if attempt not in own:
                cancel()
        self.stop()
        if self._is_own and not (any(each in own for each in calls.values()) or self.is_blocked()):
            self._thread.join(_PATIENCE)

    def stop(self) -> None:
        self._is_closing = True
        if self.is_alive:
            call_soon(self.asyncio, self._stop_if_done)

    def _stop_if_done(self) -> None:
        if self._is_own and self._is_closing and not self._calls:
            settle(self._stopping, None)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.asyncio):  # it winds up the tasks left
            while not self._stopping.done():
                # asyncio lets these two out of the loop. The task's owner has them as well.
                with suppress(KeyboardInterrupt, SystemExit):
                    self.asyncio.run_until_complete(self._stopping)


def call_soon(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *args: Any) -> None:
    """From any thread. On a loop that has closed, nobody is left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(function, *args)


def settle(future: "asyncio.Future[Any]", result: object) -> None:
    if not future.done():  # else its task was cancelled
        future.set_result(result)


def loop_of(runtime: Runtime, host: asyncio.AbstractEventLoop | None = None) -> Loop:
    """The router's loop. `host` becomes that, unless the router's agents are on another already."""
    with _choosing:
        loop = runtime.loop
        if not (isinstance(loop, Loop) and loop.is_alive):
            runtime.use_loop(loop := Loop(host))
            weakref.finalize(runtime, loop.stop).atexit = False  # for a router that nobody closes
        return loop


def _make_lock() -> None:
    global _choosing
    _choosing = Lock()


_choosing = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_make_lock)
