"""Running the application on waitress."""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, sleep
from typing import Any

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask, ThreadedTaskDispatcher, WSGITask

from intentrouter import Router
from intentrouter.plugin_kit import HttpAccess

from .._proxy import MAX_BYTES
from .app import TOO_LARGE, App, refusal_body
from .execution import MOST_WAITING, ON_HANG_UP, Execution

_SENDING_SECONDS = 10
_SPARE_CONNECTIONS = 400  # for /health and for refusals, when the line is full

_CLOSING = refusal_body("The server is closing, and ran nothing. Send the request again.")
_FAREWELL = (
    "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(_CLOSING)}\r\n\r\n{_CLOSING}"
).encode()
_TLS_HANDSHAKE = b"\x16\x03"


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


class _Task(WSGITask):
    def get_environment(self) -> Any:
        channel: Any = self.channel
        return {**super().get_environment(), ON_HANG_UP: channel.on_hang_up}

    def finish(self) -> None:
        channel: Any = self.channel
        channel.on_hang_up(lambda: None)  # an idle connection must not keep its last call alive
        super().finish()

    def build_response_header(self) -> bytes:
        """Idle connections must not use up the limit, beyond which /health would wait too."""
        server: Any = self.channel.server
        if len(server.active_channels) > server.adj.connection_limit - _SPARE_CONNECTIONS // 2:
            self.set_close_on_finish()
        return super().build_response_header()


class _Channel(HTTPChannel):
    task_class = _Task
    error_task_class = _JsonErrorTask
    _tell_hang_up: Callable[[], None] | None = None

    def on_hang_up(self, callback: Callable[[], None]) -> None:
        self._tell_hang_up = callback
        if not self.connected:
            callback()

    def received(self, data: bytes) -> bool:
        """Left waiting for the end of a header, an https:// client would see an outage."""
        if self.request is None and data.startswith(_TLS_HANDSHAKE):
            data = b"?\r\n\r\n"  # which waitress answers with a 400, in plain text
        return super().received(data)

    def handle_close(self) -> None:
        super().handle_close()
        if callback := self._tell_hang_up:
            callback()


class _GrowingDispatcher(ThreadedTaskDispatcher):
    """Gives each request a thread at once. Calls then wait in the application, and /health not."""

    def add_task(self, task: Any) -> None:
        with self.lock:
            self.queue.append(task)
            self.queue_cv.notify()
            threads = len(self.threads)
            short = len(self.queue) - (threads - self.active_count)
        if short > 0:
            self.set_thread_count(threads + 1)


@contextmanager
def serving(
    router: Router, listener: socket.socket, access: HttpAccess, threads: int
) -> Iterator[None]:
    """Serve in the background. On the way out, every request gets an answer or a refusal."""
    connections: dict[int, Any] = {}
    execution = Execution(router, threads)
    server: Any = create_server(
        App(execution, access),
        map=connections,
        sockets=[listener],
        threads=0,
        ident="intentrouter",
        max_request_body_size=MAX_BYTES + 1,  # waitress reads a body before the application runs
        connection_limit=threads + MOST_WAITING + _SPARE_CONNECTIONS,
        outbuf_high_watermark=1 << 18,  # beyond it, a slow reader slows a stream
        channel_request_lookahead=1,  # so it notices a host that has hung up
        asyncore_use_poll=True,
        clear_untrusted_proxy_headers=False,  # the application looks for them
    )
    server.channel_class = _Channel
    server.task_dispatcher = _GrowingDispatcher()
    loop = threading.Thread(None, server.run, "intentrouter-server", daemon=True)
    loop.start()
    try:
        yield
    finally:
        execution.stop_admitting()
        router.close()
        _see_clients_off(server)
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(connections))
        loop.join()


def _see_clients_off(server: Any) -> None:
    """Closing at once would cut long replies short, and leave other clients in doubt."""
    server.trigger.pull_trigger(lambda: _stop_listening(server))
    expires = monotonic() + _SENDING_SECONDS
    while (server.accepting or server.active_channels) and monotonic() < expires:
        server.trigger.pull_trigger(lambda: _close_idle_connections(server))
        sleep(0.01)


def _stop_listening(server: Any) -> None:
    """The system would reset the connections that it has made and we have not yet accepted."""
    backlog = select.poll()
    backlog.register(server.socket, select.POLLIN)
    for _ in range(server.adj.backlog):
        if not backlog.poll(0):
            break
        server.handle_accept()
    wasyncore.dispatcher.close(server)


def _close_idle_connections(server: Any) -> None:
    """A client may be sending just now. It reads a 408, which says that nothing ran."""
    for channel in list(server.active_channels.values()):
        if not (channel.requests or channel.total_outbufs_len):
            if not (channel.close_when_flushed or channel.will_close):
                with suppress(OSError):
                    channel.socket.send(_FAREWELL)
            channel.handle_close()
