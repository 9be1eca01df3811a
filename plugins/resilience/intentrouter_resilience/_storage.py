"""Where limits keep their counts."""

from collections import OrderedDict, deque
from time import time
from typing import Any

from limits.errors import ConfigurationError
from limits.storage import MovingWindowSupport, RedisStorage, Storage

from intentrouter.plugin_kit import did_you_mean

from ._policy import LOCK

TIMEOUT = 1.0  # seconds to wait for Redis, unless the URL says otherwise

_REDIS_SCHEMES = ("redis", "rediss", "redis+unix")
_REDIS_OPTIONS: dict[str, Any] = {
    "socket_timeout": TIMEOUT,
    "socket_connect_timeout": TIMEOUT,
    "max_connections": 100_000,  # past redis's default of 100, a burst would pass for an outage
}


def open_storage(url: object) -> Storage:
    """Nothing connects yet. No message repeats the URL, which may hold a password."""
    if not isinstance(url, str):
        raise TypeError(f'storage must be a URL, such as "memory://", not {type(url).__name__}.')
    if url == "memory://":
        return Memory()
    scheme = url.partition("://")[0]
    if scheme not in _REDIS_SCHEMES:
        choices = [f"{each}://" for each in ("memory", *_REDIS_SCHEMES)]
        hint = did_you_mean(f"{scheme}://", choices)
        raise ValueError(f'storage must be "memory://" or the URL of a Redis server.{hint}')
    try:
        storage = RedisStorage(url, **_REDIS_OPTIONS)
        storage.storage.connection_pool.make_connection()  # it checks the URL's options
    except ConfigurationError:
        raise ValueError(
            "This storage needs the redis package. "
            "Run: pip install 'intentrouter-resilience[redis]'"
        ) from None
    except (TypeError, ValueError):
        raise ValueError(
            'storage must be a URL, such as "redis://:password@host:6379/0?socket_timeout=2". '
            "Check its port and its options."
        ) from None
    return storage


class Memory(Storage, MovingWindowSupport):
    """The counts of one limit, whose windows are thus all of one length.

    The library's own keeps the key of every moving window for good, and sweeps through them all
    a hundred times a second on a thread. Here each call drops the windows that have ended.
    """

    STORAGE_SCHEME = None

    def __init__(self) -> None:
        super().__init__()
        self._ends: OrderedDict[str, float] = OrderedDict()  # the earliest first
        self._counts: dict[str, int] = {}  # of fixed windows
        self._times: dict[str, deque[float]] = {}  # of moving windows, the oldest first

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return ()

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        with LOCK:
            self._counts[key] = count = self.get(key) + amount
            self._ends.setdefault(key, time() + expiry)
            return count

    def get(self, key: str) -> int:
        with LOCK:
            self._drop_ended(time())
            return self._counts.get(key, 0)

    def get_expiry(self, key: str) -> float:
        return self._ends.get(key, time())

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        with LOCK:
            if self.get_moving_window(key, limit, expiry)[1] + amount > limit:
                return False
            now = time()
            self._times.setdefault(key, deque()).extend([now] * amount)
            self._ends[key] = now + expiry
            self._ends.move_to_end(key)
            return True

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        with LOCK:
            self._drop_ended(now := time())
            times = self._times.get(key)
            while times and times[0] + expiry <= now:
                times.popleft()
            return (times[0], len(times)) if times else (now, 0)

    def check(self) -> bool:
        return True

    def clear(self, key: str) -> None:
        with LOCK:
            for each in (self._ends, self._counts, self._times):
                each.pop(key, None)

    def reset(self) -> None:
        self._drop_ended(float("inf"))

    def _drop_ended(self, now: float) -> None:
        while self._ends and self._ends[first := next(iter(self._ends))] <= now:
            self.clear(first)
