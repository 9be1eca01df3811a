"""Calling a router over HTTP."""

import json

import httpcore
import httpx

from .._calls import Call, Misconfigured, Refused, tls_fault
from .._events import is_event
from .._proxy import MAX_BYTES, OutOfTime, TransportError
from .._spares import Spares
from .app import EVENT_LINES, NO_SUCH_PATH, refusal_body
from .connection import Connection
from .execution import PATIENCE_HEADER

_UNSENT = (httpcore.ConnectError, httpcore.ConnectTimeout)
_LINK_ERRORS = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException)


class HttpPeer:
    def __init__(self, url: str, token: str | None) -> None:
        base = _parsed(url)
        self.label = str(base).rstrip("/")
        self._headers = {"Host": base.netloc.decode(), "Content-Type": "application/json"}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"
        tls = httpx.create_ssl_context() if base.scheme == "https" else None
        # A shared pool can take a connection that has just got its reply for a dead one.
        self._connections = Spares(lambda: Connection(tls))

    def describe(self, seconds: float) -> bytes:
        return self._request("GET", "/agents", Call("", seconds))

    def send(self, call: Call) -> bytes:
        return self._request("POST", "/execute", call)

    def hang_up(self) -> None:
        self._connections.hang_up()

    def _request(self, method: str, path: str, call: Call) -> bytes:
        headers = {**self._headers, PATIENCE_HEADER: f"{call.allowed:.3f}"}
        if call.on_event is not None:
            headers["Accept"] = EVENT_LINES
        try:
            with (
                self._connections.borrow() as connection,
                connection.request(method, self.label + path, headers, call) as response,
            ):
                body = self._read(response, call)
        except _LINK_ERRORS as error:
            raise self._link_fault(error) from error
        if response.status != 200:
            raise self._not_served(response, body)
        return body

    def _read(self, response: httpcore.Response, call: Call) -> bytes:
        """The body, less the events before it, which are passed on as they come."""
        body = bytearray()
        for chunk in response.iter_stream():
            searched = len(body)
            body += chunk
            while call.on_event and is_event(body) and (end := body.find(b"\n", searched) + 1):
                call.on_event(bytes(body[:end]))
                del body[:end]
                searched = 0
            if len(body) > MAX_BYTES:
                reason = f"{self.label} sent more than {MAX_BYTES:,} bytes"
                raise TransportError(reason, sent=True)
        return bytes(body)

    def _link_fault(self, error: Exception) -> TransportError:
        sent = not isinstance(error, _UNSENT)
        if fault := tls_fault(error):
            remedy = "Check the url, and name a private certificate authority in SSL_CERT_FILE"
            return Refused(f"{self.label} {fault}. {remedy}", sent=sent)
        if not sent:
            return TransportError(f"{self.label} cannot be reached ({error})")
        if isinstance(error, httpcore.TimeoutException):
            return OutOfTime(f"{self.label} did not reply in time", sent=True)
        reason = f"the connection to {self.label} broke ({type(error).__name__})"
        return TransportError(reason, sent=True)

    def _not_served(self, response: httpcore.Response, body: bytes) -> TransportError:
        status = response.status
        reason = f"{self.label} replied with status {status}{_reason_in(body)}"
        if not 300 <= status < 500:  # a gateway's 5xx says nothing of how far the call got
            return TransportError(reason, sent=True)
        if status < 400:
            target = _location(response)
            return Refused(f"{reason}, a redirect to {target!r}. Give the url that it leads to")
        if status in (401, 403):
            remedy = "Give the server's token as token=, or as token_env in the config"
            return Refused(f"{reason}. {remedy}")
        if body == refusal_body(NO_SUCH_PATH).encode():
            return Refused(f"{reason}. Give the url without them")
        if status in (408, 429):
            return TransportError(reason)
        if status == 413 or (status == 400 and _reason_in(body)):  # the fault is this one call's
            return TransportError(reason, retryable=False)
        # A gateway may say 404 while it has no server, so a host starts all the same.
        return Misconfigured(f"{reason}. Check the url's scheme and path", retryable=False)


def _location(response: httpcore.Response) -> str:
    """Without its query, which may hold a secret."""
    location = httpx.Headers(response.headers).get("location", "")
    return str(location).partition("?")[0][:200]


def _parsed(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.userinfo:
        raise ValueError("The url must hold no user or password. Give the secret as the token.")
    if (
        parsed.scheme not in ("http", "https")
        or not parsed.host
        or not 0 <= (parsed.port or 0) <= 65535
        or set(url) & set("?#")
    ):
        raise ValueError('The url must look like "https://host:port/path", with no query.')
    return parsed


def _reason_in(body: bytes) -> str:
    try:
        return f" ({str(json.loads(body)['error'])[:300]!r})"
    except (ValueError, TypeError, KeyError, RecursionError):
        return ""
