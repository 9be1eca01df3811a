"""`intentrouter serve`."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from intentrouter import Router
from intentrouter.plugin_kit import HttpAccess, read_token

from .. import _arguments as arguments


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on; 0 picks a free one.",
)
@click.option(
    "--threads",
    type=click.IntRange(1),
    default=32,
    show_default=True,
    help="How many calls run at once.",
)
@click.pass_obj
def serve(get_router: Callable[[], Router], host: str, port: int, threads: int) -> None:
    """Serve the agents over HTTP.

    Clients must send the token in $INTENTROUTER_TOKEN. Without one, only programs on this machine
    are served.

    When every thread is busy, up to 500 calls wait in the order of their arrival, and the rest are
    refused. On SIGTERM, waiting calls are refused and running ones get 30 seconds.
    """
    with arguments.extra("http"):
        from .server import serving

    token = read_token()
    access = HttpAccess(token)
    with _as_usage_error():
        access.check_host(host)
    router = get_router()
    with _as_usage_error():
        listener, url = access.listen(host, port)
    with listener, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        router.start()
        if not router.agents:
            click.echo("The router has no agents. Name yours with --app or --config.", err=True)
        with serving(router, listener, access, threads):
            click.echo(f"Serving on {url}, {'with a' if token else 'with no'} token.", err=True)
            while True:
                time.sleep(1)


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error
