"""What bounds a request (depth, hops, time and effects), what bounds an attempt, and their errors.

Times are `perf_counter` readings, with `inf` for never.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from operator import length_hint
from time import perf_counter
from typing import Literal, NamedTuple

from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.request import RoutingOptions
from .._values.response import AgentResponse
from .._values.settings import Settings
from .cancellation import NOT_AWAITED

Owner = Literal["agent", "route", "caller"]

MAX_NESTING = 4  # of the requests that hooks send, which meet the hooks again

TOO_NESTED = ErrorInfo(
    ErrorCode.HOP_LIMIT_EXCEEDED,
    f"Hooks have sent requests {MAX_NESTING} deep, each from inside the last. "
    "Make a hook that routes skip the intents that it sends itself.",
)
DEADLINE_PASSED = ErrorInfo(ErrorCode.DEADLINE_EXCEEDED, "The request's deadline has passed.")


class Bar(NamedTuple):
    """Why no `once` agent may run."""

    reason: str
    is_race: bool

    def spares(self, step: RoutingOptions) -> bool:
        """An undo further up will not do: a loser is cancelled half-way, and so never gets it."""
        return self.is_race and step.undo is not None


class Limits:
    def __init__(self, settings: Settings, call_chain: Sequence[str], hops: "Hops") -> None:
        self._call_chain = call_chain
        self._hops = hops
        self.depth = len(call_chain)
        self.max_depth = settings.max_depth
        self.deadline = inf
        self.expires = inf  # the deadline, or the timeout of an attempt above if that is sooner
        self.nesting = 0  # how many hooks, one inside another, have sent a request to get here
        self.bar: Bar | None = None
        self.in_transaction = self.is_undoing = self._is_aftermath = False

    def below(self, settings: Settings, call_chain: Sequence[str], cutoff: float) -> "Limits":
        """Those of a request that an agent sends, whose own time ends at `cutoff`."""
        limits = Limits(settings, call_chain, self._hops.lowered_to(settings.max_hops))
        if limits.depth <= self.depth:
            limits.depth = self.depth + 1
        if limits.max_depth > self.max_depth:
            limits.max_depth = self.max_depth
        limits.deadline = self.deadline
        limits.expires = cutoff if cutoff < self.expires else self.expires
        limits.nesting, limits.in_transaction = self.nesting, self.in_transaction
        limits.is_undoing, limits._is_aftermath = self.is_undoing, self._is_aftermath
        return limits

    def for_undo(self, settings: Settings) -> "Limits":
        """New ones. Undoing within an undo goes on with the same, or it could never end."""
        limits = Limits(settings, (), self._hops if self.is_undoing else Hops(settings.max_hops))
        limits.depth = self.depth + 1 if self.is_undoing else 0
        limits.nesting, limits.in_transaction = self.nesting, self.in_transaction
        limits.is_undoing, limits._is_aftermath = True, self._is_aftermath
        return limits

    def bar_effects(self, bar: Bar) -> None:
        self.bar = bar

    def enter_transaction(self) -> None:
        self.in_transaction = True

    def nest_in(self, outer: "Limits") -> None:
        """For a request that a hook of another sends."""
        self.nesting = outer.nesting + 1

    def begin_aftermath(self, cause: "Limits | None") -> None:
        """For work that has new hops, unless its cause is such work too, or it could never end."""
        self._is_aftermath = True
        if cause is not None and cause._is_aftermath:
            self._hops = cause._hops

    def narrow(self, options: RoutingOptions, started: float) -> None:
        if options.deadline is not None and started + options.deadline < self.deadline:
            self.deadline = started + options.deadline
            self.expires = min(self.expires, self.deadline)
        if options.max_hops is not None:
            self._hops = self._hops.lowered_to(options.max_hops)

    def obstacle(self) -> ErrorInfo | None:
        """Why no attempt may start."""
        if self.depth > self.max_depth:
            return _limit_error("max_depth", self.max_depth, self._call_chain)
        if self.expires != inf and (now := perf_counter()) >= self.expires:
            return DEADLINE_PASSED if now >= self.deadline else NOT_AWAITED
        return None

    def spend_hop(self) -> ErrorInfo | None:
        return self.obstacle() or self._hops.spend(self._call_chain)

    def charge(self, response: AgentResponse) -> None:
        """Pay for attempts that were made elsewhere or earlier."""
        for attempt in response.walk():
            if attempt.metadata.agent is not None:
                self._hops.spend(self._call_chain)

    def is_routers_own(self, error: ErrorInfo | None) -> bool:
        """Is it from the router's `max_depth` or `max_hops`, and not a caller's lower limit?"""
        if error is None or error.code is not ErrorCode.HOP_LIMIT_EXCEEDED:
            return False
        return error.details.get("setting") == "max_depth" or self._hops.is_all_spent()

    def hops_left(self) -> int:
        return self._hops.left()


class Hops:
    """The attempts left under a request. One with a lower limit nests inside its parent's."""

    __slots__ = ("_error", "_left", "_limit", "_outer")

    def __init__(self, limit: int, outer: "Hops | None" = None) -> None:
        self._limit = limit
        self._outer = outer
        self._left = iter(range(limit))  # threads can share an iterator of a range without a lock
        self._error: ErrorInfo | None = None

    def spend(self, call_chain: Sequence[str]) -> ErrorInfo | None:
        if next(self._left, None) is None:
            # The first to run out has the chain that spent the hops. Those above it would not.
            self._error = self._error or _limit_error("max_hops", self._limit, call_chain)
            return self._error
        return None if self._outer is None else self._outer.spend(call_chain)

    def left(self) -> int:
        own = length_hint(self._left)
        return own if self._outer is None else min(own, self._outer.left())

    def is_all_spent(self) -> bool:
        return self.left() == 0 if self._outer is None else self._outer.is_all_spent()

    def lowered_to(self, limit: int) -> "Hops":
        return Hops(limit, self) if limit < self._limit and limit < self.left() else self


class Timeout:
    """One attempt's time limit, and whose it is."""

    def __init__(self, seconds: float, owner: Owner, deadline: float) -> None:
        self.cutoff = min(perf_counter() + seconds, deadline)
        self._is_deadline = self.cutoff == deadline
        self.owner: Owner = "caller" if self._is_deadline else owner
        self._seconds = seconds
        self._waits: list[float] = []  # the starts of those for a reader of events, under way
        self._waited = 0.0

    @contextmanager
    def waiting_for_reader(self) -> Iterator[None]:
        self._waits.append(started := perf_counter())
        try:
            yield
        finally:
            self._waited += perf_counter() - started
            self._waits.remove(started)

    def run_out(self, agent: str) -> ErrorInfo:
        if self._is_deadline:
            return DEADLINE_PASSED
        if self._waits or self._waited > self._seconds / 2:  # the reader is to blame
            self.owner = "caller"
        message = f"Agent {agent!r} did not answer within timeout={self._seconds:g} seconds."
        return ErrorInfo(ErrorCode.AGENT_TIMEOUT, message)


def seconds_until(moment: float) -> float | None:
    return None if moment == inf else max(0.0, moment - perf_counter())


def _limit_error(setting: str, limit: int, call_chain: Sequence[str]) -> ErrorInfo:
    cycle = _last_cycle(call_chain)
    if cycle:
        advice = f"The chain {_arrows(cycle)} repeats. Break the cycle"
    elif call_chain:
        advice = f"The chain is {_arrows(call_chain)}. Emit less"
    else:
        advice = "Try fewer agents"
    return ErrorInfo(
        ErrorCode.HOP_LIMIT_EXCEEDED,
        f"Stopped at {setting}={limit}. {advice}, or raise {setting}.",
        details={"setting": setting, "limit": limit},
    )


def _last_cycle(chain: Sequence[str]) -> Sequence[str]:
    later: dict[str, int] = {}
    for at in reversed(range(len(chain))):
        if chain[at] in later:
            return chain[at : later[chain[at]] + 1]
        later[chain[at]] = at
    return ()


def _arrows(names: Sequence[str]) -> str:
    return " -> ".join(names if len(names) <= 7 else [*names[:3], "...", *names[-3:]])
