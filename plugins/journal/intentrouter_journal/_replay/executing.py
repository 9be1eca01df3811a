"""Routing a recorded request again, and comparing the two trees."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import attrs

from intentrouter import AgentResponse, Effects, ErrorInfo, IntentEnvelope, Router, hookimpl, wire
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, fold_key

from .._record import Record, outcome_of, tries_of
from .._recording.documents import Documents, Routes, load_response
from .._recording.redaction import NOT_RECORDED, Redactor
from .today import as_sent
from .verdicts import ABSENT, Difference, Verdict, agents_of, below, gaps, is_gap

_HAS_GAPS = 'agents would get "[redacted]" for a value. --send-redacted sends it all the same'
_KEYED = f"its {IDEMPOTENCY_KEY} asks that it run once. --ignore-keys runs it again"
_MISREAD = "its class would read another value than it wrote. --send-redacted sends it all the same"
_WITHHELD = "REPLAY_WITHHELD"
_MILDEST_FIRST = (Effects.NONE, Effects.REPEATABLE, Effects.ONCE)


class Executor:
    """Routes recorded requests again.

    As a plugin of the router, it hears what they emit, and ends a request that comes to an agent
    whose effects are graver than `allow`.
    """

    has_withheld = False

    def __init__(
        self,
        router: Router,
        redactor: Redactor,
        *,
        allow: Effects,
        send_redacted: bool,
        ignore_keys: bool,
    ) -> None:
        self._router = router
        self._allowed = _MILDEST_FIRST[: _MILDEST_FIRST.index(allow) + 1]
        self._send_redacted = send_redacted
        self._ignore_keys = ignore_keys
        # What is new gets the journal's treatment, so that like is compared with like.
        self._documents = Documents(router, redactor, True, lambda reason, envelope: None)
        self._recorded: Routes = {}
        self._emitted: Routes = {}
        router.add_plugin(self)

    @hookimpl(tryfirst=True)
    def intentrouter_after_admit(self, envelope: IntentEnvelope, is_root: bool) -> None:
        self.intentrouter_routed(envelope, is_root)  # before an agent can edit the payload

    @hookimpl
    def intentrouter_routed(self, envelope: IntentEnvelope, is_root: bool) -> None:
        if not is_root and envelope.metadata.trace_id not in self._emitted:
            self._emitted[envelope.metadata.trace_id] = {
                "payload": self._documents.payload(envelope)
            }

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, attempt: Attempt) -> ErrorInfo | None:
        effects = attempt.capability.effects or Effects.ONCE
        why = f'has effects="{effects}"' if attempt.capability.effects else "declares no effects"
        if attempt.is_proxy and effects is Effects.REPEATABLE:
            effects, why = Effects.ONCE, "is remote, where it may emit any work"
        if effects in self._allowed:
            if (graver := self._gravest_undo(attempt)) in self._allowed:
                return None
            # Now, since to withhold the undo would leave the step standing.
            effects, why = graver, f'has an undo with effects="{graver}"'
        self.has_withheld = True
        name = attempt.definition.name
        error = ErrorInfo(_WITHHELD, f"agent {name!r} {why}. --allow {effects} runs it")
        attempt.request.abort(error)  # or its emitter would act on a failure that never happened
        return error

    def _gravest_undo(self, attempt: Attempt) -> Effects:
        undo = attempt.request.envelope.routing.undo
        serving = () if undo is None else self._router.explain(undo).candidates
        effects = [each.capability.effects or Effects.ONCE for each in serving if each.capability]
        return max(effects, key=_MILDEST_FIRST.index, default=Effects.NONE)

    def execute(self, record: Record) -> Verdict:
        if record.response is not None and record.notes_on(record.response).get("restored"):
            return Verdict(skipped="a repeat that was answered from a record")
        sent = json.loads(record.envelope_json)
        if any(gaps(sent["payload"], "$", NOT_RECORDED)):
            return Verdict(skipped="its payload was not recorded whole")
        envelope = _without_key(record.envelope)
        if envelope.metadata.headers != record.envelope.metadata.headers and not self._ignore_keys:
            return Verdict(skipped=_KEYED)
        inexact = [
            *gaps(sent["payload"], "payload"),
            *gaps(sent["context"].get("baggage"), "baggage"),
            *gaps(dict(envelope.metadata.headers), "headers"),
        ]
        if inexact and not self._send_redacted:
            return Verdict(inexact=inexact, skipped=_HAS_GAPS)
        if misread := self._misread(record):
            inexact += misread
            if not self._send_redacted:
                return Verdict(inexact=inexact, skipped=_MISREAD)
        self._recorded, self._emitted = record.routes, {}
        notes = {} if record.response is None else record.notes_on(record.response)
        envelope = attrs.evolve(envelope, intent=as_sent(envelope.intent, notes))
        response = self._router.route(envelope)
        if response.error is not None and response.error.code == _WITHHELD:
            return Verdict(skipped=response.error.message)
        now = load_response(self._documents.response(envelope, response))
        if record.response is None:
            intent = str(record.envelope.intent)
            ended = Difference(intent, None, "outcome", None, "unfinished", outcome_of(now))
            return Verdict([ended], inexact)
        differences = []
        then = _as_answered(record.response) if notes.get("contract") else record.response
        for each in self._compare_routes(then, now):
            values = (each.recorded, each.now)
            if ABSENT not in values and any(map(is_gap, values)):
                what = "what was sent" if each.kind == "sent" else "the answer"
                inexact.append(f"{what} to {each.intent} at {each.path}")
            else:
                differences.append(each)
        return Verdict(differences, list(dict.fromkeys(inexact)))

    def _misread(self, record: Record) -> list[str]:
        """Where an agent's `input=` would build another value than the instance that was sent."""
        if record.response is None or not record.notes_on(record.response).get("typed"):
            return []
        envelope, converter = record.envelope, self._router.converter
        plan = self._router.explain(
            envelope.intent, routing=envelope.routing, payload=envelope.payload
        )
        paths = []
        for type_ in [each.capability.input for each in plan.candidates if each.capability]:
            with suppress(Exception):  # a payload that the type refuses fails in plain sight
                # From a copy, since a validator may edit what it is given.
                built = converter.structure(wire.to_dict(envelope.payload), type_ or Any)
                again = wire.to_dict(built, converter=converter)
                paths += [
                    path
                    for path, old, new in _changes(envelope.payload, again, "payload")
                    if ABSENT not in (old, new) and not is_gap(old)
                ]
        return list(dict.fromkeys(paths))

    def _compare_routes(self, then: AgentResponse, now: AgentResponse) -> Iterator[Difference]:
        intent = str(then.metadata.intent)
        before = self._recorded.get(then.metadata.trace_id, {})
        after = self._emitted.get(now.metadata.trace_id, {})
        if "payload" in before and "payload" in after:  # a follow-up that this router served
            for path, old, new in _changes(before["payload"], after["payload"], "$"):
                yield Difference(intent, None, "sent", path, old, new)
        if agents_of(then) != agents_of(now):
            yield Difference(intent, None, "agents", None, agents_of(then), agents_of(now))
        yield from _compare_answers(intent, None, then, now)
        attempts = {attempt.metadata.agent: attempt for attempt in now.attempts}
        for old in then.attempts:
            agent = old.metadata.agent
            if (new := attempts.get(agent)) is None:
                continue
            if not then.metadata.agent == now.metadata.agent == agent:
                yield from _compare_answers(intent, agent, old, new)
            yield from self._compare_tries(intent, tries_of(old), tries_of(new))

    def _compare_tries(
        self, intent: str, old: list[AgentResponse], new: list[AgentResponse]
    ) -> Iterator[Difference]:
        """The last tries are a pair, since they gave the answers, and so are the earlier ones."""
        then, now = ([outcome_of(each) for each in tries] for tries in (old, new))
        if then[:-1] != now[:-1]:
            yield Difference(intent, old[0].metadata.agent, "tries", None, then, now)
        for pair in (*zip(old[:-1], new[:-1], strict=False), (old[-1], new[-1])):
            yield from self._compare_follow_ups(intent, *pair)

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


def _as_answered(route: AgentResponse) -> AgentResponse:
    """With the agent's own payload. A replay has no sender whose contract would build it."""
    for each in route.attempts:
        if route.ok and each.metadata.agent == route.metadata.agent:
            return attrs.evolve(route, payload=each.payload)
    return route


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
            yield from _changes(old.get(key, ABSENT), new.get(key, ABSENT), below(path, key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (one, other) in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from _changes(one, other, f"{path}[{index}]")
    elif old != new or isinstance(old, bool) != isinstance(new, bool) or is_gap(old):
        yield path, old, new
