"""The plugin: its hooks, and which span is whose parent."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from time import time_ns

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Link, SpanKind, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from intentrouter import AgentDefinition, AgentResponse, AgentState, Effects, Router, hookimpl
from intentrouter.plugin_kit import Attempt, Request, check_type

from ._labels import Labels
from ._metrics import SCOPE, Metrics
from ._peers import SENDER_COUNTS, answer_for_sender
from ._spans import AttemptSpan, Instruments, Parent, RouteSpan, start_of

_Wrapper = Generator[None, AgentResponse, AgentResponse]
_W3C = TraceContextTextMapPropagator()


class Telemetry:
    """Reports routes and attempts to OpenTelemetry. A provider left out is the global one.

    `record_users` puts `user.id` and `session.id` on spans. The one may be an email address and
    the other a login's cookie, so they stay off unless asked for.

    A trace crosses to a peer in the envelope's W3C headers, `traceparent` and `tracestate`. Ids
    are cut to 200 characters, and metrics keep the first 100 of your own error codes.

    A refusal or a cached answer counts as one attempt with no agent, and restored work is not
    counted again. A remote call's tokens are counted once, at the peer if it has this plugin too.
    An attempt that times out is exported at once, and its later tokens are added when it returns.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        record_users: bool = False,
    ) -> None:
        check_type("record_users", record_users, bool)
        if tracer_provider is not None:
            check_type("tracer_provider", tracer_provider, TracerProvider)  # type: ignore[type-abstract]
        if meter_provider is not None:
            check_type("meter_provider", meter_provider, MeterProvider)  # type: ignore[type-abstract]
        self._labels = Labels()
        self._metrics = Metrics(meter_provider, self._labels)
        tracer = trace.get_tracer(SCOPE, tracer_provider=tracer_provider)
        self._instruments = Instruments(tracer, self._metrics, self._labels, record_users)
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
    def intentrouter_route(self, request: Request, is_root: bool) -> _Wrapper:
        route = self._begin_route(request, time_ns())
        try:
            with _current(route.context):
                response = yield
        except BaseException as error:
            route.cut_off(error)
            raise
        return answer_for_sender(request.envelope, response) if is_root else response

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, attempt: Attempt) -> None:
        self._begin_attempt(attempt, time_ns())

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_handle(self, attempt: Attempt) -> _Wrapper:
        with _current(self._inside(attempt)):
            return (yield)

    @hookimpl(tryfirst=True)
    def intentrouter_attempted(self, attempt: Attempt, response: AgentResponse) -> None:
        if self not in attempt.state:  # another plugin refused or restored it before we were asked
            self._begin_attempt(attempt, start_of(response))
        attempt.request.state[self].end_attempt(response, restored=attempt.restored)

    @hookimpl
    def intentrouter_late_outcome(self, attempt: Attempt, response: AgentResponse) -> None:
        if route := attempt.request.state.get(self):
            route.count_late_tokens(attempt.state.get(self), response)

    @hookimpl(tryfirst=True)
    def intentrouter_routed(self, request: Request, response: AgentResponse) -> None:
        # A refused or restored request never came to the `route` hook.
        started = time_ns() if request.restored else start_of(response)
        route = request.state.get(self) or self._begin_route(request, started)
        route.end(response, restored=request.restored)

    @hookimpl
    def intentrouter_forward(self, attempt: Attempt) -> Mapping[str, str]:
        headers = {SENDER_COUNTS: "1"}
        _W3C.inject(headers, self._inside(attempt))
        return headers

    def _begin_route(self, request: Request, started: int) -> RouteSpan:
        envelope, emitter = request.envelope, request.emitter
        # A follow-up has its root's `traceparent`, which says nothing of its emitter.
        if emitter is None:
            parent = _parent_of_root(envelope.metadata.headers)
        else:
            parent = Parent(self._inside(emitter))
        request.state[self] = route = RouteSpan(self._instruments, request, parent, started)
        if emitter is not None and (above := emitter.state.get(self)):
            above.follow_ups.append(route)
        return route

    def _begin_attempt(self, attempt: Attempt, started: int) -> None:
        kind = SpanKind.CLIENT if attempt.is_proxy else SpanKind.INTERNAL
        route: RouteSpan = attempt.request.state[self]
        name, effects = attempt.definition.name, attempt.capability.effects or Effects.ONCE
        attempt.state[self] = route.begin_attempt(name, attempt.number, kind, effects, started)

    def _inside(self, attempt: Attempt) -> Context:
        """A context inside the attempt's span, even on a thread that its agent made."""
        own: AttemptSpan | None = attempt.state.get(self)
        if own is None or context.get_value(self._attempt_key) is own:
            return context.get_current()
        return context.set_value(self._attempt_key, own, trace.set_span_in_context(own.span))


def _parent_of_root(headers: Mapping[str, str]) -> Parent:
    """The sender's span, unless the host's current span carries that trace on already."""
    here = context.get_current()
    if not headers:
        return Parent(here)
    # A proxy writes lower case, which beats any other spelling that the envelope had before.
    sent = _W3C.extract({key.lower(): headers[key] for key in sorted(headers)}, here)
    sender, host = (trace.get_current_span(each).get_span_context() for each in (sent, here))
    if sender.trace_id == host.trace_id:
        return Parent(here)
    return Parent(sent, SpanKind.SERVER, (Link(host),) if host.is_valid else ())


@contextmanager
def _current(inside: Context) -> Iterator[None]:
    token = context.attach(inside)
    try:
        yield
    finally:
        context.detach(token)
