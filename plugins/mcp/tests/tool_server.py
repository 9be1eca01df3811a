"""A tool server on the SDK, with paged tools: `tool_server.py FOLDER [PORT [sessions]]`.

It appends its process id to FOLDER/pids, and the name of each tool called to FOLDER/calls.
"""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server
from starlette.responses import Response

NAMES = ["echo", "meet", "die", "hang", "await_cancel", "fail", "reject", "prose", "lie", "place"]
NAMES += ["odd name", "odd_name", "odd@name", "a*b", "x" * 300]
PAGE = 4

folder = Path(sys.argv[1])
eight, cancelled = asyncio.Barrier(8), asyncio.Event()


def note(file, line):
    with (folder / file).open("a") as log:
        print(line, file=log)


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    tools = [
        types.Tool(
            name=name,
            description=f"The {name} tool.",
            input_schema={"type": "object", "properties": {"n": {"type": "integer"}}},
            output_schema={"type": "object", "required": ["truth"]} if name == "lie" else None,
        )
        for name in NAMES[start : start + PAGE]
    ]
    more = start + PAGE < len(NAMES)
    return types.ListToolsResult(tools=tools, next_cursor=str(start + PAGE) if more else None)


async def call_tool(context, params):
    note("calls", params.name)
    data = {"tool": params.name, "pid": os.getpid(), **params.arguments}
    picture = types.ImageContent(data="AAAA", mime_type="image/png")
    match params.name:
        case "meet":
            await eight.wait()
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()
        case "await_cancel":
            await cancelled.wait()
            cancelled.clear()
        case "fail":
            return types.CallToolResult(content=[types.TextContent(text="No tea.")], is_error=True)
        case "reject":
            raise MCPError(types.INVALID_PARAMS, "n is missing.")
        case "prose":
            return types.CallToolResult(content=[types.TextContent(text="Hello."), picture])
        case "place":
            data |= {"env": dict(os.environ), "cwd": os.getcwd()}
    return types.CallToolResult(content=[picture], structured_content=data)


server = Server("tools", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port, has_sessions):
    app = server.streamable_http_app()

    async def gate(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        token = folder / "token"
        if headers and token.exists() and headers.get(b"authorization") != token.read_bytes():
            await Response(status_code=401)(scope, receive, send)
        elif has_sessions and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
    print("listening", flush=True)
    uvicorn.Server(uvicorn.Config(gate, log_level="critical")).run([listener])


note("pids", os.getpid())
if len(sys.argv) > 2:
    over_http(int(sys.argv[2]), "sessions" in sys.argv[3:])
else:
    asyncio.run(over_stdio())
