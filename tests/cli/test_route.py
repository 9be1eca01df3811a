import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from intentrouter import wire

DATA = Path(os.environ.get("SAMPLE_DATA", ""))
needs_data = pytest.mark.skipif(
    not (DATA / "github-events.jsonl").exists(),
    reason="Set SAMPLE_DATA, as docs/architecture.md says.",
)

MESSAGES = [{"intent": "echo", "payload": {"n": n, "text": "café"}} for n in range(3)]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in MESSAGES)
ECHO = '{"intent": "echo"}\n'


def without_times(text):
    return re.sub(r"[\d.]+ m?s\b", "T", text)


def test_each_request_is_a_tree_and_a_summary_follows(shop, write):
    write("in.jsonl", '{"intent": "signup"}\n{"intent": "refuse"}\n')
    result = shop("route", "in.jsonl")
    assert without_times(result.out).splitlines() == [
        "signup → signup  ok  T",
        "└─ mail.send  ok  T",
        "   ├─ → smtp  DOWN  T",
        "   │     The server is down.",
        "   └─ → post  ok  T",
        '= "posted"',
        "refuse → refuser  REFUSED  T  (line 2)",
        "   No.",
        "",
        "2 requests in T: 1 succeeded, 1 failed.",
    ]
    assert (result.status, result.err) == (1, "")


def test_json_is_one_wire_response_a_line(shop, write):
    write("in.jsonl", LINES)
    result = shop("route", "--json", "in.jsonl")
    responses = [wire.load_response(line) for line in result.out.splitlines()]
    assert [each.payload for each in responses] == [each["payload"] for each in MESSAGES]
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode(),
        LINES.replace("\n", "\n\n").strip().encode(),
        LINES.replace('"intent"', '"Intent"').replace('"payload"', '"PAYLOAD"').encode(),
        json.dumps(MESSAGES).encode(),
        json.dumps(MESSAGES, indent=2).encode(),
        "\n".join(json.dumps(each, indent=4) for each in MESSAGES).encode(),
    ],
    ids=["bom", "crlf", "blank-lines", "key-case", "array", "pretty-array", "pretty-objects"],
)
def test_a_file_gives_the_same_however_it_was_saved(shop, saved):
    Path("in.json").write_bytes(saved)
    result = shop("route", "--json", "in.json")
    assert [each["payload"] for each in result.json_lines] == [m["payload"] for m in MESSAGES]
    assert result.status == 0


def test_an_answer_takes_one_line_and_cannot_steer_the_terminal(shop, write):
    write("in.jsonl", json.dumps({"intent": "echo", "payload": "\x9b2J\n" + "x" * 500}))
    answer = shop("route", "in.jsonl").out.splitlines()[1]
    assert answer.isprintable()
    assert (len(answer), answer[-6:]) == (200, "xxx...")


@pytest.mark.parametrize(
    ("line", "report"),
    [
        (b'{"intent": "echo",}', "in.jsonl:2: JSON allows no trailing comma."),
        (b'{"intent": "a", "intent": "b"}', "in.jsonl:2: The key 'intent' is a duplicate."),
        (b'{"intent": "echo", "payload": "caf\xe9"}', "in.jsonl:2: The text is not UTF-8"),
        (b'{"intent": "a", "routing": {"strategy": "x"}}', "in.jsonl:2: $.routing.strategy: 'x'"),
    ],
)
def test_a_bad_line_is_reported_and_the_others_are_routed(shop, line, report):
    Path("in.jsonl").write_bytes(b'{"intent": "refuse"}\n' + line + b"\n" + ECHO.encode())
    result = shop("route", "in.jsonl")
    assert result.err.startswith(report)
    assert result.out.endswith("1 succeeded, 1 failed. 1 message could not be read.\n")
    assert result.status == 2


@pytest.mark.parametrize("path", ["missing.jsonl", "."])
def test_an_unreadable_file_is_named_and_no_agent_starts(shop, path):
    result = shop("route", path)
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith(f"Error: Cannot read {path}: ")
    assert not Path("started").exists()


def test_an_empty_file_is_no_error(shop, write):
    write("in.jsonl", "")
    result = shop("route", "in.jsonl")
    assert (result.status, result.out[:11]) == (0, "0 requests ")


def test_a_failure_stands_in_for_a_response_that_json_cannot_hold(shop, write):
    write("in.jsonl", '{"intent": "set", "metadata": {"requestId": "r1"}}\n' + ECHO)
    result = shop("route", "--json", "in.jsonl")
    stand_in, following = map(wire.load_response, result.out.splitlines())
    assert (stand_in.error.code, stand_in.metadata.request_id) == ("INVALID_RESPONSE", "r1")
    assert following.ok
    assert re.match(r"in.jsonl:1: .*\$.payload.tags: A set", result.err)
    assert result.status == 1


def test_an_agent_that_exits_cannot_make_a_run_pass(cli, write):
    write("in.jsonl", ECHO)
    write(
        "quitter.py",
        """
        import sys
        from intentrouter import Router, agent
        router = Router([agent("echo", name="quitter")(lambda env: sys.exit(0))])
        """,
    )
    result = cli("route", "in.jsonl", "--app", "quitter:router")
    assert result.status == 2
    assert "quitter.py, line 3" in result.err


def test_an_agent_that_exits_as_it_starts_is_no_success(cli, write):
    write(
        "quitter.py",
        """
        import sys, shop
        shop.Diary.on_start = lambda self: sys.exit(0)
        """,
    )
    write("in.jsonl", '{"intent": "echo"}')
    for command in (["route", "in.jsonl"], ["send", "echo"]):
        result = cli(*command, "--app", "quitter:shop.make")
        assert result.status == 2
        assert "ended the program while starting" in result.err


def test_a_router_option_before_the_command_is_told_its_place(cli):
    assert "goes after the command" in cli("--app", "shop:make", "route", "-").err


def test_stdin_is_answered_line_by_line_until_ctrl_c(spawn):
    child = spawn("route", "--json", "-", "--app", "shop:make")
    for message in MESSAGES:
        print(json.dumps(message), file=child.stdin, flush=True)
        assert json.loads(child.stdout.readline())["payload"] == message["payload"]
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == 130
    assert re.fullmatch(r"\n\d requests in .*\nInterrupted.\n", child.stderr.read())
    assert Path("stopped").exists()


def test_a_closed_pipe_ends_the_run_quietly_and_stops_the_agents(spawn, write):
    write("in.jsonl", ECHO * 20_000)
    child = spawn("route", "--json", "in.jsonl", "--app", "shop:make")
    child.stdout.readline()
    child.stdout.close()
    assert (child.wait(60), child.stderr.read()) == (141, "")
    assert Path("stopped").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_reported(spawn, write):
    write("in.jsonl", ECHO)
    with open("/dev/full", "w") as full:
        child = spawn("route", "in.jsonl", "--app", "shop:make", stdout=full)
    assert child.wait(60) == 2
    assert child.stderr.read() == "Error: Cannot write the output: No space left on device.\n"


@pytest.mark.skipif(sys.implementation.name != "cpython", reason="counts CPython's allocations")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_long_file_is_routed_in_flat_memory(spawn, write, options):
    write(
        "gauge.py",
        """
        import sys
        from intentrouter import Router, agent

        @agent("gauge")
        def gauge(env):
            print(sys.getallocatedblocks())

        router = Router([gauge, agent("echo", name="echo")(lambda env: env.payload)])
        """,
    )
    gauge = '{"intent": "gauge"}\n'
    write("short.jsonl", ECHO + gauge)
    write("in.jsonl", ECHO + gauge + ECHO * 10_000 + gauge)
    counts = []
    for name in ("short.jsonl", "in.jsonl"):
        child = spawn("route", *options, name, "--app", "gauge:router", stdout=subprocess.DEVNULL)
        counts += map(int, child.communicate(timeout=60)[1].split())
    assert len(counts) == 3
    assert max(counts) - counts[0] < 5_000  # one object kept or read ahead for each would show


@needs_data
def test_real_github_events_all_succeed_with_their_follow_ups(cli, write):
    write("intentrouter.toml", '[router]\nplugins = ["repobot"]')
    result = cli("route", "--json", DATA / "github-events.jsonl")
    responses = [wire.load_response(line) for line in result.out.splitlines()]
    assert (result.status, len(responses), all(each.ok for each in responses)) == (0, 250, True)
    events = {each.metadata.intent.name.split(".")[1] for each in responses if each.follow_ups}
    assert events == {"issues", "pull_request", "push", "release"}


@needs_data
def test_intentusnet_envelopes_are_routed_with_their_ids_kept(cli, write):
    write(
        "support.py",
        """
        from intentrouter import Router, agent
        names = ["classifier-agent", "payment-expert-agent"]
        agents = [agent("support.*", name=name, effects="none")(lambda env: {}) for name in names]
        router = Router(agents)
        """,
    )
    path = DATA / "intentusnet-envelopes.jsonl"
    result = cli("route", "--json", path, "--app", "support:router")
    sent = [json.loads(line)["metadata"] for line in path.read_text().splitlines()]
    answered = [each["metadata"] for each in result.json_lines]
    assert result.status == 0
    for key in ("requestId", "traceId"):
        assert [each[key] for each in answered] == [each[key] for each in sent]
