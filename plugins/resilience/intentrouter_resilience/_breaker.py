"""Leaving a failing agent alone for a while."""

import logging
from time import perf_counter

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope, hookimpl
from intentrouter.plugin_kit import Attempt, check_integer, check_seconds

from ._circuit import Call, Circuit, State
from ._failures import CIRCUIT_OPEN, is_agents_own, is_transient, retry_after, was_cut_short
from ._policy import LOCK, Group, Intents, Policy, log


class Breakers(Group["CircuitBreaker"]):
    @hookimpl(trylast=True)  # what another plugin restores or refuses needs no circuit
    def intentrouter_admit_attempt(
        self, envelope: IntentEnvelope, attempt: Attempt
    ) -> ErrorInfo | None:
        breaker = self.most_specific(envelope.intent)
        if breaker is None or attempt.request.is_undoing:
            return None
        circuit = breaker._circuit_for(attempt)
        with LOCK:
            before = circuit.state
            call = circuit.admit(envelope.context.tenant_id, perf_counter())
            after = circuit.state
        if not isinstance(call, Call):
            return _refusal(attempt, call)
        attempt.state[self] = circuit, call
        if after != before:
            _log_change(attempt, after, None)
        return None

    @hookimpl
    def intentrouter_attempted(self, attempt: Attempt, response: AgentResponse) -> None:
        if self not in attempt.state:
            return
        (circuit, call), error = attempt.state[self], response.error
        counts = error is not None and _counts(attempt, error)
        with LOCK:
            before, was_shut_out = circuit.state, circuit.is_open_only_for(call.tenant)
            if error is None and not attempt.restored:
                circuit.succeeded(call)
            elif error is not None and counts:
                circuit.failed(call, perf_counter(), retry_after(error))
            else:
                circuit.proved_nothing(call)
            after, is_shut_out = circuit.state, circuit.is_open_only_for(call.tenant)
        if after != before:
            _log_change(attempt, after, error)
        elif is_shut_out != was_shut_out:
            whom = f" for tenant {call.tenant!r}"
            _log_change(attempt, "open" if is_shut_out else "closed", error, whom)


class CircuitBreaker(Policy):
    """After `failures` in a row, fails an agent's attempts at once for `reset_after` seconds.

    It does so too once half of the last 20 calls have failed, or of twice `failures` if that is
    more. Each agent has a circuit for each of its capabilities. An agent's own `retry_after` opens
    it for that long, up to `reset_after`. Then one attempt is let through, and a success closes it.

    Exceptions, retryable errors, `TRANSPORT_ERROR` and the agent's own timeouts count as failures.
    Bad input, an exception that the contract lists, a busy or paused agent, a follow-up's failure
    and a cancellation do not.

    Tenants share a circuit, but one cannot keep it open for the others. They get the next test,
    and once they have closed it, that tenant can open it only for itself.

    `router.find_plugin(CircuitBreaker)` gives a router's first breaker.
    """

    _group_type = Breakers

    def __init__(self, intents: Intents, *, failures: int = 5, reset_after: float = 30) -> None:
        super().__init__(intents)
        self._failures = check_integer("failures", failures, 1)
        self._reset_after = check_seconds("reset_after", reset_after, most=10**9)
        self._circuits: dict[tuple[str, str], Circuit] = {}

    def states(self) -> dict[tuple[str, str], State]:
        """`closed`, `open` or `half_open`, for each (agent, capability) that has been tried."""
        with LOCK:
            now = perf_counter()
            return {key: each.state_at(now) for key, each in sorted(self._circuits.items())}

    def _circuit_for(self, attempt: Attempt) -> Circuit:
        key = attempt.definition.name, attempt.capability.intent
        if circuit := self._circuits.get(key):
            return circuit
        with LOCK:
            return self._circuits.setdefault(key, Circuit(self._failures, self._reset_after))

    def _forget(self, agent: str) -> None:
        self._circuits = {key: each for key, each in self._circuits.items() if key[0] != agent}


def _counts(attempt: Attempt, error: ErrorInfo) -> bool:
    """Does the failure say that the agent, or the provider behind it, is unwell?"""
    if not is_agents_own(attempt, error):
        return False
    if retry_after(error):
        return True
    if was_cut_short(attempt, error):
        return False
    if error.code in (ErrorCode.AGENT_BUSY, ErrorCode.AGENT_NOT_READY):
        return False
    if error.code is ErrorCode.INTERNAL_AGENT_ERROR and "raised" in error.details:
        return True
    return is_transient(error) or error.code is ErrorCode.TRANSPORT_ERROR


def _refusal(attempt: Attempt, wait: float) -> ErrorInfo:
    return ErrorInfo(
        CIRCUIT_OPEN,
        f"Agent {attempt.definition.name!r} is not called while its circuit for "
        f"{attempt.capability.intent!r} is open. Try again in {wait:.1f} seconds.",
        retryable=True,
        details={"retry_after": wait},
    )


def _log_change(attempt: Attempt, state: State, error: ErrorInfo | None, whom: str = "") -> None:
    log.log(
        logging.WARNING if state == "open" else logging.INFO,
        "The circuit of agent %r for %r is %s%s.",
        attempt.definition.name,
        attempt.capability.intent,
        state + whom,
        f", after {error.code}" if error else "",
        extra={"agent": attempt.definition.name},
    )
