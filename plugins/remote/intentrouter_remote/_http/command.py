"""`intentrouter serve`."""

import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import click

from intentrouter import Router

from .. import _arguments as arguments
from .app import is_loopback
from .tokens import TOKEN_VARIABLE, token_from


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
    help="How many requests run at once.",
)
@click.pass_obj
def serve(get_router: Callable[[], Router], host: str, port: int, threads: int) -> None:
    """Serve the agents over HTTP.

    Clients must send the token in $INTENTROUTER_TOKEN. Without one, only programs on this machine
    are served.
    """
    with arguments.extra("http"):
        from .server import serving

    token = token_from(TOKEN_VARIABLE)
    if token is None and not is_loopback(host):
        raise click.UsageError(
            f"Anyone who can reach {host!r} could call every agent as any tenant. "
            f"Set {TOKEN_VARIABLE} to a long random secret, or leave out --host."
        )
    router = get_router()
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        router.start()
        if not router.agents:
            click.echo("The router has no agents. Name yours with --app or --config.", err=True)
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        with serving(router, listener, token, threads):
            click.echo(f"Serving on {url}, {'with a' if token else 'with no'} token.", err=True)
            while True:
                time.sleep(1)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError is for a name that cannot be encoded
        raise click.UsageError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
        ) from error
