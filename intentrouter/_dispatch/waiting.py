"""Running attempts on workers, and waiting no longer than their timeouts or the request allow."""

import queue
import threading
from contextvars import Context, copy_context
from functools import partial
from heapq import heappop, heappush
from math import inf
from time import perf_counter

from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .attempt import Attempt
from .handler import run_attempt
from .limits import NOT_AWAITED
from .request import Request

_Outcome = tuple[Attempt, AgentResponse | BaseException]

# Seconds at a stretch. A Ctrl-C that lands on another thread is raised only when this one wakes.
_LONGEST_WAIT = 0.5
# Seconds that an aborted request gives its workers to unwind, so that they end in the tree.
_GRACE = 0.1


class Waiter:
    def __init__(self, request: Request) -> None:
        self._request = request
        # Looked up now and not at import, since gevent may have patched it in between.
        self._inbox: queue.SimpleQueue[_Outcome | None] = queue.SimpleQueue()
        request.inbox, request.waiting_thread = self._inbox, threading.get_ident()
        self.running: set[Attempt] = set()
        self._cutoffs: list[tuple[float, int, Attempt]] = []  # a heap, the earliest first
        self._give_up_at = inf

    def start(self, attempt: Attempt) -> None:
        self.running.add(attempt)
        heappush(self._cutoffs, (attempt.cutoff, id(attempt), attempt))
        if attempt.response is None:  # else a plugin has refused or restored it: it needs no worker
            runtime = self._request.runtime
            workers = runtime.waiting_threads if attempt.registration.is_async else runtime.workers
            work = partial(_work, copy_context(), attempt)
            if workers.submit(attempt.registration, work, self._inbox.put):
                return
            attempt.finish(None, _no_worker(attempt, workers.limit))
        self._inbox.put((attempt, run_attempt(attempt)))

    def run(self, attempt: Attempt) -> AgentResponse:
        """Start one attempt, and wait for its response."""
        self.start(attempt)
        while not (ended := self.next_ended()):
            pass
        return ended[1]

    def pause(self, seconds: float) -> None:
        """Wait that long, or until there is no point in it."""
        until = min(perf_counter() + seconds, self._request.expires)
        while self._request.may_wait() and perf_counter() < until:
            self.next_ended(until)

    def give_up(self) -> None:
        """From now on take the outcomes that are in, and abandon the other attempts."""
        self._give_up_at = 0

    def next_ended(self, until: float = inf) -> tuple[Attempt, AgentResponse] | None:
        """The next attempt to end or to run out of time. None if the wait ends without one."""
        request, first, cutoff = self._request, self._first_to_expire(), inf
        if request.cancelled:
            self.give_up()
        elif request.aborted:
            self._give_up_at = min(self._give_up_at, perf_counter() + _GRACE)
        if first is not None:
            cutoff = min(first.cutoff, self._give_up_at)
        wait = min(min(cutoff, until) - perf_counter(), _LONGEST_WAIT)
        try:
            # `attempt.response` will not do: it is set before the handle hooks have had their say.
            outcome = self._inbox.get(timeout=max(wait, 0))
        except queue.Empty:
            if first is None or perf_counter() < cutoff:
                return None
            timed_out = first.cutoff < self._give_up_at
            error = first.timeout_error() if timed_out else request.aborted or NOT_AWAITED
            outcome = first, first.abandon(error)
        if outcome is None or outcome[0] not in self.running:
            return None
        attempt, response = outcome
        if isinstance(response, BaseException):
            raise response
        self.running.remove(attempt)
        return attempt, response

    def _first_to_expire(self) -> Attempt | None:
        while self._cutoffs and self._cutoffs[0][2] not in self.running:
            heappop(self._cutoffs)
        return self._cutoffs[0][2] if self._cutoffs else None


def _work(context: Context, attempt: Attempt) -> _Outcome:
    try:
        return attempt, context.run(run_attempt, attempt)
    except BaseException as error:  # to be raised on the caller's thread
        return attempt, error


def _no_worker(attempt: Attempt, limit: int) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"No worker thread is free for agent {attempt.binding.agent!r}: calls that are still "
        f"running hold too many of max_workers={limit}. Try later, or raise max_workers.",
    )
