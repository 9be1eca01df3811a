"""Calling a router over HTTP."""

import json
import ssl
from time import monotonic

import httpx

from .._peers import Refused
from .._proxy import OutOfTime, TransportError
from .._spares import Spares
from .app import MAX_BYTES, NO_SUCH_PATH, refusal_body

_CONNECT_SECONDS = 5.0


class HttpPeer:
    """Uses httpx's transport without its client, so there is no redirect, cookie or proxy."""

    def __init__(self, url: str, token: str | None) -> None:
        base = _parsed(url)
        self.label = str(base).rstrip("/")
        self._execute = httpx.URL(f"{self.label}/execute")
        self._agents = httpx.URL(f"{self.label}/agents")
        self._headers = {"Content-Type": "application/json"}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"
        secure = base.scheme == "https"  # loading the certificates is slow
        tls = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # A shared pool can take a connection that has just got its reply for a dead one.
        self._connections = Spares(lambda: httpx.HTTPTransport(verify=tls))

    def describe(self, seconds: float) -> bytes:
        return self._request("GET", self._agents, None, seconds)

    def send(self, message: str, seconds: float) -> bytes:
        return self._request("POST", self._execute, message, seconds)

    def hang_up(self) -> None:
        self._connections.hang_up()

    def _request(self, method: str, url: httpx.URL, content: str | None, seconds: float) -> bytes:
        expires = monotonic() + seconds
        limits = {"connect": min(seconds, _CONNECT_SECONDS), "write": seconds, "read": seconds}
        request = httpx.Request(
            method, url, headers=self._headers, content=content, extensions={"timeout": limits}
        )
        try:
            with self._connections.borrow() as connection:
                response = connection.handle_request(request)
                body = self._read(response, expires)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise TransportError(f"{self.label} cannot be reached ({error})") from error
        except httpx.TimeoutException as error:
            raise self._too_slow() from error
        except httpx.TransportError as error:
            reason = f"the connection to {self.label} broke ({type(error).__name__})"
            raise TransportError(reason, may_have_run=True) from error
        if response.status_code != 200:
            raise self._not_served(response.status_code, body)
        return body

    def _read(self, response: httpx.Response, expires: float) -> bytes:
        chunks, size = [], 0
        for chunk in response.iter_raw():
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_BYTES:
                reason = f"{self.label} sent more than {MAX_BYTES:,} bytes"
                raise TransportError(reason, may_have_run=True)
            if monotonic() > expires:  # httpx bounds each read, not their sum
                raise self._too_slow()
        return b"".join(chunks)

    def _too_slow(self) -> OutOfTime:
        return OutOfTime(f"{self.label} did not reply in time", may_have_run=True)

    def _not_served(self, status: int, body: bytes) -> TransportError:
        reason = f"{self.label} replied with status {status}{_reason_in(body)}"
        if status in (401, 403):
            remedy = "Give the server's token as token=, or as token_env in the config"
            return Refused(f"{reason}. {remedy}", retryable=False)
        if body == refusal_body(NO_SUCH_PATH).encode():  # another 404 may be a gateway's outage
            return Refused(f"{reason}. Give the url without them", retryable=False)
        # A gateway's 5xx says nothing of how far the call got.
        unsure = status >= 500 or status < 300
        return TransportError(reason, may_have_run=unsure, retryable=status in (408, 429))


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
