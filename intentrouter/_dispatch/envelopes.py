"""The envelopes that an attempt sends on: its follow-ups, and its own for a proxy."""

from datetime import UTC, datetime
from typing import Any

from .._hooks.calling import notify
from .._values import checks
from .._values.contracts import Name
from .._values.enums import RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope, new_envelope, no_payload_for
from .._values.ids import new_id
from .._values.intents import ANY, IntentRef, as_intent
from .._values.mappings import EMPTY, read_only, with_headers
from .._values.request import (
    NO_CONTEXT,
    RoutingMetadata,
    RoutingOptions,
    evolve_metadata,
    evolve_path,
    new_metadata,
    new_path,
)
from .._values.response import AgentResponse
from .attempt import Attempt
from .isolation import copy_containers
from .keys import fallback_header, fallbacks_key, fingerprint, key_of, owner_of, with_key_from
from .request import Request
from .steps import step_id, undone_intents
from .visibility import cut_context, cut_metadata


def new_follow_up(
    attempt: Attempt, intent: Name, payload: Any, routing: RoutingOptions
) -> IntentEnvelope:
    envelope = _descendant(attempt, as_intent(intent), payload, routing)
    return (
        envelope if attempt.envelope.metadata.headers is EMPTY else _with_own_key(attempt, envelope)
    )


def _descendant(
    attempt: Attempt, intent: IntentRef, payload: Any, routing: RoutingOptions
) -> IntentEnvelope:
    """An envelope with new ids, and the context, correlation and headers of the request."""
    above, agent = attempt.request.envelope, attempt.binding.agent
    ids, now = above.metadata, datetime.now(UTC)
    metadata = new_metadata(
        new_id(), new_id(), ids.correlation_id, ids.request_id, agent, now, ids.headers
    )
    payload = no_payload_for(intent) if payload is None else payload
    return new_envelope(intent, payload, above.context, metadata, routing, _one_deeper(attempt))


def new_undo(attempt: Attempt, step: AgentResponse, seconds: float) -> IntentEnvelope:
    """With the step's answer, under its context, and for the same agent if that serves it."""
    intent, agent, live = step.metadata.undo, step.metadata.agent, step.metadata._step
    assert intent is not None
    answer = copy_containers(live.answer if live else step.payload)
    serving = attempt.request.runtime.table.candidates(intent, answer).by_name
    routing = RoutingOptions(deadline=seconds)
    if agent in serving and serving[agent].pattern.name != ANY:
        routing = RoutingOptions(strategy="direct", target_agent=agent, deadline=seconds)
    made = _descendant(attempt, intent, answer, routing)
    origin = live.envelope if live else attempt.envelope  # a restored step's own is gone
    path = evolve_path(made.routing_metadata, call_chain=attempt.binding.path)
    made = evolve_envelope(made, context=origin.context, routing_metadata=path)
    if (key := key_of(origin)) is None:
        return made
    return with_key_from(made, key, "undo", None if live else step_id(step))


def as_follow_up(attempt: Attempt, envelope: IntentEnvelope) -> IntentEnvelope:
    """Make an envelope that was built elsewhere descend from the attempt.

    It keeps its ids, unless they are the attempt's own or an earlier follow-up's.
    """
    above = attempt.request.envelope
    given, parent = envelope.metadata, above.metadata
    reused = given.request_id == parent.request_id or given.request_id in attempt.follow_ups
    fresh_trace = reused or given.trace_id in (None, parent.trace_id)
    own = attempt.headers.items()  # they are for the attempt alone, even if they come back
    headers = {key: value for key, value in given.headers.items() if (key, value) not in own}
    metadata = evolve_metadata(
        given,
        request_id=new_id() if reused else given.request_id,
        trace_id=new_id() if fresh_trace else given.trace_id,
        correlation_id=parent.correlation_id,
        causation_id=parent.request_id,
        source=attempt.binding.agent,
        headers=with_headers(parent.headers, headers),
    )
    context, scope = envelope.context, attempt.registration.scope
    if context is NO_CONTEXT or context == cut_context(above.context, scope):
        context = above.context  # it gave none, or what it was handed
    path = _one_deeper(attempt)
    made = evolve_envelope(envelope, context=context, metadata=metadata, routing_metadata=path)
    return made if brings_a_key(attempt, envelope) else _with_own_key(attempt, made)


def brings_a_key(attempt: Attempt, envelope: IntentEnvelope) -> bool:
    inherited = (None, key_of(attempt.request.envelope), key_of(attempt.envelope))
    return key_of(envelope) not in inherited


def _with_own_key(attempt: Attempt, step: IntentEnvelope) -> IntentEnvelope:
    """With its emitter's key, a provider would take two steps for one."""
    if (key := key_of(attempt.envelope)) is None:
        return step
    request = attempt.request
    # A resend may reach another agent of a fallback, whose equal step is then the same payment.
    # Not so one that can be undone, since the next agent may have to do it again.
    if step.routing.undo is None:
        key = _shared_key(request, key, step.intent) or key
    asked = fingerprint(step, request.runtime.settings.converter)
    number = attempt.follow_ups.take_number((*owner_of(step), asked), step.metadata.request_id)
    return with_key_from(step, key, asked, number)


def _shared_key(request: Request, own: str, step: IntentRef) -> str | None:
    """That of the fallback which the attempt is a part of, here or at the host that has sent it."""
    if request.strategy is RoutingStrategy.FALLBACK:
        return None if step in undone_intents(request.finished()) else key_of(request.envelope)
    return fallbacks_key(request.envelope, own, step)


def _one_deeper(attempt: Attempt) -> RoutingMetadata:
    return new_path((), attempt.envelope.routing_metadata.call_chain + attempt.binding.path)


def forwarded(attempt: Attempt) -> IntentEnvelope:
    request, own = attempt.request, attempt.envelope
    routing = RoutingOptions(
        strategy=RoutingStrategy.DIRECT,
        target_agent=attempt.binding.agent,
        deadline=attempt.time_left(),
        max_hops=request.limits.hops_left() + 1,  # the remote attempt is this one, already paid for
    )
    headers = dict(own.metadata.headers)
    key, shared = key_of(own), key_of(request.envelope)
    if key and shared and request.strategy is RoutingStrategy.FALLBACK:
        headers |= fallback_header(key, shared, undone_intents(request.finished()))

    def add(answer: object) -> None:
        headers.update(checks.mapping("the headers that it returned", answer, of=str))

    arguments = {**attempt.hook_arguments(), "envelope": evolve_envelope(own, routing=routing)}
    notify(request.runtime.hooks.forward, arguments, add)
    scope = request.runtime.settings.max_scope
    metadata = cut_metadata(evolve_metadata(own.metadata, headers=read_only(headers)), scope)
    context = cut_context(own.context, scope)
    return evolve_envelope(own, context=context, metadata=metadata, routing=routing)
