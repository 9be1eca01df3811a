"""One MCP session, from its handshake to its end. All of it runs on the event loop."""

import difflib
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from math import inf
from typing import Any, TextIO, cast

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, Tool

from ._endpoint import Endpoint
from ._names import tools_by_intent

MAX_PAGES = 1000
MAX_EVENT_BYTES = 16 * 2**20
MAX_NESTED_SERVERS = 3
NESTING = "INTENTROUTER_MCP_NESTING"

_TURNED_AWAY = (401, 403, 407, 429)
_UNAVAILABLE = (502, 503, 504)

log = logging.getLogger("intentrouter.mcp")


class Lost(Exception):
    """No answer came. `is_outage` tells a server that is away from one that is wrongly set up."""

    def __init__(self, reason: str, *, may_have_run: bool, is_outage: bool = False) -> None:
        super().__init__(reason)
        self.may_have_run = may_have_run
        self.is_outage = is_outage


class NoSuchTool(Exception):
    """Its text says what the server has instead."""


class Session:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client: Client | None = None
        self._failure: BaseException = TimeoutError()
        self._settled = anyio.Event()
        self._calls = 0
        self._changed = anyio.Event()
        self.retired = False
        self.tools: dict[str, Tool] = {}

    async def run(self) -> None:
        """Connect, and stay connected until retired and the last call has its answer."""
        try:
            with anyio.move_on_after(self._endpoint.connect_timeout) as connecting:
                async with Client(self._transport(), cache=None) as client:
                    await self._list_tools(client)
                    connecting.deadline = inf
                    self._client = client
                    self._settled.set()
                    while self._calls or not self.retired:
                        await self._changed.wait()
                        self._changed = anyio.Event()
        except Exception as error:
            self._failure = error
        finally:
            self.retire()
            self._settled.set()

    def retire(self) -> None:
        self.retired = True
        self._changed.set()

    async def connected(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._lost(self._failure, is_sent=False)
        return self._client

    async def call(
        self, intent: str, tool: str | None, arguments: dict[str, Any]
    ) -> CallToolResult:
        """With no `tool`, the intent's is looked up in the server's own list."""
        self._calls += 1
        is_sent = False
        try:
            client = await self.connected()
            tool = await self._listed(client, intent, tool)
            is_sent = True
            return await client.call_tool(tool, arguments)
        except ConnectionClosedError as error:
            self.retire()
            raise self._lost(error, is_sent=is_sent) from None
        finally:
            self._calls -= 1
            self._changed.set()

    async def _listed(self, client: Client, intent: str, tool: str | None) -> str:
        """Left to itself the SDK lists after the call, and a failure then looks like a refusal."""
        prefix = self._endpoint.prefix
        for is_stale in (False, True):
            if is_stale:
                await self._list_tools(client)
            name = tool or tools_by_intent(prefix, self.tools).get(intent)
            if name in self.tools:
                return name
        close = difflib.get_close_matches(intent.removeprefix(f"{prefix}."), self.tools, 1)
        raise NoSuchTool(f" Did you mean its tool {close[0]!r}?" if close else "")

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            self.tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                return
        raise Lost(f"its list of tools goes on past {MAX_PAGES} pages", may_have_run=False)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK tells nobody that an idle server has gone, so its messages pass through here."""
        async with AsyncExitStack() as stack:
            connect = _over_http if self._endpoint.url else _over_stdio
            incoming, outgoing = await stack.enter_async_context(connect(self._endpoint))
            inlet, outlet = anyio.create_memory_object_stream[Any]()
            stack.enter_context(inlet)
            stack.enter_context(outlet)

            async def relay() -> None:
                with inlet, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in incoming:
                        await inlet.send(message)
                self.retire()
                if self._client is not None:
                    log.warning("MCP server %r has gone away.", self._endpoint.prefix)

            tasks = await stack.enter_async_context(anyio.create_task_group())
            tasks.start_soon(relay)
            yield outlet, outgoing
            tasks.cancel_scope.cancel()

    def _lost(self, error: BaseException, *, is_sent: bool) -> Lost:
        """Other people's exceptions can quote a header, so their text is mostly left out."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConnectionClosedError):
            error = error.__cause__ or error
        is_outage = self._endpoint.url is not None
        # Calls are POSTs. What fails on a GET is the attempt to resume one that was under way.
        match error:
            case _Status(status=status):
                reason, is_outage = f"it answered HTTP {status}", status not in (401, 403, 407)
                is_sent = is_sent and (status in _UNAVAILABLE or error.request.method == "GET")
            case httpx2.ConnectError() | httpx2.ConnectTimeout():
                reason = f"it could not be reached ({str(error) or 'timed out'})"
                is_sent = is_sent and error.request.method == "GET"
            case httpx2.RequestError() | ConnectionClosedError():
                reason = "the connection broke" if is_outage else "its process ended"
            case TimeoutError():
                seconds = self._endpoint.connect_timeout
                reason = f"it was not ready within connect_timeout={seconds:g} seconds"
            case OSError():
                reason = f"it could not be started ({error})"
            case Lost():
                reason, is_outage = str(error), False
            case MCPError():
                reason, is_outage = f"it refused the handshake with {error.message[:200]!r}", False
            case _:
                reason, is_outage = f"it does not speak MCP ({type(error).__name__})", False
        return Lost(reason, may_have_run=is_sent, is_outage=is_outage)


def _over_stdio(endpoint: Endpoint) -> Any:
    # A server that is `intentrouter mcp` may read the very config that names it.
    nesting = int(os.environ.get(NESTING, 0)) + 1
    if nesting > MAX_NESTED_SERVERS:
        reason = f"servers start one another more than {MAX_NESTED_SERVERS} deep"
        raise Lost(reason, may_have_run=False)
    program, *args = (os.fspath(word) for word in endpoint.command or ())
    env = {**(endpoint.env or {}), NESTING: str(nesting)}
    cwd = os.fspath(endpoint.cwd) if endpoint.cwd else None
    parameters = StdioServerParameters(command=program, args=args, env=env, cwd=cwd)
    # A host may have replaced `sys.stderr` with something that has no file descriptor.
    return stdio_client(parameters, errlog=cast(TextIO, sys.__stderr__))


@asynccontextmanager
async def _over_http(endpoint: Endpoint) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=endpoint.headers,
            timeout=httpx2.Timeout(None, connect=endpoint.connect_timeout),
            event_hooks={"response": [_check_status]},
        ) as http,
        streamable_http_client(
            str(endpoint.url),
            http_client=http,
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


class _Status(httpx2.RequestError):
    """The SDK would pass these off as the tool's own errors, without the status."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code}", request=response.request)
        self.status = response.status_code


async def _check_status(response: httpx2.Response) -> None:
    if response.status_code in _TURNED_AWAY + _UNAVAILABLE:
        raise _Status(response)
