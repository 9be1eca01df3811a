"""Reading `[plugins.transactions]`."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from intentrouter import ConfigError, PluginError, Router
from intentrouter.plugin_kit import check_type, read_table

_CLASSES = {"django": "DjangoTransactions", "sqlalchemy": "SQLAlchemyTransactions"}


def configured(router: Router, config: Mapping[str, Any]) -> Iterator[object]:
    """Less the kind that the host has given itself: it beats the file."""
    for kind, table in read_table("[plugins.transactions]", config, _CLASSES).items():
        where = f"[plugins.transactions.{kind}]"
        try:
            cls = getattr(import_module(__package__), _CLASSES[kind])
            keys = inspect.signature(cls).parameters
            required = [key for key in keys if keys[key].default is inspect.Parameter.empty]
            settings = read_table(where, table, keys, required=required)
            if _has(router, cls):
                continue
            if "sessionmaker" in settings:
                settings["sessionmaker"] = _imported(settings["sessionmaker"], router)
            yield cls(**settings)
        except (ImportError, TypeError, ValueError) as error:
            raise ConfigError(f"In {where}: {error}") from error


def _has(router: Router, cls: type) -> bool:
    try:
        router.find_plugin(cls)
    except PluginError:
        return False
    return True


def _imported(name: object, router: Router) -> Any:
    if (folder := str(router.base_dir)) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(check_type("sessionmaker", name, str))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f'Cannot import {name!r}: {error}. Write it as "module:name".') from error
