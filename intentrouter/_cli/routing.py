"""The options that stand for a request's `RoutingOptions`."""

import re
from collections.abc import Callable
from typing import Any

import click

from .._values.enums import RoutingStrategy
from .._values.intents import IntentRef
from .._values.request import RoutingOptions

_FLAGS = {
    "strategy": "--strategy",
    "target_agent": "--target-agent",
    "fallback_agents": "--fallback-agent",
    "timeout": "--timeout",
    "deadline": "--deadline",
    "max_hops": "--max-hops",
}
_FIELD = re.compile(r"(?<!\S)(target_agent|fallback_agents|timeout|deadline|max_hops)\b")


def routing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options. The command takes them as keywords, and passes them to `read_request`."""

    def option(field: str, metavar: str, help: str, **more: Any) -> Any:
        return click.option(_FLAGS[field], field, metavar=metavar, help=help, **more)

    options = [
        option("strategy", "NAME", f"One of {', '.join(RoutingStrategy)}."),
        option("target_agent", "NAME", "The agent to ask, or to ask first."),
        option("fallback_agents", "NAME", "The agent to ask next. Repeatable.", multiple=True),
        option("timeout", "SECONDS", "The limit for each attempt.", type=float),
        option("deadline", "SECONDS", "The limit for the whole request.", type=float),
        option("max_hops", "COUNT", "The most attempts, follow-ups included.", type=int),
    ]
    for add in reversed(options):
        command = add(command)
    return command


def read_request(intent: str, options: dict[str, Any]) -> tuple[IntentRef, RoutingOptions]:
    try:
        return IntentRef(intent), RoutingOptions(**options)
    except ValueError as error:
        message = _FIELD.sub(lambda field: _FLAGS[field[0]], str(error))
        raise click.UsageError(message) from None
