"""Saying where an intent would go, and why."""

import attrs

from .._values.enums import RoutingStrategy
from .._values.intents import ANY, IntentRef
from .._values.request import RoutingOptions
from .bindings import Binding
from .table import Table


@attrs.frozen(kw_only=True)
class Candidate:
    """An agent's name, and the reason for its place. One that was only named has `serves` false."""

    agent: str
    reason: str
    serves: bool


@attrs.frozen(kw_only=True)
class Explanation:
    """`policy` is the pattern in `routes` that applies, and `routing` the options that result."""

    intent: IntentRef
    strategy: RoutingStrategy
    candidates: tuple[Candidate, ...]
    suggestions: tuple[str, ...]
    policy: str | None
    routing: RoutingOptions


def explain(table: Table, intent: IntentRef, asked: RoutingOptions) -> Explanation:
    plan = table.candidates(intent).plan(asked)
    named = dict.fromkeys(plan.options.fallback_agents, "in fallback_agents")
    named[plan.options.target_agent or ""] = "the target_agent"
    candidates, above = [], None
    for step in plan.steps:
        if isinstance(step, str):
            name, reason = step, f"{named[step]}, but does not serve this intent"
        elif (name := step.agent) in named:
            reason = f"{_match(step)}; {named[name]}"
        else:
            reason, above = _match(step) + _why_below(table, step, above), step
        if isinstance(step, Binding) and (own := step.definition.timeout) is not None:
            reason += f"; its own timeout is {own:g} s"
        candidates.append(Candidate(agent=name, reason=reason, serves=isinstance(step, Binding)))
    policy = table.policies.find(intent)
    return Explanation(
        intent=intent,
        strategy=plan.strategy,
        candidates=tuple(candidates),
        suggestions=tuple(_suggestions(table, intent)),
        policy=policy.text if policy else None,
        routing=plan.options,
    )


def _suggestions(table: Table, intent: IntentRef) -> list[str]:
    best = next(iter(table.candidates(intent).by_name.values()), None)
    if best is None or best.pattern.name == ANY:
        return table.other_versions(intent) or table.near_misses(intent.name, 3)
    # Names under one prefix are all somewhat alike, so only a slip of the finger counts.
    return [] if best.pattern.name == intent.name else table.near_misses(intent.name, 1, 0.93)


def _match(binding: Binding) -> str:
    name = binding.pattern.name
    kind = "catch-all" if name == ANY else "prefix" if name.endswith(ANY) else "exact match"
    return f"{kind} {binding.capability.intent}"


def _why_below(table: Table, binding: Binding, above: Binding | None) -> str:
    if above is None:
        return ""
    own, other = binding.definition, above.definition
    reasons = (
        f"less specific than {other.name}",
        f"less specific version than {other.name}",
        f"remote, while {other.name} is local",
        f"node_priority {own.node_priority} comes after {other.node_priority}",
        f"ties with {other.name}, so the name decides",
    )
    ranks = zip(reasons, table.rank(binding), table.rank(above), strict=True)
    return "; " + next(reason for reason, mine, theirs in ranks if mine != theirs)
