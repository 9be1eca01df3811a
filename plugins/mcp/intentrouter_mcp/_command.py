"""`intentrouter mcp`."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TextIO

import click
from click.core import ParameterSource

from intentrouter import Capability, Router
from intentrouter.plugin_kit import HttpAccess, read_token

if TYPE_CHECKING:
    from ._server import ToolServer
    from ._tools import IntentTool

StartServer = Callable[[Router], "ToolServer"]

MOST_NAMED = 10
SECONDS_AFTER_SIGNAL = 1  # for calls in flight; an assistant's SIGKILL is about two seconds behind


@click.command()
@click.option(
    "--expose",
    metavar="PATTERN",
    multiple=True,
    help="Serve the intents that match, such as 'billing.*', and no others. May be repeated. "
    'Without it, only those with effects="none" are served.',
)
@click.option(
    "--plain-names",
    is_flag=True,
    help="List the tools as order_create, not order.create. Many assistants refuse dots.",
)
@click.option("--http", is_flag=True, help="Serve Streamable HTTP at /mcp, in place of stdio.")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="With --http, the address to listen on."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="With --http, the port to listen on; 0 picks a free one.",
)
@click.pass_context
def mcp(
    context: click.Context,
    expose: tuple[str, ...],
    plain_names: bool,
    http: bool,
    host: str,
    port: int,
) -> None:
    """Serve the intents as MCP tools, over stdio or HTTP.

    The list is fixed at the start. An intent that only a pattern serves must be exposed by its
    full name, and human.ask is never a tool. A payload that is no object is the argument "input",
    and such an answer is under "result". To set the numbers of a progress message, publish
    {"progress": 3, "total": 10, "message": "Page 3"}.

    A repeatable agent is offered as idempotent only if it has emits=[], or the router serves
    nothing that is once, since a client that calls again repeats the follow-ups too.

    Up to 64 calls run at once, with "mcp" as their source, and a client may cancel them. On stdio,
    what agents print goes to stderr. Running calls get 30 seconds after a hang-up, and one second
    after SIGINT or SIGTERM.

    Over HTTP, clients must send the token in $INTENTROUTER_TOKEN. Without one, only programs on
    this machine are served. A request may have 16 MiB, and running calls get 30 seconds after
    SIGTERM. Clients of protocols before 2026-07-28 get a session, which ends after 30 idle minutes.
    """
    for pattern in expose:
        try:
            Capability(pattern)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--expose") from None
    for option in ("host", "port"):
        if not http and context.get_parameter_source(option) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{option} goes with --http. Add that, or leave it out.")
    start = partial(_start, expose=expose, plain_names=plain_names)
    if http:
        _over_http(context.obj, start, host, port)
    else:
        _over_stdio(context.obj, start)


def _start(router: Router, expose: tuple[str, ...], plain_names: bool) -> "ToolServer":
    from ._gate import Gate
    from ._server import ToolServer  # the SDK is slow to import
    from ._tools import matches, tools_of

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the agents are stopped
    router.start()
    tools = tools_of(router, expose or ("*",), plain_names=plain_names)
    for pattern in expose:
        if not any(matches(pattern, tool.intent) for tool in tools):
            raise click.BadParameter(
                f"{pattern!r} matches no exact intent. See `intentrouter agents` for them.",
                param_hint="--expose",
            )
    if not tools:
        raise click.UsageError(
            "The router has no exact intent to serve. Give --config the full path of your "
            "config, or --app your router, or --expose an intent that a prefix serves."
        )
    if not expose:
        tools = _read_only(tools)
    router.add_plugin(Gate({tool.intent for tool in tools}, read_only=not expose), name="mcp-gate")
    return ToolServer(tools)


def _read_only(tools: list["IntentTool"]) -> list["IntentTool"]:
    kept = [tool for tool in tools if tool.is_read_only]
    if left_out := [repr(str(tool.intent)) for tool in tools if not tool.is_read_only]:
        more = len(left_out) - MOST_NAMED
        names = ", ".join(left_out[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        notice = (
            f'Only intents with effects="none" are served by default, which leaves out {names}. '
            "Name all that an assistant may call with --expose."
        )
        if not kept:
            raise click.UsageError(f"There is no tool to serve. {notice}")
        click.echo(notice, err=True)
    return kept


def _over_stdio(get_router: Callable[[], Router], start: StartServer) -> None:
    reader, writer = _take_stdio()  # first, since a plugin may print as it is imported

    from ._server import in_background

    router = get_router()
    with suppress(KeyboardInterrupt):
        _wait_for(in_background(start(router).serve_pipes, reader, writer))
        router.close()
    router.close(timeout=SECONDS_AFTER_SIGNAL)


def _over_http(get_router: Callable[[], Router], start: StartServer, host: str, port: int) -> None:
    access = HttpAccess(read_token())
    with _as_usage_error():
        access.check_host(host)

    from ._http_server import PATH, serving

    router = get_router()
    with _as_usage_error():
        listener, url = access.listen(host, port)
    token = "a token" if access.token else "no token"
    with (
        listener,
        suppress(KeyboardInterrupt),
        serving(router, start(router), listener, access) as done,
    ):
        click.echo(f"Serving MCP on {url}{PATH}, with {token}.", err=True)
        _wait_for(done)
    router.close(timeout=SECONDS_AFTER_SIGNAL)  # a second signal cuts the wait short


def _wait_for(done: Future[None]) -> None:
    while not done.done():
        wait([done], 0.5)  # a signal that comes just as a wait begins is raised only when it ends
    done.result()


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keep the pipes for the protocol. All others read nothing, and write to stderr, for good."""
    reader = os.fdopen(os.dup(0), encoding="utf-8", errors="replace", closefd=False)
    writer = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n", closefd=False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reader, writer
