"""Finding faults in a router's wiring, without running anything."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from .._hooks.calling import Hook
from .._hooks.loading import PluginReport
from .._hosting.registration import Registration
from .._hosting.runtime import Runtime
from .._logs import describe, log_exception, router_log
from .._matching.table import Table
from .._payloads import json_schema
from .._values import checks
from .._values.conditions import in_words
from .._values.intents import ANY, Pattern
from .._values.problem import Problem
from .._values.text import did_you_mean, quoted
from .config import Config, unknown_agents


def find_problems(
    router: object,
    runtime: Runtime,
    config: Config,
    registrations: Mapping[str, Registration],
    reports: Collection[PluginReport],
    disabled: Collection[str],
) -> list[Problem]:
    agents, plugins = {*registrations, *disabled}, {report.name for report in reports}
    return [
        *plugin_problems(reports),
        *agent_problems(registrations, runtime.table),
        *setting_problems(config, runtime.table, agents, plugins),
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
        for text, pattern in zip(
            registration.definition.emits or (), registration.emits, strict=True
        ):
            if not any(table.overlapping(pattern)):
                message = f"Agent {name!r} emits {text!r}, which no agent serves."
                yield Problem(kind="unserved_emit", message=message + _hint(table, pattern))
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
            schema = json_schema(capability.input, converter=converter, forbid_extra=True)
            keys = schema.get("properties", {})
            for key in dict.fromkeys(path.partition(".")[0] for path in capability.when):
                if schema.get("additionalProperties") is False and key not in keys:
                    hint = did_you_mean(key, keys)
                    yield f"{lead} on a condition about {key!r}, which its input forbids.{hint}"


def setting_problems(
    config: Config, table: Table, agents: Collection[str], plugins: Collection[str]
) -> Iterator[Problem]:
    for message in _idle_settings(config, table, agents, plugins):
        yield Problem(kind="unknown_setting", message=message)


def _idle_settings(
    config: Config, table: Table, agents: Collection[str], plugins: Collection[str]
) -> Iterator[str]:
    yield from unknown_agents(config, agents)
    for name in dict.fromkeys([*config.plugins, *config.router.get("plugins", ())]):
        if name not in plugins:
            hint = did_you_mean(name, plugins)
            yield f"The plugin {quoted(name)} is configured, but not loaded.{hint}"
    for text, pattern, options in table.policies.all:
        serving = {binding.agent for binding in table.overlapping(pattern)}
        if not serving:
            yield f"The route {text!r} matches nothing that is served.{_hint(table, pattern)}"
            continue
        for name in filter(None, (options.target_agent, *options.fallback_agents)):
            if name not in serving:
                hint = did_you_mean(name, serving)
                yield f"The route {text!r} names {name!r}, which does not serve it.{hint}"


def _hint(table: Table, pattern: Pattern) -> str:
    others = sorted(
        {binding.capability.intent for binding in table.overlapping(Pattern(pattern.name, ANY))}
    )
    close = others or table.misspelling_of(pattern.name)
    return f" Did you mean {close[0]!r}?" if close else ""
