"""Reading `[plugins.resilience]`."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from intentrouter import ConfigError, Router
from intentrouter.plugin_kit import read_table

from ._policy import Policy

_CLASSES = {
    "retry": "Retry",
    "circuit_breaker": "CircuitBreaker",
    "rate_limit": "RateLimit",
    "token_budget": "TokenBudget",
}


def configured_policies(router: Router, config: Mapping[str, Any]) -> list[Policy]:
    """All of them or none, less those that the host has given itself: it beats the file."""
    policies: list[Policy] = []
    for kind, tables in read_table("[plugins.resilience]", config, _CLASSES).items():
        where = f"[[plugins.resilience.{kind}]]"
        cls = getattr(import_module(__package__), _CLASSES[kind])
        for table in tables if isinstance(tables, list | tuple) else [tables]:
            policy = _build(cls, where, table, router)
            if any(policy._repeats(earlier) for earlier in policies):
                raise ConfigError(f"{where} has {policy!r} twice. Keep one.")
            policies.append(policy)
    return [each for each in policies if not each._is_repeated_in(router)]


def _build(cls: type[Policy], where: str, table: object, router: Router) -> Policy:
    keys = inspect.signature(cls).parameters
    required = [key for key in keys if keys[key].default is inspect.Parameter.empty]
    settings = read_table(where, table, keys, required=required)
    try:
        if isinstance(on := settings.get("on"), list | tuple | str):
            names = [on] if isinstance(on, str) else on
            settings["on"] = [_imported(name, router) for name in names]
        if isinstance(per := settings.get("per"), str) and ":" in per:
            settings["per"] = _imported(per, router)
        return cls(**settings)
    except (TypeError, ValueError, ConfigError) as error:
        raise ConfigError(f"In {where}: {error}") from None


def _imported(name: object, router: Router) -> Any:
    """What `module:name` stands for. A bare name is a built-in, such as `ConnectionError`."""
    if not isinstance(name, str):
        return name
    if (folder := str(router.base_dir)) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name if "." in name or ":" in name else f"builtins:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f'Cannot import {name!r}: {error}. Write it as "module:name".') from None
