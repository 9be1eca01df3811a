"""An agent as one router holds it: its state, its calls, and its start, pause, resume and stop."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, NoReturn, Protocol

from .._hooks.calling import notify
from .._locks import Lock
from .._logs import FieldLogger, describe, log_exception
from .._matching.bindings import Binding
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ContextScope, ErrorCode, ShutdownReason
from .._values.errors import AgentInitializationError, ErrorInfo, LifecycleError
from .._values.exception_groups import raise_if_propagated
from .._values.intents import Pattern
from .._values.mappings import EMPTY
from .._values.request import UNROUTED, evolve_path
from .checkpoints import json_object
from .hosted import Agent, InHook
from .in_flight import InFlight
from .runtime import Runtime
from .states import (
    FAILED,
    INITIALIZING,
    PROCESSING,
    READY,
    SUSPENDED,
    TERMINATED,
    TERMINATING,
    TRANSITIONS,
    WAITING,
    why_not_ready,
)

_NARROWEST_FIRST = list(ContextScope)


class Call(Protocol):
    """An attempt, as its agent's lifecycle sees it."""

    @property
    def abandoned(self) -> bool: ...
    def time_left(self) -> float | None: ...
    def waits_for(self) -> list[Any]: ...


class Registration:
    def __init__(
        self,
        agent: Agent,
        definition: AgentDefinition,
        runtime: Runtime,
        *,
        origin: str,
        parent: "Registration | None",
        config: Mapping[str, Any],
    ) -> None:
        settings = runtime.settings
        self.agent = agent
        self.definition = definition
        self.runtime = runtime
        self.origin = origin
        self.parent = parent
        self.config = config
        self.name = definition.name
        self.needs = agent._needs  # the services without which it is not called
        self.is_async = agent._runs_on_loop
        self.first_on_path = evolve_path(UNROUTED, decision_path=(self.name,))
        self.scope = min(definition.context_scope, settings.max_scope, key=_NARROWEST_FIRST.index)
        self.emits = [Pattern.parse(text) for text in definition.emits or ()]
        self.bindings = [
            Binding(self, definition, each, settings) for each in definition.capabilities
        ]

        self.registered = True
        self.stopping = False  # what the agent is told, from well before it is stopped
        self.in_flight: InFlight[Call] = InFlight(open=False)
        self._phase = INITIALIZING  # never PROCESSING or WAITING: those are read off the calls
        self._fault = ""  # why it has failed, or why its start waits for the store
        self._started = False  # `on_start` has been entered
        self._loading = False
        self._stop: _Stop | None = None
        self._make_locks()

    def _make_locks(self) -> None:
        self.lock = Lock()  # held only for moments, and never around a user's code
        self._one_at_a_time = Lock()  # held for a start, a pause or a resume, and to stop

    def forget_threads(self) -> None:
        """In a forked child: take back a start or a pause that another thread had under way."""
        if not self._one_at_a_time.is_free():
            if self._phase is INITIALIZING and not self._fault:
                self._started = False
            self.in_flight.set_open(self._phase is READY)
        self._loading = False
        self.in_flight.forget_threads()
        self._make_locks()

    @cached_property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"intentrouter.agents.{self.name}")

    def log_exception(
        self, message: str, error: BaseException, fields: Mapping[str, Any] = EMPTY
    ) -> None:
        log_exception(self.log, message, error, {"agent": self.name, **fields})

    def run_hook(self, hook: Callable[..., Any], *args: Any) -> Any:
        return InHook(self, self.runtime).run(hook, *args)

    @property
    def state(self) -> AgentState:
        phase, calls = self._phase, self.in_flight.inside.copy()
        if phase is not READY or not calls:
            return phase
        return WAITING if all(call.waits_for() for call in calls) else PROCESSING

    @property
    def is_broken(self) -> bool:
        return self._phase is FAILED or self._waits_for_store

    @property
    def _waits_for_store(self) -> bool:
        return self._phase is INITIALIZING and bool(self._fault)

    def not_ready(self) -> ErrorInfo:
        # A ready agent refuses calls only while a pause waits for those in flight.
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
            try:
                self.run_hook(self.agent.on_start)
            except BaseException as error:
                self._fail_by(error, "on_start", AgentInitializationError)
            self._take_up_checkpoint()

    def finish_start(self) -> bool:
        """Ask the store again, if the start waits for it. True if the agent is ready then."""
        with suppress(AgentInitializationError):  # it is FAILED, and says so
            if self._waits_for_store and self._one_at_a_time.run_if_free(self._take_up_checkpoint):
                return self._phase is READY
        return False

    def _take_up_checkpoint(self) -> None:
        # A stopping agent's `on_start` may have given up half-way, so it must not serve.
        if self.stopping or self._loading or self._phase is not INITIALIZING:
            return
        try:
            self._loading = True  # `on_resume` may route a request to its own agent
            state = self._load_at_start() if self.agent._takes_state else None
            if state is not None:
                self._resume_with(state, AgentInitializationError)
            if not self._fault:
                self._move(INITIALIZING, READY, "started")
        finally:
            self._loading = False

    def _load_at_start(self) -> dict[str, Any] | None:
        """Data that cannot be read fails the agent. Any other fault may pass, so it waits."""
        step, is_news = "loading its checkpoint", not self._fault
        try:
            state: dict[str, Any] | None = self.run_hook(self.runtime.checkpoints.load, self.name)
        except BaseException as error:
            self._fault = f"{step} raised {self._describe(error)}."
            self._raise_if_it_passes(error)
            if isinstance(error, ValueError | TypeError):
                remedy = f" If it is damaged, call router.checkpoints.delete({self.name!r})."
                self._fail_by(error, step, AgentInitializationError, remedy)
            if is_news:
                self.log_exception(self._explain(INITIALIZING), error)
            return None
        self._fault = ""
        return state

    def pause(self, timeout: float) -> None:
        if self.in_flight.held_up():
            raise LifecycleError(
                f"Agent {self.name!r} cannot be paused from one of its own calls, since a "
                "pause waits for them. Pause it after the request, or from another thread."
            )
        with self._one_at_a_time:
            if self._phase is SUSPENDED:
                return
            try:
                self._expect(READY, "pause")
                calls = self.in_flight.drain(timeout, lambda call: self._stop is None)
                if self._stop is not None:
                    raise LifecycleError(f"Cannot pause. {self._explain(TERMINATING)}")
                if calls:
                    raise LifecycleError(
                        f"Agent {self.name!r} still has calls in flight after {timeout:g} "
                        "seconds, and keeps serving. Try again, or pass a longer timeout."
                    )
                self._expect(READY, "pause")
                self._save_state()
                self._move(READY, SUSPENDED, "paused")
            finally:
                with self.lock:
                    self.in_flight.set_open(self._phase is READY)

    def _save_state(self) -> None:
        step, with_text = "on_pause", False
        try:
            state = self.run_hook(self.agent.on_pause)
            if state is not None:
                step, with_text = "checking its state", True  # our own text, without values
                state = json_object(state)
                step, with_text = "saving its checkpoint", False
                self.runtime.checkpoints.save(self.name, state)
        except Exception as error:
            cause = describe(error, with_text or self.runtime.settings.debug)
            message = f"The state of agent {self.name!r} was not saved: {step} raised {cause}"
            raise LifecycleError(message) from error

    def resume(self) -> None:
        if self._phase is READY and self.in_flight.held_up():
            return  # a pause that holds the lock would be waiting for this very call
        with self._one_at_a_time:
            if self._phase is READY:
                return
            self._expect(SUSPENDED, "resume")
            try:
                state = self.runtime.checkpoints.load(self.name)
            except Exception as error:
                raise LifecycleError(
                    f"Agent {self.name!r} stays paused: loading its checkpoint raised "
                    f"{self._describe(error)}. Repair the store, and resume it again."
                ) from error
            self._resume_with(state or {}, LifecycleError)
            self._move(SUSPENDED, READY, "resumed")

    def _resume_with(self, state: dict[str, Any], kind: type[LifecycleError]) -> None:
        try:
            self.run_hook(self.agent.on_resume, state)
        except BaseException as error:
            remedy = (
                " The log has the traceback. Its checkpoint is kept; to start without it, "
                f"call router.checkpoints.delete({self.name!r})."
            )
            self._fail_by(error, "on_resume", kind, remedy)

    def warn_of_stop(self) -> None:
        self.stopping = True

    def withdraw(self) -> None:
        self.registered, self.stopping = False, True

    def stop(self, reason: ShutdownReason, timeout: float, *, checkpoint: bool) -> None:
        """Of several stops at once, the first gives the reason and the least patient the time."""
        own = self.in_flight.held_up()
        with self.lock:
            self.stopping = True
            stop = self._stop = self._stop or _Stop(reason, checkpoint and self.agent._keeps_state)
        self.in_flight.recount()  # a pause that waits for calls gives way
        with self._one_at_a_time:
            if self._phase not in (READY, TERMINATING):
                stop.saves = False
            self._move(self.state, TERMINATING, None)
        left = self.in_flight.drain(timeout, lambda call: call not in own and stop.waits_for(call))
        with self._one_at_a_time:
            if not stop.is_winding_up:
                stop.is_winding_up = True
                self.in_flight.recount()
                self._wind_up(stop, cut_short=bool(left - own))

    def _wind_up(self, stop: "_Stop", *, cut_short: bool) -> None:
        with ExitStack() as whatever_happens:  # such as Ctrl-C in a hook
            finally_ = whatever_happens.callback
            finally_(setattr, stop, "is_over", True)
            if self._phase is FAILED:
                reason = ShutdownReason.ERROR
                finally_(self._log_event, f"stopped ({reason})")
            else:
                reason = ShutdownReason.TIMEOUT if cut_short else stop.reason
                finally_(self._move, TERMINATING, TERMINATED, f"stopped ({reason})")
            if self._started:
                finally_(
                    self._or_log, stop, "on_stop of", self.run_hook, self.agent.on_stop, reason
                )
            if stop.saves and cut_short:
                event = "is stopped without saving its state: a call is still running"
                self._log_event(event, logging.WARNING)
            elif stop.saves and self._phase is not FAILED:
                self._or_log(stop, "Saving the state of", self._save_state)

    def _or_log(self, stop: "_Stop", what: str, function: Callable[..., Any], *args: Any) -> None:
        try:
            function(*args)
        except Exception as error:
            stop.errors.append(error)
            self.log_exception(f"{what} agent {self.name!r} failed", error)

    @property
    def is_gone(self) -> bool:
        """Has it been unregistered, and has its `on_stop` returned?"""
        return not self.registered and self._stop is not None and self._stop.is_over

    def raise_what_stopping_raised(self) -> None:
        """Once, for a test."""
        if self._stop is not None and self._stop.errors:
            errors, self._stop.errors = self._stop.errors, []
            raise errors[0]

    def fail(self, fault: str) -> None:
        """Mark the agent FAILED, unless it is already on its way out."""
        old = PROCESSING if self._phase is READY else self._phase
        if FAILED in TRANSITIONS[old]:
            self._fault = fault
            self._move(old, FAILED, "failed")

    def _fail_by(
        self, error: BaseException, step: str, kind: type[LifecycleError], remedy: str = ""
    ) -> NoReturn:
        self.fail(f"{step} raised {self._describe(error)}.{remedy}")
        self._raise_if_it_passes(error)
        self.log_exception(self._explain(FAILED), error)
        raise kind(self._explain(FAILED)) from error

    def _raise_if_it_passes(self, error: BaseException) -> None:
        raise_if_propagated(error, self.runtime.settings.propagate)
        if not isinstance(error, Exception):
            raise error

    def _move(self, old: AgentState, new: AgentState, event: str | None) -> None:
        """Does nothing if another thread has since made the move illegal."""
        with self.lock:
            expected = READY if old in (PROCESSING, WAITING) else old
            if self._phase is not expected or new not in TRANSITIONS[old]:
                return
            self._phase = new
            self.in_flight.set_open(new is READY)
        if event is not None:
            self._log_event(event)
        change = {"definition": self.definition, "old": old, "new": new}
        notify(self.runtime.hooks.state_changed, change)

    def _expect(self, phase: AgentState, verb: str) -> None:
        if self._phase is not phase:
            raise LifecycleError(f"Cannot {verb}. {self._explain(self._phase)}")

    def _explain(self, phase: AgentState) -> str:
        return why_not_ready(self.name, phase, self._fault)

    def _describe(self, error: BaseException) -> str:
        is_for_showing = isinstance(error, AgentInitializationError)
        return describe(error, is_for_showing or self.runtime.settings.debug)

    def _log_event(self, event: str, level: int = logging.INFO) -> None:
        FieldLogger(self.log, {"agent": self.name}).log(level, "Agent %r %s", self.name, event)


class _Stop:
    """An agent's stop, from the moment that it is asked for."""

    def __init__(self, reason: ShutdownReason, saves: bool) -> None:
        self.reason = reason
        self.saves = saves  # the agent's state, as a checkpoint
        self.is_winding_up = self.is_over = False
        self.errors: list[Exception] = []

    def waits_for(self, call: Call) -> bool:
        # The loser of a race is not hung, and is worth a wait if there is state to save after it.
        is_worth_it = not call.abandoned or (self.saves and call.time_left() != 0)
        return is_worth_it and not self.is_winding_up
