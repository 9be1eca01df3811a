"""Serving tools over a pair of pipes."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any, TextIO, TypeVar

import anyio
from mcp import MCPError, stdio_server
from mcp.server import Server
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, ListToolsResult

from ._tools import IntentTool

T = TypeVar("T")

MAX_CALLS = 64


async def serve(tools: Mapping[str, IntentTool], reader: TextIO, writer: TextIO) -> None:
    """Returns when the client closes its end."""
    slots = anyio.Semaphore(MAX_CALLS)

    async def list_tools(context: Any, params: Any) -> ListToolsResult:
        return ListToolsResult(tools=[tool.listing for tool in tools.values()])

    async def call_tool(context: Any, params: CallToolRequestParams) -> CallToolResult:
        if (tool := tools.get(params.name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown tool {params.name[:200]!r}.")
        async with slots:
            return await _off_the_loop(tool.call, params.arguments or {})

    server: Server[Any] = Server(
        "intentrouter",
        version=version("intentrouter"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server(_Lines(reader), anyio.wrap_file(writer)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Lines(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        return await _off_the_loop(self.wrapped.readline)


async def _off_the_loop(function: Callable[..., T], *args: Any) -> T:
    """On a daemon thread, so that neither a hung agent nor a silent client holds up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="intentrouter-mcp", daemon=True).start()
    return await asyncio.wrap_future(future)
