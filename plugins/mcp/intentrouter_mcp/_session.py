"""One MCP session, from its handshake to its end. All of it runs on the event loop."""

import logging
import os
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from math import inf
from typing import Any, TextIO, cast

import anyio
from mcp import (
    Client,
    ConnectionClosedError,
    MCPError,
    SessionNotFoundError,
    StdioServerParameters,
    stdio_client,
)
from mcp.shared.dispatcher import ProgressFnT
from mcp.types import CallToolResult, Tool

from intentrouter.plugin_kit import did_you_mean, printable

from ._departure import Departure
from ._endpoint import Endpoint
from ._http_client import HttpStatus, over_http
from ._lost import Lost, lost_by
from ._names import tools_by_intent

MAX_PAGES = 1000
MAX_NESTED_SERVERS = 3
NESTING = "INTENTROUTER_MCP_NESTING"

log = logging.getLogger("intentrouter.mcp")


class Forgotten(Exception):
    """The server no longer knows the session, and so refused the call unread."""


class NoSuchTool(Exception):
    """Its text says what the server has instead."""


class Session:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client: Client | None = None
        self._settled = anyio.Event()
        self._calls = 0
        self._changed = anyio.Event()
        self.failure: Lost | None = None
        self.retired = False
        self.tools: dict[str, Tool] = {}

    async def run(self) -> None:
        """Connect, and stay connected until retired and the last call has its answer."""
        cause: Exception = TimeoutError()
        try:
            with anyio.move_on_after(self._endpoint.connect_timeout) as connecting:
                async with Client(
                    self._transport(), cache=None, validate_tool_results=False
                ) as client:
                    await self._list_tools(client)
                    connecting.deadline = inf
                    self._client = client
                    self._settled.set()
                    while self._calls or not self.retired:
                        await self._changed.wait()
                        self._changed = anyio.Event()
        except Exception as error:
            cause = error
        finally:
            if self._client is None:
                self.failure = lost_by(cause, self._endpoint, is_sent=False)
            self.retire()
            self._settled.set()

    def retire(self) -> None:
        self.retired = True
        self._changed.set()

    async def connected(self) -> Client:
        await self._settled.wait()
        if self.failure is not None:
            raise self.failure
        return cast(Client, self._client)

    async def call(
        self,
        intent: str,
        tool: str | None,
        arguments: dict[str, Any],
        report: ProgressFnT | None,
        departure: Departure,
    ) -> CallToolResult:
        """With no `tool`, the intent's is looked up in the server's own list."""
        self._calls += 1
        is_sent = False
        try:
            client = await self.connected()
            tool = await self._listed(client, intent, tool)
            if not (is_sent := departure.leave()):
                raise Lost("its caller stopped waiting", sent=False)
            result = await client.call_tool(tool, arguments, progress_callback=report)
        except SessionNotFoundError:
            raise Forgotten from None
        except ConnectionClosedError as error:
            if isinstance(answer := error.__cause__, HttpStatus) and answer.status == 400:
                await self._explain_bad_request(client, answer)
            self.retire()
            raise lost_by(error, self._endpoint, is_sent=is_sent) from None
        else:
            await self._check_result(client, tool, result)
            return result
        finally:
            self._calls -= 1
            self._changed.set()

    async def _explain_bad_request(self, client: Client, answer: HttpStatus) -> None:
        """Servers word it as they like, so a harmless request shows if the session is at fault."""
        try:
            await client.list_tools()
        except MCPError as error:
            again = error.__cause__
            is_bad_too = isinstance(again, HttpStatus) and again.status == 400
            if is_bad_too or isinstance(error, SessionNotFoundError):
                raise Forgotten from None
        if answer.rpc_error is not None:
            raise MCPError(answer.rpc_error.code, answer.rpc_error.message)

    async def _check_result(self, client: Client, tool: str, result: CallToolResult) -> None:
        """A server may have been redeployed, so a result that misfits gets a fresh schema."""
        if await _misfit(client, tool, result):
            with suppress(MCPError, Lost):  # the call has run, whatever becomes of the listing
                await self._list_tools(client)
            if error := await _misfit(client, tool, result):
                raise error

    async def _listed(self, client: Client, intent: str, tool: str | None) -> str:
        """Left to itself the SDK lists after the call, and a failure then looks like a refusal."""
        prefix = self._endpoint.prefix
        for is_stale in (False, True):
            if is_stale:
                await self._list_tools(client)
            name = tool or tools_by_intent(prefix, self.tools).get(intent)
            if name in self.tools:
                return name
        raise NoSuchTool(_nearest_tool(intent.removeprefix(f"{prefix}."), self.tools))

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        tools: dict[str, Tool] = {}
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                self.tools = tools
                return
        raise Lost(f"its list of tools goes on past {MAX_PAGES} pages", sent=False)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK tells nobody that an idle server has gone, so its messages pass through here."""
        async with AsyncExitStack() as stack:
            connect = over_http if self._endpoint.url else _over_stdio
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


async def _misfit(client: Client, tool: str, result: CallToolResult) -> RuntimeError | None:
    """A schema that Python cannot read, as with a pattern for JavaScript, holds nobody to it."""
    try:
        if not result.is_error:
            await client.session.validate_tool_result(tool, result)
    except RuntimeError as error:
        return None if str(error).startswith("Invalid schema") else error
    except MCPError:  # the tool has just left the list, and the SDK failed to fetch that again
        return None
    return None


def _nearest_tool(name: str, tools: Collection[str]) -> str:
    return printable(did_you_mean(name, tools)).replace("Did you mean", "Did you mean its tool")


def _over_stdio(endpoint: Endpoint) -> Any:
    # A server that is `intentrouter mcp` may read the very config that names it.
    nesting = int(os.environ.get(NESTING, 0)) + 1
    if nesting > MAX_NESTED_SERVERS:
        reason = f"servers start one another more than {MAX_NESTED_SERVERS} deep"
        raise Lost(reason, sent=False)
    program, *args = (os.fspath(word) for word in endpoint.command or ())
    env = {**(endpoint.env or {}), NESTING: str(nesting)}
    cwd = os.fspath(endpoint.cwd) if endpoint.cwd else None
    parameters = StdioServerParameters(command=program, args=args, env=env, cwd=cwd)
    # A host may have replaced `sys.stderr` with something that has no file descriptor.
    return stdio_client(parameters, errlog=cast(TextIO, sys.__stderr__))
