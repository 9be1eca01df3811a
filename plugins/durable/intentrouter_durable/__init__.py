"""intentrouter requests that run once, survive a crash, and wait for people, times and signals."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import import_on_use

from ._errors import DurableError

if TYPE_CHECKING:
    from ._async import AsyncDurable
    from ._durable import Durable
    from ._reports import AttemptReport, RequestReport, RequestSummary, StepReport, WaitReport
    from ._storage.records import Question
    from ._waiting import ask, sleep, start, wait_for
else:
    __getattr__ = import_on_use(
        __name__,
        {
            "._async": ["AsyncDurable"],
            "._durable": ["Durable"],
            "._reports": [
                "AttemptReport",
                "RequestReport",
                "RequestSummary",
                "StepReport",
                "WaitReport",
            ],
            "._storage.records": ["Question"],
            "._waiting": ["ask", "sleep", "start", "wait_for"],
        },
    )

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
