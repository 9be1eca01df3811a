import json
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from uuid import uuid4

import httpx2
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from intentrouter import IntentContext, Router
from intentrouter_chat import MESSAGE, Message
from intentrouter_durable import Durable
from intentrouter_helpdesk.commands import helpdesk

SHIPPED = Path(__file__).parents[1]


class Provider(BaseHTTPRequestHandler):
    """Speaks OpenAI's streaming format, and behaves as its server's `mode` says."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers, body))
        mode = self.server.mode
        self.send_response(mode if isinstance(mode, int) else 200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        if isinstance(mode, int):
            return
        if self.server.tool and body["messages"][-1]["role"] == "user":
            name, arguments = self.server.tool
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": "c1", "type": "function", "function": function}
            self.send({"tool_calls": [call]}, finish_reason="tool_calls")
            return
        for word in self.server.words:
            self.send({"content": word})
        if mode == "works":
            self.send({}, finish_reason="stop")

    def send(self, delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        self.wfile.write(f"data: {json.dumps({**chunk, 'choices': [choice]})}\n\n".encode())

    def log_message(self, *arguments):
        pass


class Desk:
    """The shipped config in a folder of its own, and the real command."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.config = folder / "desk.toml"
        for name in ("desk.toml", "examples.toml", "staff.toml"):
            shutil.copy(SHIPPED / name, folder)

    def configure(self, more="", replace=("", "")):
        self.config.write_text(f"{self.config.read_text().replace(*replace)}\n{more}\n")

    def add_model(self, name, *words, mode="works", tool=None, more=""):
        server = self.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Provider))
        server.words, server.mode, server.calls, server.tool = words, mode, [], tool
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        self.cleanup.callback(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}/v1"
        self.configure(f'[[plugins.llm.model]]\nmodel = "{name}"\nbase_url = "{url}"\n{more}')
        return server

    def open(self, **arguments):
        """In this process."""
        self.router = self.cleanup.enter_context(Router.from_config(self.config, **arguments))
        self.staff = self.router.find_plugin(Durable)
        return self

    def say(self, *texts, tenant="demo", session="desk"):
        """The reply to the last."""
        who = IntentContext(tenant_id=tenant, session_id=session)
        return [self.router.call(MESSAGE, Message(each), context=who).text for each in texts][-1]

    def decide(self, answer):
        [question] = self.staff.questions()
        self.staff.answer(question.id, answer)

    def command(self, *arguments):
        config = self.folder / "staff.toml" if arguments[0] == "durable" else self.config
        return [sys.executable, "-m", "intentrouter", *arguments, "--config", config]

    def run(self, *arguments, typed=None, status=0):
        done = subprocess.run(
            self.command(*arguments), input=typed, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    def serve(self):
        self.server = self.cleanup.enter_context(
            subprocess.Popen(
                self.command("helpdesk", "serve", "--port", "0"),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        self.cleanup.callback(self.server.kill)
        log = ""
        while not (url := re.search(r"running on (\S+)", log)):
            log += (line := self.server.stderr.readline())
            assert line, log
        client = httpx2.Client(base_url=url[1], timeout=60, trust_env=False)
        self.client = self.cleanup.enter_context(client)

    def serve_here(self):
        """The same command, but with no process and no socket."""
        with mock.patch("uvicorn.run") as run:
            CliRunner().invoke(helpdesk, ["serve"], obj=lambda: self.open().router)
        self.client = self.cleanup.enter_context(TestClient(run.call_args.args[0]))

    def post(self, body, key=None, **headers):
        headers["Idempotency-Key"] = key or uuid4().hex
        return self.client.post("/messages", json=body, headers=headers)

    def events(self, text, key=None, **headers):
        response = self.post({"text": text}, key, **headers)
        assert response.headers["Content-Type"].startswith("text/event-stream"), response.text
        found = re.findall(r"^event: (.*)\ndata: (.*)$", response.text, re.MULTILINE)
        return [(name, json.loads(data)) for name, data in found]

    def reply(self, *arguments, **keywords):
        name, reply = self.events(*arguments, **keywords)[-1]
        assert name == "reply", reply
        return reply["text"]

    def ledger(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as database:
            return database.execute("SELECT number, cents FROM ledger").fetchall()


@pytest.fixture
def desk(tmp_path):
    with ExitStack() as cleanup:
        yield Desk(tmp_path, cleanup)
