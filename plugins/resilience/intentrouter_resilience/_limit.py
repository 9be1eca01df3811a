"""What a rate limit and a token budget share: an allowance for each tenant, and the refusal.

Every limit counts in memory. One with Redis counts there as well, and needs room in both. So an
outage takes no change of mode, and what the process has spent is not forgotten.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from time import monotonic, sleep
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from intentrouter import ConfigError, ErrorInfo, IntentEnvelope, hookimpl
from intentrouter.plugin_kit import Request, check_type

from ._memory import FixedWindows, MovingWindows
from ._owners import Per, digest, read_per
from ._policy import LOCK, Group, Intents, Policy
from ._rates import parse_rate
from ._redis import PAUSE, Away, Redis

Windows = TypeVar("Windows", MovingWindows, FixedWindows)
Allowance = tuple["Limit[Any]", str]

_GLANCE = 0.05  # seconds between a waiting request's looks at whether it is still wanted


class Refusal(NamedTuple):
    error: ErrorInfo
    lasts: float
    patience: float  # how long its limit lets a request wait in all


class Limits(Group["Limit[Any]"]):
    @hookimpl(trylast=True)  # what another plugin restores or refuses is not charged
    def intentrouter_after_admit(self, request: Request) -> ErrorInfo | None:
        if request.is_undoing:
            return None
        envelope, began = request.envelope, monotonic()
        allowances = [(limit, key) for limit in self.policies if (key := limit._key(envelope))]
        while refusals := _admit(request, allowances):
            longest = max(refusals, key=lambda each: each.lasts)
            until = monotonic() + longest.lasts
            may_wait = all(until < began + each.patience for each in refusals)
            if not (may_wait and self._wait(request, until)):
                return request.aborted or longest.error
        return None

    def _wait(self, request: Request, until: float) -> bool:
        """False as soon as there is no point in it."""
        while not (request.aborted or request.abandoned or self.router.closed):
            to_go, left = until - monotonic(), request.time_left()
            if left is not None and left <= max(to_go, 0):
                return False
            if to_go <= 0:
                return True
            sleep(min(to_go, _GLANCE))
        return False


def _admit(request: Request, allowances: list[Allowance]) -> list[Refusal]:
    """Charge the request to all its limits, or to none and return their refusals."""
    shared = [(limit, key) for limit, key in allowances if limit._redis is not None]
    if not shared:
        return _count_in_memory(allowances)
    refusals = [each for limit, key in shared if (each := limit._ask_redis(request, key))]
    if refusals := refusals + _ask_memory(allowances):
        return refusals
    # No lock is held while Redis is asked, so another request may take a last place from here on.
    with ExitStack() as undo:
        for limit, key in shared:
            if refusal := limit._count_in_redis(request, key, undo):
                return [refusal]
        if not (refusals := _count_in_memory(allowances)):
            undo.pop_all()
        return refusals


def _ask_memory(allowances: Iterable[Allowance]) -> list[Refusal]:
    return [each for limit, key in allowances if (each := limit._ask_memory(key))]


def _count_in_memory(allowances: list[Allowance]) -> list[Refusal]:
    with LOCK:
        if refusals := _ask_memory(allowances):
            return refusals
        for limit, key in allowances:
            limit._count_in_memory(key)
        return []


class Limit(Policy, ABC, Generic[Windows]):
    _group_type = Limits
    _code: ClassVar[str]
    _counted: ClassVar[str]
    _memory_type: type[Windows]

    def __init__(
        self,
        intents: Intents,
        rate: str,
        *,
        per: str | Per = "tenant",
        storage: str = "memory://",
        fail_closed: bool = False,
    ) -> None:
        super().__init__(intents)
        self._rate, self._rate_text = parse_rate(rate), rate.strip()
        self._per, per_name = read_per(per)
        self._name = f"intentrouter/{self._counted}/{self._pattern.text}/{per_name}"
        self._fail_closed = check_type("fail_closed", fail_closed, bool)
        check_type("storage", storage, str)
        self._memory: Windows = self._memory_type(self._rate)
        self._redis = None if storage == "memory://" else Redis(storage, self._rate)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pattern.text!r}, {self._rate_text!r})"

    @property
    def _database(self) -> object:
        return self._redis and self._redis.database

    @property
    def _patience(self) -> float:
        return 0

    def _repeats(self, other: Policy) -> bool:
        return (
            isinstance(other, Limit)
            and super()._repeats(other)
            and (self._code, self._rate, self._per) == (other._code, other._rate, other._per)
            and self._database == other._database
        )

    def _prepare(self, others: list["Limit[Any]"]) -> None:
        if self._redis is None:
            return
        counts = [(each._database, each._name, each._rate) for each in others]
        if (self._database, self._name, self._rate) in counts:
            raise ConfigError(
                f"Two of {self!r} would share their counts in Redis, since their `per` functions "
                "cannot be told apart. Write each with `def`, under a name of its own."
            )
        self._redis.connect()

    def _key(self, envelope: IntentEnvelope) -> str | None:
        """The name of the request's allowance, or None if the limit is not for its intent."""
        if not self._pattern.matches(envelope.intent):
            return None
        owner = self._per(envelope)
        return f"{self._name}/{'-' if owner is None else digest(owner)}"

    def _ask_memory(self, key: str) -> Refusal | None:
        return self._used_up(self._memory.full_for(key))

    def _ask_redis(self, request: Request, key: str) -> Refusal | None:
        assert self._redis is not None
        try:
            return self._used_up(self._redis.use(request, partial(self._full_in_redis_for, key)))
        except Away:
            return self._while_away()

    @abstractmethod
    def _full_in_redis_for(self, key: str, redis: Redis) -> float | None:
        """The seconds until there is room, or None if there is now."""

    def _count_in_memory(self, key: str) -> None:
        """Count a request that is about to run, for a limit that counts requests."""

    def _count_in_redis(self, request: Request, key: str, undo: ExitStack) -> Refusal | None:
        """As in memory, but the last place may have gone. `undo` runs if another limit refuses."""
        return None

    def _used_up(self, lasts: float | None) -> Refusal | None:
        return None if lasts is None else self._refusal("is used up", lasts, self._patience)

    def _while_away(self) -> Refusal | None:
        reason = "cannot be checked, since its storage is down"
        return self._refusal(reason, PAUSE, 0) if self._fail_closed else None

    def _refusal(self, reason: str, lasts: float, patience: float) -> Refusal:
        error = ErrorInfo(
            self._code,
            f"The allowance of {self._rate_text} for {self._counted} of {self._pattern.text!r} "
            f"{reason}. Try again in {lasts:.1f} seconds.",
            retryable=True,
            final=True,
            details={"retry_after": lasts},
        )
        return Refusal(error, lasts, patience)
