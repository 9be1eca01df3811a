"""A plain agent's context: its follow-ups, events and checkpoints."""

from collections.abc import Mapping
from typing import Any, TypeVar, Unpack, overload

from .._current import here
from .._dispatch import envelopes
from .._dispatch.attempt import Attempt
from .._dispatch.pipeline import emit
from .._dispatch.replacing import with_replaced
from .._dispatch.topics import log_failures
from .._hosting.checkpoints import json_object
from .._hosting.hosted import InHook
from .._values import checks
from .._values.contracts import Call, Contract, Name, News, called
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, LifecycleError
from .._values.event import BLANK_EVENT, Event, evolve_event
from .._values.intents import IntentRef
from .._values.request import RoutingArguments, follow_up_options
from .._values.response import (
    AgentResponse,
)
from .base_context import BaseContext
from .protocol import AnyAgent

P = TypeVar("P")
R = TypeVar("R")


class AgentContext(BaseContext):
    """An agent's view of its router.

    One obtained during a call stays bound to that call, so hand it to your own threads.

    `current_context()` and `self.emit_intent` do not work on a thread that you start. Join the
    thread before you return, since a later follow-up raises `LifecycleError`.
    """

    __slots__ = ()

    def checkpoint(self, state: Mapping[str, Any]) -> None:
        """Save a JSON object now. `on_resume` gets it when the agent next starts or resumes."""
        registration = self._registration
        if registration.is_gone:
            raise LifecycleError(
                f"Agent {registration.name!r} has been unregistered, so its checkpoint may be a "
                "successor's by now. Return as soon as is_stopping() is true."
            )
        registration.runtime.checkpoints.save(registration.name, json_object(state))

    def register(self, agent: AnyAgent) -> None:
        """Add an agent to the router as this one's child, so that it stops when this one does."""
        self._registration.runtime.register(agent, parent=self._registration.name)

    def note_missing_agents(self, error: ErrorInfo | None) -> None:
        """For a peer's stand-in: subscribers may be missing, until it says None.

        Till then each topic fails with `error`, once those that are here have had their turn.
        """
        checks.optional("error", error, ErrorInfo)
        self._registration.runtime.table.note_missing(self._registration.name, error)

    @overload
    def emit_intent(
        self,
        intent: Contract[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: Contract[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse: ...
    def emit_intent(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse:
        """Route a follow-up, and return its response.

        `undo` is sent with its answer if that goes unused. The other options are `strategy`,
        `target_agent`, `fallback_agents`, `timeout` and `deadline`.

        A follow-up inherits its emitter's context, headers, services, deadline and remaining hops.
        Calling `send` on the agent's own router makes a follow-up too, and can give it another
        context. A request to another router inherits only the limits.
        """
        attempt = self._attempt_for("emit_intent")
        return emit(
            attempt,
            envelopes.new_follow_up(attempt, intent, payload, follow_up_options(routing, undo)),
        )

    @overload
    def call(
        self,
        intent: Call[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> R: ...
    @overload
    def call(
        self,
        intent: Call[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> R: ...
    @overload
    def call(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Any: ...
    def call(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Any:
        """A follow-up's result. A failure raises what the contract lists, or `IntentError`.

        `undo` is sent with the step's answer if that goes unused. It goes to the agent that did the
        step, if that one serves it, and is not sent if the emitter has sent it itself. If nobody
        serves it, or its contract cannot take the answer, the step is refused before it runs. Once
        a step has succeeded, its undo replaces those of its own steps.

        In a `parallel` race, a `once` loser with an undo runs on and is undone when it succeeds,
        and `close()` waits for that. A loser that raises is only logged, since the winner has
        answered.
        """
        return self._result_of(
            intent, self.emit_intent(called(intent), payload, undo=undo, **routing)
        )

    @overload
    def notify(self, topic: News[None], payload: None = None) -> None: ...
    @overload
    def notify(self, topic: News[P], payload: P) -> None: ...
    def notify(self, topic: News[Any], payload: Any = None) -> None:
        """Tell a topic's subscribers. Only a wrong payload raises; their failures are logged."""
        if envelope := self._news(topic, payload):
            log_failures(envelope, emit(self._attempt_for("notify"), envelope))

    def publish(self, data: Any) -> None:
        """Send an event to whoever streams the request, if anyone does. A slow reader slows it."""
        attempt = self._attempt_for("publish")
        if (reader := attempt.request.reader) is not None:
            reader._deliver(attempt, new_event(attempt, data))

    def route(self, envelope: IntentEnvelope) -> AgentResponse:
        """For a proxy: route a follow-up that was built elsewhere."""
        attempt = self._attempt_for("route")
        checks.instance("envelope", envelope, IntentEnvelope)
        return emit(attempt, envelopes.as_follow_up(attempt, envelope))

    def relay(self, event: Event) -> None:
        """For a proxy: publish an event that was made elsewhere, under its own names."""
        attempt = self._attempt_for("relay")
        checks.instance("event", event, Event)
        if (reader := attempt.request.reader) is not None:
            reader._deliver(attempt, with_replaced(attempt, event))


def new_event(attempt: Attempt, data: Any) -> Event:
    agent, intent = attempt.binding.agent, attempt.envelope.intent
    return with_replaced(attempt, evolve_event(BLANK_EVENT, data, agent, intent, attempt.id))


def current_attempt() -> Attempt | None:
    place = here()
    return place if isinstance(place, Attempt) else None


def current_context() -> AgentContext:
    """The context of the agent whose handler or lifecycle hook is running."""
    place = here()
    if isinstance(place, Attempt):
        return AgentContext(place.registration, place)
    if isinstance(place, InHook):
        return AgentContext(place.owner, None)
    raise LifecycleError(
        "current_context() works only inside an agent's handler or lifecycle hooks. "
        "For a thread of your own, take the context there and hand it over."
    )
