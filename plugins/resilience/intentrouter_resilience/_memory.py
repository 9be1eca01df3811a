"""One limit's counts in this process.

The `limits` library's own keeps the key of every moving window for good, and sweeps through them
all a hundred times a second on a thread. Here each call drops the windows that have ended.
"""

from collections import OrderedDict, deque
from time import time

from attrs import define
from limits import RateLimitItem

from ._policy import LOCK


@define
class _Requests:
    end: float
    times: deque[float]  # the oldest first


@define
class _Tokens:
    end: float
    spent: int


class MovingWindows:
    def __init__(self, rate: RateLimitItem) -> None:
        self._amount, self._length = rate.amount, rate.get_expiry()
        self._windows: OrderedDict[str, _Requests] = OrderedDict()

    def full_for(self, key: str) -> float | None:
        """The seconds until there is room, or None if there is now."""
        with LOCK:
            _drop_ended(self._windows, now := time())
            times = self._windows[key].times if key in self._windows else deque()
            while times and times[0] + self._length <= now:
                times.popleft()
            return times[0] + self._length - now if len(times) >= self._amount else None

    def add(self, key: str) -> None:
        with LOCK:
            now = time()
            times = self._windows.pop(key).times if key in self._windows else deque()
            times.append(now)
            self._windows[key] = _Requests(now + self._length, times)


class FixedWindows:
    def __init__(self, rate: RateLimitItem) -> None:
        self._amount, self._length = rate.amount, rate.get_expiry()
        self._windows: OrderedDict[str, _Tokens] = OrderedDict()

    def full_for(self, key: str) -> float | None:
        """The seconds until there is room, or None if there is now."""
        with LOCK:
            window = self._current(key, now := time())
            return window.end - now if window and window.spent >= self._amount else None

    def add(self, key: str, tokens: int) -> None:
        with LOCK:
            self._open(key, time()).spent += tokens

    def catch_up(self, key: str, spent: int, end: float) -> None:
        """Take over what all processes have spent, in a window that another may have begun."""
        with LOCK:
            if end > (now := time()):
                window = self._open(key, now)
                window.spent, window.end = max(window.spent, spent), min(window.end, end)

    def _open(self, key: str, now: float) -> _Tokens:
        window = self._current(key, now)
        return window or self._windows.setdefault(key, _Tokens(now + self._length, 0))

    def _current(self, key: str, now: float) -> _Tokens | None:
        _drop_ended(self._windows, now)
        if key in self._windows and self._windows[key].end <= now:  # `catch_up` shortened it
            del self._windows[key]
        return self._windows.get(key)


def _drop_ended(
    windows: OrderedDict[str, _Requests] | OrderedDict[str, _Tokens], now: float
) -> None:
    """A limit's windows are all of one length, so the oldest end first."""
    while windows and windows[first := next(iter(windows))].end <= now:
        del windows[first]
