"""The envelope that carries an intent."""

from collections.abc import Mapping
from time import time
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import attrs

from . import checks
from .ids import Id, draw_id
from .intents import IntentRef, as_intent
from .mappings import EMPTY
from .moments import Moment
from .request import (
    NO_CONTEXT,
    NO_ROUTING,
    UNROUTED,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
)
from .slots import blank, fill, pack, setters
from .value import Value

if TYPE_CHECKING:
    import typing_extensions

    # With a default, a bare `IntentEnvelope` passes `mypy --strict`.
    P = typing_extensions.TypeVar("P", default=Any)
else:
    P = TypeVar("P")


@attrs.frozen(init=False, eq=False, repr=False)
class IntentEnvelope(Value, Generic[P]):
    """An intent with its payload, context and ids. Build one with `create`."""

    intent: IntentRef
    payload: P
    context: IntentContext
    metadata: IntentMetadata
    routing: RoutingOptions
    routing_metadata: RoutingMetadata

    def __init__(
        self,
        *,
        intent: IntentRef | str,
        payload: P,
        context: IntentContext = NO_CONTEXT,
        metadata: IntentMetadata | None = None,
        routing: RoutingOptions = NO_ROUTING,
        routing_metadata: RoutingMetadata = UNROUTED,
    ) -> None:
        fill(
            self,
            intent=as_intent(intent),
            payload=payload,
            context=checks.instance("context", context, IntentContext),
            metadata=checks.optional("metadata", metadata, IntentMetadata) or IntentMetadata(),
            routing=checks.instance("routing", routing, RoutingOptions),
            routing_metadata=checks.instance("routing_metadata", routing_metadata, RoutingMetadata),
        )

    @staticmethod
    def create(
        intent: IntentRef | str,
        payload: Any = None,
        *,
        context: IntentContext | None = None,
        routing: RoutingOptions | None = None,
        source: str | None = None,
        trace_id: str | None = None,
        correlation_id: str | None = None,
    ) -> "IntentEnvelope[Any]":
        """Start a request. Without a `trace_id`, each routing of it gets a new one."""
        if source is trace_id is correlation_id is None:
            request_id, metadata = draw_id(), blank(IntentMetadata)  # in place: every route pays
            pack(metadata, (request_id, None, request_id, None, None, time(), EMPTY))
        else:
            metadata = IntentMetadata(
                source=source, trace_id=trace_id, correlation_id=correlation_id
            )
        return build_envelope(
            as_intent(intent),
            {} if payload is None else payload,
            NO_CONTEXT if context is None else checks.instance("context", context, IntentContext),
            metadata,
            NO_ROUTING if routing is None else checks.instance("routing", routing, RoutingOptions),
            UNROUTED,
        )


_intent, _payload, _context, _metadata, _routing, _routing_metadata = setters(IntentEnvelope)
_decision_path, _call_chain = setters(RoutingMetadata)


def build_envelope(
    intent: IntentRef,
    payload: Any,
    context: IntentContext,
    metadata: IntentMetadata,
    routing: RoutingOptions,
    routing_metadata: RoutingMetadata,
) -> IntentEnvelope[Any]:
    new = blank(IntentEnvelope)
    _intent(new, intent)
    _payload(new, payload)
    _context(new, context)
    _metadata(new, metadata)
    _routing(new, routing)
    _routing_metadata(new, routing_metadata)
    return new


def build_metadata(
    request_id: Id,
    trace_id: Id | None,
    correlation_id: Id | None,
    causation_id: Id | None,
    source: str | None,
    created_at: Moment,
    headers: Mapping[str, str],
) -> IntentMetadata:
    new = blank(IntentMetadata)
    pack(new, (request_id, trace_id, correlation_id, causation_id, source, created_at, headers))
    return new


def build_path(decision_path: tuple[str, ...], call_chain: tuple[str, ...]) -> RoutingMetadata:
    new = blank(RoutingMetadata)
    _decision_path(new, decision_path)
    _call_chain(new, call_chain)
    return new


def traced(metadata: IntentMetadata) -> IntentMetadata:
    """The same metadata, sure to have a trace id and a correlation id."""
    request, trace, correlation, causation, source, created_at, headers = metadata._parts
    if trace and correlation:
        return metadata
    trace, correlation = trace or draw_id(), correlation or request
    new = blank(IntentMetadata)  # in place: every route pays
    pack(new, (request, trace, correlation, causation, source, created_at, headers))
    return new


def descended_from(parent: IntentMetadata, source: str) -> IntentMetadata:
    """A follow-up's metadata: new ids, in its parent's correlation."""
    request, _, correlation, _, _, _, headers = parent._parts
    return build_metadata(draw_id(), draw_id(), correlation, request, source, time(), headers)
