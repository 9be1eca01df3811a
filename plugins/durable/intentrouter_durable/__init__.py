"""intentrouter requests that run once, survive a crash, and wait for a person."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl

from ._errors import DurableError

if TYPE_CHECKING:
    from ._durable import Durable
    from ._storage.records import Question
else:

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import a database's driver.
        if name in ("Durable", "Question"):
            return getattr(import_module("._durable", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Durable", "DurableError", "Question"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "durable" in router.plugin_config:
        from ._config import add_configured

        add_configured(router, config)
