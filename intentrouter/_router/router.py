"""The router, as a host application meets it."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from cattrs import Converter

from .. import hookspecs
from .._agents.adapters import as_base_agent, definition_of, origin_of
from .._agents.base import BaseAgent
from .._agents.protocol import AnyAgent
from .._dispatch.listener import Listener
from .._dispatch.pipeline import route
from .._dispatch.request import Request
from .._dispatch.services import check_service, name_of
from .._dispatch.undoing import undo
from .._hooks.loading import PluginReport, Plugins
from .._hosting.checkpoints import CheckpointStore
from .._hosting.registry import Registry
from .._hosting.runtime import Runtime
from .._matching.conditions import NO_PAYLOAD
from .._matching.explain import Explanation, explain
from .._matching.plans import Policies
from .._matching.table import Table
from .._payloads import check_converter, default_converter
from .._values import checks
from .._values.contracts import Name
from .._values.enums import ContextScope, ErrorCode, ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.errors import (
    AgentInitializationError,
    ConfigError,
    ErrorInfo,
    LifecycleError,
    RegistrationError,
)
from .._values.intents import as_intent, policy_text
from .._values.mappings import EMPTY, read_only
from .._values.problem import Problem
from .._values.request import NO_ROUTING, IntentContext, RoutingOptions
from .._values.response import AgentResponse
from .._values.settings import Settings
from .._values.text import type_name
from .check import find_problems
from .config import Config, explicit_settings, parse_config, with_overrides
from .config_file import read_config
from .idle_settings import IdleSettings
from .sending import Sender, checked_services
from .stream import Stream

T = TypeVar("T")


class Router(Sender):
    """Matches intents to agents and calls them. Any number of threads may share one.

    A setting left as None comes from `config`, or else is its default: `max_depth=32`,
    `max_hops=1000`, `max_workers=256`, `undo_timeout=30`, `max_scope="full"`,
    `strict=True`, `debug=False`.

    `config` is a mapping in the shape of the TOML file. It loads no plugins by itself.
    """

    def __init__(
        self,
        agents: Iterable[AnyAgent] = (),
        *,
        plugins: Iterable[object] = (),
        routes: Mapping[Any, RoutingOptions] | None = None,
        config: Mapping[str, Any] | None = None,
        services: Mapping[Any, Any] | None = None,
        has_feature: Callable[[str, IntentContext], bool] | None = None,
        checkpoints: CheckpointStore | None = None,
        converter: Converter | None = None,
        node_id: str | None = None,
        environment: str | None = None,
        studio_id: str | None = None,
        max_depth: int | None = None,
        max_hops: int | None = None,
        max_workers: int | None = None,
        undo_timeout: float | None = None,
        max_scope: ContextScope | str | None = None,
        propagate: Iterable[type[BaseException]] = (),
        strict: bool | None = None,
        debug: bool | None = None,
    ) -> None:
        if isinstance(config, str | os.PathLike):
            raise TypeError("config takes a mapping. For a file, use Router.from_config(path).")
        self._config = config if isinstance(config, Config) else parse_config(config or {})
        plain = {key: value for key, value in self._config.router.items() if key != "plugins"}
        plain |= explicit_settings(
            node_id=node_id,
            environment=environment,
            studio_id=studio_id,
            max_depth=max_depth,
            max_hops=max_hops,
            max_workers=max_workers,
            undo_timeout=undo_timeout,
            max_scope=max_scope,
            strict=strict,
            debug=debug,
        )
        if has_feature is not None:
            checks.synchronous("has_feature", has_feature)
        if converter is not None:
            check_converter(converter)
        passing = checks.sequence("propagate", propagate, _exception_type)
        settings = Settings(has_feature, converter or default_converter(), passing, **plain)
        policies = dict(self._config.routes)
        for key, options in checks.instance("routes", routes or {}, Mapping).items():  # type: ignore[type-abstract]
            pattern = policy_text("Each key of routes", key)
            policies[pattern] = checks.instance(f"routes[{pattern!r}]", options, RoutingOptions)

        self._table = Table(Policies(policies), settings.converter)
        self._runtime = Runtime(
            settings, self._table, checked_services(services), self.register, undo
        )
        self._registry = Registry(self._runtime)
        self._plugins = Plugins(
            self, hookspecs, settings, self._config.plugins, self._runtime.use_hooks
        )
        self._idle = IdleSettings(self._config, self._runtime, self._registry, self._plugins)
        self._start_failure: ErrorInfo | None = None
        if checkpoints is not None:
            self.checkpoints = checkpoints
        with ExitStack() as on_failure:
            on_failure.callback(self._discard)
            for each in checks.sequence("agents", agents, lambda _, each: each):
                self.register(each)
            for each in checks.sequence("plugins", plugins, _plugin_object):
                self.add_plugin(each)
            on_failure.pop_all()

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Build a router from a TOML file, and load its plugins. Arguments beat the file."""
        config: Any = read_config(path)
        router = cls(config=config, **overrides)
        try:
            router.load_plugins()
        except BaseException:
            router._discard()
            raise
        return router

    def route(
        self,
        envelope: IntentEnvelope,
        *,
        services: Mapping[Any, Any] | None = None,
        listener: Listener | None = None,
    ) -> AgentResponse:
        """Route an envelope. Whatever an agent or a plugin does, the answer is a response.

        `services` win over the router's for this request. A `listener` takes its events.
        """
        if not isinstance(envelope, IntentEnvelope):
            raise TypeError(
                f"route() takes an IntentEnvelope, not {type_name(envelope)}. "
                "Build one with IntentEnvelope.create(), or call send(intent, payload)."
            )
        if listener is not None:
            checks.instance("listener", listener, Listener)
        if not self._registry.started and (failure := self._start_for_a_request()):
            return Request(self._runtime, envelope, EMPTY).refuse(failure)
        services = EMPTY if services is None else checked_services(services)
        return route(self._runtime, envelope, services, listener)

    def stream(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> Stream:
        """Route an envelope on another thread, inside a `with` block, and read its events."""
        checks.instance("envelope", envelope, IntentEnvelope)
        return Stream(lambda listener: self.route(envelope, services=services, listener=listener))

    def explain(
        self,
        intent: Name,
        *,
        payload: Any = NO_PAYLOAD,
        routing: RoutingOptions | None = None,
    ) -> Explanation:
        """Where the intent would go, and why. Runs nothing, and tests conditions on `payload`."""
        asked = checks.optional("routing", routing, RoutingOptions) or NO_ROUTING
        return explain(self._table, as_intent(intent), payload, asked)

    def check(self) -> list[Problem]:
        """The faults in the wiring. Starts nothing, so only a started router has FAILED agents."""
        registrations, reports = self._registry.registrations.copy(), list(self._plugins.reports)
        return find_problems(self, self._runtime, registrations, reports, self._idle.find())

    @property
    def agents(self) -> Mapping[str, BaseAgent]:
        """The agents that are registered at this moment, by name."""
        return self._registry.agents()

    def register(self, agent: AnyAgent, *, parent: AnyAgent | str | None = None) -> None:
        """Add an agent, and start it if the router has started. It stops when its parent does.

        It is safe while requests run, and so is `unregister`. An agent that needs the router
        itself gets it first, in its method `before_register(router)`.
        """
        adapted = as_base_agent(agent)
        name = adapted.definition.name
        table = self._config.agents.get(name, EMPTY)
        if not table.get("enabled", True):
            self._idle.note_disabled(name)
            return
        with self._registry.lock:
            if hasattr(agent, "before_register") and adapted._registered_as is None:
                agent.before_register(self)
                adapted = as_base_agent(agent)  # it may have changed its definition
            plugin = self._plugins.loading
            registration = self._registry.register(
                adapted,
                with_overrides(definition_of(agent, adapted), table),
                origin=origin_of(agent) + (f" (plugin {plugin})" if plugin else ""),
                parent=None if parent is None else _name_of(parent),
                config=table.get("config", EMPTY),
            )
            self._plugins.note_agent(registration.name)
            self._plugins.on_failure(self._registry.undo, registration)

    def unregister(
        self, name: str, *, reason: ShutdownReason | str = ShutdownReason.REQUESTED
    ) -> None:
        """Stop and remove an agent and its children, with no checkpoint. Calls get 30 seconds."""
        self._registry.unregister(checks.instance("name", name, str), ShutdownReason(reason))

    def add_plugin(self, obj: object, *, name: str | None = None) -> PluginReport:
        """Add a module or an instance with `@hookimpl` hooks. `name` picks its config table."""
        with self._registry.lock:
            self._registry.expect_open("add a plugin")
            return self._plugins.add(obj, checks.optional_name("name", name))

    def provide(self, key: Hashable, value: Any) -> None:
        """Add a service, as a plugin does in its set-up. No other may have that key."""
        check_service(key, value)
        with self._registry.lock:
            services = self._runtime.services
            if key in services:
                raise RegistrationError(
                    f"The router has a service {name_of(key)} already. Give it only once."
                )
            self._runtime.use_services({**services, key: value})
            self._plugins.on_failure(self._runtime.use_services, services)

    def add_default_route(self, intent: Name, options: RoutingOptions) -> None:
        """Give an intent or pattern a policy, as a plugin does. The host's `routes` beat it."""
        text = policy_text("intent", intent)
        checks.instance("options", options, RoutingOptions)
        with self._registry.lock:
            policies = self._table.policies
            self._table.use_policies(policies.with_default(text, options))
            self._plugins.on_failure(self._table.use_policies, policies)

    def find_plugin(self, cls: type[T]) -> T:
        """The first plugin of that class, such as one that the config made, or `PluginError`."""
        if not isinstance(cls, type):
            raise TypeError(f"find_plugin() takes a plugin's class, not {type_name(cls)}.")
        return self._plugins.find(cls)

    def load_plugins(
        self, only: Iterable[str] | None = None, exclude: Iterable[str] = ()
    ) -> list[PluginReport]:
        """Load installed plugins, each once: those in `only`, else the config's list, else all."""
        names = self._config.router.get("plugins") if only is None else only
        with self._registry.lock:
            self._registry.expect_open("load plugins")
            return self._plugins.load_installed(
                None if names is None else checks.instances("only", names, str),
                checks.instances("exclude", exclude, str),
            )

    def start(self) -> None:
        """Start the agents, in the order of registration. The first `route()` does it too."""
        try:
            self._registry.start(
                before=self._idle.check_plugin_tables, after=partial(self._idle.check_rest, self)
            )
        except (AgentInitializationError, ConfigError) as error:
            self._start_failure = ErrorInfo(ErrorCode.AGENT_NOT_READY, str(error), exception=error)
            self.close()
            raise

    def close(self, timeout: float = 30) -> None:
        """Refuse new requests, wait for those in flight, then stop the agents and plugins.

        An agent may call it from its handler. So may a signal handler, though it cannot then wait
        for the request that the signal interrupted. A closed router cannot start again.
        """
        self._registry.close(checks.seconds("timeout", timeout, zero=True), self._plugins.shut_down)

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def pause(self, name: str, timeout: float = 30) -> None:
        """Have an agent refuse new calls, wait for those in flight, and checkpoint it."""
        registration = self._registry.find(checks.instance("name", name, str))
        registration.pause(checks.seconds("timeout", timeout, zero=True))

    def resume(self, name: str) -> None:
        """Give a paused agent its checkpoint, and let it serve again."""
        self._registry.find(checks.instance("name", name, str)).resume()

    @property
    def checkpoints(self) -> CheckpointStore:
        """Where agents' states are kept. It can be replaced until the router starts."""
        return self._runtime.checkpoints

    @checkpoints.setter
    def checkpoints(self, store: CheckpointStore) -> None:
        if not isinstance(store, CheckpointStore):
            raise TypeError(
                f"checkpoints needs load, save and delete; {type_name(store)} lacks one."
            )
        if self._registry.begun:
            raise LifecycleError("Replace router.checkpoints before the router starts.")
        self._plugins.on_failure(self._runtime.use_checkpoints, self._runtime.checkpoints)
        self._runtime.use_checkpoints(store)

    @property
    def id(self) -> str:
        """What agents see as `context.router_id`."""
        return self._runtime.id

    @property
    def closed(self) -> bool:
        """True from the moment `close()` is called, while requests in flight may still run."""
        return self._registry.closed

    @property
    def node_id(self) -> str | None:
        """An agent with another `node_id` than this is remote."""
        return self._runtime.settings.node_id

    @property
    def converter(self) -> Converter:
        """The converter that builds this router's typed payloads."""
        return self._runtime.settings.converter

    @property
    def propagate(self) -> tuple[type[BaseException], ...]:
        """The exception types that pass through `route()`. A plugin must not catch them."""
        return self._runtime.settings.propagate

    @property
    def plugin_config(self) -> Mapping[str, Mapping[str, Any]]:
        """The `[plugins]` tables by name. It tells an empty table from none."""
        return read_only(self._config.plugins)

    @property
    def base_dir(self) -> Path:
        """The config file's folder, or the current one. Plugins resolve paths against it."""
        return Path(self._config.base_dir or os.getcwd())

    def __repr__(self) -> str:
        return f"<Router with {len(self._registry.registrations)} agents>"

    def _start_for_a_request(self) -> ErrorInfo | None:
        if not self._registry.closed:
            with suppress(LifecycleError, ConfigError):  # the router is then closed, and says so
                self.start()
        return self._start_failure

    def _discard(self) -> None:
        """Give up a half-built router, leaving its agents free for the next try."""
        for registration in list(self._registry.registrations.values()):
            self._registry.undo(registration)
        self.close()


def _exception_type(what: str, value: object) -> type[BaseException]:
    if not (isinstance(value, type) and issubclass(value, BaseException)):
        raise TypeError(f"{what} must be an exception class, not {type_name(value)}.")
    return value


def _plugin_object(what: str, value: object) -> object:
    if isinstance(value, str):
        raise TypeError(f"{what} is a name. Load it with router.load_plugins([{value!r}]).")
    return value


def _name_of(parent: AnyAgent | str) -> str:
    return parent if isinstance(parent, str) else as_base_agent(parent).definition.name
