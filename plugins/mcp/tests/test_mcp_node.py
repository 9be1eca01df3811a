"""Both directions against the official packages for Node, which npm installs for the run."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from mcp_rigs import APP, HERE, PATIENCE, eventually, served_over_http
from needs import lacking, need_program

from intentrouter import IntentEnvelope, Router
from intentrouter_mcp import mcp_agents

PACKAGES = "node_modules/@modelcontextprotocol"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_program("npm", "npm")  # with Node 20 or later
    folder = shutil.copytree(HERE / "node", tmp_path_factory.mktemp("npm") / "node")
    install = ["npm", "install", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"]
    done = subprocess.run(
        [*install, "--fetch-retries=0"], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        lacking(f"npm could not install the packages: {done.stderr}")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served_over_http(tmp_path_factory.mktemp("http"), *APP, "--plain-names") as process:
        yield process


AWKWARD = {
    "naive": "2024-05-01T10:00:00",
    "clock": "10:00:00",
    "wait": "PT1M30S",
    "code": "AB12",
    "link": "https://example.com/a|b",
    "price": "1.50",
    "pair": [1, "one"],
    "anything": [1, None],
    "table": {"a": 1},
}
CALLS = [
    ("type_awkward", AWKWARD),
    ("type_mixed", {"model": {"userId": 1}, "price": 1.5, "when": "2024-05-01T10:00", "path": "a"}),
    ("type_pet", {"input": {"_name": "Rex"}}),
    ("type_tree", {"children": [{"children": []}]}),
    ("type_computed", {"seed": 2}),
    ("type_options", {"colour": "red", "tags": ["a"]}),
    ("type_point", {"input": [1]}),
    ("type_model", {"userId": 1, "friend": {"userId": 2}}),
    ("type_reminder", {"after": 90, "text": "Tea"}),
    ("type_counts", {"7": True}),
    ("type_maybe", {"input": None}),
    ("chain", {"_name": "Rex"}),
    ("ticket", {"kind": "refund", "order": 1, "amount": 2.5}),
    ("type.box", {"item": 3}),
]


def parts(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else ():
        yield from parts(inner)


@pytest.mark.parametrize("package", ["sdk", "client"])
def test_the_typescript_client_takes_every_schema_and_result(folder, server, package):
    command = ["node", "client.js", package, server.url]
    calls = json.dumps([*CALLS, ("refuse", {})])
    done = subprocess.run(
        command, cwd=folder, input=calls, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")  # it warns of a format that it does not know
    tools, (*results, refused) = json.loads(done.stdout).values()

    assert [result for result in results if "structuredContent" not in result] == []
    assert results[0]["structuredContent"] == AWKWARD
    assert refused["content"][0]["text"] == "NO_TEA: The pot is empty."
    needs = {"array": "items", "object": "properties"}
    for tool in tools:
        for part in parts(tool):
            assert needs.get(str(part.get("type"))) in (None, *part), tool["name"]
        for part in parts(tool["inputSchema"]):
            assert "(?P<" not in str(part.get("pattern"))


@contextmanager
def everything(folder, port):
    """The reference server, on the loopback, and without our environment, which a tool shows."""
    script, log = f"{PACKAGES}/server-everything/dist/index.js", folder / "everything.log"
    command = ["node", "--require", "./loopback.cjs", script, "streamableHttp"]
    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, env=env, stdout=file, stderr=file) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or "listening" in log.read_text())
            yield re.search(r"Bound to 127\.0\.0\.1:(\d+)", log.read_text())[1]
        finally:
            process.kill()


def test_the_reference_server_answers_and_streams_after_a_restart(folder):
    with Router() as router:
        with everything(folder, 0) as port:
            for agent in mcp_agents(
                url=f"http://127.0.0.1:{port}/mcp", prefix="e", timeout=PATIENCE
            ):
                router.register(agent)
            assert router.send("e.echo", {"message": "one"}).unwrap()["text"] == "Echo: one"
        with everything(folder, port):
            assert router.send("e.echo", {"message": "two"}).unwrap()["text"] == "Echo: two"
            steps = {"duration": 0.1, "steps": 2}
            request = IntentEnvelope.create("e.trigger-long-running-operation", steps)
            with router.stream(request) as stream:
                assert [(one.data["progress"], one.data["total"]) for one in stream] == [
                    (1, 2),
                    (2, 2),
                ]


SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-error",
    "tools-call-with-progress",
    "server-sse-multiple-streams",
]


def test_the_conformance_scenarios_for_what_we_offer_pass(folder, tmp_path):
    suite = ["node", f"{PACKAGES}/conformance/dist/index.js", "server", "--url"]
    with served_over_http(tmp_path, "--app", "conformance_app:router", "--expose", "*") as server:
        done = subprocess.run(
            [*suite, server.url], cwd=folder, capture_output=True, text=True, timeout=PATIENCE
        )
    passed = re.findall(r"(\S+): [1-9]\d* passed, 0 failed", done.stdout)
    assert set(SCENARIOS) - set(passed) == set(), done.stdout + done.stderr
