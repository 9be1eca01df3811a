"""An async agent as the router sees it: a plain agent that waits for coroutines."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

from .._agents.base import BaseAgent
from .._agents.context import current_attempt
from .._dispatch.attempt import Attempt
from .._dispatch.cancellation import NOT_AWAITED
from .._dispatch.unused import came_late
from .._hosting.registration import Registration
from .._values.definition import AgentDefinition
from .._values.enums import ErrorCode, ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, LifecycleError
from .._values.response import AgentResponse
from ._crossing import TIME_TO_UNWIND, Call, SharedTask
from ._loop import Loop, loop_of

# What agents held on a loop that is gone. In a forked child, finalizing it would close
# connections and unregister files that the parent still uses.
_inherited: list[object] = []


class Adapter(BaseAgent):
    _runs_on_loop = True

    def __init__(
        self, agent: object, *, is_instance: bool, needs: tuple[Hashable, ...] = ()
    ) -> None:
        self._needs = needs
        self._adapts_instance = is_instance  # a function may serve many routers
        self._agent = agent
        self._handlers: Mapping[str, Callable[..., Any]] = {}
        self._started_on: Loop | None = None
        self._task: SharedTask | None = None

    def serving(
        self, definition: AgentDefinition, handlers: Mapping[str, Callable[..., Any]]
    ) -> Self:
        """`handlers` has `handle_intent`, and those of the hooks that the agent has."""
        self.definition, self._handlers = definition, handlers
        return self

    @property
    def _keeps_state(self) -> bool:
        return "on_pause" in self._handlers

    @property
    def _takes_state(self) -> bool:
        return "on_resume" in self._handlers

    @property
    def _registration(self) -> Registration:
        assert self._registered_as is not None
        return self._registered_as

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        loop = loop_of(self._registration.runtime)
        if loop.is_blocked():
            error = ErrorInfo(ErrorCode.ROUTING_ERROR, self._deadlock(), final=True)
            return AgentResponse.failure(error)
        self._start_anew_if_moved(loop)
        response: AgentResponse = self._run_in_attempt(loop, "handle_intent", env)
        return response

    def on_error(self, error: Exception, env: IntentEnvelope) -> None:
        if "on_error" in self._handlers:
            self._run_in_attempt(loop_of(self._registration.runtime), "on_error", error, env)

    def on_start(self) -> None:
        if self._adapts_instance:
            vars(self._agent)["definition"] = self.definition  # with the config's overrides
        if "on_start" in self._handlers:
            self._started_on = loop_of(self._registration.runtime)
            self._run_on_start()

    def on_pause(self) -> dict[str, Any] | None:
        state: dict[str, Any] | None = self._run_after_start("on_pause")
        return state

    def on_resume(self, state: dict[str, Any]) -> None:
        self._run_after_start("on_resume", state)

    def on_stop(self, reason: ShutdownReason) -> None:
        if self._started_on is None or self._started_on.is_alive:  # else it is the parent's to do
            self._run_hook("on_stop", reason, task=self._task)

    def _run_in_attempt(self, loop: Loop, name: str, *args: Any) -> Any:
        """A coroutine can be left behind, so this thread keeps the timeout and needs no worker."""
        attempt = current_attempt()
        assert attempt is not None
        call = Call(loop, partial(self._handlers[name], *args), attempt)
        attempt.on_cancel(call.cancel)
        call.run(until=attempt.cutoff)
        if call.outcome is None:
            if not call.cancelled:
                attempt.time_out()
            call.let_unwind(TIME_TO_UNWIND)
        attempt.callbacks.forget(call.cancel)  # or the two would be a cycle, with the payload in it
        outcome, why = call.outcome, attempt.request.aborted or NOT_AWAITED
        if outcome is None or call.saw_cancel:
            attempt.note_stopping()
        if outcome is None:
            attempt.abandon(why)
            attempt.expect_another_side()  # it may yet count tokens as it unwinds
            threads = self._registration.runtime.waiting_threads
            call.when_ended(partial(threads.submit, None, partial(_report, attempt), _nothing))
        if outcome is None or (
            call.cancelled and isinstance(outcome.error, asyncio.CancelledError)
        ):
            attempt.note_doubt()
            return AgentResponse.failure(why)
        answer = outcome.unwrap()
        if call.unawaited is not None and isinstance(answer, AgentResponse) and answer.ok:
            attempt.note_refusal(self._unawaited(call.unawaited))
        return answer

    def _unawaited(self, intent: str) -> ErrorInfo:
        return ErrorInfo(
            ErrorCode.INVALID_RESPONSE,
            f"Agent {self._registration.name!r} returned without waiting for its follow-up "
            f"{intent!r}. Put `await` before emit_intent(), or await or cancel its task.",
            final=True,
        )

    def _run_after_start(self, name: str, *args: Any) -> Any:
        if name in self._handlers:
            self._start_anew_if_moved(loop_of(self._registration.runtime))
        return self._run_hook(name, *args)

    def _run_on_start(self) -> None:
        self._task = SharedTask() if "on_stop" in self._handlers else None
        self._run_hook("on_start", task=self._task)

    def _run_hook(self, name: str, *args: Any, task: SharedTask | None = None) -> Any:
        if name not in self._handlers:
            return None
        loop = loop_of(self._registration.runtime)
        if loop.is_blocked():
            raise LifecycleError(self._deadlock())
        call = Call(loop, partial(self._handlers[name], *args), None)
        call.run(task=task)
        if call.outcome is None:
            raise LifecycleError(f"The event loop or the router closed during {name}.")
        return call.outcome.unwrap()

    def _start_anew_if_moved(self, loop: Loop) -> None:
        """After a fork, what `on_start` opened belongs to a loop that does not run here."""
        if self._started_on in (None, loop):
            return
        with loop.starting:
            if self._started_on is not loop:
                _inherited.append((self._started_on, vars(self._agent).copy()))
                self._registration.run_hook(self._start_anew)
                self._started_on = loop

    def _start_anew(self) -> None:
        self._run_on_start()
        store, name = self._registration.runtime.checkpoints, self._registration.name
        if self._takes_state and (state := store.load(name)) is not None:
            self._run_hook("on_resume", state)

    def _deadlock(self) -> str:
        return (
            f"Agent {self._registration.name!r} is async, and a blocking call holds the thread of "
            "the event loop that it needs. There, await aio.AsyncRouter's methods or the "
            "agent's own context instead."
        )


def _report(attempt: Attempt) -> None:
    with suppress(BaseException):  # a `propagate` type has no caller left to reach
        if (late := attempt.let_go()) is not None:
            came_late(attempt, late)


def _nothing(result: None) -> None:
    pass
