"""A tool server on the SDK, with paged tools. `tool_server.py FOLDER` serves over stdio.

With no argument it forks an HTTP server for each line `[folder, port, mode]` on its stdin, as the
SDK takes a second to import. A server appends its process id to FOLDER/pids, and the name of each
tool called to FOLDER/calls.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server
from mcp.server.streamable_http import EventStore
from starlette.responses import Response

NAMES = ["echo", "meet", "die", "hang", "await_cancel", "fail", "reject", "prose", "lie", "place"]
NAMES += ["odd name", "odd_name", "odd@name", "a*b", "x" * 300]
PAGE = 4
HINTS = {
    "echo": types.ToolAnnotations(read_only_hint=True, idempotent_hint=False),
    "meet": types.ToolAnnotations(idempotent_hint=True, destructive_hint=True),
    "prose": types.ToolAnnotations(destructive_hint=False),
    "place": types.ToolAnnotations(title="Place", open_world_hint=False),
}

eight, hanging = asyncio.Barrier(8), asyncio.Lock()


def note(file, line):
    with (folder / file).open("a") as log:
        print(line, file=log)


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    names = NAMES + ["late"] * (folder / "late").exists()
    tools = [
        types.Tool(
            name=name,
            description=f"The {name} tool.",
            annotations=HINTS.get(name),
            input_schema={"type": "object", "properties": {"n": {"type": "integer"}}},
            output_schema={"type": "object", "required": ["truth"]} if name == "lie" else None,
        )
        for name in names[start : start + PAGE]
    ]
    more = start + PAGE < len(names)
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
            async with hanging:
                await asyncio.Event().wait()
        case "await_cancel":
            async with hanging:
                pass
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


class Numbering(EventStore):
    """Events with ids, which a client tries to resume from."""

    async def store_event(self, stream_id, message):
        return os.urandom(4).hex()

    async def replay_events_after(self, last_event_id, send_callback):
        return None


def over_http(port, mode):
    resuming = {"event_store": Numbering(), "retry_interval": 1} if mode == "resumable" else {}
    app = server.streamable_http_app(**resuming)

    async def gate(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        token = folder / "token"
        if headers and token.exists() and headers.get(b"authorization") != token.read_bytes():
            await Response(status_code=401)(scope, receive, send)
        elif mode != "http" and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port), reuse_port=True)
    print(os.getpid(), flush=True)
    uvicorn.Server(uvicorn.Config(gate, log_level="critical")).run([listener])


if len(sys.argv) > 1:
    folder = Path(sys.argv[1])
    note("pids", os.getpid())
    asyncio.run(over_stdio())
else:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps them
    for line in sys.stdin:
        if os.fork() == 0:
            path, port, mode = json.loads(line)
            folder = Path(path)
            note("pids", os.getpid())
            over_http(port, mode)
            os._exit(0)
