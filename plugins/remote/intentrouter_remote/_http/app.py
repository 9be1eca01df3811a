"""A router as a WSGI application."""

import json
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING

from intentrouter import AgentState, Router, WireError, wire
from intentrouter.plugin_kit import HttpAccess, check_type

from .. import _serving as serving
from .._proxy import MAX_BYTES
from . import idempotency
from .execution import Execution

if TYPE_CHECKING:
    from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

EVENT_LINES = "application/x-ndjson"
TOO_LARGE = f"The body is over {MAX_BYTES:,} bytes. Send bulky data by reference."
NO_SUCH_PATH = "The paths are POST /execute, GET /agents and GET /health."

_Reply = tuple[int, str | Iterator[bytes]]  # the status and the body


def wsgi_app(router: Router, *, token: str | None = None) -> "WSGIApplication":
    """Serve `POST /execute`, `GET /agents` and `GET /health`. Closing the router is up to you.

    Whoever has the token chooses the tenant and the agent. `INTENTROUTER_TOKEN` is not read.
    Without a token, it serves only programs on this machine, and refuses web pages and requests
    that say they came through a proxy. A bad request gets a 4xx and `{"error": "the reason"}`.

    `/agents` gives `{"agents": [definition, ...]}`, without `human.ask` and the router's own HTTP
    and Celery proxies.

    `/execute` takes `application/json`. The header `Intentrouter-Patience` says how many seconds
    the client will wait. `Idempotency-Key` may be quoted, has at most 255 characters, and must
    agree with a key in the envelope. Its 409 and 422 have the response as their body.

    With `Accept: application/x-ndjson`, each event is a line
    `{"event": {"agent", "intent", "attempt", "data", "replaces"}}`, and the last line is the
    response. The status is then 200, whatever became of the key.
    """
    return App(Execution(check_type("router", router, Router)), HttpAccess(token))


def refusal_body(reason: str) -> str:
    return json.dumps({"error": reason})


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


class App:
    def __init__(self, execution: Execution, access: HttpAccess) -> None:
        self._execution = execution
        self._router = router = execution.router
        self._access = access
        self._paths: dict[str, tuple[str, Callable[[WSGIEnvironment], _Reply]]] = {
            "/execute": ("POST", self._execute),
            "/agents": ("GET", lambda environ: (200, serving.listing(router))),
            "/health": ("GET", self._health),
        }

    def __call__(
        self, environ: "WSGIEnvironment", start_response: "StartResponse"
    ) -> Iterable[bytes]:
        headers = [("X-Content-Type-Options", "nosniff")]
        try:
            code, reply = self._respond(environ)
        except _Refusal as refusal:
            code, reply = refusal.status, refusal_body(str(refusal))
            headers += refusal.headers
        status = f"{code} {HTTPStatus(code).phrase}"
        if not isinstance(reply, str):
            unbuffered = ("X-Accel-Buffering", "no")  # for nginx
            start_response(status, [*headers, ("Content-Type", EVENT_LINES), unbuffered])
            return reply
        body = reply.encode()
        headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        start_response(status, headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _respond(self, environ: "WSGIEnvironment") -> _Reply:
        path = environ.get("PATH_INFO", "")
        if self._access.token is None or path != "/health":  # load balancers have no token
            _expect_access(environ, self._access)
        if path not in self._paths:
            raise _Refusal(404, NO_SUCH_PATH)
        method, respond = self._paths[path]
        if environ["REQUEST_METHOD"].replace("HEAD", "GET") != method:
            raise _Refusal(405, f"Use {method} for {path}.", ("Allow", method))
        return respond(environ)

    def _execute(self, environ: "WSGIEnvironment") -> _Reply:
        key = environ.get("HTTP_IDEMPOTENCY_KEY")
        try:
            envelope = wire.load_envelope(_body(environ))
            if key is not None:
                envelope = idempotency.with_key(envelope, key)
        except (WireError, ValueError) as error:
            raise _Refusal(400, str(error)) from None
        if EVENT_LINES in environ.get("HTTP_ACCEPT", ""):
            return 200, self._execution.stream(envelope, environ)
        response, body = self._execution.answer(envelope, environ)
        return 200 if key is None else idempotency.status_of(response), body

    def _health(self, environ: "WSGIEnvironment") -> _Reply:
        agents = self._router.agents.values()
        if agents and all(
            agent.state is AgentState.FAILED or agent.context.is_stopping() for agent in agents
        ):
            raise _Refusal(503, "Every agent has failed or is stopping.")
        return 200, json.dumps({"status": "ok"})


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
