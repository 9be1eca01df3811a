"""A provider on loopback for the real SDKs, and a scripted agent in a model's place."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from intentrouter import agent
from intentrouter_llm import COMPLETE, Message, ModelAgent, ToolCall

PATIENCE = 20
HELLO = {"messages": [{"role": "user", "text": "Hello, who are you?"}]}


@dataclass
class Says:
    """A stream. `end` is OpenAI's word for its ending, None for none, or "hang"."""

    text: str = ""
    calls: list = field(default_factory=list)
    end: str | None = "stop"
    usage: dict | None = field(
        default_factory=lambda: {"prompt_tokens": 40, "completion_tokens": 20}
    )
    refusal: str | None = None
    error: dict | None = None
    thought: str | None = None
    adds_stop: bool = False  # after its ending, as a gateway may


@dataclass
class Fails:
    status: int
    headers: dict = field(default_factory=dict)
    error: dict = field(default_factory=lambda: {"type": "error", "message": "No, sk-secret."})


class Provider(ThreadingHTTPServer):
    """Gives its replies in turn, and the last one for ever. One may be a function of the body."""

    def __init__(self, protocol, replies):
        super().__init__(("127.0.0.1", 0), Handler)
        self.protocol, self.replies = protocol, list(replies)
        self.bodies, self.headers = [], []
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def agent(self, **arguments):
        return ModelAgent(f"{self.protocol}:small", base_url=self.url, **arguments)


class Handler(BaseHTTPRequestHandler):
    timeout = PATIENCE

    def do_POST(self):
        provider = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider.bodies.append(body)
        provider.headers.append(self.headers)
        reply = provider.replies.pop(0) if provider.replies[1:] else provider.replies[0]
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Fails):
            self.begin(reply.status, {"Content-Type": "application/json", **reply.headers})
            self.wfile.write(json.dumps({"type": "error", "error": reply.error}).encode())
            return
        self.begin(200, {"Content-Type": "text/event-stream"})
        for event in EVENTS[provider.protocol](reply):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if reply.end == "hang":
            provider.hanging.set()
            self.rfile.read(1)
            provider.hung_up.set()

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def words(text):
    return [word for word in text.replace(" ", "\0 ").split("\0") if word]


def chat_events(reply):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "small"}

    def chunk(end=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": end}]}

    yield chunk(role="assistant", refusal=reply.refusal, reasoning_content=reply.thought)
    yield from (chunk(content=word) for word in words(reply.text))
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        yield chunk(tool_calls=[{"index": index, "id": f"call{index}", "function": function}])
    if reply.error:
        yield {"error": reply.error}
    elif reply.end not in (None, "hang"):
        yield chunk(reply.end)
        if reply.adds_stop:
            yield chunk("stop")
        yield {**head, "choices": [], "usage": reply.usage}


def anthropic_events(reply):
    usage = {"input_tokens": 40, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "small", "content": []}
    yield {"type": "message_start", "message": {**message, "usage": usage}}
    blocks = []
    if reply.thought:
        thought = {"type": "thinking_delta", "thinking": reply.thought}
        signature = {"type": "signature_delta", "signature": "signed"}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [thought, signature]))
    if reply.text:
        deltas = [{"type": "text_delta", "text": word} for word in words(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for index, (name, arguments) in enumerate(reply.calls):
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        start = {"type": "tool_use", "id": f"call{index}", "name": name, "input": {}}
        blocks.append((start, [delta]))
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if reply.error:
        yield {"type": "error", "error": reply.error}
    elif reply.end not in (None, "hang"):
        ends = {"stop": "end_turn", "length": "max_tokens", "content_filter": "refusal"}
        delta = {"stop_reason": ends.get(reply.end, reply.end)}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 20}}
        yield {"type": "message_stop"}


def responses_events(reply):
    """OpenAI's newer protocol, which `openai:` names use. Text alone."""
    head = {"id": "r", "object": "response", "created_at": 1, "model": "small", "output": []}
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": {**head, "status": "in_progress"}}
    yield {"type": "response.output_text.delta", "delta": reply.text, **place}
    if reply.end == "stop":
        usage = {"input_tokens": 40, "output_tokens": 20, "total_tokens": 60}
        ended = {**head, "status": "completed", "usage": usage}
        yield {"type": "response.completed", "response": ended}


EVENTS = {"openai": chat_events, "anthropic": anthropic_events, "responses": responses_events}


class Script:
    """Serves `llm.complete`. A turn is a text, or a list of tools' names with their arguments."""

    def __init__(self, *turns):
        self.prompts, turns = [], list(turns)

        @agent(COMPLETE, name="script")
        def script(env):
            self.prompts.append(env.payload)
            turn = turns.pop(0) if turns else "Done."
            if isinstance(turn, str):
                return Message("assistant", turn)
            calls = [
                ToolCall(f"call{at}", name, given if isinstance(given, str) else json.dumps(given))
                for at, (name, given) in enumerate(turn)
            ]
            return Message("assistant", calls=tuple(calls))

        self.agent = script

    @property
    def told(self):
        """What the model has heard of its calls, by its last turn."""
        return [each.text for each in self.prompts[-1].messages if each.role == "tool"]

    @property
    def offered(self):
        return {each.name: each for each in self.prompts[-1].tools}
