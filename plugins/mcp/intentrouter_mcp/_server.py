"""The MCP server that offers the tools, and serving it over a pair of pipes."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any, TextIO, cast

import anyio
from mcp import MCPError, stdio_server
from mcp.server import Server, ServerRequestContext
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, ListToolsResult

from intentrouter import Listener

from ._progress import events_as_progress
from ._tools import IntentTool

MAX_CALLS = 64


class ToolServer(Server[Any]):
    def __init__(self, tools: list[IntentTool]) -> None:
        super().__init__(
            "intentrouter",
            version=version("intentrouter"),
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=self._schema,  # or the SDK lists every tool for each HTTP call
        )
        self._listed = [tool.listing for tool in tools]
        # A call may use the spelling that is not listed.
        self._by_name = {
            name: tool for tool in tools for name in (tool.offered.name, tool.offered.dotted_name)
        }
        self._by_name |= {tool.listing.name: tool for tool in tools}
        self._slots = anyio.CapacityLimiter(MAX_CALLS)  # not the default one, which the pipes need
        self._has_hung_up = False

    async def serve_pipes(self, reader: TextIO, writer: TextIO) -> None:
        """Returns when the client closes its end."""

        async def lines() -> AsyncIterator[str]:
            async for line in anyio.wrap_file(reader):
                yield line
            self._has_hung_up = True

        async with stdio_server(cast(Any, lines()), anyio.wrap_file(writer)) as (inlet, outlet):
            await self.run(inlet, outlet, self.create_initialization_options())

    async def _list(self, context: Any, params: Any) -> ListToolsResult:
        return ListToolsResult(tools=self._listed)

    def _schema(self, name: str) -> dict[str, Any] | None:
        tool = self._by_name.get(name)
        return tool.listing.input_schema if tool else None

    async def _call(
        self, context: ServerRequestContext[Any], params: CallToolRequestParams
    ) -> CallToolResult:
        if (tool := self._by_name.get(params.name)) is None:
            raise MCPError(INVALID_PARAMS, f"Unknown tool {params.name[:200]!r}.")
        async with AsyncExitStack() as stack:
            on_event = None
            if (context.meta or {}).get("progress_token") is not None:
                sending = events_as_progress(context.session.report_progress, tool.router.converter)
                on_event = await stack.enter_async_context(sending)
            listener = Listener(on_event)
            try:
                return await anyio.to_thread.run_sync(
                    tool.call,
                    params.arguments or {},
                    listener,
                    abandon_on_cancel=True,
                    limiter=self._slots,
                )
            except anyio.get_cancelled_exc_class():
                if not self._has_hung_up:  # then the router's close gives the calls time to end
                    listener.cancel()
                raise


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
