"""`intentrouter agents`."""

from typing import Any

import click

from ..._dispatch.services import name_of
from ..._hosting.registration import Registration
from ..._values.conditions import in_words
from ...wire import to_dict
from ..routers import RouterSource
from ..terminal import Output, json_option


@click.command()
@json_option
@click.pass_obj
def agents(get_router: RouterSource, as_json: bool) -> None:
    """List the agents, what they serve and where they come from.

    --json prints [{name, version, description, serves, effects, emits, nodePriority, plugin,
    origin}]. An agent also has the "services" that it needs, and "capabilities" in the wire format
    if it has conditions, examples or topics.
    """
    out = Output()
    router = get_router()
    plugins = {name: each.name for each in router._plugins.reports for name in each.agents}
    registrations = sorted(router._registry.registrations.items())
    entries = [_entry(registration, plugins.get(name)) for name, registration in registrations]
    if as_json:
        out.json(to_dict(entries))
    elif entries:
        rows = [
            (name, _serves(registration), _effects(registration), _source(entry))
            for (name, registration), entry in zip(registrations, entries, strict=True)
        ]
        out.table(["Agent", "Serves", "Effects", "From"], rows)
    else:
        out.paragraph(
            "There are no agents. Install a plugin, write one with 'intentrouter new NAME', "
            "or name your application's router with --app."
        )


def _entry(registration: Registration, plugin: str | None) -> dict[str, Any]:
    definition = registration.definition
    detailed = [
        each for each in definition.capabilities if each.when or each.examples or each.is_topic
    ]
    return {
        "name": definition.name,
        "version": definition.version,
        "description": definition.description,
        "serves": [each.intent for each in definition.capabilities],
        **({"capabilities": definition.capabilities} if detailed else {}),
        "effects": _effects(registration),
        "emits": definition.emits,
        **({"services": list(map(name_of, registration.needs))} if registration.needs else {}),
        "nodePriority": definition.node_priority,
        "plugin": plugin,
        "origin": registration.origin.removesuffix(f" (plugin {plugin})"),
    }


def _serves(registration: Registration) -> list[str]:
    return [
        each.intent
        + (" (topic)" if each.is_topic else "")
        + (f" when {in_words(each.when)}" if each.when else "")
        for each in registration.definition.capabilities
    ]


def _effects(registration: Registration) -> list[str]:
    return [str(each.effects) for each in registration.bindings]


def _source(entry: dict[str, Any]) -> str:
    return f"plugin {entry['plugin']}" if entry["plugin"] else str(entry["origin"])
