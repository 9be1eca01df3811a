"""What a rate limit and a token budget share: an allowance for each tenant, and the refusal."""

import inspect
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from hashlib import sha256
from time import monotonic, time
from typing import ClassVar

from limits import RateLimitItem, parse_many
from limits.strategies import RateLimiter

from intentrouter import ErrorInfo, IntentEnvelope, hookimpl
from intentrouter.plugin_kit import did_you_mean

from ._policy import LOCK, Group, Policy, flag, log
from ._storage import TIMEOUT, Memory, open_storage

Per = Callable[[IntentEnvelope], object]

_PER: dict[str, Per] = {"tenant": lambda env: env.context.tenant_id, "all": lambda env: None}
_UNITS = ("second", "minute", "hour", "day", "month", "year")
_PAUSE = 1.0  # seconds for which a storage that has failed is left alone


class Limits(Group["Limit"]):
    @hookimpl(trylast=True)  # what another plugin restores or refuses is not charged
    def intentrouter_after_admit(self, envelope: IntentEnvelope) -> ErrorInfo | None:
        """Every limit is asked before any is charged, so a refused request costs nothing."""
        local: list[tuple[Limit, str]] = []
        shared: list[tuple[Limit, str]] = []
        for limit in self.policies:
            if (key := limit._key(envelope)) is not None:
                (local if limit._is_local else shared).append((limit, key))
        # No lock is held while Redis is asked, so the local limits are asked again afterwards.
        if shared and (refusal := _ask(local + shared) or _charge(shared)):
            return refusal
        with LOCK:
            return _ask(local) or _charge(local)


def _ask(allowances: Iterable[tuple["Limit", str]]) -> ErrorInfo | None:
    """The refusal that lasts longest, if there is any."""
    refusals = filter(None, (limit._guarded(limit._ask, key) for limit, key in allowances))
    return max(refusals, key=lambda each: each.details["retry_after"], default=None)


def _charge(allowances: Iterable[tuple["Limit", str]]) -> ErrorInfo | None:
    """It is refused only if another request has taken the last place since it asked."""
    for limit, key in allowances:
        if refusal := limit._charge_request(key):
            return refusal
    return None


class Limit(Policy):
    _group_type = Limits
    _code: ClassVar[str]
    _counted: ClassVar[str]
    _window_type: ClassVar[type[RateLimiter]]

    def __init__(
        self,
        intents: str,
        rate: str,
        *,
        per: str | Per = "tenant",
        storage: str = "memory://",
        fail_closed: bool = False,
    ) -> None:
        super().__init__(intents)
        self._rate, self._rate_text = _parse_rate(rate), rate.strip()
        self._per, self._per_name = _read_per(per)
        self._fail_closed = flag("fail_closed", fail_closed)
        counts = open_storage(storage)
        self._windows = self._window_type(counts)
        self._is_local = isinstance(counts, Memory)
        self._storage_url = storage
        self._down_until: float | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._pattern.text!r}, {self._rate_text!r})"

    def _repeats(self, other: Policy) -> bool:
        return (
            isinstance(other, Limit)
            and super()._repeats(other)
            and (self._code, self._rate, self._per) == (other._code, other._rate, other._per)
            and self._storage_url == other._storage_url
        )

    def _key(self, envelope: IntentEnvelope) -> str | None:
        """The name of the request's allowance, or None if the limit is not for its intent."""
        if not self._pattern.matches(envelope.intent):
            return None
        owner = self._per(envelope)
        # A digest, since the owner may be of any length, or a secret such as an API key.
        digest = "-" if owner is None else sha256(ascii(str(owner)).encode()).hexdigest()[:32]
        return f"intentrouter/{self._counted}/{self._pattern.text}/{self._per_name}/{digest}"

    def _ask(self, key: str) -> ErrorInfo | None:
        return None if self._windows.test(self._rate, key) else self._used_up(key)

    def _charge_request(self, key: str) -> ErrorInfo | None:
        """Count a request that is about to run, for a limit that counts requests."""
        return None

    def _used_up(self, key: str) -> ErrorInfo:
        wait = max(0.0, self._windows.get_window_stats(self._rate, key).reset_time - time())
        return self._refusal("is used up", wait)

    def _refusal(self, reason: str, wait: float) -> ErrorInfo:
        return ErrorInfo(
            self._code,
            f"The allowance of {self._rate_text} for {self._counted} of {self._pattern.text!r} "
            f"{reason}. Try again in {wait:.1f} seconds.",
            retryable=True,
            final=True,
            details={"retry_after": wait},
        )

    def _guarded(self, use: Callable[[str], ErrorInfo | None], key: str) -> ErrorInfo | None:
        """Use the storage, unless it is down. Then only one request in a while waits for it."""
        down_until = self._down_until
        if down_until is not None:
            if monotonic() < down_until:
                return self._while_down()
            self._down_until = monotonic() + TIMEOUT + _PAUSE
        try:
            refusal = use(key)
        except self._windows.storage.base_exceptions as error:
            if self._down_until is None:
                fate = "refused" if self._fail_closed else "let through"
                log.error("The storage of %r is down, so requests are %s: %r", self, fate, error)
            self._down_until = monotonic() + _PAUSE
            return self._while_down()
        if down_until is not None:
            self._down_until = None
            log.info("The storage of %r is back.", self)
        return refusal

    def _while_down(self) -> ErrorInfo | None:
        reason = "cannot be checked, since its storage is down"
        return self._refusal(reason, _PAUSE) if self._fail_closed else None


def _parse_rate(text: object) -> RateLimitItem:
    if not isinstance(text, str):
        raise TypeError(f'rate must be text, such as "60/minute", not {type(text).__name__}.')
    try:
        rate, *others = parse_many(text)  # `parse` would drop the others in silence
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not a rate.{_nearest_rate(text[:80])}") from None
    if others:
        raise ValueError(f"{text!r} has several rates. Give one limit for each.")
    if any(int(number) == 0 for number in re.findall("[0-9]+", text)):
        raise ValueError(f"The numbers in the rate {text!r} must be at least 1.")
    if rate.amount > 10**12 or rate.get_expiry() > 30 * 360 * 86400:
        raise ValueError(f"The rate {text[:80]!r} must be at most a trillion in 30 years.")
    return rate


def _nearest_rate(text: str) -> str:
    parts = re.fullmatch(r"\s*([0-9][0-9,_]*)(?:\W|per)*([0-9]*)\s*([a-z]+)\s*", text.lower())
    if parts is not None:
        amount, multiple, word = re.sub("[,_]", "", parts[1]), parts[2], parts[3]
        if word.startswith("week"):
            multiple, word = str(7 * int(multiple or 1)), "day"
        begun = [unit for unit in _UNITS if unit.startswith(word[:3])]
        for unit in begun or get_close_matches(word, _UNITS):
            window = f"{multiple} {unit}s" if multiple else unit
            return f" Did you mean '{amount}/{window}'?"
    return ' Write it like "60/minute" or "100/5 seconds".'


def _read_per(per: object) -> tuple[Per, str]:
    """The function, and a name for it that is the same in every process."""
    if isinstance(per, str):
        if (name := per.lower()) not in _PER:
            hint = did_you_mean(per, _PER)
            raise ValueError(f'per must be "tenant", "all" or a function, not {per!r}.{hint}')
        return _PER[name], name
    if not callable(per) or inspect.iscoroutinefunction(per):
        raise TypeError('per must be "tenant", "all" or a plain function of the envelope.')
    return per, getattr(per, "__qualname__", type(per).__name__)
