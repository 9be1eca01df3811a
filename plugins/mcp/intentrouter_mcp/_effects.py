"""Effects as a tool's hints, and the reverse."""

from collections.abc import Sequence

from mcp.types import ToolAnnotations

from intentrouter import AgentDefinition, Capability, Effects, IntentRef, Router

# In a failed result's `_meta`. MCP itself does not tell a tool's refusal from its crash.
MAY_HAVE_RUN = "intentrouter/mayHaveRun"


def effects_of(hints: ToolAnnotations | None) -> Effects | None:
    """`destructiveHint` says what kind of change a tool makes, and not whether twice is wrong."""
    if hints is None:
        return None
    if hints.read_only_hint:
        return Effects.NONE
    if hints.idempotent_hint:
        return Effects.REPEATABLE
    says_nothing = hints.read_only_hint is hints.idempotent_hint is hints.destructive_hint is None
    return None if says_nothing else Effects.ONCE


def hints_for(router: Router, intent: IntentRef) -> ToolAnnotations | None:
    """What is true of every candidate. `destructiveHint` is left at its default, which is true."""
    candidates = _candidates(router, intent)
    effects = {capability.effects for _, capability in candidates}
    if effects == {Effects.NONE}:
        return ToolAnnotations(read_only_hint=True)
    if None in effects:
        return None
    is_idempotent = all(_repeats_whole(router, *each) for each in candidates)
    return ToolAnnotations(read_only_hint=False, idempotent_hint=is_idempotent)


def _candidates(router: Router, intent: IntentRef) -> Sequence[tuple[AgentDefinition, Capability]]:
    agents = router.agents
    return [
        (agents[each.agent].definition, each.capability)
        for each in router.explain(intent).candidates
        if each.capability and each.agent in agents
    ]


def _repeats_whole(router: Router, definition: AgentDefinition, capability: Capability) -> bool:
    """A client that calls again repeats the follow-ups too."""
    if capability.effects is Effects.REPEATABLE and definition.emits != ():
        served = (each for one in router.agents.values() for each in one.definition.capabilities)
        return all(each.may_repeat for each in served)
    return capability.may_repeat
