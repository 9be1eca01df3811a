"""Holding back an agent's retries while many of its calls fail."""

from math import inf
from time import perf_counter

from intentrouter.plugin_kit import Attempt

from ._policy import LOCK

_ALL_POINTS = 20.0
_FAILURE = 1.0
_SUCCESS = 0.5  # so the points run out once more than one call in three fails
_QUIET = 10.0  # seconds without a failure, after which the earlier ones are forgotten


class Throttle:
    """One agent's points, as in gRPC. A request is retried while over half of them are left.

    Only other requests' failures hold a request back.
    """

    def __init__(self) -> None:
        self._points = _ALL_POINTS
        self._failed_at = -inf

    def allows(self, attempt: Attempt) -> bool:
        own: float = attempt.request.state.get(self, 0)
        return self._points + own > _ALL_POINTS / 2

    def succeeded(self) -> None:
        with LOCK:
            self._points = min(self._points + _SUCCESS, _ALL_POINTS)

    def failed(self, attempt: Attempt, duration: float) -> None:
        state = attempt.request.state
        with LOCK:
            now = perf_counter()
            # The time spent in a hung call, or in waiting for a retry, is no quiet.
            if attempt.number == 1 and now - duration - self._failed_at >= _QUIET:
                self._points = _ALL_POINTS
            cost = min(_FAILURE, self._points)
            self._points, self._failed_at = self._points - cost, now
            state[self] = state.get(self, 0) + cost
