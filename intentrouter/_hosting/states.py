"""Which state an agent is in, and the moves from one to the next."""

import threading
from logging import INFO
from typing import TYPE_CHECKING

from .._hooks.calling import notify
from .._logs import FieldLogger
from .._values.enums import AgentState, ErrorCode
from .._values.errors import ErrorInfo, LifecycleError

if TYPE_CHECKING:
    from .registration import Registration

INITIALIZING, READY, PROCESSING, WAITING, SUSPENDED, TERMINATING, TERMINATED, FAILED = AgentState

TRANSITIONS: dict[AgentState, set[AgentState]] = {
    INITIALIZING: {READY, FAILED, TERMINATING},
    READY: {PROCESSING, SUSPENDED, TERMINATING},
    PROCESSING: {READY, WAITING, FAILED, TERMINATING},
    WAITING: {PROCESSING, READY, TERMINATING},
    SUSPENDED: {READY, FAILED, TERMINATING},
    TERMINATING: {TERMINATED},
    TERMINATED: set(),
    FAILED: set(),
}

_REMEDIES = {
    INITIALIZING: "has not started yet. Start its router first, or call router.route().",
    SUSPENDED: "is paused. Call router.resume({name!r}).",
    FAILED: "has failed for good: {failure}",
    TERMINATING: "is stopping.",
    TERMINATED: "has stopped.",
}


class Status:
    """`phase` never holds PROCESSING or WAITING: those are read off the calls in flight."""

    def __init__(self, registration: "Registration") -> None:
        self._registration = registration
        self.phase = INITIALIZING
        self.store_fault = ""  # why the start waits for its checkpoint
        self._failure = ""
        self.forget_threads()

    def forget_threads(self) -> None:
        self._moving = threading.RLock()  # re-entered if a signal handler closes the router

    @property
    def state(self) -> AgentState:
        phase, attempts = self.phase, self._registration.in_flight.inside.copy()
        if phase is not READY or not attempts:
            return phase
        return WAITING if all(attempt.waits_for() for attempt in attempts) else PROCESSING

    def not_ready(self) -> ErrorInfo:
        phase = self.phase
        if phase is READY:  # it refuses calls only while a pause waits for those in flight
            phase = SUSPENDED
        return ErrorInfo(
            ErrorCode.AGENT_NOT_READY,
            self.explain(phase),
            retryable=phase in (INITIALIZING, SUSPENDED),
            details={"state": phase.value},
        )

    def fail(self, failure: str) -> None:
        """Mark the agent FAILED, unless it is already on its way out."""
        phase = self.phase
        old = PROCESSING if phase is READY else phase
        if FAILED in TRANSITIONS[old]:
            self._failure = failure
            self.move(old, FAILED, "failed")

    def move(self, old: AgentState, new: AgentState, event: str | None) -> None:
        """Does nothing if another thread has since made the move illegal."""
        registration = self._registration
        with self._moving:
            if self.phase is not (READY if old in (PROCESSING, WAITING) else old):
                return
            if new not in TRANSITIONS[old]:
                return
            self.phase = new
            registration.in_flight.open = new is READY
        if event is not None:
            self.log(event)
        change = {"definition": registration.definition, "old": old, "new": new}
        runtime = registration.runtime
        notify(runtime.hooks.state_changed, change, passing=runtime.settings.propagate)

    def open_if_ready(self) -> None:
        with self._moving:
            self._registration.in_flight.open = self.phase is READY

    def log(self, event: str, level: int = INFO) -> None:
        name = self._registration.name
        FieldLogger(self._registration.log, {"agent": name}).log(level, "Agent %r %s", name, event)

    def expect(self, phase: AgentState, verb: str) -> None:
        if self.phase is not phase:
            raise LifecycleError(f"Cannot {verb}. {self.explain(self.phase)}")

    def explain(self, phase: AgentState) -> str:
        name = self._registration.name
        if phase is INITIALIZING and self.store_fault:
            return f"Agent {name!r} starts once its store is back: {self.store_fault}"
        return f"Agent {name!r} {_REMEDIES[phase].format(name=name, failure=self._failure)}"
