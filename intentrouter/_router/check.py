"""Finding faults in a router's wiring, without running anything."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from .._dispatch.services import missing, name_of
from .._hooks.calling import Hook
from .._hooks.loading import PluginReport
from .._hosting.registration import Registration
from .._hosting.runtime import Runtime
from .._logs import describe, log_exception, router_log
from .._matching.plans import Candidates, first_tie, tie_in_words, undeclared_in_words
from .._matching.table import Table
from .._payloads import json_schema
from .._values import checks
from .._values.conditions import in_words
from .._values.contracts import TopicName
from .._values.enums import RoutingStrategy
from .._values.errors import RegistrationError
from .._values.intents import covers
from .._values.problem import Problem
from .._values.request import NO_ROUTING
from .._values.text import did_you_mean, quoted
from .idle_settings import Idle


def find_problems(
    router: object,
    runtime: Runtime,
    registrations: Mapping[str, Registration],
    reports: Collection[PluginReport],
    idle: Iterable[Idle],
) -> list[Problem]:
    return [
        *plugin_problems(reports),
        *agent_problems(registrations, runtime.table),
        *stranded_subscribers(registrations),
        *dict.fromkeys(effect_problems(runtime.table)),
        *(Problem(kind="unknown_setting", message=message) for message, _ in idle),
        *problems_found_by(runtime.hooks.check, router),
    ]


def plugin_problems(reports: Iterable[PluginReport]) -> Iterator[Problem]:
    for report in reports:
        if report.error is not None:
            message = f"Plugin {quoted(report.name)} failed to load: {report.error}"
            yield Problem(kind="broken_plugin", message=message)


def problems_found_by(hooks: Iterable[Hook], router: object) -> Iterator[Problem]:
    for hook in hooks:
        try:
            answer = hook.call({"router": router})
            yield from checks.instances("What it returned", answer or (), Problem)
        except Exception as error:
            log_exception(router_log, f"{hook} raised", error, {})
            yield Problem(kind="broken_plugin", message=f"{hook} raised {describe(error, False)}")


def agent_problems(registrations: Mapping[str, Registration], table: Table) -> Iterator[Problem]:
    for name, registration in sorted(registrations.items()):
        if registration.is_broken:
            yield Problem(kind="failed_agent", message=registration.not_ready().message)
        definition = registration.definition
        emits_elsewhere = registration.agent.is_proxy and definition.node_id is not None  # a peer's
        for text, pattern in zip(definition.emits or (), registration.emits, strict=True):
            if emits_elsewhere or isinstance(text, TopicName):
                continue
            if not any(table.overlapping(pattern)):
                message = f"Agent {name!r} emits {text!r}, which no agent serves."
                yield Problem(kind="unserved_emit", message=message + table.hint(pattern))
        for key in registration.needs:
            if key not in registration.runtime.services:
                remedy = (
                    f" If each request brings it, give the router {name_of(key)}: per_request()."
                )
                yield Problem(kind="missing_service", message=missing(name, key) + remedy)
        for message in _dead_conditions(registration):
            yield Problem(kind="dead_condition", message=message)


def _dead_conditions(registration: Registration) -> Iterator[str]:
    """The conditional capabilities that can never answer."""
    seen = set()
    for binding in filter(lambda each: each.conditions, registration.bindings):
        capability = binding.capability
        lead = f"Agent {binding.agent!r} serves {capability.intent!r}"
        if (binding.pattern, binding.conditions) in seen:
            yield f"{lead} twice when {in_words(capability.when)}. Only the first is ever used."
        seen.add((binding.pattern, binding.conditions))
        if capability.forbid_extra and capability.input is not None:
            converter = registration.runtime.settings.converter
            try:
                schema = json_schema(capability.input, converter=converter, forbid_extra=True)
            except RegistrationError:  # a contract's type may have no JSON form
                continue
            keys = schema.get("properties", {})
            for key in dict.fromkeys(path.partition(".")[0] for path in capability.when):
                if schema.get("additionalProperties") is False and key not in keys:
                    hint = did_you_mean(key, keys)
                    yield f"{lead} on a condition about {key!r}, which its input forbids.{hint}"


def stranded_subscribers(registrations: Mapping[str, Registration]) -> Iterator[Problem]:
    """Those whose topic's senders, or else its other subscribers, have moved to another version."""
    emitted = {pattern for each in registrations.values() for pattern in each.emits}
    subscribed: dict[str, dict[str, set[str]]] = {}  # each topic's agents, with their versions
    for name, registration in sorted(registrations.items()):
        for binding in registration.bindings:
            if binding.capability.is_topic:
                topic, version = binding.pattern
                subscribed.setdefault(topic, {}).setdefault(name, set()).add(version)
    for topic, agents in subscribed.items():
        sent = {each.version for each in emitted if each.name == topic}
        live = sent or {max(set().union(*agents.values()), key=_numbers)}
        for name, versions in agents.items():
            if not any(covers(one, other) for one in live for other in versions):
                yield Problem(
                    kind="stranded_subscriber",
                    message=f"Agent {name!r} subscribes to '{topic}@{min(versions)}', but the "
                    f"others use '{topic}@{min(live)}'. Subscribe to that version too.",
                )


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]+", version)]


def effect_problems(table: Table) -> Iterator[Problem]:
    """The ties, races and fallbacks that a request with no options of its own would meet."""
    for candidates in _cases(table):
        plan = candidates.plan(NO_ROUTING)
        if plan.refusal is not None:
            is_race = plan.strategy is RoutingStrategy.PARALLEL
            yield Problem(kind="refused_race" if is_race else "tie", message=plan.refusal.message)
        for binding in plan.undeclared:
            yield Problem(kind="undeclared_effects", message=undeclared_in_words(binding))
        if plan.strategy is RoutingStrategy.FALLBACK:
            named = (plan.options.target_agent, *plan.options.fallback_agents)
            ranked = [each for each in candidates.regular if each.agent not in named]
            first = [] if plan.options.target_agent else ranked[:1]
            for at, _ in enumerate(first if plan.options.fallback_agents else ranked):
                if tie := first_tie(ranked[at:]):
                    yield Problem(kind="tie", message=tie_in_words(*tie))


def _cases(table: Table) -> Iterator[Candidates]:
    """Those for one intent under each pattern, and a payload for each condition or for none."""
    for pattern in sorted({*table.patterns(), *(each.pattern for each in table.policies.all)}):
        found = table.candidates(pattern.example())
        for met in dict.fromkeys([frozenset(), *(each.conditions for each in found.ranked)]):
            yield found if found.conditions is None else found.meeting(met)
