"""The plugin: its hooks, and which span is whose parent."""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import cast

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Link, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    AgentState,
    IntentEnvelope,
    Router,
    hookimpl,
)

from ._labels import Labels
from ._metrics import SCOPE, Metrics
from ._spans import Attempt, Instruments, Route, start_of

_Wrapper = Generator[None, AgentResponse, AgentResponse]
_W3C = TraceContextTextMapPropagator()


class _Answered(threading.local):
    """A thread's routes between their `route` and `routed` hooks, where a plugin may yet raise."""

    def __init__(self) -> None:
        self.routes: deque[Route] = deque(maxlen=64)

    def take(self, envelope: IntentEnvelope) -> Route | None:
        for route in reversed(self.routes):
            if route.envelope is envelope:
                self.routes.remove(route)
                return route
        return None


class Telemetry:
    """Reports routes and attempts to OpenTelemetry. A provider left out is the global one."""

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        _expect("tracer_provider", tracer_provider, TracerProvider)
        _expect("meter_provider", meter_provider, MeterProvider)
        self._labels = Labels()
        self._metrics = Metrics(meter_provider, self._labels)
        tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self._instruments = Instruments(tracer, self._metrics, self._labels)
        self._answered = _Answered()
        self._route_key = context.create_key("intentrouter-route")
        self._attempt_key = context.create_key("intentrouter-attempt")

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        self._metrics.watch(router)
        for agent in router.agents.values():
            if agent.state is not AgentState.INITIALIZING:
                self.intentrouter_state_changed(
                    agent.definition, AgentState.INITIALIZING, agent.state
                )

    @hookimpl
    def intentrouter_state_changed(
        self, definition: AgentDefinition, old: AgentState, new: AgentState
    ) -> None:
        if old is AgentState.INITIALIZING and new is not AgentState.TERMINATING:
            self._labels.learn(definition)
            self._metrics.count_start(definition)

    @hookimpl
    def intentrouter_shutdown(self, router: Router) -> None:
        self._metrics.unwatch(router)

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_route(self, envelope: IntentEnvelope, is_root: bool) -> _Wrapper:
        route = self._begin(envelope, is_root, None)
        try:
            with _current(context.set_value(self._route_key, route, route.context)):
                response = yield
        except BaseException as error:
            route.cut_off(type(error).__qualname__, error)
            raise
        self._answered.routes.append(route)
        return response

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_handle(
        self, definition: AgentDefinition, envelope: IntentEnvelope
    ) -> _Wrapper:
        route = cast(Route | None, context.get_value(self._route_key))
        attempt = route.begin_attempt(definition.name) if route else None
        if attempt is None:
            return (yield)
        inside = trace.set_span_in_context(attempt.span)
        with _current(context.set_value(self._attempt_key, attempt, inside)):
            attempt.response = response = yield
        return response

    @hookimpl(tryfirst=True)
    def intentrouter_routed(
        self, envelope: IntentEnvelope, response: AgentResponse, is_root: bool
    ) -> None:
        # A refused route never came to the `route` hook, so its span is made after the fact.
        route = self._answered.take(envelope) or self._begin(envelope, is_root, start_of(response))
        route.end(response)

    @hookimpl
    def intentrouter_forward(self, envelope: IntentEnvelope) -> Mapping[str, str]:
        headers: dict[str, str] = {}
        _, inside = self._within(envelope.metadata.request_id, envelope.routing.target_agent)
        _W3C.inject(headers, inside)
        return headers

    def _begin(self, envelope: IntentEnvelope, is_root: bool, started: int | None) -> Route:
        ids = envelope.metadata
        if is_root:
            return Route(self._instruments, envelope, *_parent_of_root(ids.headers), started)
        # A follow-up has its root's `traceparent`, which says nothing of its emitter.
        emitter, inside = self._within(ids.causation_id, ids.source)
        route = Route(self._instruments, envelope, inside, [], started)
        if emitter is not None:
            emitter.follow_ups.append(route)
        return route

    def _within(self, request_id: str | None, agent: str | None) -> tuple[Attempt | None, Context]:
        """An agent's attempt and a context inside it, even on a thread that the agent made."""
        key = (request_id or "", agent or "")
        attempt = cast(Attempt | None, context.get_value(self._attempt_key))
        if attempt is not None and attempt.key == key:
            return attempt, context.get_current()
        if attempt := self._instruments.running.get(key):
            return attempt, trace.set_span_in_context(attempt.span)
        return None, context.get_current()


def _parent_of_root(headers: Mapping[str, str]) -> tuple[Context, list[Link]]:
    """The sender's span, unless the host's current span carries that trace on already."""
    here = context.get_current()
    if not headers:
        return here, []
    # A proxy writes lower case, which beats any other spelling that the envelope had before.
    sent = _W3C.extract({key.lower(): headers[key] for key in sorted(headers)}, here)
    sender, host = (trace.get_current_span(each).get_span_context() for each in (sent, here))
    if sender.trace_id == host.trace_id:
        return here, []
    return sent, [Link(host)] if host.is_valid else []


@contextmanager
def _current(inside: Context) -> Iterator[None]:
    token = context.attach(inside)
    try:
        yield
    finally:
        context.detach(token)


def _expect(what: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{what} must be a {kind.__name__} or None, not {type(value).__name__}.")
