import json
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import httpx2
import pytest

SHIPPED = Path(__file__).parents[1] / "desk.toml"


class Provider(BaseHTTPRequestHandler):
    """Speaks OpenAI's streaming format, and behaves as its server's `mode` says."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers, body))
        mode = self.server.mode
        self.send_response(mode if isinstance(mode, int) else 200)
        self.send_header("Content-Type", "text/event-stream")
        if mode == 429:
            self.send_header("Retry-After", "50")
        if mode == "dies":
            self.send_header("Content-Length", "100000")
        self.end_headers()
        if isinstance(mode, int):
            return
        for word in self.server.words:
            self.send(choices=[{"index": 0, "delta": {"content": word}}])
        if mode == "hangs":
            self.rfile.read(1)
            self.server.hung_up.set()
        elif mode == "reports an error":
            self.send(error={"message": "overloaded"})
        elif mode in ("length", "content_filter"):
            self.send(choices=[{"index": 0, "delta": {}, "finish_reason": mode}])
        elif mode == "leaves out fields":
            self.send(choices=[{"index": 0, "finish_reason": "stop"}])
            self.send(usage={"prompt_tokens": 40, "completion_tokens": 20})
        elif mode == "works":
            self.send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
            self.send(choices=[], usage={"prompt_tokens": 40, "completion_tokens": 20})
            self.wfile.write(b"data: [DONE]\n\n")

    def send(self, **chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass


class Desk:
    """The shipped config in a folder of its own, and the real command."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.config = folder / "desk.toml"
        self.config.write_text(SHIPPED.read_text())

    def configure(self, more="", replace=("", "")):
        self.config.write_text(f"{self.config.read_text().replace(*replace)}\n{more}\n")

    def add_provider(self, name, *words, mode="works", more=""):
        server = self.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Provider))
        server.words, server.mode, server.calls, server.hung_up = words, mode, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        self.cleanup.callback(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}/v1"
        table = f'[[plugins.helpdesk.providers]]\nname = "{name}"\nurl = "{url}"\nmodel = "m"'
        self.configure(f"{table}\n{more}")
        return server

    def command(self, *arguments):
        return [sys.executable, "-m", "intentrouter", *arguments, "--config", self.config]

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

    def post(self, body, key=None, **headers):
        headers["Idempotency-Key"] = key or uuid4().hex
        return self.client.post("/messages", json=body, headers=headers)

    def events(self, text, pending=None, key=None, **headers):
        response = self.post({"text": text, "pending": pending}, key, **headers)
        assert response.headers["Content-Type"].startswith("text/event-stream"), response.text
        found = re.findall(r"^event: (.*)\ndata: (.*)$", response.text, re.MULTILINE)
        return [(name, json.loads(data)) for name, data in found]

    def say(self, *arguments, **keywords):
        name, reply = self.events(*arguments, **keywords)[-1]
        assert name == "reply"
        return reply

    def ledger(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as database:
            return database.execute("SELECT number, cents FROM ledger").fetchall()


@pytest.fixture
def desk(tmp_path):
    with ExitStack() as cleanup:
        yield Desk(tmp_path, cleanup)
