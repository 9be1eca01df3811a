"""The servers and clients that the tests share."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters, stdio_client

from intentrouter import Router
from intentrouter_mcp import mcp_agents

HERE = Path(__file__).parent
SERVER = [sys.executable, str(HERE / "tool_server.py")]
COMMAND = [sys.executable, "-m", "intentrouter", "mcp"]
BARE_APP = ["--app", "served_app:router"]
APP = [*BARE_APP, "--expose", "*"]
PATIENCE = 60


def eventually(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def load(folder, text, **options):
    (folder / "intentrouter.toml").write_text(f'router.plugins = ["mcp"]\n{text}')
    return Router.from_config(folder / "intentrouter.toml", **options)


class ToolServer:
    """Over HTTP the port stays ours while the server is down, and refuses connections."""

    def __init__(self, folder, transport):
        self.folder, self.transport, self.pid = folder, transport, None
        self.command = [*SERVER, str(folder)]
        self.socket = socket.socket()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.socket.bind(("127.0.0.1", 0))
        self.port = self.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def agents(self, **options):
        where = {"command": self.command} if self.transport == "stdio" else {"url": self.url}
        return mcp_agents(prefix="t", **where, **options)

    def start(self):
        self.kill()
        if self.transport != "stdio":
            order = json.dumps([str(self.folder), self.port, self.transport])
            print(order, file=self.parent.stdin, flush=True)
            self.pid = int(self.parent.stdout.readline())
        return self

    def kill(self):
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            eventually(lambda: not self.living())
            self.pid = None

    def noted(self, file):
        return (self.folder / file).read_text().splitlines()

    def living(self):
        return [pid for pid in self.noted("pids") if Path("/proc", pid).exists()]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.socket.close()


class Assistant:
    """The SDK's client, which also holds each result to its tool's output schema."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.tools = {tool.name: tool for tool in portal.call(client.list_tools).tools}

    def begin(self, name, arguments=None, progress=None):
        """`progress` is a list that the notifications are added to."""

        async def note(*report):
            progress.append(report)

        call = partial(self.client.call_tool, progress_callback=None if progress is None else note)
        return self.portal.start_task_soon(call, name, arguments)

    def call(self, name, arguments=None):
        return self.begin(name, arguments).result(PATIENCE)

    def check_schemas(self):
        for tool in self.tools.values():
            for schema in filter(None, (tool.input_schema, tool.output_schema)):
                Draft202012Validator.check_schema(schema)
                assert schema["type"] == "object"

    def fits(self, name, arguments):
        return Draft202012Validator(self.tools[name].input_schema).is_valid(arguments)


@contextmanager
def assistant_on(transport, mode="auto"):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(transport, mode=mode)) as client,
    ):
        yield Assistant(portal, client)


def connect(*options, cwd=HERE, mode="auto", errlog=sys.__stderr__):
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options], cwd=cwd)
    return assistant_on(stdio_client(server, errlog), mode)


@contextmanager
def served_over_http(folder, *options, token=None):
    """`intentrouter mcp --http` on a free port of the loopback. The process gets a `url`."""
    env = {name: value for name, value in os.environ.items() if name != "INTENTROUTER_TOKEN"}
    env |= {"INTENTROUTER_TOKEN": token} if token else {}
    command, log = [*COMMAND, "--http", "--port", "0", *options], folder / "stderr"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=HERE, env=env, stdout=file, stderr=file) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or " token.\n" in log.read_text())
            assert process.poll() is None, log.read_text()
            process.url = re.search(r"Serving MCP on (\S+),", log.read_text())[1]
            process.log = log
            yield process
        finally:
            process.kill()
