"""Settings that apply to nothing: finding them, and refusing to start with a mistake among them."""

from collections.abc import Collection, Iterable, Iterator

from .._current import outside_any_attempt
from .._hooks.loading import Plugins
from .._hosting.registry import Registry
from .._hosting.runtime import Runtime
from .._logs import describe, log_exception, router_log
from .._matching.table import Table
from .._values.errors import ConfigError
from .._values.intents import likely_meant
from .._values.slips import one_slip
from .._values.text import did_you_mean, quoted
from .config import Config

Idle = tuple[str, bool]  # a message, and whether it is surely a mistake


class IdleSettings:
    def __init__(
        self, config: Config, runtime: Runtime, registry: Registry, plugins: Plugins
    ) -> None:
        self._config = config
        self._runtime = runtime
        self._registry = registry
        self._plugins = plugins
        self._disabled: set[str] = set()

    def note_disabled(self, agent: str) -> None:
        """It is never registered, yet its settings are no mistake."""
        self._disabled.add(agent)

    def find(self) -> list[Idle]:
        return [*_unloaded_plugins(self._config, self._plugins.names), *self._agents_and_routes()]

    def check_plugin_tables(self) -> None:
        """Before the agents start."""
        self._refuse(_unloaded_plugins(self._config, self._plugins.names))

    def check_rest(self, router: object) -> None:
        """After they have started, since an `on_start` may register the agents that these are for.

        Plugins check their own settings, in their `started` hooks.
        """
        self._refuse(self._agents_and_routes())
        for hook in self._runtime.hooks.started:
            try:
                outside_any_attempt(hook.call, {"router": router})
            except ConfigError as error:
                self._refuse([(str(error), True)])
            except Exception as error:
                log_exception(router_log, f"{hook} raised", error, {})
                if (settings := self._runtime.settings).strict:  # callers get to see this text
                    raise ConfigError(f"{hook} raised {describe(error, settings.debug)}") from error

    def _agents_and_routes(self) -> list[Idle]:
        agents, table = {*self._registry.agents(), *self._disabled}, self._runtime.table
        return [*_unknown_agents(self._config, agents), *_idle_policies(table, agents)]

    def _refuse(self, idle: Iterable[Idle]) -> None:
        for message, is_mistake in idle:
            if is_mistake and self._runtime.settings.strict:
                raise ConfigError(message)
            router_log.warning("%s", message)


def _unloaded_plugins(config: Config, plugins: Collection[str]) -> Iterator[Idle]:
    for name in dict.fromkeys([*config.plugins, *config.router.get("plugins", ())]):
        if name not in plugins:
            remedy = (
                " Remove its settings, or have it installed and loaded by name before the router "
                "starts: with Router.from_config or load_plugins(), and in any [router] plugins."
            )
            hint = did_you_mean(name, plugins) if one_slip(name, plugins) else remedy
            message = f"The plugin {quoted(name)} is configured, but not loaded.{hint}"
            yield message, name in config.plugins


def _unknown_agents(config: Config, agents: Collection[str]) -> Iterator[Idle]:
    """One that is near no name may be for an agent that is registered later."""
    for name in config.agents:
        if name not in agents:
            message = f"[agents] has {quoted(name)}, which is no agent.{did_you_mean(name, agents)}"
            yield message, one_slip(name, agents) is not None


def _idle_policies(table: Table, agents: Collection[str]) -> Iterator[Idle]:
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
