"""Making calls wait for a worker only while that leaves them the time to finish.

In a plain queue that is too long, every call starts with its time nearly spent, and none succeeds.
"""

import queue
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from intentrouter.plugin_kit import Lock

from ._proxy import GRACE, OutOfTime, TransportError

T = TypeVar("T")

_DURATIONS_KEPT, _KINDS_KEPT = 32, 1000
_MARGIN = 1.2
_LOOK_SECONDS = 0.25


def notice(allowed: float) -> float:
    """How early a waiting call must be refused, for its caller to hear that it did not run."""
    return min(GRACE, allowed / 4)


class Pace:
    """How long the latest calls of each kind took."""

    def __init__(self) -> None:
        self._durations: dict[Hashable, deque[float]] = {}

    @contextmanager
    def timing(self, kind: Hashable) -> Iterator[None]:
        began = monotonic()
        try:
            yield
        finally:
            if len(self._durations) > _KINDS_KEPT:
                self._durations = {}
            recent = self._durations.setdefault(kind, deque(maxlen=_DURATIONS_KEPT))
            recent.append(monotonic() - began)

    def needed(self, kind: Hashable, allowed: float) -> float:
        """The seconds that a call must have left after a wait, of the `allowed` that it had."""
        # A call that took longer than this one may take would have failed without a wait too.
        fitting = [each for each in sorted(self._durations.get(kind, ())) if each < allowed] or [0]
        usual, longest = fitting[len(fitting) * 9 // 10], fitting[-1]
        needed = max(notice(allowed), _MARGIN * usual, min(_MARGIN * longest, allowed / 2))
        return min(needed, 0.95 * allowed)


class Patience:
    """How long one call can wait. `allowed` is None for a call with no limit."""

    def __init__(
        self, pace: Pace, kind: Hashable, allowed: float | None, is_awaited: Callable[[], bool]
    ) -> None:
        self._pace = pace
        self._kind = kind
        self._allowed = allowed
        self._is_awaited = is_awaited
        self._began = monotonic()

    def left(self, workers: str) -> float:
        """Raises `OutOfTime` if there is none."""
        seconds = inf
        if self._allowed is not None:
            waited = monotonic() - self._began
            seconds = self._allowed - waited - self._pace.needed(self._kind, self._allowed)
        if seconds <= 0:
            raise OutOfTime(f"none of its {workers} came free while the call could still finish")
        if not self._is_awaited():
            raise OutOfTime(f"its caller stopped waiting before one of its {workers} came free")
        return seconds


class Line(Generic[T]):
    """Lends workers to calls, first come first served. `workers` names them in messages."""

    def __init__(self, workers: str, idle: list[T], give_back: Callable[[T], None] | None = None):
        self.lock = Lock()
        self.idle = idle
        self.refusal: str | None = None  # why no call may join the line just now
        self._workers = workers
        self._give_back = give_back or self.offer
        self._turns: deque[queue.SimpleQueue[T | TransportError]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._turns)

    def take(self, patience: Patience, on_waiting: Callable[[], None] = lambda: None) -> T:
        """Wait for a worker, or raise `TransportError`."""
        # Looked up now and not at import, since gevent may have patched it in between.
        turn: queue.SimpleQueue[T | TransportError] = queue.SimpleQueue()
        with self.lock:
            if self.idle:
                return self.idle.pop()
            if self.refusal is not None:
                raise TransportError(self.refusal)
            self._turns.append(turn)
        given = None
        try:
            on_waiting()
            while given is None:
                given = _within(turn, min(patience.left(self._workers), _LOOK_SECONDS))
            if isinstance(given, TransportError):
                raise given
            patience.left(self._workers)  # the call before it may have changed the pace
        except BaseException:
            self._leave(turn, given)
            raise
        return given

    def offer(self, worker: T) -> None:
        with self.lock:
            if self._turns:
                self._turns.popleft().put(worker)
            else:
                self.idle.append(worker)

    def turn_away(self, reason: str) -> None:
        """Fail the calls that are waiting now."""
        with self.lock:
            while self._turns:
                self._turns.popleft().put(TransportError(reason))

    def _leave(
        self, turn: "queue.SimpleQueue[T | TransportError]", given: T | TransportError | None
    ) -> None:
        with self.lock:
            if turn in self._turns:
                self._turns.remove(turn)
            given = _within(turn, 0) if given is None else given
            if not (given is None or isinstance(given, TransportError)):
                self._give_back(given)


def _within(turn: "queue.SimpleQueue[T]", seconds: float) -> T | None:
    try:
        return turn.get(timeout=seconds)
    except queue.Empty:
        return None
