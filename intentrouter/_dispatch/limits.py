"""The hop budget, and the errors that a limit gives."""

from collections.abc import Sequence
from operator import length_hint

from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse


class Budget:
    """The attempts left under a request. One with a lower limit nests inside its parent's."""

    __slots__ = ("_hops", "_outer", "error", "limit")

    def __init__(self, limit: int, outer: "Budget | None") -> None:
        self.limit = limit
        self.error: ErrorInfo | None = None
        self._outer = outer
        self._hops = iter(range(limit))  # threads can share an iterator of a range without a lock

    def spend(self) -> "Budget | None":
        """Take one hop. Returns the budget that had none left, if there is one."""
        if next(self._hops, None) is None:
            return self
        return None if self._outer is None else self._outer.spend()

    def charge(self, response: AgentResponse) -> None:
        """Pay for attempts that were made elsewhere."""
        for attempt in response.walk():
            if attempt.metadata.agent is not None:
                self.spend()

    def left(self) -> int:
        own = length_hint(self._hops)
        return own if self._outer is None else min(own, self._outer.left())

    def lowered_to(self, limit: int) -> "Budget":
        return Budget(limit, self) if limit < self.left() else self


def limit_error(setting: str, limit: int, call_chain: Sequence[str]) -> ErrorInfo:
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


MAX_NESTING = 4  # of the requests that hooks send, which meet the hooks again

TOO_NESTED = ErrorInfo(
    ErrorCode.HOP_LIMIT_EXCEEDED,
    f"Hooks have sent requests {MAX_NESTING} deep, each from inside the last. "
    "Make a hook that routes skip the intents that it sends itself.",
)
CLOSED = ErrorInfo(ErrorCode.CANCELLED, "The router is closed. Make a new one to route again.")
DEADLINE_PASSED = ErrorInfo(ErrorCode.DEADLINE_EXCEEDED, "The request's deadline has passed.")
NOT_AWAITED = ErrorInfo(ErrorCode.CANCELLED, "Cancelled: nobody waits for this answer any more.")
