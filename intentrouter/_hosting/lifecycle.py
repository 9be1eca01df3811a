"""Starting, pausing, resuming and stopping an agent, with its hooks and its checkpoint."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from logging import WARNING
from typing import TYPE_CHECKING, Any, NoReturn

from .._current import attempts_on_this_stack, outside_any_attempt
from .._dispatch.attempt import Attempt
from .._logs import describe
from .._values.enums import ShutdownReason
from .._values.errors import AgentInitializationError, LifecycleError
from .._values.exception_groups import as_fault, raise_if_propagated
from .checkpoints import json_object
from .states import FAILED, INITIALIZING, READY, SUSPENDED, TERMINATED, TERMINATING

if TYPE_CHECKING:
    from .registration import Registration

in_lifecycle_hook: ContextVar["Registration | None"] = ContextVar(
    "intentrouter_lifecycle", default=None
)


class Lifecycle:
    def __init__(self, registration: "Registration") -> None:
        self._registration = registration
        self._status = registration.status
        self._started = False
        self._stop_asked = False
        self._stop_reason: ShutdownReason | None = None
        self._saves_on_stop = False
        self._stopped = False
        self.stopping = False  # what the agent is told, from well before it is stopped
        self.over = False  # `on_stop` has returned
        self.stop_errors: list[Exception] = []  # logged, and kept for a test to raise
        self._make_locks()

    def _make_locks(self) -> None:
        self._one_at_a_time = threading.RLock()  # held for a start, pause or resume, and to stop
        self._loading = False

    def forget_threads(self) -> None:
        """In a forked child: take back a start or a pause that another thread had under way."""
        if not self._one_at_a_time.acquire(blocking=False):
            if self._status.phase is INITIALIZING and not self._status.store_fault:
                self._started = False
            self._status.open_if_ready()
        self._make_locks()

    def start(self) -> None:
        """Raises `AgentInitializationError` if that leaves the agent FAILED."""
        with self._one_at_a_time:
            if self._started or self._status.phase is not INITIALIZING:
                return
            self._started = True
            registration = self._registration
            self._or_fail(AgentInitializationError, "on_start", registration.agent.on_start)
            # A stopping agent's `on_start` may have given up half-way, so it must not serve.
            if not self.stopping:
                self._take_up_checkpoint()

    def finish_start(self) -> bool:
        """Ask the store again, if the start waits for it. True if the agent is ready then."""
        if self._status.store_fault and self._one_at_a_time.acquire(blocking=False):
            try:
                if self._status.store_fault and not self._loading and not self.stopping:
                    with suppress(AgentInitializationError):  # it is FAILED, and says so
                        self._take_up_checkpoint()
            finally:
                self._one_at_a_time.release()
            return self._status.phase is READY
        return False

    def _take_up_checkpoint(self) -> None:
        registration = self._registration
        try:
            self._loading = True  # `on_resume` may route a request to its own agent
            if registration.agent._takes_state:
                state = self._load_at_start()
                if self._status.store_fault:
                    return
                if state is not None:
                    self._restore(AgentInitializationError, state)
            self._status.move(INITIALIZING, READY, "started")
        finally:
            self._loading = False

    def _load_at_start(self) -> dict[str, Any] | None:
        """Data that cannot be read fails the agent. Any other fault may pass, so it waits."""
        registration, is_news = self._registration, not self._status.store_fault
        try:
            state: dict[str, Any] | None = self.run_hook(
                registration.runtime.checkpoints.load, registration.name
            )
        except BaseException as error:
            self._status.store_fault = f"loading its checkpoint raised {self._describe(error)}."
            self._raise_if_it_passes(error)
            if isinstance(error, ValueError | TypeError):
                remedy = (
                    f" If it is damaged, call router.checkpoints.delete({registration.name!r})."
                )
                failure, self._status.store_fault = self._status.store_fault + remedy, ""
                self._fail_by(error, failure, AgentInitializationError)
            if is_news:
                registration.log_exception(self._status.explain(INITIALIZING), error)
            return None
        self._status.store_fault = ""
        return state

    def pause(self, timeout: float) -> None:
        registration = self._registration
        if self._own_attempts():
            raise LifecycleError(
                f"Agent {registration.name!r} cannot be paused from one of its own calls, since a "
                "pause waits for them. Pause it after the request, or from another thread."
            )
        with self._one_at_a_time:
            if self._status.phase is SUSPENDED:
                return
            try:
                self._status.expect(READY, "pause")
                in_flight = registration.in_flight.drain(
                    timeout, lambda attempt: not self._stop_asked
                )
                if self._stop_asked:
                    raise LifecycleError(f"Cannot pause. {self._status.explain(TERMINATING)}")
                if in_flight:
                    raise LifecycleError(
                        f"Agent {registration.name!r} still has calls in flight after {timeout:g} "
                        "seconds, and keeps serving. Try again, or pass a longer timeout."
                    )
                self._status.expect(READY, "pause")
                self._save_state()
                self._status.move(READY, SUSPENDED, "paused")
            finally:
                self._status.open_if_ready()

    def resume(self) -> None:
        registration = self._registration
        if self._status.phase is READY and self._own_attempts():
            return  # a pause that holds the lock would be waiting for this very call
        with self._one_at_a_time:
            if self._status.phase is READY:
                return
            self._status.expect(SUSPENDED, "resume")
            try:
                state = registration.runtime.checkpoints.load(registration.name)
            except Exception as error:
                raise LifecycleError(
                    f"Agent {registration.name!r} stays paused: loading its checkpoint raised "
                    f"{self._describe(error)}. Repair the store, and resume it again."
                ) from error
            self._restore(LifecycleError, state or {})
            self._status.move(SUSPENDED, READY, "resumed")

    def stop(self, reason: ShutdownReason, timeout: float, *, checkpoint: bool) -> None:
        """Of several stops at once, the first gives the reason and the least patient the time."""
        in_flight, own = self._registration.in_flight, self._own_attempts()
        self.stopping = self._stop_asked = True
        in_flight.recount()  # a pause that waits for calls gives way
        with self._one_at_a_time:
            if self._stop_reason is None:
                self._stop_reason = reason
                keeps_state = self._registration.agent._keeps_state
                self._saves_on_stop = checkpoint and keeps_state and self._status.phase is READY
            reason = self._stop_reason
            self._status.move(self._status.state, TERMINATING, None)
        left = in_flight.drain(
            timeout, lambda attempt: attempt not in own and self._waits_for(attempt)
        )
        with self._one_at_a_time:
            if not self._stopped:
                self._stopped = True
                in_flight.recount()
                self._wind_up(reason, cut_short=bool(left - own))

    def _waits_for(self, attempt: Attempt) -> bool:
        if self._stopped:
            return False
        # The loser of a race is not hung, and is worth a wait if there is state to save after it.
        return not attempt.abandoned or (self._saves_on_stop and not attempt.timed_out)

    def _wind_up(self, reason: ShutdownReason, *, cut_short: bool) -> None:
        with ExitStack() as whatever_happens:  # such as Ctrl-C in a hook
            whatever_happens.callback(setattr, self, "over", True)
            if self._status.phase is FAILED:
                reason = ShutdownReason.ERROR
                whatever_happens.callback(self._status.log, f"stopped ({reason})")
            else:
                reason = ShutdownReason.TIMEOUT if cut_short else reason
                whatever_happens.callback(
                    self._status.move, TERMINATING, TERMINATED, f"stopped ({reason})"
                )
            if self._started:
                on_stop = self._registration.agent.on_stop
                whatever_happens.callback(
                    self._or_log, "on_stop of", self.run_hook, on_stop, reason
                )
            if self._saves_on_stop and cut_short:
                self._status.log(
                    "is stopped without saving its state: a call is still running", WARNING
                )
            elif self._saves_on_stop and self._status.phase is not FAILED:
                self._or_log("Saving the state of", self._save_state)

    def _own_attempts(self) -> set[Attempt]:
        """The agent's calls that cannot end while this thread waits."""
        above = (
            attempt
            for attempt in attempts_on_this_stack()
            if attempt.registration is self._registration
        )
        return {*above, *self._registration.in_flight.on_this_thread()}

    def _save_state(self) -> None:
        registration, step, with_text = self._registration, "on_pause", False
        try:
            state = self.run_hook(registration.agent.on_pause)
            if state is not None:
                step, with_text = "checking its state", True  # our own text, without values
                state = json_object(state)
                step, with_text = "saving its checkpoint", False
                registration.runtime.checkpoints.save(registration.name, state)
        except Exception as error:
            cause = describe(error, with_text or registration.runtime.settings.debug)
            message = (
                f"The state of agent {registration.name!r} was not saved: {step} raised {cause}"
            )
            raise LifecycleError(message) from error

    def _restore(self, kind: type[LifecycleError], state: dict[str, Any]) -> None:
        registration = self._registration
        remedy = (
            " The log has the traceback. Its checkpoint is kept; to start without it, "
            f"call router.checkpoints.delete({registration.name!r})."
        )
        self._or_fail(kind, "on_resume", registration.agent.on_resume, state, remedy=remedy)

    def _or_fail(
        self,
        kind: type[LifecycleError],
        step: str,
        function: Callable[..., Any],
        *args: Any,
        remedy: str = "",
    ) -> Any:
        try:
            return self.run_hook(function, *args)
        except BaseException as error:
            self._fail_by(error, f"{step} raised {self._describe(error)}.{remedy}", kind)

    def _fail_by(self, error: BaseException, failure: str, kind: type[LifecycleError]) -> NoReturn:
        self._status.fail(failure)
        self._raise_if_it_passes(error)
        self._registration.log_exception(self._status.explain(FAILED), error)
        raise kind(self._status.explain(FAILED)) from error

    def _raise_if_it_passes(self, error: BaseException) -> None:
        raise_if_propagated(error, self._registration.runtime.settings.propagate)
        if not isinstance(error, Exception):
            raise error

    def _or_log(self, what: str, function: Callable[..., Any], *args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            self.stop_errors.append(error)
            self._registration.log_exception(
                f"{what} agent {self._registration.name!r} failed", error
            )

    def run_hook(self, hook: Callable[..., Any], *args: Any) -> Any:
        """A hook belongs to its agent, not to the call that happened to set it off."""
        outer = in_lifecycle_hook.get()
        try:
            in_lifecycle_hook.set(self._registration)
            return outside_any_attempt(hook, *args)
        except BaseException as error:
            if (fault := as_fault(error)) is None or fault is error:
                raise
            raise fault from error
        finally:
            in_lifecycle_hook.set(outer)

    def _describe(self, error: BaseException) -> str:
        is_for_showing = isinstance(error, AgentInitializationError)
        return describe(error, is_for_showing or self._registration.runtime.settings.debug)
