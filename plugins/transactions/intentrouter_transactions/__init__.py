"""Runs agents in Django's or SQLAlchemy's database transactions."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl

_EXTRAS = {"DjangoTransactions": "django", "SQLAlchemyTransactions": "sqlalchemy"}

if TYPE_CHECKING:
    from ._django import DjangoTransactions
    from ._sqlalchemy import SQLAlchemyTransactions
else:

    def __getattr__(name):
        # A host has one of the two libraries, and an idle plugin needs neither.
        if name not in _EXTRAS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        extra = _EXTRAS[name]
        if find_spec(extra) is None:
            raise ImportError(f"{name} needs {extra}. Install intentrouter-transactions[{extra}].")
        return getattr(import_module(f"._{extra}", __name__), name)


__all__ = ["DjangoTransactions", "SQLAlchemyTransactions"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if config:
        from ._config import configured

        for plugin in configured(router, config):
            router.add_plugin(plugin)
