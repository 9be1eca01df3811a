"""Comparing what was recorded with what today's router would do, or does."""

import json
from collections.abc import Generator, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import attrs

from intentrouter import (
    AgentResponse,
    ErrorCode,
    IntentEnvelope,
    IntentRef,
    Router,
    RoutingOptions,
    RoutingStrategy,
    hookimpl,
)
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, fold_key

from ._record import Record, outcome_of
from ._recording.documents import Documents, Routes, load_response
from ._recording.redaction import NOT_RECORDED, REDACTED, Redactor

_UNSERVED = (ErrorCode.CAPABILITY_NOT_FOUND, ErrorCode.ROUTING_ERROR)
_LIMITS = (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.DEADLINE_EXCEEDED)
_HAS_GAPS = 'agents would get "[redacted]" for a value. --send-redacted sends it all the same'

ABSENT = object()


class Difference(NamedTuple):
    """`kind` is sent, agents, outcome, followUps or payload. `agent` is None for a route."""

    intent: str
    agent: str | None
    kind: str
    path: str | None
    recorded: Any
    now: Any


class Verdict(NamedTuple):
    """`inexact` lists the values that the journal does not have. `skipped` is a reason."""

    differences: Sequence[Difference] = ()
    inexact: Sequence[str] = ()
    skipped: str | None = None


def compare_definitions(router: Router, record: Record) -> Verdict:
    """Runs nothing: it takes each agent to answer as it did."""
    if record.response is None:
        return Verdict(skipped="unfinished")
    if not _was_decided(record.response):
        return Verdict(skipped="answered or refused before an agent was chosen")
    differences = []
    for route in record.all_routes():
        intent, routing = route.metadata.intent, record.routing_of(route)
        if intent is not None and routing is not None and _was_decided(route):
            then, now = _agents(route), _predicted(router, intent, routing, route)
            if then != now:
                differences.append(Difference(str(intent), None, "agents", None, then, now))
    return Verdict(differences)


def _was_decided(route: AgentResponse) -> bool:
    return bool(route.attempts) or outcome_of(route) in _UNSERVED


def _agents(route: AgentResponse) -> list[str | None]:
    return [attempt.metadata.agent for attempt in route.attempts]


def _predicted(
    router: Router, intent: IntentRef, routing: RoutingOptions, route: AgentResponse
) -> list[str]:
    plan = router.explain(intent, routing=routing)
    recorded = {attempt.metadata.agent: attempt for attempt in route.attempts}
    path = []
    for candidate in plan.candidates:
        name, attempt = candidate.agent, recorded.get(candidate.agent)
        if not candidate.serves:
            if plan.strategy is RoutingStrategy.DIRECT:
                break
            as_before = attempt is not None and outcome_of(attempt) == ErrorCode.ROUTING_ERROR
            path.append(name if as_before else f"{name} (does not serve it)")
            continue
        path.append(name)
        goes_on = attempt is not None and attempt.error is not None and not attempt.error.final
        if plan.strategy is RoutingStrategy.DIRECT or (
            plan.strategy is RoutingStrategy.FALLBACK and not goes_on
        ):
            break
    return path[: len(route.attempts)] if _was_cut_short(route) else path


def _was_cut_short(route: AgentResponse) -> bool:
    outcome = outcome_of(route)
    return outcome == ErrorCode.CANCELLED or (outcome in _LIMITS and route.metadata.agent is None)


class Executor:
    """Routes recorded requests again. As a plugin of the router, it hears what they emit."""

    def __init__(self, router: Router, redactor: Redactor, send_redacted: bool) -> None:
        self._router = router
        self._send_redacted = send_redacted
        # What is new gets the journal's treatment, so that like is compared with like.
        self._documents = Documents(router.converter, redactor, True, lambda reason: None)
        self._recorded: Routes = {}
        self._emitted: Routes = {}
        router.add_plugin(self)

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_route(
        self, envelope: IntentEnvelope, is_root: bool
    ) -> Generator[None, AgentResponse, AgentResponse]:
        self.intentrouter_routed(envelope, is_root)  # before an agent can edit the payload
        return (yield)

    @hookimpl
    def intentrouter_routed(self, envelope: IntentEnvelope, is_root: bool) -> None:
        if not is_root and envelope.metadata.trace_id not in self._emitted:
            self._emitted[envelope.metadata.trace_id] = self._documents.follow_up(envelope)

    def execute(self, record: Record) -> Verdict:
        sent = json.loads(record.envelope_json)
        if any(_gaps(sent["payload"], "$", NOT_RECORDED)):
            return Verdict(skipped="its payload was not recorded whole")
        envelope = _without_key(record.envelope)
        inexact = [
            *_gaps(sent["payload"], "payload"),
            *_gaps(sent["context"].get("baggage"), "baggage"),
            *_gaps(dict(envelope.metadata.headers), "headers"),
        ]
        if inexact and not self._send_redacted:
            return Verdict(inexact=inexact, skipped=_HAS_GAPS)
        self._recorded, self._emitted = record.routes, {}
        now = load_response(self._documents.response(self._router.route(envelope)))
        if record.response is None:
            intent = str(record.envelope.intent)
            ended = Difference(intent, None, "outcome", None, "unfinished", outcome_of(now))
            return Verdict([ended], inexact)
        differences = []
        for each in self._compare_routes(record.response, now):
            values = (each.recorded, each.now)
            if ABSENT not in values and any(map(_is_gap, values)):
                what = "what was sent" if each.kind == "sent" else "the answer"
                inexact.append(f"{what} to {each.intent} at {each.path}")
            else:
                differences.append(each)
        return Verdict(differences, list(dict.fromkeys(inexact)))

    def _compare_routes(self, then: AgentResponse, now: AgentResponse) -> Iterator[Difference]:
        intent = str(then.metadata.intent)
        before = self._recorded.get(then.metadata.trace_id, {})
        after = self._emitted.get(now.metadata.trace_id, {})
        if "payload" in before and "payload" in after:  # a follow-up that this router served
            for path, old, new in _changes(before["payload"], after["payload"], "$"):
                yield Difference(intent, None, "sent", path, old, new)
        if _agents(then) != _agents(now):
            yield Difference(intent, None, "agents", None, _agents(then), _agents(now))
        yield from _compare_answers(intent, None, then, now)
        attempts = {attempt.metadata.agent: attempt for attempt in now.attempts}
        for old in then.attempts:
            agent = old.metadata.agent
            if (new := attempts.get(agent)) is None:
                continue
            if not then.metadata.agent == now.metadata.agent == agent:
                yield from _compare_answers(intent, agent, old, new)
            yield from self._compare_follow_ups(intent, old, new)

    def _compare_follow_ups(
        self, intent: str, old: AgentResponse, new: AgentResponse
    ) -> Iterator[Difference]:
        then, now = ([str(each.metadata.intent) for each in one.follow_ups] for one in (old, new))
        if then != now:
            yield Difference(intent, old.metadata.agent, "followUps", None, then, now)
        for emitted in dict.fromkeys(then):
            alike = (
                [each for each in one.follow_ups if each.metadata.intent == emitted]
                for one in (old, new)
            )
            for pair in zip(*alike, strict=False):
                yield from self._compare_routes(*pair)


def _without_key(envelope: IntentEnvelope) -> IntentEnvelope:
    """With its idempotency key, a durable request would be answered from the store or resumed."""
    given, unwanted = envelope.metadata.headers, fold_key(IDEMPOTENCY_KEY)
    headers = {name: value for name, value in given.items() if fold_key(name) != unwanted}
    return attrs.evolve(envelope, metadata=attrs.evolve(envelope.metadata, headers=headers))


def _compare_answers(
    intent: str, agent: str | None, then: AgentResponse, now: AgentResponse
) -> Iterator[Difference]:
    if outcome_of(then) != outcome_of(now):
        yield Difference(intent, agent, "outcome", None, outcome_of(then), outcome_of(now))
    else:
        for path, old, new in _changes(then.payload, now.payload, "$"):
            yield Difference(intent, agent, "payload", path, old, new)


def _changes(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """Where two values differ, and where either is a gap, so that nobody can tell."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _changes(old.get(key, ABSENT), new.get(key, ABSENT), _below(path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (one, other) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from _changes(one, other, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool) or _is_gap(old):
        yield path, old, new


def _gaps(data: Any, path: str, mark: str | None = None) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _gaps(value, _below(path, key), mark)
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from _gaps(item, f"{path}[{index}]", mark)
    elif _is_gap(data) and data.startswith(mark or ""):
        yield path


def _is_gap(value: object) -> bool:
    return isinstance(value, str) and (value == REDACTED or value.startswith(NOT_RECORDED))


def _below(path: str, key: str) -> str:
    return f"{path}.{key}" if key.isidentifier() else f"{path}[{key!r}]"
