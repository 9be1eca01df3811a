"""What makes an object a sound plugin, beyond the signatures that pluggy checks."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import pluggy

from .._values import checks
from .._values.errors import PluginError
from .._values.text import did_you_mean

PROJECT = "intentrouter"
_WRAPPABLE = ("intentrouter_route", "intentrouter_handle")
_LISTING = ("intentrouter_agents", "intentrouter_check")

hookimpl = pluggy.HookimplMarker(PROJECT)


def check_hooks(manager: pluggy.PluginManager, plugin: object, names: Collection[str]) -> None:
    """Refuse a plugin with a hook that would silently never run."""
    if inspect.isclass(plugin):
        raise PluginError(f"{plugin.__name__} is a class. Give an instance of it, or a module.")
    found = False
    for attribute in dir(plugin):
        options = manager.parse_hookimpl_opts(plugin, attribute)
        if options is None:
            if attribute.startswith(f"{PROJECT}_") and callable(getattr(plugin, attribute)):
                raise PluginError(f"{attribute} is not marked. Put @hookimpl on it.")
            continue
        found = True
        name = options.get("specname") or attribute
        if name not in names and not options.get("optionalhook"):
            raise PluginError(f"There is no hook {name}.{did_you_mean(name, names)}")
        function = checks.synchronous(attribute, getattr(plugin, attribute))
        if options.get("hookwrapper"):
            raise PluginError(f"{name} uses hookwrapper=True. Use wrapper=True.")
        if options.get("wrapper"):
            if name not in _WRAPPABLE:
                raise PluginError(f"{name} cannot be a wrapper. Drop wrapper=True.")
        elif inspect.isgeneratorfunction(function) and name not in _LISTING:
            raise PluginError(f"{name} yields. To wrap, mark it @hookimpl(wrapper=True).")
    if not found:
        raise PluginError("It implements no hook. Mark one with @hookimpl.")


def keywords(spec: Callable[..., Any], implementation: pluggy.HookImpl) -> tuple[str, ...]:
    """The hook's arguments that the function takes with a default, or by keyword only."""
    hook, offered = spec.__name__, inspect.signature(spec).parameters
    wanted = []
    for name, parameter in inspect.signature(implementation.function).parameters.items():
        if name in offered and name not in implementation.argnames:
            wanted.append(name)
        elif parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
            raise PluginError(f"{hook} has no argument {name!r}.{did_you_mean(name, offered)}")
    return tuple(wanted)
