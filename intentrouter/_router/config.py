"""Checking a router's configuration."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import attrs

from .._values import checks
from .._values.definition import AgentDefinition
from .._values.enums import ContextScope, Effects
from .._values.errors import ConfigError
from .._values.intents import Pattern
from .._values.mappings import read_only
from .._values.request import RoutingOptions
from .._values.slips import one_slip
from .._values.text import did_you_mean, fold_key, quoted, type_name

Check = Callable[[str, Any], Any]
Tables = Mapping[str, Mapping[str, Any]]


def _text(what: str, value: object) -> str:
    return checks.instance(what, value, str)


def _flag(what: str, value: object) -> bool:
    return checks.instance(what, value, bool)


def _count(least: int) -> Check:
    return lambda what, value: min(checks.integer(what, value, least), sys.maxsize)


def _scope(what: str, value: object) -> ContextScope:
    return ContextScope(_text(what, value))


_ROUTER_KEYS: dict[str, Check] = {
    "node_id": _text,
    "environment": _text,
    "studio_id": _text,
    "max_depth": _count(0),
    "max_hops": _count(1),
    "max_workers": _count(1),
    "undo_timeout": checks.seconds,
    "max_scope": _scope,
    "strict": _flag,
    "debug": _flag,
    "plugins": lambda what, value: checks.instances(what, value, str),
}
_AGENT_KEYS: dict[str, Check] = {
    "enabled": _flag,
    "effects": lambda what, value: Effects(_text(what, value)),
    "node_priority": checks.integer,
    "timeout": checks.seconds,
    "max_concurrency": _count(1),
    "context_scope": _scope,
    "config": checks.mapping,
}
_ROUTE_KEYS = [field.name for field in attrs.fields(RoutingOptions) if field.name != "undo"]


class Config(NamedTuple):
    router: Mapping[str, Any]
    routes: Mapping[str, RoutingOptions]
    agents: Tables
    plugins: Tables
    base_dir: str | None = None


def explicit_settings(**given: object) -> dict[str, Any]:
    """The constructor's settings that were given, checked as those in a file are."""
    return {key: _ROUTER_KEYS[key](key, value) for key, value in given.items() if value is not None}


def with_overrides(definition: AgentDefinition, table: Mapping[str, Any]) -> AgentDefinition:
    """The definition as an `[agents.<name>]` table changes it."""
    changes = {key: value for key, value in table.items() if key not in ("enabled", "config")}
    if effects := changes.pop("effects", None):
        capabilities = definition.capabilities
        changes["capabilities"] = [attrs.evolve(each, effects=effects) for each in capabilities]
    return attrs.evolve(definition, **changes) if changes else definition


def parse_config(data: object) -> Config:
    sections = read_table("the configuration", data, ("router", "routes", "agents", "plugins"))

    def tables(section: str) -> Iterator[tuple[str, str, object]]:
        for name, table in _table(f"[{section}]", sections.get(section, {})).items():
            yield name, f"[{section}.{name if name.isidentifier() else quoted(name)}]", table

    return Config(
        router=_checked("[router]", sections.get("router", {}), _ROUTER_KEYS),
        routes={name: _route(where, name, each) for name, where, each in tables("routes")},
        agents={name: _agent(where, name, each) for name, where, each in tables("agents")},
        plugins={name: read_only(_table(where, each)) for name, where, each in tables("plugins")},
    )


def _route(where: str, pattern: str, options: object) -> RoutingOptions:
    with _located(where):
        Pattern.parse(pattern)
        if isinstance(options, RoutingOptions):
            return options
        for key, value in _table(where, options).items():
            if isinstance(value, Mapping):  # TOML reads [routes.a.b] as a table inside [routes.a]
                raise ValueError(f'put the pattern in quotes: [routes."{pattern}.{key}"].')
        return RoutingOptions(**read_table(where, options, _ROUTE_KEYS))


def _agent(where: str, name: str, table: object) -> Mapping[str, Any]:
    for key, value in _table(where, table).items():
        is_nested = isinstance(value, Mapping) and not one_slip(key, _AGENT_KEYS)
        if is_nested and key not in _AGENT_KEYS:  # TOML reads [agents.a.b] as a table in [agents.a]
            whole = quoted(f"{name}.{key}").strip("'")
            raise ConfigError(f'In {where}: put a name with a dot in quotes: [agents."{whole}"].')
    return _checked(where, table, _AGENT_KEYS)


def _checked(where: str, table: object, keys: Mapping[str, Check]) -> Mapping[str, Any]:
    given = read_table(where, table, keys)
    with _located(where):
        return read_only({key: keys[key](key, value) for key, value in given.items()})


def read_table(
    where: str, table: object, keys: Collection[str], *, required: Collection[str] = ()
) -> dict[str, Any]:
    """The table under the keys' own spellings, which are read in any case.

    Raises `ConfigError` for an unknown, repeated or missing key. `where` names the table.
    """
    spellings = {fold_key(key): key for key in keys}
    known: dict[str, Any] = {}
    for written, value in _table(where, table).items():
        key = spellings.get(fold_key(written))
        if key is None:
            hint = did_you_mean(written, keys)
            raise ConfigError(f"Unknown key {quoted(written)} in {where}.{hint}")
        if key in known:
            raise ConfigError(f"{key!r} is given twice in {where}. Keep one.")
        known[key] = value
    for key in required:
        if key not in known:
            raise ConfigError(f"{where} needs the key {key!r}.")
    return known


def _table(where: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{where} must be a table, not {type_name(value)}.")
    with _located(where):
        return checks.mapping("the table", value)


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ConfigError(f"In {where}: {error}") from None
