"""An agent's states, and the hooks that run between them."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from logging import INFO, WARNING
from typing import TYPE_CHECKING, Any

from .._dispatch.tree import Call, calls_on_this_stack, outside_any_call
from .._logs import FieldLogger, describe
from .._values.enums import AgentState, ErrorCode, ShutdownReason
from .._values.errors import AgentInitializationError, ErrorInfo, LifecycleError
from .checkpoints import json_object

if TYPE_CHECKING:
    from .._dispatch.registration import Member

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
        self._stop_asked = False
        self._stop_reason: ShutdownReason | None = None
        self._saves_on_stop = False
        self._stopped = False
        self.stopping = False  # what the agent is told, from well before it is stopped
        self.over = False  # `on_stop` has returned
        self.stop_errors: list[Exception] = []  # logged, and kept for a test to raise
        self.failure = ""
        self._make_locks()

    def _make_locks(self) -> None:
        self._one_at_a_time = threading.RLock()  # held for a start, pause or resume, and to stop
        self._moving = threading.RLock()  # re-entered if a signal handler closes the router

    def forget_threads(self) -> None:
        """In a forked child: take back a start or a pause that another thread had under way."""
        if not self._one_at_a_time.acquire(blocking=False):
            self._started = self._started and self._phase is not INITIALIZING
            self._member.gate.open = self._phase is READY
        self._make_locks()

    @property
    def state(self) -> AgentState:
        phase, calls = self._phase, self._member.gate.inside.copy()
        if phase is not READY or not calls:
            return phase
        return WAITING if all(call.is_waiting() for call in calls) else PROCESSING

    def not_ready(self) -> ErrorInfo:
        phase = self._phase
        if phase is READY:  # it refuses calls only while a pause waits for those in flight
            phase = SUSPENDED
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
            if self.stopping:
                return  # `on_start` may have given up half-way, so it must not serve or checkpoint
            state = self._or_fail(
                AgentInitializationError,
                "loading its checkpoint",
                member.host.checkpoints.load,
                member.name,
                remedy=" Repair the store, or if this one checkpoint is damaged, "
                f"call router.checkpoints.delete({member.name!r}).",
            )
            if state is not None:
                self._restore(AgentInitializationError, state)
            self._move(INITIALIZING, READY, "started")

    def pause(self, timeout: float) -> None:
        member = self._member
        if self._own_calls():
            raise LifecycleError(
                f"Agent {member.name!r} cannot be paused from one of its own calls, since a "
                "pause waits for them. Pause it after the request, or from another thread."
            )
        with self._one_at_a_time:
            if self._phase is SUSPENDED:
                return
            try:
                self._expect(READY, "pause")
                in_flight = member.gate.drain(timeout, lambda call: not self._stop_asked)
                if self._stop_asked:
                    raise LifecycleError(f"Cannot pause. {self._explain(TERMINATING)}")
                if in_flight:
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
        if self._phase is READY and self._own_calls():
            return  # a pause that holds the lock would be waiting for this very call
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
        phase = self._phase
        old = PROCESSING if phase is READY else phase
        if FAILED in TRANSITIONS[old]:
            self.failure = failure
            self._move(old, FAILED, "failed")

    def stop(self, reason: ShutdownReason, timeout: float, *, checkpoint: bool) -> None:
        """Of several stops at once, the first gives the reason and the least patient the time."""
        gate, own = self._member.gate, self._own_calls()
        self.stopping = self._stop_asked = True
        gate.recount()  # a pause that waits for calls gives way
        with self._one_at_a_time:
            if self._stop_reason is None:
                self._stop_reason = reason
                keeps_state = self._member.agent._keeps_state
                self._saves_on_stop = checkpoint and keeps_state and self._phase is READY
            reason = self._stop_reason
            self._move(self.state, TERMINATING, None)
        left = gate.drain(timeout, lambda call: call not in own and self._waits_for(call))
        with self._one_at_a_time:
            if not self._stopped:
                self._stopped = True
                gate.recount()
                self._wind_up(reason, cut_short=bool(left - own))

    def _waits_for(self, call: Call) -> bool:
        if self._stopped:
            return False
        # The loser of a race is not hung, and is worth a wait if there is state to save after it.
        return not call.abandoned or (self._saves_on_stop and not call.timed_out)

    def _wind_up(self, reason: ShutdownReason, *, cut_short: bool) -> None:
        with ExitStack() as whatever_happens:  # such as Ctrl-C in a hook
            whatever_happens.callback(setattr, self, "over", True)
            if self._phase is FAILED:
                reason = ShutdownReason.ERROR
                whatever_happens.callback(self._log, f"stopped ({reason})")
            else:
                reason = ShutdownReason.TIMEOUT if cut_short else reason
                whatever_happens.callback(
                    self._move, TERMINATING, TERMINATED, f"stopped ({reason})"
                )
            if self._started:
                on_stop = self._member.agent.on_stop
                whatever_happens.callback(self._or_log, "on_stop of", self._run, on_stop, reason)
            if self._saves_on_stop and cut_short:
                self._log("is stopped without saving its state: a call is still running", WARNING)
            elif self._saves_on_stop and self._phase is not FAILED:
                self._or_log("Saving the state of", self._save_state)

    def _own_calls(self) -> set[Call]:
        """The agent's calls that cannot end while this thread waits."""
        above = (call for call in calls_on_this_stack() if call.member is self._member)
        return {*above, *self._member.gate.on_this_thread()}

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
            self._log(event)
        member.host.state_changed(member.definition, old, new)

    def _log(self, event: str, level: int = INFO) -> None:
        name = self._member.name
        FieldLogger(self._member.log, {"agent": name}).log(level, "Agent %r %s", name, event)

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
            message = f"The state of agent {member.name!r} was not saved: {step} raised {cause}"
            raise LifecycleError(message) from error

    def _restore(self, kind: type[LifecycleError], state: dict[str, Any]) -> None:
        member = self._member
        remedy = (
            " The log has the traceback. Its checkpoint is kept; to start without it, "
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
            self.stop_errors.append(error)
            self._member.log_exception(f"{what} agent {self._member.name!r} failed", error)

    def _run(self, hook: Callable[..., Any], *args: Any) -> Any:
        """A hook belongs to its agent, not to the call that happened to set it off."""
        outer = in_lifecycle_hook.get()
        try:
            in_lifecycle_hook.set(self._member)
            return outside_any_call(hook, *args)
        finally:
            in_lifecycle_hook.set(outer)

    def _describe(self, error: BaseException) -> str:
        return describe(error, self._member.host.settings.debug)
