"""The envelopes that a call sends on: its follow-ups, and its own for a proxy."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import attrs

from .._runtime.tree import Attempt
from .._values.enums import RoutingStrategy
from .._values.envelope import (
    IntentEnvelope,
    evolve_envelope,
)
from .._values.ids import new_id
from .._values.intents import IntentRef, as_intent
from .._values.mappings import read_only
from .._values.request import (
    NO_CONTEXT,
    UNROUTED,
    RoutingMetadata,
    RoutingOptions,
    evolve_metadata,
    evolve_path,
)
from .._values.response import AgentResponse
from .scopes import cut_context, cut_metadata


def emit(
    attempt: Attempt, intent: IntentRef | str, payload: Any, routing: RoutingOptions
) -> AgentResponse:
    parent = attempt.request.metadata
    envelope = evolve_envelope(
        attempt.envelope,
        as_intent(intent),
        {} if payload is None else payload,
        attempt.envelope.context,
        evolve_metadata(
            parent,
            new_id(),
            new_id(),
            parent.correlation_id,
            parent.request_id,
            attempt.registration.name,
            datetime.now(UTC),
        ),
        routing,
        _one_deeper(attempt),
    )
    return attempt.registration.host.follow_up(envelope, attempt)


def as_follow_up(attempt: Attempt, envelope: IntentEnvelope) -> IntentEnvelope:
    """Make an envelope that was built elsewhere descend from the call.

    It keeps its ids, unless they are the call's own or an earlier follow-up's.
    """
    given, parent = envelope.metadata, attempt.request.metadata
    reused = given.request_id == parent.request_id or any(
        each.metadata.request_id == given.request_id for each in attempt.follow_ups
    )
    fresh_trace = reused or given.trace_id in (None, parent.trace_id)
    metadata = evolve_metadata(
        given,
        new_id() if reused else given.request_id,
        new_id() if fresh_trace else given.trace_id,
        parent.correlation_id,
        parent.request_id,
        attempt.registration.name,
        given.created_at,
        read_only({**parent.headers, **given.headers}),
    )
    context = envelope.context
    if context is NO_CONTEXT or context is attempt.seen_context:  # none, or only what it was handed
        context = attempt.envelope.context
    return evolve_envelope(
        attempt.envelope,
        envelope.intent,
        envelope.payload,
        context,
        metadata,
        envelope.routing,
        _one_deeper(attempt),
    )


def _one_deeper(attempt: Attempt) -> RoutingMetadata:
    return evolve_path(
        UNROUTED, (), attempt.envelope.routing_metadata.call_chain + attempt.registration.path
    )


def forwarded(attempt: Attempt) -> IntentEnvelope:
    host, own = attempt.registration.host, attempt.envelope
    scope = host.settings.max_scope
    routing = RoutingOptions(
        strategy=RoutingStrategy.DIRECT,
        target_agent=attempt.registration.name,
        deadline=attempt.time_left(),
        max_hops=attempt.request.budget.left()
        + 1,  # the remote attempt is this one, already paid for
    )
    envelope = attrs.evolve(own, metadata=attempt.request.metadata, routing=routing)
    metadata = envelope.metadata
    if headers := host.forwarded_headers(envelope):
        metadata = attrs.evolve(metadata, headers={**metadata.headers, **headers})
    return evolve_envelope(
        attempt.envelope,
        own.intent,
        own.payload,
        cut_context(own.context, scope),
        cut_metadata(metadata, scope),
        routing,
        own.routing_metadata,
    )


def adopt(attempt: Attempt, follow_ups: Iterable[AgentResponse]) -> None:
    seen = {each.metadata.request_id for each in attempt.follow_ups}
    for follow_up in follow_ups:
        if follow_up.metadata.request_id not in seen:
            attempt.follow_ups.append(follow_up)
            attempt.request.budget.charge(follow_up)
