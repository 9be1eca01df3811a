"""intentrouter requests that run once, survive a crash, and wait for people, times and signals."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl

from ._errors import DurableError

if TYPE_CHECKING:
    from ._async import AsyncDurable
    from ._durable import Durable
    from ._reports import AttemptReport, RequestReport, RequestSummary, StepReport, WaitReport
    from ._storage.records import Question
    from ._waiting import ask, sleep, start, wait_for
else:
    _HOMES = {
        "._async": ["AsyncDurable"],
        "._durable": ["Durable", "Question"],
        "._reports": [
            "AttemptReport",
            "RequestReport",
            "RequestSummary",
            "StepReport",
            "WaitReport",
        ],
        "._waiting": ["ask", "sleep", "start", "wait_for"],
    }

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import a database's driver.
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AsyncDurable",
    "AttemptReport",
    "Durable",
    "DurableError",
    "Question",
    "RequestReport",
    "RequestSummary",
    "StepReport",
    "WaitReport",
    "ask",
    "sleep",
    "start",
    "wait_for",
]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "durable" in router.plugin_config:
        from ._config import add_configured

        add_configured(router, config)
