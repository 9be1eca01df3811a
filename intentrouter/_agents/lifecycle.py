"""An agent's states, and the hooks that run between them."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._values.enums import AgentState, ErrorCode, ShutdownReason
from .._values.errors import AgentInitializationError, ErrorInfo, LifecycleError
from .calls import calls_on_this_stack, current_call
from .checkpoints import json_object
from .logs import describe

if TYPE_CHECKING:
    from .member import Member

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

in_lifecycle_hook: ContextVar["Member | None"] = ContextVar("intentrouter_member", default=None)


class Lifecycle:
    """`_phase` never holds PROCESSING or WAITING: those are read off the calls in flight."""

    def __init__(self, member: "Member") -> None:
        self._member = member
        self._phase = INITIALIZING
        self._started = False
        self._stopped = False
        self.stopping = False
        self.failure = ""
        self.forget_threads()

    def forget_threads(self) -> None:
        self._one_at_a_time = threading.RLock()  # held for a whole start, pause, resume or stop
        self._moving = threading.Lock()

    @property
    def state(self) -> AgentState:
        phase, calls = self._phase, self._member.gate.inside.copy()
        if phase is not READY or not calls:
            return phase
        return WAITING if all(call.is_waiting() for call in calls) else PROCESSING

    def not_ready(self) -> ErrorInfo:
        # A READY agent refuses calls only while a pause waits for those in flight.
        phase = SUSPENDED if self._phase is READY else self._phase
        return ErrorInfo(
            ErrorCode.AGENT_NOT_READY,
            self._explain(phase),
            retryable=phase in (INITIALIZING, SUSPENDED),
            details={"state": phase.value},
        )

    def start(self) -> None:
        """Raises `AgentInitializationError` if that leaves the agent FAILED."""
        with self._one_at_a_time:
            if self._started or self._phase is not INITIALIZING:
                return
            self._started = True
            member = self._member
            self._or_fail(AgentInitializationError, "on_start", member.agent.on_start)
            load = member.host.checkpoints.load
            state = self._or_fail(
                AgentInitializationError, "loading its checkpoint", load, member.name
            )
            if state is not None:
                self._restore(AgentInitializationError, state)
            self._move(INITIALIZING, READY, "started")

    def pause(self, timeout: float) -> None:
        member = self._member
        if any(call.member is member for call in calls_on_this_stack()):
            raise LifecycleError(
                f"Agent {member.name!r} cannot be paused from one of its own calls, since a "
                "pause waits for them. Pause it after the request, or from another thread."
            )
        with self._one_at_a_time:
            if self._phase is SUSPENDED:
                return
            try:
                self._expect(READY, "pause")
                if not member.gate.drain(timeout, lambda call: True):
                    raise LifecycleError(
                        f"Agent {member.name!r} still has calls in flight after {timeout:g} "
                        "seconds, and keeps serving. Try again, or pass a longer timeout."
                    )
                self._expect(READY, "pause")
                self._save_state()
                self._move(READY, SUSPENDED, "paused")
            finally:
                with self._moving:
                    member.gate.open = self._phase is READY

    def resume(self) -> None:
        member = self._member
        with self._one_at_a_time:
            if self._phase is READY:
                return
            self._expect(SUSPENDED, "resume")
            try:
                state = member.host.checkpoints.load(member.name)
            except Exception as error:
                raise LifecycleError(
                    f"Agent {member.name!r} stays paused: loading its checkpoint raised "
                    f"{self._describe(error)}. Repair the store, and resume it again."
                ) from error
            self._restore(LifecycleError, state or {})
            self._move(SUSPENDED, READY, "resumed")

    def fail(self, failure: str) -> None:
        """Mark the agent FAILED, unless it is already on its way out."""
        old = PROCESSING if self._phase is READY else self._phase
        if FAILED in TRANSITIONS[old]:
            self.failure = failure
            self._move(old, FAILED, "failed")

    def stop(self, reason: ShutdownReason, timeout: float, *, checkpoint: bool) -> None:
        member, own = self._member, calls_on_this_stack()
        self.stopping = True
        with self._one_at_a_time:
            if self._stopped:
                return
            was_serving = self._phase is READY
            self._move(self.state, TERMINATING, None)
            member.gate.drain(timeout, lambda call: not (call.abandoned or call in own))
            self._stopped = True
            try:
                if self._phase is FAILED:
                    reason = ShutdownReason.ERROR
                elif member.gate.inside.copy().difference(own):
                    reason = ShutdownReason.TIMEOUT
                elif checkpoint and was_serving:
                    self._or_log("Saving the state of", self._save_state)
            finally:
                if self._started:
                    self._or_log("on_stop of", self._run, member.agent.on_stop, reason)
                self._move(TERMINATING, TERMINATED, f"stopped ({reason})")

    def _move(self, old: AgentState, new: AgentState, event: str | None) -> None:
        """Does nothing if another thread has since made the move illegal."""
        member = self._member
        with self._moving:
            if self._phase is not (READY if old in (PROCESSING, WAITING) else old):
                return
            if new not in TRANSITIONS[old]:
                return
            self._phase = new
            member.gate.open = new is READY
        if event is not None:
            member.log.info("Agent %r %s", member.name, event, extra={"agent": member.name})
        member.host.state_changed(member.definition, old, new)

    def _expect(self, phase: AgentState, verb: str) -> None:
        if self._phase is not phase:
            raise LifecycleError(f"Cannot {verb}. {self._explain(self._phase)}")

    def _explain(self, phase: AgentState) -> str:
        name = self._member.name
        return f"Agent {name!r} {_REMEDIES[phase].format(name=name, failure=self.failure)}"

    def _save_state(self) -> None:
        member, step, with_text = self._member, "on_pause", False
        try:
            state = self._run(member.agent.on_pause)
            if state is not None:
                step, with_text = "checking its state", True  # our own text, without values
                state = json_object(state)
                step, with_text = "saving its checkpoint", False
                member.host.checkpoints.save(member.name, state)
        except Exception as error:
            cause = describe(error, with_text or member.host.settings.debug)
            message = f"Agent {member.name!r} was not paused: {step} raised {cause}"
            raise LifecycleError(message) from error

    def _restore(self, kind: type[LifecycleError], state: dict[str, Any]) -> None:
        member = self._member
        remedy = (
            " Its checkpoint is kept; to start without it, "
            f"call router.checkpoints.delete({member.name!r})."
        )
        self._or_fail(kind, "on_resume", member.agent.on_resume, state, remedy=remedy)

    def _or_fail(
        self,
        kind: type[LifecycleError],
        step: str,
        function: Callable[..., Any],
        *args: Any,
        remedy: str = "",
    ) -> Any:
        member = self._member
        try:
            return self._run(function, *args)
        except BaseException as error:
            self.fail(f"{step} raised {self._describe(error)}.{remedy}")
            if isinstance(error, member.host.settings.propagate) or not isinstance(
                error, Exception
            ):
                raise
            member.log_exception(self._explain(FAILED), error)
            raise kind(self._explain(FAILED)) from error

    def _or_log(self, what: str, function: Callable[..., Any], *args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            self._member.log_exception(f"{what} agent {self._member.name!r} failed", error)

    def _run(self, hook: Callable[..., Any], *args: Any) -> Any:
        """A hook belongs to its agent, not to the call that happened to set it off."""
        no_call, own = current_call.set(None), in_lifecycle_hook.set(self._member)
        try:
            return hook(*args)
        finally:
            in_lifecycle_hook.reset(own)
            current_call.reset(no_call)

    def _describe(self, error: BaseException) -> str:
        return describe(error, self._member.host.settings.debug)
