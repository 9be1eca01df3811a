"""Events as progress, and cancelling, in both directions."""

import json
import subprocess
import threading

import pytest
from mcp_rigs import (
    APP,
    COMMAND,
    HERE,
    PATIENCE,
    assistant_on,
    connect,
    eventually,
    served_over_http,
)

from intentrouter import IntentEnvelope, Listener, Router, agent
from intentrouter_mcp import mcp_agents


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served_over_http(tmp_path_factory.mktemp("http"), *APP) as process:
        yield process


@pytest.fixture(scope="module", params=["stdio", "auto", "legacy"])
def assistant(request, server):
    """Each cancels in its own way: in the pipe, by hanging up, and in a request of its own."""
    mode = request.param
    with connect(*APP) if mode == "stdio" else assistant_on(server.url, mode) as connected:
        yield connected


@pytest.fixture(scope="module")
def router(server):
    with Router(mcp_agents(url=server.url, prefix="s")) as router:
        yield router


@pytest.fixture
def gate(tmp_path):
    yield {"folder": str(tmp_path), "name": "call"}
    (tmp_path / "open").touch()


def test_events_of_every_level_come_as_progress_that_grows(assistant):
    own, late = {"progress": 10, "total": 20}, {"progress": 5, "total": 9, "message": "Again"}
    events = ["Hel", {"n": ["é"]}, "opaque", own, late, {"progress": "most"}]
    progress = []
    result = assistant.begin("relay", {"inner": "talk", "events": events}, progress)

    assert result.result(PATIENCE).structured_content == {"was_streamed": True}
    assert progress == [
        (1, None, "Hel"),
        (2, None, '{"n": ["é"]}'),
        (3, None, None),
        (10, 20, None),
        (11, None, "Again"),
        (12, None, '{"progress": "most"}'),
    ]
    assert assistant.call("talk", {"events": events}).structured_content == {"was_streamed": False}


@pytest.mark.parametrize("asks_for_progress", [True, False])
def test_a_call_that_the_client_cancels_is_aborted(assistant, gate, tmp_path, asks_for_progress):
    progress = [] if asks_for_progress else None
    call = assistant.begin("relay", gate | {"inner": "gate"}, progress)
    eventually(lambda: progress if asks_for_progress else (tmp_path / "call.began").exists())
    call.cancel()
    eventually((tmp_path / "call.stopping").exists)
    assert assistant.call("a").content[0].text == "a"


def test_a_hang_up_on_stdio_lets_the_calls_in_flight_end(gate, tmp_path):
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    call = {"name": "relay", "arguments": gate | {"inner": "gate"}, "_meta": {"progressToken": 1}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *APP], cwd=HERE, text=True, **pipes) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        eventually((tmp_path / "call.began").exists)
        server.stdin.close()
        eventually((tmp_path / "call.stopping").exists)
        (tmp_path / "open").touch()
        assert "Traceback" not in server.stderr.read()
    assert (tmp_path / "went_on").exists()


def test_a_tools_progress_comes_as_events_in_order_only_when_someone_streams(router):
    words = [f"word {n}" for n in range(500)]
    with router.stream(IntentEnvelope.create("s.talk", {"events": words})) as stream:
        events = list(stream)

    assert [event.data["message"] for event in events] == words
    assert events[0].data == {"progress": 1, "total": None, "message": "word 0"}
    assert events[0].agent == "s.talk"
    assert router.send("s.talk", {"events": words}).payload == {"was_streamed": False}


def test_leaving_a_stream_cancels_the_call_at_the_server(router, gate, tmp_path):
    with router.stream(IntentEnvelope.create("s.gate", gate)) as stream:
        assert next(stream).data["message"] == "At the gate."
    assert stream.response.error.code == "CANCELLED"
    eventually((tmp_path / "call.stopping").exists)


def test_a_call_that_loses_a_race_is_cancelled_at_the_server(server, gate, tmp_path):
    @agent("s.gate", effects="none")
    def quick(env):
        eventually((tmp_path / "call.began").exists)
        return "quick"

    tools = mcp_agents(url=server.url, prefix="s", tools=["gate"])
    with Router([*tools, quick], config={"agents": {"s.gate": {"effects": "none"}}}) as router:
        assert router.send("s.gate", gate, strategy="parallel").payload == "quick"
        eventually((tmp_path / "call.stopping").exists)


def test_a_reader_that_is_stuck_holds_up_no_other_call(router):
    is_stuck, go_on = threading.Event(), threading.Event()
    listener = Listener(lambda event: (is_stuck.set(), go_on.wait(PATIENCE)))
    request = IntentEnvelope.create("s.talk", {"events": ["a", "b"]})
    stuck = threading.Thread(target=router.route, args=[request], kwargs={"listener": listener})
    stuck.start()
    assert is_stuck.wait(PATIENCE)
    other = router.send("s.a", timeout=PATIENCE / 2)
    go_on.set()
    stuck.join()
    assert other.ok
