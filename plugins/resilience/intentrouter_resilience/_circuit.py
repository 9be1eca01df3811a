"""One circuit's states. The caller holds the lock, and gives the time."""

from typing import Literal, NamedTuple

State = Literal["closed", "open", "half_open"]


class Call(NamedTuple):
    """An attempt that was let through."""

    tenant: str | None
    period: int


class Circuit:
    """Closed, or open until a time, after which one call at a time is a probe.

    A busy tenant would win every probe, and could keep the circuit open for all with a fault of
    its own. So a tenant that opens it alone, or wastes a probe, is the suspect until it succeeds.
    The suspect's failures shut out only itself, and its probe does not hold up another tenant's.
    """

    def __init__(self, failures: int, reset_after: float) -> None:
        self.state: State = "closed"
        self._threshold = failures
        self._reset_after = reset_after
        self._failed_for: list[str | None] = []  # the tenant of each failure in a row
        self._period = 0  # a call from before the last opening or closing proves nothing
        self._open_until = 0.0
        self._probe: Call | None = None
        self._probe_until = 0.0  # a probe that never ends must not keep the circuit open
        self._suspect: str | None = None
        self._suspect_until = 0.0

    def state_at(self, now: float) -> State:
        return "half_open" if self.state == "open" and now >= self._open_until else self.state

    def admit(self, tenant: str | None, now: float) -> Call | float:
        """The call, or the seconds after which to come back."""
        until = max(self._open_until, self._suspect_until if self._is_suspect(tenant) else 0)
        if now < until:
            return until - now
        call = Call(tenant, self._period)
        if self.state == "closed":
            return call
        if (probe := self._probe) and now < self._probe_until:
            gives_way = self._is_suspect(probe.tenant) and tenant != probe.tenant
            if not gives_way:
                return self._probe_until - now
        self.state, self._probe, self._probe_until = "half_open", call, now + self._reset_after
        return call

    def succeeded(self, call: Call) -> None:
        if call.period != self._period:
            return
        self._failed_for.clear()
        if self._is_suspect(call.tenant):
            self._suspect = None
        if self.state != "closed":
            self._enter("closed", 0)

    def failed(self, call: Call, now: float, retry_after: float) -> None:
        if call.period != self._period and not retry_after:
            return
        if 0 < retry_after <= self._reset_after:  # the provider's word holds for all, however late
            self._enter("open", max(self._open_until, now + retry_after))
        elif self._is_suspect(call.tenant):
            self._suspect_until = now + self._reset_after
            self.proved_nothing(call)
        else:
            self._count_failure(call, now, opens=bool(retry_after))

    def proved_nothing(self, call: Call) -> None:
        if call is self._probe:
            self._probe = None
            if self._suspect is None:
                self._suspect, self._suspect_until = call.tenant, 0

    def _count_failure(self, call: Call, now: float, *, opens: bool) -> None:
        self._failed_for.append(call.tenant)
        if opens or self.state != "closed" or len(self._failed_for) >= self._threshold:
            alone = self.state == "closed" and (opens or len(set(self._failed_for)) == 1)
            self._suspect, self._suspect_until = call.tenant if alone else None, 0
            self._enter("open", now + self._reset_after)

    def _enter(self, state: State, open_until: float) -> None:
        self.state, self._open_until, self._probe = state, open_until, None
        self._period += 1
        self._failed_for.clear()

    def _is_suspect(self, tenant: str | None) -> bool:
        return tenant is not None and tenant == self._suspect
