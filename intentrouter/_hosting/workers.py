"""The threads that timed and concurrent attempts run on.

`ThreadPoolExecutor` will not do: it queues work, so nested fan-outs can deadlock, and it joins
its threads at exit, so a hung agent would keep the process alive.
"""

import queue
import threading
from collections.abc import Callable, Hashable
from contextvars import Context
from typing import Any, TypeAlias

from .._locks import Lock

_IDLE_SECONDS = 60

_Job = tuple[Hashable, Callable[[], Any], Callable[[Any], None]]
_Inbox: TypeAlias = "queue.SimpleQueue[_Job | None]"


class Workers:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.half = (limit + 1) // 2
        self.threads: set[int] = set()
        self._closed = False
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = Lock()  # re-entered if a signal handler closes the router
        self._idle: list[tuple[_Inbox, threading.Thread]] = []
        self._held: dict[Hashable, int] = {}
        self._free = self.limit
        self.threads.clear()

    def submit(self, owner: Hashable, work: Callable[[], Any], done: Callable[[Any], None]) -> bool:
        """Start `done(work())` on a worker now, or return False. `work` must not raise.

        An owner gets a worker only while it holds fewer than are free, so one that hangs leaves
        half of them to the others.
        """
        with self._lock:
            # Counted anew after each start, in which gevent lets others past a lock older than it.
            while (held := self._held.get(owner, 0)) < self._free and not self._idle:
                if not self._start_a_thread():
                    return False
            if held >= self._free:
                return False
            # Signal handlers run only around calls, so none can come between these lines.
            inbox = self._idle[-1][0]
            del self._idle[-1]
            self._held[owner] = held + 1
            self._free -= 1
            inbox.put((owner, work, done))
        return True

    def close(self) -> None:
        """End the idle workers. The busy ones end with their work."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for inbox, _ in idle:
            inbox.put(None)
        for _, thread in idle:
            thread.join()

    def _start_a_thread(self) -> bool:
        # Looked up now and not at import, since gevent may have patched it in between.
        inbox: _Inbox = queue.SimpleQueue()
        thread = threading.Thread(None, self._serve, "intentrouter-worker", (inbox,), daemon=True)
        try:
            Context().run(thread.start)  # or it could inherit a request, and keep that alive
        except RuntimeError:  # the system has no thread to give
            return False
        self._idle.append((inbox, thread))
        return True

    def _serve(self, inbox: _Inbox) -> None:
        worker = (inbox, threading.current_thread())
        self.threads.add(threading.get_ident())
        # A job lives only as long as `_run`, so that an idle worker keeps no request alive.
        while self._run(self._next_job(inbox), worker):
            pass
        self.threads.discard(threading.get_ident())

    def _next_job(self, inbox: _Inbox) -> _Job | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                self._idle = [worker for worker in self._idle if worker[0] is not inbox]
                return None if inbox.empty() else inbox.get()  # picked in this very moment

    def _run(self, job: _Job | None, worker: tuple[_Inbox, threading.Thread]) -> bool:
        if job is None:
            return False
        owner, work, done = job
        result = work()
        # Free first, or a caller woken by `done` could find its own last worker still busy.
        with self._lock:
            self._free += 1
            if held := self._held.pop(owner) - 1:
                self._held[owner] = held
            stays = not self._closed
            if stays:
                self._idle.append(worker)
        done(result)
        return stays
