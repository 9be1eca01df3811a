"""Running the application on waitress."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask

from intentrouter import Router

from .app import MAX_BYTES, TOO_LARGE, refusal_body, wsgi_app

_SENDING_SECONDS = 10


class _JsonErrorTask(ErrorTask):
    """What waitress refuses by itself gets a JSON reason too."""

    def execute(self) -> None:
        request: Any = self.request
        error = request.error
        body = refusal_body(TOO_LARGE if error.code == 413 else error.body).encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", "application/json"), ("Connection", "close")]
        self.close_on_finish = True
        self.content_length = len(body)
        self.write(body)


class _Channel(HTTPChannel):
    error_task_class = _JsonErrorTask


@contextmanager
def serving(
    router: Router, listener: socket.socket, token: str | None, threads: int
) -> Iterator[None]:
    """Serve in the background. On the way out, requests in flight get their replies."""
    connections: dict[int, Any] = {}
    server: Any = create_server(
        wsgi_app(router, token=token),
        map=connections,
        sockets=[listener],
        threads=threads,
        ident="intentrouter",
        max_request_body_size=MAX_BYTES + 1,  # waitress reads a body before the application runs
        connection_limit=1000,  # hosts keep one for each of their concurrent calls
        channel_request_lookahead=1,  # so it drops a waiting request whose host has hung up
        asyncore_use_poll=True,
        clear_untrusted_proxy_headers=False,  # the application looks for them
    )
    server.channel_class = _Channel
    loop = threading.Thread(None, server.run, "intentrouter-server", daemon=True)
    loop.start()
    try:
        yield
    finally:
        router.close()
        _finish_sending(list(server.active_channels.values()))
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(connections))
        loop.join()


def _finish_sending(channels: list[Any]) -> None:
    """Closing would drop the requests that wait for a thread, and cut a long reply short."""
    expires = monotonic() + _SENDING_SECONDS
    for each in channels:
        while each.connected and (each.requests or each.total_outbufs_len):
            if monotonic() > expires:
                return
            sleep(0.01)
