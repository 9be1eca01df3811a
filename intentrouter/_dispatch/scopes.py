"""Cutting a request's context down to what an agent may see."""

from .._values.enums import ContextScope
from .._values.mappings import without_secrets
from .._values.request import IntentContext, IntentMetadata, evolve_context, evolve_metadata

_WIDTH = {scope: width for width, scope in enumerate(ContextScope)}
_NARROW_FIELDS = {
    ContextScope.NONE: ("priority", "tags"),
    ContextScope.CORRELATION_ONLY: ("priority", "tags"),
    ContextScope.NODE_AND_CORRELATION: ("priority", "tags", "node_id"),
    ContextScope.STUDIO_AND_NODE: ("priority", "tags", "node_id", "studio_id", "environment"),
}


def narrower(one: ContextScope, other: ContextScope) -> ContextScope:
    return min(one, other, key=_WIDTH.__getitem__)


def cut_context(context: IntentContext, scope: ContextScope) -> IntentContext:
    if scope is ContextScope.FULL:
        return context
    if scope is ContextScope.STANDARD:
        baggage = without_secrets(context.baggage)
        return context if baggage is context.baggage else evolve_context(context, baggage=baggage)
    return IntentContext(**{field: getattr(context, field) for field in _NARROW_FIELDS[scope]})


def cut_metadata(metadata: IntentMetadata, scope: ContextScope) -> IntentMetadata:
    if scope is not ContextScope.NONE:
        return metadata
    return evolve_metadata(metadata, correlation_id=None, causation_id=None)
