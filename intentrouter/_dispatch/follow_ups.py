"""The envelopes that a call sends on: its follow-ups, and its own for a proxy."""

from collections.abc import Iterable
from typing import Any

import attrs

from .._values.enums import RoutingStrategy
from .._values.envelope import (
    IntentEnvelope,
    build_envelope,
    build_metadata,
    build_path,
    descended_from,
)
from .._values.ids import new_id
from .._values.intents import IntentRef, as_intent
from .._values.mappings import read_only
from .._values.request import NO_CONTEXT, RoutingMetadata, RoutingOptions
from .._values.response import AgentResponse
from .scopes import cut_context, cut_metadata
from .tree import Call


def emit(
    call: Call, intent: IntentRef | str, payload: Any, routing: RoutingOptions
) -> AgentResponse:
    envelope = build_envelope(
        as_intent(intent),
        {} if payload is None else payload,
        call.envelope.context,
        descended_from(call.route.metadata, call.member.name),
        routing,
        _one_deeper(call),
    )
    return call.member.host.follow_up(envelope, call)


def as_follow_up(call: Call, envelope: IntentEnvelope) -> IntentEnvelope:
    """Make an envelope that was built elsewhere descend from the call.

    It keeps its ids, unless they are the call's own or an earlier follow-up's.
    """
    given, parent = envelope.metadata, call.route.metadata
    reused = given.request_id == parent.request_id or any(
        each.metadata.request_id == given.request_id for each in call.follow_ups
    )
    fresh_trace = reused or given.trace_id in (None, parent.trace_id)
    metadata = build_metadata(
        new_id() if reused else given.request_id,
        new_id() if fresh_trace else given.trace_id,
        parent.correlation_id,
        parent.request_id,
        call.member.name,
        given.created_at,
        read_only({**parent.headers, **given.headers}),
    )
    context = envelope.context
    if context is NO_CONTEXT or context is call.seen_context:  # none, or only what it was handed
        context = call.envelope.context
    return build_envelope(
        envelope.intent, envelope.payload, context, metadata, envelope.routing, _one_deeper(call)
    )


def _one_deeper(call: Call) -> RoutingMetadata:
    return build_path((), call.envelope.routing_metadata.call_chain + call.member.path)


def forwarded(call: Call) -> IntentEnvelope:
    host, own = call.member.host, call.envelope
    scope = host.settings.max_scope
    routing = RoutingOptions(
        strategy=RoutingStrategy.DIRECT,
        target_agent=call.member.name,
        deadline=call.time_left(),
        max_hops=call.route.budget.left() + 1,  # the remote attempt is this one, already paid for
    )
    envelope = attrs.evolve(own, metadata=call.route.metadata, routing=routing)
    metadata = envelope.metadata
    if headers := host.forwarded_headers(envelope):
        metadata = attrs.evolve(metadata, headers={**metadata.headers, **headers})
    return build_envelope(
        own.intent,
        own.payload,
        cut_context(own.context, scope),
        cut_metadata(metadata, scope),
        routing,
        own.routing_metadata,
    )


def adopt(call: Call, follow_ups: Iterable[AgentResponse]) -> None:
    seen = {each.metadata.request_id for each in call.follow_ups}
    for follow_up in follow_ups:
        if follow_up.metadata.request_id not in seen:
            call.follow_ups.append(follow_up)
            call.route.budget.charge(follow_up)
