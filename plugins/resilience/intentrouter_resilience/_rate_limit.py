"""Limiting the number of requests."""

from limits.strategies import MovingWindowRateLimiter

from intentrouter import ErrorInfo

from ._failures import RATE_LIMITED
from ._limit import Limit


class RateLimit(Limit):
    """Refuses requests, follow-ups too, beyond a rate such as "60/minute" in a moving window.

    `per` is "tenant", "all" or a function of the envelope. A Redis URL as `storage` shares the
    count between processes. While that is down, requests pass unless `fail_closed` is true.
    """

    _code = RATE_LIMITED
    _counted = "requests"
    _window_type = MovingWindowRateLimiter

    def _charge_request(self, key: str) -> ErrorInfo | None:
        return self._guarded(self._take_a_place, key)

    def _take_a_place(self, key: str) -> ErrorInfo | None:
        return None if self._windows.hit(self._rate, key) else self._used_up(key)
