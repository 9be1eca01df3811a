"""The one event loop that a router's async agents run on."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._runtime.attempt_record import Attempt
from .._runtime.current import current
from .._runtime.runtime import Runtime

_PATIENCE = 1  # seconds at close for the tasks that are left to unwind


class Loop:
    """The host's running loop, or else a new one on a daemon thread."""

    def __init__(self, host: asyncio.AbstractEventLoop | None) -> None:
        self.asyncio = host or asyncio.new_event_loop()
        self.cancellers: set[Callable[[], None]] = set()  # one for each call that is running
        self.starting = threading.RLock()  # held while an agent starts anew on this loop
        self._process = os.getpid()
        self._is_own = host is None
        self._thread = threading.current_thread()
        if self._is_own:
            self._stopping = self.asyncio.create_future()
            self._thread = threading.Thread(None, self._serve, "intentrouter-loop", daemon=True)
            self._thread.start()

    @property
    def is_alive(self) -> bool:
        """False in a forked child, which has the loop's files but not its thread."""
        return self._process == os.getpid() and not self.asyncio.is_closed()

    def is_blocked(self) -> bool:
        """Is the loop's thread waiting for the code that asks? Then no coroutine could run."""
        here = current.get()
        request = here.request if isinstance(here, Attempt) else here
        waiting: list[int | None] = [threading.get_ident()]
        while request is not None:
            waiting.append(request.waiting_thread)
            if request.listener is not None:
                waiting.append(request.listener._blocked_thread)
            if request.caller is None:
                break
            waiting.append(request.caller.thread)
            request = request.caller.request
        return self._thread.ident in waiting

    def close(self) -> None:
        self.stop()
        if self._is_own and self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE)

    def stop(self) -> None:
        if self.is_alive:
            for cancel in self.cancellers.copy():
                cancel()
            if self._is_own:
                call_soon(self.asyncio, settle, self._stopping, None)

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
            loop = runtime.loop = Loop(host)
            weakref.finalize(runtime, loop.stop).atexit = False  # for a router that nobody closes
        return loop


def _make_lock() -> None:
    global _choosing
    _choosing = threading.Lock()


_choosing = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_make_lock)
