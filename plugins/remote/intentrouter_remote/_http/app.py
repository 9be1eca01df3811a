"""A router as a WSGI application."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

from intentrouter import AgentState, Router, WireError, wire
from intentrouter.plugin_kit import HttpAccess

from .. import _arguments as arguments
from .. import _serving as serving

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

MAX_BYTES = 16 * 1024 * 1024  # the wire's
TOO_LARGE = f"The body is over {MAX_BYTES:,} bytes. Send bulky data by reference."
NO_SUCH_PATH = "The paths are POST /execute, GET /agents and GET /health."


def wsgi_app(router: Router, *, token: str | None = None) -> "WSGIApplication":
    """Serve `POST /execute`, `GET /agents` and `GET /health`. Closing the router is up to you.

    Whoever has the token chooses the tenant and the agent. Without one, it serves only programs
    on this machine, and no web page.
    """
    return _App(arguments.instance("router", router, Router), HttpAccess(token))


def refusal_body(reason: str) -> str:
    return json.dumps({"error": reason})


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


class _App:
    def __init__(self, router: Router, access: HttpAccess) -> None:
        self._router = router
        self._access = access
        self._paths: dict[str, tuple[str, Callable[[WSGIEnvironment], str]]] = {
            "/execute": ("POST", self._execute),
            "/agents": ("GET", lambda environ: serving.listing(router)),
            "/health": ("GET", self._health),
        }

    def __call__(self, environ: "WSGIEnvironment", start_response: "StartResponse") -> list[bytes]:
        headers = [("Content-Type", "application/json"), ("X-Content-Type-Options", "nosniff")]
        try:
            status, text = "200 OK", self._respond(environ)
        except _Refusal as refusal:
            status = f"{refusal.status} {HTTPStatus(refusal.status).phrase}"
            text = refusal_body(str(refusal))
            headers += refusal.headers
        body = text.encode()
        start_response(status, [*headers, ("Content-Length", str(len(body)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _respond(self, environ: "WSGIEnvironment") -> str:
        path = environ.get("PATH_INFO", "")
        if self._access.token is None or path != "/health":  # load balancers have no token
            _expect_access(environ, self._access)
        if path not in self._paths:
            raise _Refusal(404, NO_SUCH_PATH)
        method, respond = self._paths[path]
        if environ["REQUEST_METHOD"].replace("HEAD", "GET") != method:
            raise _Refusal(405, f"Use {method} for {path}.", ("Allow", method))
        return respond(environ)

    def _execute(self, environ: "WSGIEnvironment") -> str:
        try:
            envelope = wire.load_envelope(_body(environ))
        except WireError as error:
            raise _Refusal(400, str(error)) from None
        return serving.answer(self._router, envelope)

    def _health(self, environ: "WSGIEnvironment") -> str:
        agents = self._router.agents.values()
        if agents and all(
            agent.state is AgentState.FAILED or agent.context.is_stopping() for agent in agents
        ):
            raise _Refusal(503, "Every agent has failed or is stopping.")
        return json.dumps({"status": "ok"})


def _expect_access(environ: "WSGIEnvironment", access: HttpAccess) -> None:
    headers = {key[5:]: value for key, value in environ.items() if key.startswith("HTTP_")}
    if refusal := access.refusal(environ.get("REMOTE_ADDR"), headers):
        raise _Refusal(refusal.status, refusal.reason, *refusal.headers)


def _body(environ: "WSGIEnvironment") -> bytes:
    # A form cannot send this type, and a script cannot without asking first.
    if environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != "application/json":
        raise _Refusal(415, "Send the header Content-Type: application/json.")
    digits = environ.get("CONTENT_LENGTH", "")
    if not digits:
        raise _Refusal(411, "Send the header Content-Length.")
    if not (digits.isascii() and digits.isdigit()):
        raise _Refusal(400, "Content-Length must be a number of bytes.")
    if len(digits) > 20 or int(digits) > MAX_BYTES:
        raise _Refusal(413, TOO_LARGE)
    body: bytes = environ["wsgi.input"].read(int(digits))
    return body
