"""Serving tools over Streamable HTTP."""

import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import INVALID_REQUEST
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from intentrouter import Router
from intentrouter.plugin_kit import HttpAccess, HttpRefusal

from ._server import in_background

PATH = "/mcp"
MAX_BYTES = 16 * 2**20
SENDING_SECONDS = 10
LAST_CALL_SECONDS = 1
IDLE_SECONDS = 120  # longer than clients and proxies keep a connection, so that they close it first


@contextmanager
def serving(
    router: Router, server: Server[Any], listener: socket.socket, access: HttpAccess
) -> Iterator[Future[None]]:
    """Serve in the background. On the way out, calls in flight get their answers."""
    http = _HttpServer(_App(server, access))
    done = in_background(http.serve, [listener])
    try:
        yield done
    finally:
        http.should_exit = True
        http.is_closing.wait(SENDING_SECONDS)
        router.close()
        wait([done], SENDING_SECONDS)


class _App:
    def __init__(self, server: Server[Any], access: HttpAccess) -> None:
        self._access = access
        self.is_leaving = False
        # With sessions, since older clients cancel a call in a request of its own.
        self.sessions = StreamableHTTPSessionManager(
            server,
            security_settings=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            max_request_body_size=MAX_BYTES,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def reply(message: Message) -> None:
            if self.is_leaving and message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"connection", b"close")]
            await send(message)

        if refusal := self._refusal(Request(scope)):
            error = {"code": INVALID_REQUEST, "message": refusal.reason}
            body = {"jsonrpc": "2.0", "id": None, "error": error}
            await JSONResponse(body, refusal.status, dict(refusal.headers))(scope, receive, reply)
        else:
            await self.sessions.handle_request(scope, receive, reply)

    def _refusal(self, request: Request) -> HttpRefusal | None:
        client = request.client.host if request.client else None
        if refusal := self._access.refusal(client, request.headers):
            return refusal
        if request.scope["path"].rstrip("/") != PATH:
            return HttpRefusal(404, f"The only path is {PATH}.")
        if request.method not in ("POST", "DELETE"):  # a GET would wait for news that never comes
            return HttpRefusal(405, "Use POST.", (("Allow", "POST, DELETE"),))
        return None


class _HttpServer(uvicorn.Server):
    def __init__(self, app: _App) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,  # the client's address must be its own
            timeout_keep_alive=IDLE_SECONDS,
        )
        super().__init__(config)
        self._app = app
        self.is_closing = threading.Event()

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            async with self._app.sessions.run():
                await super().serve(sockets)
        finally:
            self.is_closing.set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A client that finds the port closed knows that its call did not run.

        One whose connection is cut does not, so each may first send another call and be told to go.
        """
        self._app.is_leaving = True
        for listening in self.servers:
            listening.close()
        if self.server_state.connections:
            await anyio.sleep(LAST_CALL_SECONDS)
        self.is_closing.set()
        await super().shutdown(sockets)
