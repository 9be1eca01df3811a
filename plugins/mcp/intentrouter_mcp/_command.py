"""`intentrouter mcp`."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

import click

from intentrouter import Capability, Router

SECONDS_AFTER_SIGNAL = 1  # for calls in flight; an assistant's SIGKILL is about two seconds behind


@click.command()
@click.option(
    "--expose",
    metavar="PATTERN",
    multiple=True,
    help="Serve only the intents that match, such as 'billing.*'. May be repeated.",
)
@click.pass_obj
def mcp(get_router: Callable[[], Router], expose: tuple[str, ...]) -> None:
    """Serve the intents as MCP tools, over stdio."""
    for pattern in expose:
        try:
            Capability(pattern)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--expose") from None
    reader, writer = _take_stdio()  # first, since a plugin may print as it is imported

    from ._server import serve
    from ._tools import best_match, tools_of

    router = get_router()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the agents are stopped
    with suppress(KeyboardInterrupt):
        router.start()
        tools = tools_of(router, expose or ("*",))
        for pattern in expose:
            if not any(best_match((pattern,), tool.intent) for tool in tools.values()):
                raise click.BadParameter(
                    f"{pattern!r} matches no exact intent. See `intentrouter agents` for them.",
                    param_hint="--expose",
                )
        if not tools:
            raise click.UsageError(
                "The router has no exact intent to serve. Give --config the full path of your "
                "config, or --app your router, or --expose an intent that a prefix serves."
            )
        serve(tools, reader, writer)
        router.close()
    router.close(timeout=SECONDS_AFTER_SIGNAL)


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keep the pipes for the protocol. All others read nothing, and write to stderr, for good."""
    reader = os.fdopen(os.dup(0), encoding="utf-8", errors="replace", closefd=False)
    writer = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n", closefd=False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reader, writer
