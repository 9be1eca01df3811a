"""Reaching a server over Streamable HTTP, and telling its answers from a gateway's."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.types import HEADER_MISMATCH, ErrorData, JSONRPCError

from ._endpoint import Endpoint

MAX_EVENT_BYTES = 16 * 2**20

_JSON = "application/json"
_MESSAGE_TYPES = (_JSON, "text/event-stream")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_NO_ACCESS = (401, 403, 407)
_UNAVAILABLE = (429, 502, 503, 504)
_CUT_SHORT = (303, 408, 499)  # the only redirect and refusals that can follow the work


class HttpStatus(httpx2.RequestError):
    """An answer that the SDK would pass off as the tool's own error, without its status."""

    def __init__(self, response: httpx2.Response, rpc_error: ErrorData | None = None) -> None:
        self.status = response.status_code
        self.rpc_error = rpc_error
        text = f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()
        if response.is_success:
            text += ", with no MCP message"
        elif response.is_redirect:
            text += ", a redirect that is not followed"
        elif rpc_error is not None:
            text += f", saying {rpc_error.message[:200]!r}"
        super().__init__(text, request=response.request)

    @property
    def may_have_run(self) -> bool:
        # Calls are POSTs. What fails on a GET is the attempt to resume one that was under way.
        is_refusal = 300 <= self.status < 500 and self.status not in _CUT_SHORT
        return self.request.method == "GET" or not is_refusal

    @property
    def is_outage(self) -> bool:
        if self.status == 404:  # from a gateway with nothing behind it, or for a wrong path
            return self.request.url.path.rstrip("/").endswith("/mcp")
        return self.status >= 500 or self.status in (408, 413, 429, 499)


@asynccontextmanager
async def over_http(endpoint: Endpoint) -> AsyncIterator[Any]:
    url = httpx2.URL(str(endpoint.url))
    # A proxy reads the headers of plain HTTP, and only tunnels TLS. With a transport of our own,
    # httpx ignores the environment's proxies.
    may_use_proxy = url.scheme == "https" and url.host not in _THIS_MACHINE
    async with (
        httpx2.AsyncClient(
            transport=None if may_use_proxy else httpx2.AsyncHTTPTransport(),
            headers=endpoint.headers,
            timeout=httpx2.Timeout(None, connect=endpoint.connect_timeout),
            event_hooks={"response": [_check_answer]},
        ) as http,
        streamable_http_client(
            str(endpoint.url),
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _check_answer(response: httpx2.Response) -> None:
    """Raises `HttpStatus`, unless this is the server's own answer or the SDK must see it."""
    status, request = response.status_code, response.request
    if status in _NO_ACCESS + _UNAVAILABLE:
        raise HttpStatus(response)
    content_type = response.headers.get("content-type", "").lower()
    if request.method != "POST" or (status == 200 and content_type.startswith(_MESSAGE_TYPES)):
        return
    sent = json.loads(await request.aread())
    method = sent.get("method") if "id" in sent else None
    if method in (None, "server/discover"):
        return  # nothing waits for an answer, or it is a question that older servers refuse
    if _is_followed(response) or (status == 404 and "mcp-session-id" in request.headers):
        return  # the SDK goes there, or reports that the session is forgotten
    rpc_error = None
    if response.is_error and content_type.startswith(_JSON):
        with suppress(ValueError):
            rpc_error = JSONRPCError.model_validate_json(await response.aread()).error
    if rpc_error is None:
        raise HttpStatus(response)
    # Many servers answer 400 to a session that they have forgotten. The SDK mends a mismatch.
    if status == 400 and method != "initialize" and rpc_error.code != HEADER_MISMATCH:
        raise HttpStatus(response, rpc_error)


def _is_followed(response: httpx2.Response) -> bool:
    """The SDK follows a redirect that keeps the method and the origin, or only adds TLS."""
    if response.status_code not in (307, 308) or not response.has_redirect_location:
        return False
    old = response.url
    try:
        new = old.join(response.headers["location"])
    except httpx2.InvalidURL:
        return False
    adds_tls = new.scheme == "https" and new.port is None
    return new.netloc == old.netloc and (new.scheme == old.scheme or adds_tls)
