"""An envelope and its parts on the wire."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, TypeVar

from .._values.enums import MessageRole, Priority, RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.mappings import EMPTY, without_secrets
from .._values.request import (
    NO_CONTEXT,
    NO_ROUTING,
    UNROUTED,
    AgentMessage,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
    evolve_metadata,
    evolve_path,
)
from . import _readers as fields
from ._readers import VERSION, Record, present

T = TypeVar("T")


def envelope_form(envelope: IntentEnvelope[Any], secrets: bool = False) -> dict[str, Any]:
    return {
        "version": VERSION,
        "intent": {"name": envelope.intent.name, "version": envelope.intent.version},
        "payload": envelope.payload,
        "context": _context_fields(envelope.context, secrets),
        "metadata": metadata_form(envelope.metadata, secrets),
        "routing": routing_form(envelope.routing),
        "routingMetadata": path_form(envelope.routing_metadata),
    }


def context_form(context: IntentContext, secrets: bool = False) -> dict[str, Any]:
    return {"version": VERSION, **_context_fields(context, secrets)}


def _context_fields(context: IntentContext, secrets: bool) -> dict[str, Any]:
    if context is NO_CONTEXT:
        return {}
    return present(
        {
            "tenantId": context.tenant_id,
            "projectId": context.project_id,
            "userId": context.user_id,
            "sessionId": context.session_id,
            "studioId": context.studio_id,
            "environment": context.environment,
            "nodeId": context.node_id,
            "priority": None if context.priority is Priority.NORMAL else str(context.priority),
            "tags": context.tags,
            "baggage": _shown(context.baggage, secrets),
            "history": context.history,
        }
    )


def turn_form(turn: AgentMessage) -> dict[str, Any]:
    timestamp = turn.timestamp.isoformat()
    return {"role": str(turn.role), "content": turn.content, "timestamp": timestamp}


def metadata_form(metadata: IntentMetadata, secrets: bool = False) -> dict[str, Any]:
    return present(
        {
            "requestId": metadata.request_id,
            "traceId": metadata.trace_id,
            "correlationId": metadata.correlation_id,
            "causationId": metadata.causation_id,
            "source": metadata.source,
            "createdAt": metadata.created_at.isoformat(),
            "headers": _shown(metadata.headers, secrets),
        }
    )


def routing_form(routing: RoutingOptions) -> dict[str, Any]:
    if routing is NO_ROUTING:
        return {}
    return present(
        {
            "strategy": routing.strategy and str(routing.strategy),
            "targetAgent": routing.target_agent,
            "fallbackAgents": routing.fallback_agents,
            "timeout": _finite(routing.timeout),
            "deadline": _finite(routing.deadline),
            "maxHops": _finite(routing.max_hops),
            "undo": routing.undo and str(routing.undo),
        }
    )


def _finite(limit: float | None) -> float | None:
    return None if limit == inf else limit


def path_form(path: RoutingMetadata) -> dict[str, Any]:
    return present({"decisionPath": path.decision_path, "callChain": path.call_chain})


def _shown(data: Mapping[str, Any], secrets: bool) -> Mapping[str, Any]:
    return data if secrets or data is EMPTY else without_secrets(data)


def as_host_decides(
    envelope: IntentEnvelope[Any], context: IntentContext | None, routing: RoutingOptions | None
) -> IntentEnvelope[Any]:
    """Replace what a client must not choose: its tenant, its caller, its agent."""
    metadata, path = envelope.metadata, envelope.routing_metadata
    if context is not None:
        metadata = evolve_metadata(
            metadata, correlation_id=metadata.correlation_id or metadata.request_id, source=None
        )
        path = evolve_path(path, call_chain=())
    return evolve_envelope(
        envelope,
        context=context or envelope.context,
        metadata=metadata,
        routing=routing or envelope.routing,
        routing_metadata=path,
    )


def _envelope(**given: Any) -> IntentEnvelope[Any]:
    return IntentEnvelope(**{"payload": {}, **given})


def _or_shared(build: Callable[..., T], default: T) -> Callable[..., T]:
    """The router knows by identity that a caller gave nothing."""
    return lambda **given: build(**given) if given else default


_TURN = Record(
    AgentMessage,
    required=["role", "content"],
    role=fields.parsed(MessageRole),
    content=fields.text,
    timestamp=fields.moment,
)
CONTEXT = Record(
    _or_shared(IntentContext, NO_CONTEXT),
    dropped=["version", "source_agent", "timestamp"],
    tenant_id=fields.text,
    project_id=fields.text,
    user_id=fields.text,
    session_id=fields.text,
    studio_id=fields.text,
    environment=fields.text,
    node_id=fields.text,
    priority=fields.parsed(Priority),
    tags=fields.array(fields.text),
    baggage=fields.mapping,
    history=fields.array(_TURN.read),
)
_METADATA = Record(
    IntentMetadata,
    dropped=["identity_chain"],
    request_id=fields.text,
    trace_id=fields.text,
    correlation_id=fields.text,
    causation_id=fields.text,
    source=fields.text,
    created_at=fields.moment,
    headers=fields.mapping,
)
_ROUTING = Record(
    _or_shared(RoutingOptions, NO_ROUTING),
    strategy=fields.parsed(RoutingStrategy),
    target_agent=fields.name,
    fallback_agents=fields.names,
    timeout=fields.number,
    deadline=fields.number,
    max_hops=fields.whole_number,
    undo=fields.intent,
)
_PATH = Record(
    _or_shared(RoutingMetadata, UNROUTED),
    dropped=["retries"],
    decision_path=fields.names,
    call_chain=fields.names,
)
ENVELOPE = Record(
    _envelope,
    required=["intent"],
    dropped=["version"],
    intent=fields.intent,
    payload=fields.anything,
    context=CONTEXT.read,
    metadata=_METADATA.read,
    routing=_ROUTING.read,
    routing_metadata=_PATH.read,
)
