"""With the real OpenAI client, a mock of its provider, and uvicorn, all on loopback."""

import asyncio
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated

import pytest

from intentrouter import IntentEnvelope, Router, RoutingOptions, agent, aio

pytestmark = pytest.mark.whole_project

CLIENT = Path(__file__).with_name("provider_client.py")


class Provider(BaseHTTPRequestHandler):
    """Streams "Hello". The model `dying` hangs up half-way, and `stalling` waits there."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        model = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(self.chunk("Hel"))
        if model == "whole":
            self.wfile.write(self.chunk("lo") + b"0\r\n\r\n")
            return
        self.close_connection = True
        if model == "stalling" and self.rfile.read(1) == b"":
            self.server.client_left.set()

    def chunk(self, text):
        line = f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n"
        return f"{len(line):x}\r\n{line}\r\n".encode()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.url, server.client_left = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def chat(provider):
    return lambda **settings: runpy.run_path(CLIENT)["Chat"](provider.url, **settings)


@asynccontextmanager
async def serving(*agents):
    """The application of docs/embedding.md. Gives a function that opens a request to it."""
    import uvicorn
    from fastapi import Depends, FastAPI
    from fastapi.sse import EventSourceResponse

    router, started, writers = aio.AsyncRouter(Router(agents, strict=True)), asyncio.Event(), []

    @asynccontextmanager
    async def lifespan(app):
        async with router:
            started.set()
            yield

    app = FastAPI(lifespan=lifespan)

    async def open_stream(intent: str):
        async with router.stream(IntentEnvelope.create(intent)) as stream:
            yield stream

    @app.get("/stream/{intent}", response_class=EventSourceResponse)
    async def events(stream: Annotated[aio.Stream, Depends(open_stream)]):
        async for event in stream:
            yield event.data
        yield {"answer": stream.response.payload}

    @app.get("/health")
    def health():
        return "healthy"

    async def get(path):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: here\r\nConnection: close\r\n\r\n".encode())
        writers.append(writer)
        return reader, writer

    with socket.create_server(("127.0.0.1", 0), backlog=512) as listening:
        address = listening.getsockname()
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        task = asyncio.create_task(server.serve([listening]))
        await started.wait()
        try:
            yield get
        finally:
            for writer in writers:
                writer.close()
            server.should_exit = True
            await task


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_one_client_streams_200_answers_in_a_script_and_in_its_forked_child(provider):
    done = subprocess.run(
        [sys.executable, CLIENT, provider.url], capture_output=True, text=True, timeout=120
    )

    assert done.stdout.splitlines() == ["parent 200", "child 200", "parent 5"], done.stderr
    assert done.stderr == ""


async def test_one_client_streams_200_answers_under_uvicorn(chat):
    async with serving(chat()) as get:
        for _ in range(200):
            reader, _ = await get("/stream/llm.chat")
            reply = await reader.read()
            assert b'data: "Hel"' in reply
            assert b'{"answer": "Hello"}' in reply


async def test_300_timed_streams_are_open_at_once_and_a_plain_endpoint_still_answers():
    finish = asyncio.Event()

    @aio.agent("slow", timeout=100)
    async def slow(env, context):
        await context.publish("first")
        await finish.wait()
        return "done"

    async with serving(slow) as get:
        readers = [(await get("/stream/slow"))[0] for _ in range(300)]
        for reader in readers:
            await reader.readuntil(b'data: "first"')
        assert b"healthy" in await (await get("/health"))[0].read()
        finish.set()

        assert all([b'{"answer": "done"}' in await reader.read() for reader in readers])


async def test_a_client_that_hangs_up_stops_the_provider_through_a_plain_emitter(chat, provider):
    emitter = agent("ask", name="emitter")(lambda env, context: context.emit_intent("llm.chat"))

    async with serving(emitter, chat(model="stalling")) as get:
        reader, writer = await get("/stream/ask")
        await reader.readuntil(b'data: "Hel"')
        assert not provider.client_left.is_set()
        writer.close()

        assert await asyncio.to_thread(provider.client_left.wait, 20)


def test_a_provider_that_dies_in_mid_stream_hands_over_to_its_backup(make_router, chat):
    router = make_router(chat(name="main", model="dying"), chat(name="backup"))
    routing = RoutingOptions(target_agent="main", fallback_agents=["backup"])
    texts = {}

    with router.stream(IntentEnvelope.create("llm.chat", routing=routing)) as stream:
        for event in stream:
            texts.setdefault(event.attempt, [event.agent]).append(event.data)

    assert list(texts.values()) == [["main", "Hel"], ["backup", "Hel", "lo"]]
    assert stream.response.payload == "Hello"
