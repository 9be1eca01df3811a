"""A host cannot see a peer's follow-ups, so an agent counts as `once` there if one of them may be.

Such an agent's `metadata` says why, for each capability that has been changed.
"""

from collections.abc import Mapping

import attrs

from intentrouter import AgentDefinition, Effects
from intentrouter.plugin_kit import IntentPattern

_REASONS = "counts_as_once"


def as_listed(definition: AgentDefinition, served: list[AgentDefinition]) -> AgentDefinition:
    """As a peer that has the agents `served` describes this one to hosts."""
    if not _has_repeatable(definition) or (once := _once_beneath(definition, served)) is None:
        return definition
    if definition.emits is None:
        remedy = "Say what it emits where it is defined, as in emits=[]"
    else:
        remedy = "If that work may be done twice, say so where it is defined"
    return _as_once(definition, f"its follow-ups could reach the `once` work of {once!r}. {remedy}")


def as_given(definition: AgentDefinition) -> AgentDefinition:
    """For a host that has not asked the peer what else it serves."""
    if not _has_repeatable(definition) or definition.emits == ():
        return definition
    return _as_once(
        definition,
        "definitions= does not show what its follow-ups do. Give it emits=[] if it has none, "
        "or leave definitions= out",
    )


def reasons(definition: AgentDefinition) -> dict[str, str]:
    """By capability: why it counts as `once` though it says `repeatable`, and the remedy."""
    found = definition.metadata.get(_REASONS)
    lead = f"Agent {definition.name!r} says that it is repeatable, but counts as `once` here:"
    given = found.items() if isinstance(found, Mapping) else ()
    return {intent: f"{lead} {reason}." for intent, reason in given}


def _has_repeatable(definition: AgentDefinition) -> bool:
    return any(each.effects is Effects.REPEATABLE for each in definition.capabilities)


def _once_beneath(top: AgentDefinition, served: list[AgentDefinition]) -> str | None:
    """An agent with `once` work that a chain of follow-ups could reach. `none` ends a chain."""
    pending, seen = [top], {top.name}
    while pending:
        emits = pending.pop().emits
        patterns = [IntentPattern(each) for each in (("*",) if emits is None else emits)]
        for other in served:
            for capability in other.capabilities:
                if not any(each.overlaps(capability.intent) for each in patterns):
                    continue
                if not capability.may_repeat:
                    return other.name
                if capability.effects is Effects.REPEATABLE and other.name not in seen:
                    seen.add(other.name)
                    pending.append(other)
    return None


def _as_once(definition: AgentDefinition, reason: str) -> AgentDefinition:
    changed = [each for each in definition.capabilities if each.effects is Effects.REPEATABLE]
    return attrs.evolve(
        definition,
        capabilities=[
            attrs.evolve(each, effects=Effects.ONCE) if each in changed else each
            for each in definition.capabilities
        ],
        metadata={**definition.metadata, _REASONS: {each.intent: reason for each in changed}},
    )
