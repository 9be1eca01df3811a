"""The MCP server that offers the tools, and serving it over a pair of pipes."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any, TextIO

import anyio
from mcp import MCPError, stdio_server
from mcp.server import Server
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, ListToolsResult

from ._tools import IntentTool

MAX_CALLS = 64


def tool_server(tools: list[IntentTool]) -> Server[Any]:
    slots = anyio.CapacityLimiter(MAX_CALLS)  # not the default one, which the pipes need
    by_name = {tool.other_name: tool for tool in tools}
    by_name |= {tool.listing.tool.name: tool for tool in tools}

    async def list_tools(context: Any, params: Any) -> ListToolsResult:
        return ListToolsResult(tools=[tool.listing.tool for tool in tools])

    async def call_tool(context: Any, params: CallToolRequestParams) -> CallToolResult:
        if (tool := by_name.get(params.name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown tool {params.name[:200]!r}.")
        return await anyio.to_thread.run_sync(
            tool.call, params.arguments or {}, abandon_on_cancel=True, limiter=slots
        )

    def input_schema(name: str) -> dict[str, Any] | None:
        return by_name[name].listing.tool.input_schema if name in by_name else None

    return Server(
        "intentrouter",
        version=version("intentrouter"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=input_schema,  # or the SDK lists every tool for each call over HTTP
    )


async def serve_pipes(server: Server[Any], reader: TextIO, writer: TextIO) -> None:
    """Returns when the client closes its end."""
    stdin, stdout = anyio.wrap_file(reader), anyio.wrap_file(writer)
    async with stdio_server(stdin, stdout) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def in_background(serve: Callable[..., Awaitable[None]], *arguments: Any) -> Future[None]:
    """The loop has a thread of its own, so that a signal interrupts only the wait for it.

    That is a daemon, as the workers it starts then are, so no hung agent or silent client holds
    up the exit.
    """
    done: Future[None] = Future()

    def run() -> None:
        try:
            done.set_result(anyio.run(serve, *arguments))
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, name="intentrouter-mcp", daemon=True).start()
    return done
