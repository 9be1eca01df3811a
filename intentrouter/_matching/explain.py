"""Saying where an intent would go, and why."""

from typing import Any

import attrs

from .._values.conditions import in_words
from .._values.definition import Capability
from .._values.enums import RoutingStrategy
from .._values.intents import ANY, IntentRef
from .._values.request import RoutingOptions
from .bindings import Binding
from .plans import Candidates, with_limits
from .table import Table


@attrs.frozen(kw_only=True)
class Candidate:
    """An agent's name, and the reason for its place. One that was only named has `serves` false."""

    agent: str
    reason: str
    serves: bool
    capability: Capability | None = None


@attrs.frozen(kw_only=True)
class Explanation:
    """`policy` is the most specific pattern in `routes` that applies; `routing` is the result.

    `ruled_out` has the capabilities whose conditions the payload fails. `refusal` says why no
    agent would be tried, as for a tie.

    `suggestions` has the nearest intents if nobody serves this one.
    """

    intent: IntentRef
    strategy: RoutingStrategy
    candidates: tuple[Candidate, ...]
    suggestions: tuple[str, ...]
    policy: str | None
    routing: RoutingOptions
    ruled_out: tuple[Candidate, ...] = ()
    refusal: str | None = None


def explain(table: Table, intent: IntentRef, payload: Any, asked: RoutingOptions) -> Explanation:
    found = table.candidates(intent, payload)
    plan = found.plan(asked, intent.is_topic)
    ruled_out = _ruled_out(table, found, payload)
    named = dict.fromkeys(plan.options.fallback_agents, "in fallback_agents")
    named[plan.options.target_agent or ""] = "the target_agent"
    candidates, above = [], None
    for step in plan.steps if found.conditions is None else _possible_steps(found, asked, intent):
        if isinstance(step, str):
            lacking = "payload" if any(each.agent == step for each in ruled_out) else "intent"
            reason = f"{named[step]}, but does not serve this {lacking}"
            candidates.append(Candidate(agent=step, reason=reason, serves=False))
            continue
        if step.agent in named:
            reason = f"{_match(step)}; {named[step.agent]}"
        else:
            reason, above = _match(step) + _why_below(step, above), step
        if (own := step.definition.timeout) is not None:
            reason += f"; its own timeout is {own:g} s"
        candidates.append(
            Candidate(agent=step.agent, reason=reason, serves=True, capability=step.capability)
        )
    policies = table.policies.matching(intent)
    return Explanation(
        intent=intent,
        strategy=plan.strategy,
        candidates=tuple(candidates),
        suggestions=tuple(_suggestions(table, intent)),
        policy=policies[0].text if policies else None,
        routing=with_limits(plan.options, asked),
        ruled_out=tuple(ruled_out),
        refusal=_refusal(found, asked, intent),
    )


def _refusal(found: Candidates, asked: RoutingOptions, intent: IntentRef) -> str | None:
    """With no payload, that of one which meets no condition."""
    left = found if found.conditions is None else found.meeting(frozenset())
    error = left.plan(asked, intent.is_topic).refusal
    return None if error is None else error.message


def _possible_steps(
    found: Candidates, asked: RoutingOptions, intent: IntentRef
) -> list[Binding | str]:
    """With no payload: the steps for one that meets no condition, or just one capability's."""
    options = found.plan(asked, intent.is_topic).options
    named = [name for name in (options.target_agent, *options.fallback_agents) if name]
    cases = {frozenset(), *(each.conditions for each in found.ranked)}
    taken = {
        step for met in cases for step in found.meeting(met).plan(asked, intent.is_topic).steps
    }
    steps: list[Binding | str] = [each for each in found.ranked if each in taken]
    steps += [name for name in dict.fromkeys(named) if name not in found.by_name]

    def turn(step: Binding | str) -> int:
        name = step if isinstance(step, str) else step.agent
        return named.index(name) if name in named else -1 if options.fallback_agents else 1

    return sorted(steps, key=turn)


def _ruled_out(table: Table, found: Candidates, payload: Any) -> list[Candidate]:
    met = table.conditions_met(found.ruled_out, payload)
    ruled_out = []
    for binding in found.ruled_out:
        capability, paths = binding.capability, {each.path for each in binding.conditions - met}
        failed = {path: value for path, value in capability.when.items() if path in paths}
        reason = f"serves {capability.intent} only when {in_words(failed)}"
        ruled_out.append(
            Candidate(agent=binding.agent, reason=reason, serves=False, capability=capability)
        )
    return ruled_out


def _suggestions(table: Table, intent: IntentRef) -> list[str]:
    best = next(iter(table.candidates(intent).by_name.values()), None)
    if best is None or best.pattern.name == ANY:
        return table.other_versions(intent) or table.near_misses(intent.name, 3)
    # Names under one prefix are all somewhat alike, so only a slip of the finger counts.
    return [] if best.pattern.name == intent.name else table.near_misses(intent.name, 1, 0.93)


def _match(binding: Binding) -> str:
    name = binding.pattern.name
    kind = "catch-all" if name == ANY else "prefix" if name.endswith(ANY) else "exact match"
    when = f" when {in_words(binding.capability.when)}" if binding.conditions else ""
    return f"{kind} {binding.capability.intent}{when}"


def _why_below(binding: Binding, above: Binding | None) -> str:
    if above is None:
        return ""
    own, other = binding.definition, above.definition
    rival = "the one above" if other.name == own.name else other.name
    reasons = (
        f"less specific than {rival}",
        f"less specific version than {rival}",
        f"fewer conditions than {rival}",
        f"remote, while {other.name} is local",
        f"node_priority {own.node_priority} comes after {other.node_priority}",
        f"ties with {other.name}, so the name decides",
    )
    ranks = zip(reasons, binding.rank, above.rank, strict=True)
    differences = (reason for reason, mine, theirs in ranks if mine != theirs)
    return "; " + next(differences, "declared after the one above")
