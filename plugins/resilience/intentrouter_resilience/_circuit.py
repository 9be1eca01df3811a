"""One circuit's states. The caller holds the lock, and gives the time."""

from collections import deque
from typing import Literal, NamedTuple

State = Literal["closed", "open", "half_open"]

_RECENT = 20  # the calls of which half may not fail


class Call(NamedTuple):
    """An attempt that was let through."""

    tenant: str | None
    period: int


class Circuit:
    """Closed, or open until a time, after which one call at a time is a probe.

    A busy tenant with a fault of its own would win every probe, and open the circuit again as soon
    as it closed. So the tenant that last opened it or wasted a probe is the suspect until it
    succeeds. It leaves the next probe to a tenant that waits, and if that one closes the circuit,
    the suspect can open it again only for itself.
    """

    def __init__(self, failures: int, reset_after: float) -> None:
        self.state: State = "closed"
        self._threshold = failures
        self._reset_after = reset_after
        self._failures = 0  # in a row
        self._span = max(_RECENT, 2 * failures)  # or a `failures` above 10 would mean nothing
        self._recent: deque[tuple[str | None, bool]] = deque(maxlen=self._span)  # tenant, failed?
        self._period = 0  # a call from before the last opening or closing proves nothing
        self._open_until = 0.0
        self._probe: Call | None = None
        self._probe_until = 0.0  # a probe that never ends must not keep the circuit open
        self._suspect: str | None = None
        self._suspect_until = 0.0

    def state_at(self, now: float) -> State:
        return "half_open" if self.state == "open" and now >= self._open_until else self.state

    def is_open_only_for(self, tenant: str | None) -> bool:
        return self.state == "closed" and self._is_suspect(tenant) and self._suspect_until > 0

    def admit(self, tenant: str | None, now: float) -> Call | float:
        """The call, or the seconds after which to come back."""
        until = self._probe_until if self._probe else self._open_until
        if self._is_suspect(tenant):
            until = max(until, self._suspect_until)
        elif now < until:  # the next probe is kept for it, for one period
            self._suspect_until = max(now, self._open_until) + self._reset_after
        if now < until:
            return until - now
        call = Call(tenant, self._period)
        if self.state != "closed":
            self.state, self._probe, self._probe_until = "half_open", call, now + self._reset_after
        elif self.is_open_only_for(tenant):  # this is its probe
            self._suspect_until = now + self._reset_after
        return call

    def succeeded(self, call: Call) -> None:
        if call.period != self._period:
            return
        self._failures = 0
        self._recent.append((call.tenant, False))
        if self._is_suspect(call.tenant):
            self._suspect = None
        if self.state != "closed":
            self._enter("closed", 0)

    def failed(self, call: Call, now: float, retry_after: float) -> None:
        if call.period != self._period and not retry_after:
            return
        self._failures += 1
        self._recent.append((call.tenant, True))
        if 0 < retry_after <= self._reset_after:  # the provider's word holds for all, however late
            self._enter("open", max(self._open_until, now + retry_after))
        elif retry_after or self.state != "closed" or self._fails_too_often(call):
            if self.state == "closed" and self._is_suspect(call.tenant):
                self._suspect_until = now + self._reset_after
            else:
                self._suspect = call.tenant
                self._enter("open", now + self._reset_after)

    def proved_nothing(self, call: Call) -> None:
        if call is self._probe:
            self._probe = None
            if not self._is_suspect(call.tenant):
                self._suspect, self._suspect_until = call.tenant, 0

    def _fails_too_often(self, call: Call) -> bool:
        # The suspect's failures count against itself alone.
        recent = sum(
            failed and (tenant == call.tenant or not self._is_suspect(tenant))
            for tenant, failed in self._recent
        )
        return self._failures >= self._threshold or 2 * recent >= self._span

    def _enter(self, state: State, open_until: float) -> None:
        self.state, self._open_until, self._probe = state, open_until, None
        self._failures, self._suspect_until = 0, 0
        self._recent.clear()
        self._period += 1

    def _is_suspect(self, tenant: str | None) -> bool:
        return tenant is not None and tenant == self._suspect
