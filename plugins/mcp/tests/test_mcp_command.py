import json
import os
import re
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest
from mcp import MCPError
from mcp_rigs import APP, BARE_APP, COMMAND, HERE, PATIENCE, connect

EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")


@pytest.fixture(scope="module")
def errlog(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "stderr"


@pytest.fixture(scope="module")
def assistant(errlog):
    with errlog.open("w") as log, connect(*APP, errlog=log) as connected:
        yield connected


@pytest.mark.skipif(not EVENTS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
def test_the_sdks_client_calls_repobot_with_real_events(tmp_path):
    events = [json.loads(line) for line in EVENTS.read_bytes().splitlines()]
    with connect("--expose", "*", cwd=tmp_path, mode="legacy") as assistant:
        assistant.check_schemas()
        served = [event for event in events if event["intent"] in assistant.tools]
        assert {"github.push", "github.pull_request.opened"} <= {one["intent"] for one in served}
        for event in served:
            assert assistant.fits(event["intent"], event["payload"])
            assert "actions" in assistant.call(event["intent"], event["payload"]).structured_content
        assert not assistant.fits("github.pull_request.opened", {"pull_request": {}})
        assert assistant.call("repobot.size", {"lines": 5}).structured_content == {
            "result": "size/XS"
        }


def test_every_schema_is_a_valid_one_of_an_object(assistant):
    assistant.check_schemas()


MIXED = {"model": {"userId": 1}, "price": 1.5, "when": "2024-05-01", "path": "a/b"}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("pet", {"input": {"lives": 9}}, {"lives": 9}),
        ("pet", {"input": {"_name": "Rex"}}, {"input": {"_name": "Rex", "size": "huge"}}),
        ("tree", {"children": [{"children": []}], "more": 1}, {"children": [{}]}),
        ("box", {"item": 3.0}, {"item": "3"}),
        ("computed", {"seed": 2}, {"double": 4}),
        ("options", {"colour": "red"}, {"colour": "RED"}),
        ("options", {"colour": "red", "tags": ["a", "a"]}, {"colour": "red", "tags": "a"}),
        ("point", {"input": [1]}, {"input": [1, 2, 3]}),
        ("model", {"userId": 1, "friend": {"userId": 2}}, {"userId": 1, "friend": {"userId": 0}}),
        ("mixed", MIXED, MIXED | {"model": {"user_id": 1}}),
        ("reminder", {"after": 90, "text": "Tea"}, {"after": 90, "text": 5}),
        ("counts", {"7": True}, {"7": 1}),
        ("maybe", {"input": None}, {"input": True}),
        ("closed", {"item": {"userId": 1}}, {"item": {"userId": 1, "more": 1}}),
        ("closed", {"item": {"userId": 1}}, {"item": {"userId": 1}, "more": 1}),
    ],
)
def test_a_schema_agrees_with_the_router(assistant, name, good, bad):
    tool = f"type.{name}"
    assert assistant.fits(tool, good)
    assert not assistant.call(tool, good).is_error
    assert not assistant.fits(tool, bad)
    assert assistant.call(tool, bad).content[0].text.startswith("VALIDATION_ERROR: ")


def test_a_type_that_only_the_host_knows_is_left_open_with_a_warning(assistant, errlog):
    tool = assistant.tools["type.reminder"]
    properties = {"after": {}, "text": {"type": "string"}}
    assert tool.input_schema["properties"] == tool.output_schema["properties"] == properties
    warned = re.findall(r"The (\w+) of (\S+): the schema allows anything", errlog.read_text())
    assert warned == [("input", "type.reminder"), ("output", "type.reminder")]


NAMERS = r"[abcx]($|_|\.)|caf|long|any"


def test_each_exact_intent_has_a_legal_name_of_its_own(assistant):
    assert all(re.fullmatch(r"[A-Za-z0-9._-]{1,128}", name) for name in assistant.tools)
    names = [name for name in assistant.tools if re.match(NAMERS, name)]
    reached = {assistant.call(name).content[0].text: name for name in names}
    assert re.fullmatch(r"a_v2\.0_[0-9a-f]{8}", reached.pop("a@2.0"))
    assert reached.pop("long" * 40).startswith("long")
    assert reached == {
        "a": "a",
        "a_v2.0": "a_v2.0",
        "b@3.0": "b_v3.0",
        "c": "c",
        "x.y": "x.y",
        "x_y": "x_y",
        "café/x": "caf__x",
    }


def test_plain_names_suit_every_assistant_and_calls_take_both_spellings(assistant):
    with connect(*APP, "--plain-names") as plain:
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in plain.tools)
        assert len(plain.tools) == len(assistant.tools)
        assert {"type_box", "b_v3_0", "x_y"} <= set(plain.tools)
        names = [name for name in [*plain.tools, *assistant.tools] if re.match(NAMERS, name)]
        reached = {name: plain.call(name).content[0].text for name in names}
    assert reached == {name: assistant.call(name).content[0].text for name in names}
    assert (reached["x_y"], reached["x.y"]) == ("x_y", "x.y")
    assert {reached[name] for name in names if name in plain.tools} == set(reached.values())


def test_a_tool_describes_the_agents_that_can_come_to_answer(assistant):
    direct = assistant.tools["direct"]
    assert direct.description == "The first."
    assert direct.input_schema == {"type": "object", "properties": {}}
    assert direct.output_schema["required"] == ["lives"]
    answer = assistant.call("chain", {"_name": "Rex"})
    assert answer.structured_content == {"result": {"_name": "Rex", "size": "big"}}
    assert not assistant.fits("chain", {})


def test_one_tool_takes_what_any_condition_of_its_intent_takes(assistant):
    refund = {"kind": "refund", "order": 1, "amount": 2.5}
    swap = {"kind": "swap", "user": {"vip": True}, "order": 1, "size": "big"}
    tool = assistant.tools["ticket"]
    assert tool.description.splitlines() == [
        'When kind is "swap" or "exchange" and user.vip is true: accepted.',
        'When kind is "refund": Pays.',
        "Otherwise: refused.",
    ]
    assert set(tool.input_schema["properties"]) == {*refund, *swap}
    assert tool.input_schema["required"] == ["order"]
    assert assistant.fits("ticket", refund)
    assert assistant.fits("ticket", swap)
    assert not assistant.fits("ticket", swap | {"size": "huge"})
    assert assistant.call("ticket", refund).structured_content == {"result": {"lives": 9}}
    counts = {"by_order": {"1": ["big"]}}
    assert assistant.call("ticket", swap).structured_content == {"result": counts}
    refused = assistant.call("ticket", refund | {"kind": "other"})
    assert refused.content[0].text.startswith("CAPABILITY_NOT_FOUND: ")


def test_conditions_with_unlike_inputs_share_one_argument_and_show_no_secret(assistant):
    tool = assistant.tools["shaped"]
    assert "When api_key is the right one: accepted." in tool.description
    assert tool.description.endswith("Otherwise: Takes a list.")
    assert tool.output_schema is None
    secret = {"api_key": "sesame"}
    for given, answer in ({"n": 1}, {"1": [2]}), ([3], {"result": [3]}), (secret, secret):
        assert assistant.fits("shaped", {"input": given})
        assert assistant.call("shaped", {"input": given}).structured_content == answer


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("refuse", "NO_TEA: The pot is empty."),
        ("crash", "INTERNAL_AGENT_ERROR: Agent 'crash' raised KeyError"),
        ("opaque", "INVALID_RESPONSE: The call succeeded, but its result cannot be sent: $.it"),
        ("give_up", "INTERNAL_AGENT_ERROR: "),
        ("broken_text", "INVALID_RESPONSE: "),
    ],
)
def test_a_failure_is_a_tool_error_with_its_code_and_message(assistant, name, text):
    result = assistant.call(name)
    assert result.is_error
    assert result.content[0].text.startswith(text)
    assert "sesame" not in result.content[0].text


def test_a_call_that_blocks_holds_up_no_other(assistant):
    calls = [assistant.begin("meet") for _ in range(2)]
    assert {call.result(PATIENCE).structured_content["result"] for call in calls} == {0, 1}


def test_an_intent_that_is_not_exposed_cannot_be_called():
    with connect(
        *BARE_APP, "--expose", "type.*", "--expose", "a", "--expose", "any.thing"
    ) as assistant:
        assert {name for name in assistant.tools if "type." not in name} == {"a", "any.thing"}
        assert assistant.call("any.thing").content[0].text == "any.thing"
        for name in "refuse", "any.other", "a@2.0", "tree":
            with pytest.raises(MCPError, match="Unknown tool"):
                assistant.call(name)


def test_asking_a_person_is_never_a_tool(assistant):
    for name in "human.ask", "human_ask":
        assert name not in assistant.tools
        with pytest.raises(MCPError, match="Unknown tool"):
            assistant.call(name)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ([*BARE_APP, "--expose", "ty*"], "misplaces"),
        ([*BARE_APP, "--expose", "typo.*"], "matches no"),
        ([*BARE_APP, "--expose", "human.ask"], "matches no"),
        ([*APP, "--port", "9"], "--port goes with --http"),
        (["--app", "served_app:empty"], "no exact intent to serve"),
    ],
)
def test_nothing_to_serve_is_a_usage_error(options, reason):
    command = [*COMMAND, *options]
    done = subprocess.run(command, cwd=HERE, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert reason in done.stderr


@pytest.mark.parametrize(("hangs_up", "signals"), [(True, False), (False, True), (True, True)])
def test_stdout_holds_only_the_protocol_and_every_ending_stops_the_agents(hangs_up, signals):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *APP], cwd=HERE, text=True, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def answer():
            return json.loads(server.stdout.readline())["result"]

        send(id=1, method="initialize", params=hello)
        answer()
        send(method="notifications/initialized")
        if signals:  # as an assistant does when a stuck call holds up the exit
            send(id=2, method="tools/call", params={"name": "noise", "arguments": {"hang": True}})
        noise = {"name": "noise", "arguments": {"after_hang": signals}}
        send(id=3, method="tools/call", params=noise)
        result, err = answer(), ""
        if hangs_up:
            server.stdin.close()
        if hangs_up and signals:
            err = "".join(takewhile(lambda line: "told to stop" not in line, server.stderr))
        if signals:
            server.terminate()
        server.wait(PATIENCE)
        out, err = server.stdout.read(), err + server.stderr.read()
    assert (server.returncode, result["structuredContent"]) == (0, {"stdin": ""})
    assert all(json.loads(line)["id"] == 2 for line in out.splitlines())
    for when in "on import", "on start", "in a call", "on stop", "at exit":
        assert f"print {when}" in err
        assert f"write {when}" in err
    assert "a child" in err
    assert "Traceback" not in err


def test_a_tool_that_is_served_again_keeps_its_schema(tmp_path):
    command = json.dumps([sys.executable, str(HERE / "tool_server.py"), "."])
    (tmp_path / "tools.toml").write_text(f"plugins.mcp.t.command = {command}")
    with connect("--config", str(tmp_path / "tools.toml")) as assistant:
        assert not assistant.fits("t.echo", {"n": "1"})
        assert assistant.call("t.echo", {"n": 1}).structured_content["n"] == 1
