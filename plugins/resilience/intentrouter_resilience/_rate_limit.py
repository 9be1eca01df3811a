"""Limiting the number of requests."""

from contextlib import ExitStack, suppress

from intentrouter.plugin_kit import Request, check_seconds

from ._failures import RATE_LIMITED
from ._limit import Limit, Refusal
from ._memory import MovingWindows
from ._owners import Per
from ._policy import Intents
from ._redis import Away, Redis


class RateLimit(Limit[MovingWindows]):
    """Refuses requests, follow-ups too, beyond a rate such as "60/minute" in a moving window.

    `per` is "tenant", "user", "all" or a function of the envelope. A request waits up to `wait`
    seconds for a place. A Redis URL as `storage` shares the count between processes. While that is
    down, each process counts by itself, or refuses all requests if `fail_closed` is true.
    """

    _code = RATE_LIMITED
    _counted = "requests"
    _memory_type = MovingWindows

    def __init__(
        self,
        intents: Intents,
        rate: str,
        *,
        per: str | Per = "tenant",
        wait: float = 0,
        storage: str = "memory://",
        fail_closed: bool = False,
    ) -> None:
        super().__init__(intents, rate, per=per, storage=storage, fail_closed=fail_closed)
        self._wait = check_seconds("wait", wait, zero=True)

    @property
    def _patience(self) -> float:
        return self._wait

    def _full_in_redis_for(self, key: str, redis: Redis) -> float | None:
        return redis.requests_full_for(key)

    def _count_in_memory(self, key: str) -> None:
        self._memory.add(key)

    def _count_in_redis(self, request: Request, key: str, undo: ExitStack) -> Refusal | None:
        def take(redis: Redis) -> Refusal | None:
            if not redis.take_place(key):
                return self._used_up(redis.requests_full_for(key) or 0.0)
            undo.callback(give_back, redis)
            return None

        def give_back(redis: Redis) -> None:
            with suppress(Away):
                redis.use(request, lambda redis: redis.give_place_back(key))

        assert self._redis is not None
        try:
            return self._redis.use(request, take)
        except Away:
            return self._while_away()
