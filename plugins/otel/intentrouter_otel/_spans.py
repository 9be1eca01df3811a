"""The spans of one route and its attempts.

An attempt that is abandoned takes its open follow-ups with it, since their thread may never
return. That thread may also return at any moment, so whoever comes first ends a span.
"""

from time import time_ns
from typing import NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, Tracer, set_span_in_context

from intentrouter import AgentResponse, Effects, TokenUsage
from intentrouter.plugin_kit import Lock, Request

from . import _attributes as attributes
from ._labels import Labels
from ._metrics import Metrics
from ._peers import own_usage


class Instruments(NamedTuple):
    """What all the routes of one `Telemetry` share."""

    tracer: Tracer
    metrics: Metrics
    labels: Labels
    record_users: bool


class Parent(NamedTuple):
    context: Context
    kind: SpanKind = SpanKind.INTERNAL
    links: tuple[Link, ...] = ()


class AttemptSpan:
    counted: TokenUsage | None = None  # the tokens that were known when it ended

    def __init__(self, span: Span, number: int) -> None:
        self.span = span
        self.number = number
        self.follow_ups: list[RouteSpan] = []


class RouteSpan:
    def __init__(
        self, instruments: Instruments, request: Request, parent: Parent, started: int
    ) -> None:
        self._envelope = envelope = request.envelope
        self._instruments = instruments
        capability = instruments.labels.capability(envelope.intent)
        self._attributes = attributes.of_request(envelope, capability)
        if request.undoes is not None:
            self._attributes |= attributes.of_undo(request.undoes)
        if instruments.record_users:
            self._attributes |= attributes.of_user(envelope.context)
        self._span = instruments.tracer.start_span(
            f"route {capability}",
            parent.context,
            parent.kind,
            self._attributes,
            parent.links,
            started,
        )
        self.context = set_span_in_context(self._span, parent.context)
        self._open: dict[str, AttemptSpan] = {}  # by agent, whose tries never overlap
        self._tried: set[str] = set()
        self._lock = Lock()
        self._ended = False

    def begin_attempt(
        self, agent: str, number: int, kind: SpanKind, effects: Effects, started: int
    ) -> AttemptSpan | None:
        """None if the route has been ended from above."""
        with self._lock:
            if self._ended:
                return None
            attempt = self._begin(agent, number, kind, started)
            attempt.span.set_attribute("intentrouter.effects", effects.value)
            return attempt

    def end_attempt(self, response: AgentResponse, *, restored: bool = False) -> None:
        with self._lock:
            attempt = self._open.pop(response.metadata.agent or "", None)
            if attempt is None:
                return
            if restored:
                attributes.mark_restored(attempt.span)
            else:
                self._count(attempt, response)
            answers = {each.metadata.trace_id: each for each in response.follow_ups}
            for follow_up in attempt.follow_ups:
                answer = answers.get(follow_up._envelope.metadata.trace_id)
                if answer is not None:
                    follow_up.end(answer)
            attributes.mark_outcome(attempt.span, response)
            attempt.span.end()

    def end(self, response: AgentResponse, *, restored: bool = False) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended = True
            if restored:
                attributes.mark_restored(self._span)
            else:
                self._end_attempts(response)
            self._span.set_attribute("intentrouter.decision_path", response.metadata.decision_path)
            attributes.mark_outcome(self._span, response)
            self._span.end()

    def cut_off(self, exception: BaseException) -> None:
        """End a route that an exception is leaving."""
        with self._lock:
            if self._ended:
                return
            self._ended = True
            for attempt in self._open.values():
                for follow_up in attempt.follow_ups:
                    follow_up.cut_off(exception)
            for span in (*(attempt.span for attempt in self._open.values()), self._span):
                attributes.mark_failed(span, type(exception).__qualname__, exception)
                span.end()
            self._open.clear()

    def _begin(self, agent: str, number: int, kind: SpanKind, started: int) -> AttemptSpan:
        span = self._instruments.tracer.start_span(
            f"invoke_agent {self._instruments.labels.agent(agent)}",
            self.context,
            kind,
            {**self._attributes, **attributes.of_agent(agent, number)},
            start_time=started,
        )
        self._tried.add(agent)
        self._open[agent] = attempt = AttemptSpan(span, number)
        return attempt

    def _end_attempts(self, response: AgentResponse) -> None:
        for each in response.attempts:
            agent = each.metadata.agent or ""
            if agent not in self._tried:  # it was named, but does not serve the intent
                self._begin(agent, 1, SpanKind.INTERNAL, start_of(each))
            self.end_attempt(each)
        for attempt in self._open.values():  # it began as the route was being cut off
            attributes.mark_failed(attempt.span, "CANCELLED", None)
            attempt.span.end()
        self._open.clear()
        if response.metadata.agent is None or not response.attempts:
            metrics, intent = self._instruments.metrics, self._envelope.intent
            metrics.count_attempt(intent, response)
            metrics.count_tokens(intent, None, response.usage)

    def _count(self, attempt: AttemptSpan, response: AgentResponse) -> None:
        metrics, intent = self._instruments.metrics, self._envelope.intent
        attempt.counted = usage = own_usage(response)
        if usage:
            attempt.span.set_attributes(attributes.of_usage(usage))
        metrics.count_tokens(intent, response.metadata.agent, usage)
        metrics.count_attempt(intent, response, is_retry=attempt.number > 1)

    def count_late_tokens(self, attempt: AttemptSpan | None, answer: AgentResponse) -> None:
        """A late answer has all of its attempt's tokens, those that were counted at its end too."""
        with self._lock:
            usage, counted = own_usage(answer), attempt.counted if attempt else None
        if usage and usage != counted:
            counted = counted or TokenUsage()
            more = TokenUsage(
                input_tokens=max(usage.input_tokens - counted.input_tokens, 0),
                output_tokens=max(usage.output_tokens - counted.output_tokens, 0),
            )
            self._instruments.metrics.count_tokens(
                self._envelope.intent, answer.metadata.agent, more
            )


def start_of(response: AgentResponse) -> int:
    started = response.metadata.started_at
    return time_ns() if started is None else round(started.timestamp() * 1e6) * 1000
