"""A router as a WSGI application."""

import hmac
import ipaddress
import json
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

from intentrouter import AgentState, Router, WireError, wire

from .. import _arguments as arguments
from .. import _serving as serving
from .tokens import checked_token

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

MAX_BYTES = 16 * 1024 * 1024  # the wire's
TOO_LARGE = f"The body is over {MAX_BYTES:,} bytes. Send bulky data by reference."
NO_SUCH_PATH = "The paths are POST /execute, GET /agents and GET /health."

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")
_PROXY_HEADERS = ("HTTP_FORWARDED", "HTTP_X_FORWARDED_", "HTTP_X_REAL_IP", "HTTP_VIA")


def wsgi_app(router: Router, *, token: str | None = None) -> "WSGIApplication":
    """Serve `POST /execute`, `GET /agents` and `GET /health`. Closing the router is up to you.

    Whoever has the token chooses the tenant and the agent. Without one, it serves only programs
    on this machine, and no web page.
    """
    return _App(arguments.instance("router", router, Router), checked_token(token))


def refusal_body(reason: str) -> str:
    return json.dumps({"error": reason})


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


class _App:
    def __init__(self, router: Router, token: str | None) -> None:
        self._router = router
        self._token = None if token is None else token.encode()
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
        if self._token is None:
            _expect_a_local_program(environ)
        elif path != "/health":  # load balancers have no token
            _expect_token(environ, self._token)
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


def _expect_token(environ: "WSGIEnvironment", token: bytes) -> None:
    scheme, _, given = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), token)
    if not matches or scheme.lower() != "bearer":
        reason = "The token is missing or wrong. Send the header Authorization: Bearer <token>."
        raise _Refusal(401, reason, ("WWW-Authenticate", "Bearer"))


def _expect_a_local_program(environ: "WSGIEnvironment") -> None:
    client = environ.get("REMOTE_ADDR")  # empty on a Unix socket
    host = _HOST.fullmatch(environ.get("HTTP_HOST", ""))
    proxied = any(key.startswith(_PROXY_HEADERS) for key in environ)
    if proxied or (client and not is_loopback(client)):
        sender = "another machine, or through a proxy"
    elif "HTTP_ORIGIN" in environ or environ.get("HTTP_SEC_FETCH_SITE", "none") != "none":
        sender = "a web page"
    elif not (host and is_loopback(host[1] or host[2])):  # a page can point its own name here
        sender = "a client whose Host is not localhost or a loopback address"
    else:
        return
    raise _Refusal(403, f"This server has no token, so it refuses requests from {sender}.")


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
