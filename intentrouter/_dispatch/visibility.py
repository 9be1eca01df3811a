"""Cutting a request's context down to what an agent may see."""

from .._values.enums import ContextScope
from .._values.mappings import without_secrets
from .._values.request import (
    NO_CONTEXT,
    IntentContext,
    IntentMetadata,
    evolve_context,
    evolve_metadata,
)

NONE, CORRELATION_ONLY, NODE_AND_CORRELATION, STUDIO_AND_NODE, STANDARD, FULL = ContextScope

_NARROW_FIELDS = {
    NONE: ("priority", "tags"),
    CORRELATION_ONLY: ("priority", "tags"),
    NODE_AND_CORRELATION: ("priority", "tags", "node_id"),
    STUDIO_AND_NODE: ("priority", "tags", "node_id", "studio_id", "environment"),
}


def cut_context(context: IntentContext, scope: ContextScope) -> IntentContext:
    if scope is FULL:
        return context
    if scope is STANDARD:
        baggage = without_secrets(context.baggage)
        return context if baggage is context.baggage else evolve_context(context, baggage=baggage)
    kept = {field: getattr(context, field) for field in _NARROW_FIELDS[scope]}
    return evolve_context(NO_CONTEXT, **kept)


def cut_metadata(metadata: IntentMetadata, scope: ContextScope) -> IntentMetadata:
    if scope is FULL:
        return metadata
    headers = without_secrets(metadata.headers)
    if scope is NONE:
        return evolve_metadata(metadata, headers=headers, correlation_id=None, causation_id=None)
    return metadata if headers is metadata.headers else evolve_metadata(metadata, headers=headers)
