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

    A refusal is final. It is not counted, and neither is what a durable request restores.

    :param rate: Such as "100/5 seconds", in seconds, minutes, hours, days, months of 30 days or
        years of 360.
    :param per: Who shares an allowance: a "tenant", a "user" of a tenant, "all", or the requests
        for which a function of the envelope gives the same text. Requests that lack the id share
        one. Redis knows a function by its name, and a lambda or `partial` also by the texts and
        numbers that it holds, so keep those the same in every process.
    :param wait: The seconds that a request may wait for a place, within its deadline. It holds its
        thread, and places are given in no fixed order.
    :param storage: A `redis://`, `rediss://` or `redis+unix://` URL shares the count between
        processes. A request waits for a stalled Redis once, for a second or the URL's
        `socket_timeout`. A wrong password or database raises `PluginError` as the router is built.
    :param fail_closed: Refuse all requests while Redis is down. Otherwise each process counts by
        itself meanwhile.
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
