"""Settings that apply to nothing. Each is a message, and whether it is surely a mistake."""

from collections.abc import Collection, Iterator

from .._matching.table import Table
from .._values.intents import likely_meant
from .._values.slips import one_slip
from .._values.text import did_you_mean, quoted
from .config import Config

Idle = tuple[str, bool]


def unloaded_plugins(config: Config, plugins: Collection[str]) -> Iterator[Idle]:
    for name in dict.fromkeys([*config.plugins, *config.router.get("plugins", ())]):
        if name not in plugins:
            remedy = (
                " Remove its settings, or have it installed and loaded by name before the router "
                "starts: with Router.from_config or load_plugins(), and in any [router] plugins."
            )
            hint = did_you_mean(name, plugins) if one_slip(name, plugins) else remedy
            message = f"The plugin {quoted(name)} is configured, but not loaded.{hint}"
            yield message, name in config.plugins


def unknown_agents(config: Config, agents: Collection[str]) -> Iterator[Idle]:
    """One that is near no name may be for an agent that is registered later."""
    for name in config.agents:
        if name not in agents:
            message = f"[agents] has {quoted(name)}, which is no agent.{did_you_mean(name, agents)}"
            yield message, one_slip(name, agents) is not None


def idle_policies(table: Table, agents: Collection[str]) -> Iterator[Idle]:
    for text, pattern, options in table.policies.all:
        serving = {binding.agent for binding in table.overlapping(pattern)}
        idle = f"The route {text!r} matches nothing that is served."
        if meant := likely_meant(pattern, table.patterns()):
            yield f"{idle} Did you mean {meant!r}?", True
        elif not serving:
            yield idle + table.hint(pattern), False
        for name in filter(None, (options.target_agent, *options.fallback_agents)):
            if serving and name not in serving:
                hint = did_you_mean(name, serving)
                is_slip = name not in agents and one_slip(name, serving) is not None
                yield f"The route {text!r} names {name!r}, which does not serve it.{hint}", is_slip
