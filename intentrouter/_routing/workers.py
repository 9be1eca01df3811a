"""The threads that timed and concurrent attempts run on.

`ThreadPoolExecutor` will not do: it queues work, so nested fan-outs can deadlock, and it joins
its threads at exit, so a hung agent would keep the process alive.
"""

import threading
from collections.abc import Callable, Hashable
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 60

_Job = tuple[Hashable, Callable[[], Any], Callable[[Any], None]]
_Inbox = SimpleQueue[_Job | None]


class Workers:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._closed = False
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[_Inbox, threading.Thread] = {}
        self._held: dict[Hashable, int] = {}
        self._free = self.limit

    def submit(self, owner: Hashable, work: Callable[[], Any], done: Callable[[Any], None]) -> bool:
        """Start `done(work())` on a worker now, or return False. `work` must not raise.

        An owner gets a worker only while it holds fewer than are free, so one that hangs leaves
        half of them to the others.
        """
        with self._lock:
            held = self._held.get(owner, 0)
            if held >= self._free:
                return False
            self._held[owner] = held + 1
            self._free -= 1
            inbox = self._idle.popitem()[0] if self._idle else None
        if inbox is not None:
            inbox.put((owner, work, done))
            return True
        inbox = SimpleQueue()
        inbox.put((owner, work, done))
        thread = threading.Thread(None, self._serve, "intentrouter-worker", (inbox,), daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system has no thread to give
            with self._lock:
                self._release(owner)
            return False
        return True

    def close(self) -> None:
        """End the idle workers. The busy ones end with their work."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, {}
        for inbox in idle:
            inbox.put(None)
        for thread in idle.values():
            thread.join()

    def _serve(self, inbox: _Inbox) -> None:
        thread = threading.current_thread()
        # A job lives only as long as `_run`, so that an idle worker keeps no request alive.
        while self._run(self._next_job(inbox), inbox, thread):
            pass

    def _next_job(self, inbox: _Inbox) -> _Job | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if self._idle.pop(inbox, None):
                    return None
            return inbox.get()  # picked in this very moment

    def _run(self, job: _Job | None, inbox: _Inbox, thread: threading.Thread) -> bool:
        if job is None:
            return False
        owner, work, done = job
        result = work()
        # Free first, or a caller woken by `done` could find its own last worker still busy.
        with self._lock:
            self._release(owner)
            stays = not self._closed
            if stays:
                self._idle[inbox] = thread
        done(result)
        return stays

    def _release(self, owner: Hashable) -> None:
        self._free += 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]
