"""`intentrouter mcp --http`."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp_rigs import APP, COMMAND, HERE, PATIENCE, assistant_on, eventually, served_over_http

from intentrouter import ConfigError, Router
from intentrouter_mcp import mcp_agents

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served_over_http(tmp_path_factory.mktemp("http"), *APP) as process:
        yield process


def request(url, headers=(), method="POST"):
    headers = ACCEPT | dict(headers)
    return httpx2.request(
        method, url, json=HELLO, headers=headers, trust_env=False, timeout=PATIENCE
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_clients_of_either_era_list_and_call_the_tools(server, mode):
    assert server.url.startswith("http://127.0.0.1:")
    with assistant_on(server.url, mode) as assistant:
        assert assistant.fits("type.box", {"item": 3})
        assert assistant.call("type.box", {"item": 3}).structured_content == {"item": 3}
        assert assistant.call("refuse").is_error
        calls = [assistant.begin("meet") for _ in range(2)]
        assert {call.result(PATIENCE).structured_content["result"] for call in calls} == {0, 1}


@pytest.mark.parametrize(
    ("headers", "sender"),
    [
        ({"Origin": "https://example.com"}, "a web page"),
        ({"Sec-Fetch-Site": "cross-site"}, "a web page"),
        ({"Host": "example.com"}, "Host is not localhost"),
        ({"X-Forwarded-For": "127.0.0.1"}, "through a proxy"),
    ],
)
def test_with_no_token_only_programs_on_this_machine_are_served(server, headers, sender):
    assert request(server.url).status_code == 200
    response = request(server.url, headers)
    assert response.status_code == 403
    assert sender in response.json()["error"]["message"]


def test_a_wrong_path_method_or_type_is_refused(server):
    assert request(server.url, method="GET").status_code == 405
    assert request(server.url, {"Content-Type": "text/plain"}).is_client_error
    with pytest.raises(ConfigError, match=r"The only path is /mcp"):
        mcp_agents(url=server.url.replace("/mcp", "/sse"))


def test_with_a_token_whoever_has_it_is_served(tmp_path):
    with served_over_http(tmp_path, *APP, token="sesame") as server:
        right = {"Authorization": "Bearer sesame"}
        for wrong in {}, {"Authorization": "Bearer sesam"}:
            response = request(server.url, wrong)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        proxied = {"Host": "tools.example.com", "X-Forwarded-For": "192.0.2.1"}
        assert request(server.url, right | proxied).status_code == 200
        with Router(mcp_agents(url=server.url, prefix="s", headers=right)) as router:
            assert router.send("s.type.box", {"item": 3}).payload == {"item": 3}
    assert "sesame" not in server.log.read_text()


def test_an_address_that_is_unsafe_or_taken_is_a_usage_error():
    env = {name: value for name, value in os.environ.items() if name != "INTENTROUTER_TOKEN"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for host, reason in ("0.0.0.0", "Set INTENTROUTER_TOKEN"), ("127.0.0.1", "Cannot listen"):
            command = [*COMMAND, *APP, "--http", "--host", host, f"--port={taken.getsockname()[1]}"]
            done = subprocess.run(command, cwd=HERE, env=env, capture_output=True, text=True)
            assert done.returncode == 2
            assert reason in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_answers_the_calls_in_flight_and_refuses_new_ones_as_not_run(tmp_path):
    gate = {"folder": str(tmp_path)}
    with (
        served_over_http(tmp_path, *APP) as server,
        Router(mcp_agents(url=server.url, prefix="s")) as router,
        assistant_on(server.url, "legacy") as older,
        ThreadPoolExecutor(1) as pool,
    ):
        call = pool.submit(router.send, "s.gate", gate | {"name": "new"})
        older_call = older.begin("gate", gate | {"name": "old"})
        eventually(lambda: len(list(tmp_path.glob("*.began"))) == 2)
        server.send_signal(signal.SIGTERM)
        eventually(lambda: len(list(tmp_path.glob("*.stopping"))) == 2)
        refused = router.send("s.a").error
        (tmp_path / "open").touch()

        assert call.result(PATIENCE).payload == {"result": "new"}
        assert older_call.result(PATIENCE).structured_content == {"result": "old"}
        assert (refused.retryable, refused.details) == (True, {"sent": False})
        assert server.wait(PATIENCE) == 0
    assert "print on stop" in server.log.read_text()
    assert "Traceback" not in server.log.read_text()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_sigterm_under_load_gives_only_answers_and_retryable_refusals(tmp_path):
    answers = []
    with (
        served_over_http(tmp_path, *APP) as server,
        Router(mcp_agents(url=server.url, prefix="s", timeout=PATIENCE)) as router,
        ThreadPoolExecutor(4) as pool,
    ):

        def call_until_refused():
            while (response := router.send("s.a")).ok:
                answers.append(response)
            return response.error

        callers = [pool.submit(call_until_refused) for _ in range(4)]
        eventually(lambda: len(answers) > 20)
        server.send_signal(signal.SIGTERM)
        errors = [caller.result(PATIENCE) for caller in callers]
    assert [error for error in errors if not error.retryable] == []
