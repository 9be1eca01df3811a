"""The spans of one route and its attempts.

They are ended from the route's response, not by the threads that run the attempts: a thread that
has timed out may never return.
"""

import threading
from time import time_ns

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, Tracer, set_span_in_context

from intentrouter import AgentResponse, IntentEnvelope

from . import _attributes as attributes
from ._labels import Labels
from ._metrics import Metrics


class Attempt:
    def __init__(self, span: Span, started: int, key: tuple[str, str]) -> None:
        self.span = span
        self.started = started
        self.key = key  # the request's id and the agent's name: how a follow-up names its emitter
        self.follow_ups: list[Route] = []
        self.response: AgentResponse | None = None


class Instruments:
    """What all the routes of one `Telemetry` share."""

    def __init__(self, tracer: Tracer, metrics: Metrics, labels: Labels) -> None:
        self.tracer = tracer
        self.metrics = metrics
        self.labels = labels
        self.running: dict[tuple[str, str], Attempt] = {}


class Route:
    def __init__(
        self,
        instruments: Instruments,
        envelope: IntentEnvelope,
        parent: Context,
        links: list[Link],
        started: int | None,
    ) -> None:
        self.envelope = envelope
        self._instruments = instruments
        capability = instruments.labels.capability(envelope.intent)
        self._attributes = attributes.of_request(envelope, capability)
        self._span = instruments.tracer.start_span(
            f"route {capability}",
            parent,
            attributes=self._attributes,
            links=links,
            start_time=started,
        )
        self.context = set_span_in_context(self._span, parent)
        self._attempts: dict[str, Attempt] = {}
        self._lock = threading.Lock()
        self._ended = False

    def begin_attempt(self, agent: str) -> Attempt | None:
        """None if the route has ended while the attempt was on its way to a worker."""
        with self._lock:
            if self._ended:
                return None
            attempt = self._attempts[agent] = self._new_attempt(agent, time_ns())
            self._instruments.running[attempt.key] = attempt
            return attempt

    def end(self, response: AgentResponse) -> None:
        if not self._claim_end():
            return
        for each in response.attempts:
            agent = each.metadata.agent or ""
            begun = self._attempts.pop(agent, None)
            self._end_attempt(begun or self._new_attempt(agent, start_of(each)), each)
        if response.metadata.agent is None or not response.attempts:
            self._instruments.metrics.count_attempt(self.envelope.intent, response)
        self._cut_off_attempts("CANCELLED", None)
        self._span.set_attribute("intentrouter.decision_path", response.metadata.decision_path)
        attributes.mark_outcome(self._span, response)
        self._span.end()

    def cut_off(self, code: str, exception: BaseException | None) -> None:
        """End a route that has no response."""
        if self._claim_end():
            self._cut_off_attempts(code, exception)
            attributes.mark_failed(self._span, code, exception)
            self._span.end()

    def _claim_end(self) -> bool:
        """An abandoned follow-up is ended by its emitter's route, and later by its own thread."""
        with self._lock:
            first, self._ended = not self._ended, True
        if first:
            running = self._instruments.running
            for attempt in self._attempts.values():
                if running.get(attempt.key) is attempt:
                    running.pop(attempt.key, None)
        return first

    def _new_attempt(self, agent: str, started: int) -> Attempt:
        span = self._instruments.tracer.start_span(
            f"invoke_agent {self._instruments.labels.agent(agent)}",
            self.context,
            attributes={**self._attributes, **attributes.of_agent(agent)},
            start_time=started,
        )
        return Attempt(span, started, (self.envelope.metadata.request_id, agent))

    def _end_attempt(self, attempt: Attempt, response: AgentResponse) -> None:
        answers = {each.metadata.trace_id: each for each in response.follow_ups}
        for follow_up in attempt.follow_ups:
            if answer := answers.get(follow_up.envelope.metadata.trace_id):
                follow_up.end(answer)
        if response.usage:
            attempt.span.set_attributes(attributes.of_usage(response.usage))
        attributes.mark_outcome(attempt.span, response)
        ended = start_of(response) + int(response.metadata.duration * 1e9)
        attempt.span.end(max(ended, attempt.started))
        self._instruments.metrics.count_attempt(self.envelope.intent, response)

    def _cut_off_attempts(self, code: str, exception: BaseException | None) -> None:
        for attempt in self._attempts.values():
            if attempt.response is not None:
                self._end_attempt(attempt, attempt.response)
                continue
            for follow_up in attempt.follow_ups:
                follow_up.cut_off(code, exception)
            attributes.mark_failed(attempt.span, code, exception)
            attempt.span.end()
        self._attempts.clear()


def start_of(response: AgentResponse) -> int:
    started = response.metadata.started_at
    return time_ns() if started is None else round(started.timestamp() * 1e6) * 1000
