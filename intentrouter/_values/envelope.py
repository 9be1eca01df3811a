"""The envelope that carries an intent."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import attrs
from attrs import field

from . import checks
from .contracts import Name
from .ids import new_id
from .intents import IntentRef, as_intent
from .mappings import EMPTY
from .request import (
    NO_CONTEXT,
    NO_ROUTING,
    UNROUTED,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
    evolve_metadata,
    new_metadata,
)
from .unchecked import unchecked_evolve, unchecked_new
from .validators import is_a

if TYPE_CHECKING:
    import typing_extensions

    # With a default, a bare `IntentEnvelope` passes `mypy --strict`.
    P = typing_extensions.TypeVar("P", default=Any)
else:
    P = TypeVar("P")


def _metadata(value: IntentMetadata | None) -> IntentMetadata:
    return checks.optional("metadata", value, IntentMetadata) or IntentMetadata()


def _text(what: str, value: object) -> str:
    return checks.instance(what, value, str)


@attrs.frozen(kw_only=True)
class IntentEnvelope(Generic[P]):
    """An intent with its payload, context and ids. Build one with `create`."""

    intent: IntentRef = field(converter=as_intent)
    payload: P
    context: IntentContext = field(default=NO_CONTEXT, validator=is_a(IntentContext))
    metadata: IntentMetadata = field(factory=IntentMetadata, converter=_metadata)
    routing: RoutingOptions = field(default=NO_ROUTING, validator=is_a(RoutingOptions))
    routing_metadata: RoutingMetadata = field(default=UNROUTED, validator=is_a(RoutingMetadata))

    @staticmethod
    def create(
        intent: Name,
        payload: Any = None,
        *,
        context: IntentContext | None = None,
        routing: RoutingOptions | None = None,
        source: str | None = None,
        trace_id: str | None = None,
        correlation_id: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> "IntentEnvelope[Any]":
        """Start a request. Without a `trace_id`, each routing of it gets a new one.

        No payload means `{}`, and no `correlation_id` its `request_id`. Ids are 32 hex digits,
        unless you supply them. They are labels and not secrets, so use none as a token.
        """
        request_id = new_id()
        metadata = new_metadata(
            request_id,
            None if trace_id is None else _text("trace_id", trace_id) or None,
            (correlation_id is not None and _text("correlation_id", correlation_id)) or request_id,
            None,
            None if source is None else _text("source", source),
            datetime.now(UTC),
            EMPTY if headers is None else checks.mapping("headers", headers, of=str),
        )
        ref = as_intent(intent)
        return new_envelope(
            ref,
            no_payload_for(ref) if payload is None else payload,
            NO_CONTEXT if context is None else checks.instance("context", context, IntentContext),
            metadata,
            NO_ROUTING if routing is None else checks.instance("routing", routing, RoutingOptions),
            UNROUTED,
        )


def no_payload_for(intent: IntentRef) -> Any:
    """No payload means `{}`, unless a contract's type may have None as a value."""
    return {} if intent.contract is None or intent.contract.takes_nothing else None


new_envelope = unchecked_new(IntentEnvelope)
evolve_envelope = unchecked_evolve(IntentEnvelope)


def traced(metadata: IntentMetadata) -> IntentMetadata:
    """The same metadata, sure to have a trace id and a correlation id."""
    if metadata.trace_id and metadata.correlation_id:
        return metadata
    request_id = metadata.request_id
    trace_id, correlation_id = metadata.trace_id or new_id(), metadata.correlation_id or request_id
    return evolve_metadata(metadata, request_id, trace_id, correlation_id)
