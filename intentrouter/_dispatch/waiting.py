"""Running attempts on workers, and waiting no longer than their timeouts or the request allow."""

import queue
from contextvars import Context, copy_context
from functools import partial
from heapq import heappop, heappush
from math import inf
from time import perf_counter

from .._hosting.in_flight import LONGEST_WAIT
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .attempt import Attempt
from .cancellation import NOT_AWAITED
from .handler import run_attempt
from .request import Request

_Done = tuple[Attempt, BaseException | None]

# Seconds that an aborted request gives its workers to unwind, so that they end in the tree.
_GRACE = 0.1


class Waiter:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._inbox: queue.SimpleQueue[_Done | None] = request.cancellation.new_inbox()
        self.running: set[Attempt] = set()
        self._cutoffs: list[tuple[float, int, Attempt]] = []  # a heap, the earliest first
        self._give_up_at = inf

    def start(self, attempt: Attempt) -> None:
        self.running.add(attempt)
        heappush(self._cutoffs, (attempt.cutoff, id(attempt), attempt))
        if attempt.outcome is None:  # else a plugin has refused or restored it: it needs no worker
            runtime = self._request.runtime
            workers = runtime.waiting_threads if attempt.registration.is_async else runtime.workers
            work = partial(_work, copy_context(), attempt)
            if workers.submit(attempt.registration, work, self._inbox.put):
                return
            attempt.finish(None, _no_worker(attempt, workers.limit))
        run_attempt(attempt)
        self._inbox.put((attempt, None))

    def run(self, attempt: Attempt) -> None:
        """Start one attempt, and wait until it has its outcome."""
        self.start(attempt)
        while self.next_ended() is None:
            pass

    def pause(self, seconds: float) -> None:
        """Wait that long, or until there is no point in it."""
        until = min(perf_counter() + seconds, self._request.limits.expires)
        while self._request.may_wait() and perf_counter() < until:
            self.next_ended(until)

    def give_up(self) -> None:
        """From now on take the outcomes that are in, and abandon the other attempts."""
        self._give_up_at = 0

    def next_ended(self, until: float = inf) -> Attempt | None:
        """The next attempt to end or to run out of time. None if the wait ends without one."""
        request, first, cutoff = self._request, self._first_to_expire(), inf
        if request.cancellation.given_up:
            self.give_up()
        elif request.aborted:
            self._give_up_at = min(self._give_up_at, perf_counter() + _GRACE)
        if first is not None:
            cutoff = min(first.cutoff, self._give_up_at)
        wait = min(min(cutoff, until) - perf_counter(), LONGEST_WAIT)
        try:
            # `attempt.outcome` will not do: it is set before the handle hooks have had their say.
            done = self._inbox.get(timeout=max(wait, 0))
        except queue.Empty:
            if first is None or perf_counter() < cutoff:
                return None
            if first.cutoff < self._give_up_at:
                first.time_out()
            else:
                first.abandon(request.aborted or NOT_AWAITED)
            if not first.abandoned:  # a plugin has settled its answer, and is committing
                heappop(self._cutoffs)
                return None
            done = first, None
        if done is None or done[0] not in self.running:
            return None
        attempt, raised = done
        if raised is not None:
            raise raised
        self.running.remove(attempt)
        return attempt

    def _first_to_expire(self) -> Attempt | None:
        while self._cutoffs and self._cutoffs[0][2] not in self.running:
            heappop(self._cutoffs)
        return self._cutoffs[0][2] if self._cutoffs else None


def _work(context: Context, attempt: Attempt) -> _Done:
    try:
        context.run(run_attempt, attempt)
    except BaseException as error:  # to be raised on the caller's thread
        return attempt, error
    return attempt, None


def _no_worker(attempt: Attempt, limit: int) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"No worker thread is free for agent {attempt.binding.agent!r}: calls that are still "
        f"running hold too many of max_workers={limit}. Try later, or raise max_workers.",
    )
