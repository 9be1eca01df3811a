"""Finding plugins, and loading each whole or not at all.

Entry points are loaded one by one, since pluggy's loader stops at the first broken one, follows
directory order and drops a second of the same name.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import pluggy

from .._logs import describe, log_exception, router_log
from .._values.errors import IntentRouterError, PluginError
from .._values.mappings import EMPTY
from .._values.settings import Settings
from .._values.text import did_you_mean, printable, quoted, type_name
from .calling import Hook, Hooks, notify
from .rules import PROJECT, check_hooks, keywords

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class PluginReport:
    """How loading one plugin went. `error` is None if it loaded."""

    name: str
    distribution: str | None = None
    version: str | None = None
    agents: tuple[str, ...] = ()
    error: str | None = None


class _Loading:
    """One plugin on its way in: its agents so far, and how to take everything back."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.agents: list[str] = []
        self.undo = ExitStack()


class Plugins:
    """`specs` declares the hooks, and `publish` is given them all whenever they change."""

    def __init__(
        self,
        router: Any,
        specs: ModuleType,
        settings: Settings,
        tables: Mapping[str, Mapping[str, Any]],
        publish: Callable[[Hooks], None],
    ) -> None:
        self._router = router
        self._specs = specs
        self._settings = settings
        self._tables = tables
        self._publish = publish
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(specs)
        self._hooks: dict[pluggy.HookImpl, Hook] = {}  # in calling order
        self._loading: list[_Loading] = []  # a plugin's set-up may add another
        self._installed: dict[tuple[str, str | None], PluginReport] = {}
        self.reports: list[PluginReport] = []

    @property
    def loading(self) -> str | None:
        return self._loading[0].name if self._loading else None

    @property
    def names(self) -> set[str]:
        """Of all that were asked to load, those that failed too."""
        loaded = {name for name, _ in self._manager.list_name_plugin()}
        return loaded | {report.name for report in self.reports}

    def note_agent(self, name: str) -> None:
        if self._loading:
            self._loading[0].agents.append(name)

    def on_failure(self, undo: Callable[..., object], *args: object) -> None:
        """Have a change taken back if a plugin is making it, and then fails to load."""
        if self._loading:
            self._loading[-1].undo.callback(undo, *args)

    def add(self, plugin: object, name: str | None) -> PluginReport:
        if inspect.isclass(plugin):
            raise TypeError(f"{plugin.__name__} is a class. Add an instance: {plugin.__name__}().")
        return self._load(PluginReport(name=name or self._free_name(plugin)), lambda: plugin)

    def shut_down(self) -> None:
        """Tell the plugins, once. No hook is called after that."""
        hooks, self._hooks = Hooks(list(self._hooks.values())), {}
        self._publish(Hooks())
        notify(hooks.shutdown, {"router": self._router})

    def find(self, type_: type[T]) -> T:
        for _, plugin in self._manager.list_name_plugin():
            if isinstance(plugin, type_):
                return plugin
        raise PluginError(
            f"This router has no {type_.__name__} plugin. Add one with Router(plugins=[...]), "
            "or give its table in the config."
        )

    def load_installed(
        self, only: Collection[str] | None, exclude: Collection[str]
    ) -> list[PluginReport]:
        points = installed()
        for name in only or ():
            if name not in (names := {point.name for point in points}):
                hint = did_you_mean(name, names) or " Install the package that provides it."
                raise PluginError(f"No plugin named {quoted(name)} is installed.{hint}")
        return [
            self._load_entry_point(point)
            for point in points
            if (only is None or point.name in only) and point.name not in exclude
        ]

    def _load_entry_point(self, point: "EntryPoint") -> PluginReport:
        key = (point.name, point.dist.name if point.dist else None)
        if key not in self._installed:
            version = point.dist.version if point.dist else None
            report = PluginReport(name=point.name, distribution=key[1], version=version)
            self._installed[key] = self._load(report, point.load)
        return self._installed[key]

    def _load(self, report: PluginReport, get_plugin: Callable[[], object]) -> PluginReport:
        loading = _Loading(report.name)
        nested = bool(self._loading)
        self._loading.append(loading)
        try:
            with loading.undo:
                plugin = get_plugin()
                if (name := self._manager.get_name(plugin)) is not None:
                    return next((each for each in self.reports if each.name == name), report)
                self._install(plugin, loading)
                undo = loading.undo.pop_all()
        except (Exception, SystemExit) as error:  # a module may call sys.exit() as it is imported
            if nested:
                raise
            return self._failed(report, error)
        finally:
            self._loading.pop()
        if nested:  # it is part of the outer plugin, and goes if that one fails
            undo.callback(self._shut_down, report.name)
            self._loading[-1].undo.push(undo)
        else:
            report = attrs.evolve(report, agents=tuple(loading.agents))
            self.reports.append(report)
        return report

    def _install(self, plugin: object, loading: _Loading) -> None:
        name, undo, router = loading.name, loading.undo, self._router
        if self._manager.has_plugin(name):
            owner = next((each.distribution for each in self.reports if each.name == name), None)
            raise PluginError(f"Its name is taken by {owner or 'another plugin'}. Keep only one.")
        check_hooks(self._manager, plugin, self._specs.__all__)
        undo.callback(self._remove, name)
        self._manager.register(plugin, name)
        self._refresh()
        arguments = {"router": router, "config": self._tables.get(name, EMPTY)}
        for hook in self._own_hooks(name, "intentrouter_agents"):
            for agent in _agents_from(hook.call(arguments)):
                router.register(agent)
        for hook in self._own_hooks(name, "intentrouter_setup"):
            hook.call(arguments)

    def _failed(self, report: PluginReport, error: BaseException) -> PluginReport:
        ours = isinstance(error, IntentRouterError | pluggy.PluginValidationError)
        reason = printable(" ".join(str(error).split())) if ours else describe(error, True)
        message = f"Plugin {quoted(report.name)} failed to load: {reason}"
        if self._settings.strict:
            raise PluginError(message) from error
        log_exception(router_log, message, error, {})
        report = attrs.evolve(report, error=reason)
        self.reports.append(report)
        return report

    def _remove(self, name: str) -> None:
        if self._manager.has_plugin(name):
            self._manager.unregister(name=name)
        self._refresh()

    def _shut_down(self, name: str) -> None:
        hooks = self._own_hooks(name, "intentrouter_shutdown")
        notify(hooks, {"router": self._router})

    def _refresh(self) -> None:
        # Those already built are kept, since a signature is slow to work out.
        self._hooks = {
            each: self._hooks.get(each) or self._as_hook(name, each)
            for name in self._specs.__all__
            for each in reversed(getattr(self._manager.hook, name).get_hookimpls())
        }
        self._publish(Hooks(list(self._hooks.values())))

    def _as_hook(self, name: str, given: pluggy.HookImpl) -> Hook:
        return Hook(name, given, keywords(getattr(self._specs, name), given), self._settings)

    def _own_hooks(self, plugin: str, name: str) -> list[Hook]:
        return [hook for hook in self._hooks.values() if (hook.plugin, hook.name) == (plugin, name)]

    def _free_name(self, plugin: object) -> str:
        name = stem = plugin.__name__ if inspect.ismodule(plugin) else type_name(plugin)
        count = 1
        while self._manager.has_plugin(name):
            count += 1
            name = f"{stem}-{count}"
        return name


def installed() -> list["EntryPoint"]:
    """Every entry point, in an order that does not depend on how they were installed."""
    from importlib.metadata import entry_points  # slow to import, and many hosts never need it

    points = entry_points(group=PROJECT)
    return sorted(points, key=lambda point: (point.name, point.dist.name if point.dist else ""))


def _agents_from(answer: Any) -> list[Any]:
    if answer is not None and not isinstance(answer, Iterable):
        raise PluginError(f"intentrouter_agents must return a list, not {type_name(answer)}.")
    return list(answer or ())
