"""A router as a WSGI application."""

import json
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING

from intentrouter import AgentResponse, AgentState, IntentEnvelope, Router, WireError, wire
from intentrouter.plugin_kit import HttpAccess

from .. import _arguments as arguments
from .. import _serving as serving
from .._overload import Line, Pace, Patience
from .._proxy import TransportError

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

MAX_BYTES = 16 * 1024 * 1024  # the wire's
TOO_LARGE = f"The body is over {MAX_BYTES:,} bytes. Send bulky data by reference."
NO_SUCH_PATH = "The paths are POST /execute, GET /agents and GET /health."
PATIENCE_HEADER = "Intentrouter-Patience"  # the seconds for which a host will wait
MOST_WAITING = 500


def wsgi_app(router: Router, *, token: str | None = None) -> "WSGIApplication":
    """Serve `POST /execute`, `GET /agents` and `GET /health`. Closing the router is up to you.

    Whoever has the token chooses the tenant and the agent. Without one, it serves only programs
    on this machine, and no web page.
    """
    return App(arguments.instance("router", router, Router), HttpAccess(token))


def refusal_body(reason: str) -> str:
    return json.dumps({"error": reason})


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


class App:
    """With `threads`, that many calls run at once, and the others wait here for their turn."""

    def __init__(self, router: Router, access: HttpAccess, threads: int | None = None) -> None:
        self._router = router
        self._access = access
        self._line = None if threads is None else Line(f"--threads={threads}", [True] * threads)
        self._pace = Pace()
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

    def stop_admitting(self) -> None:
        if line := self._line:
            line.refusal = "its server is closing"
            line.turn_away(line.refusal)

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
        if self._line is None:
            return serving.answer(self._router, envelope)
        try:
            envelope = self._await_turn(self._line, envelope, environ)
        except TransportError as error:
            failure = error.info(envelope.routing.target_agent or str(envelope.intent))
            return wire.dump_response(AgentResponse.failure(failure))
        try:
            with self._pace.timing(serving.kind_of(envelope)):
                return serving.answer(self._router, envelope)
        finally:
            self._line.offer(True)

    def _await_turn(
        self, line: Line[bool], envelope: IntentEnvelope, environ: "WSGIEnvironment"
    ) -> IntentEnvelope:
        """The envelope, less the time that it has waited."""
        if line.waiting >= MOST_WAITING:
            raise TransportError(f"its server has {MOST_WAITING} calls waiting already")
        deadline, began = envelope.routing.deadline, monotonic()
        allowed = _patience_of_host(environ) if deadline is None else deadline
        has_gone = environ["waitress.client_disconnected"]
        line.take(Patience(self._pace, serving.kind_of(envelope), allowed, lambda: not has_gone()))
        if deadline is None:
            return envelope
        return serving.with_deadline(envelope, deadline - (monotonic() - began))

    def _health(self, environ: "WSGIEnvironment") -> str:
        agents = self._router.agents.values()
        if agents and all(
            agent.state is AgentState.FAILED or agent.context.is_stopping() for agent in agents
        ):
            raise _Refusal(503, "Every agent has failed or is stopping.")
        return json.dumps({"status": "ok"})


def _patience_of_host(environ: "WSGIEnvironment") -> float | None:
    with suppress(KeyError, ValueError):
        seconds = float(environ["HTTP_" + PATIENCE_HEADER.upper().replace("-", "_")])
        return arguments.seconds(PATIENCE_HEADER, seconds)
    return None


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
