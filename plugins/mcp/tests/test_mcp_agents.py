import json
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import pydantic
import pytest
from mcp_rigs import PATIENCE, SERVER, ToolServer, eventually, load

from intentrouter import ConfigError, Router, agent
from intentrouter_mcp import mcp_agents

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and SO_REUSEPORT")

TOOLS = ["echo", "meet", "die", "hang", "await_cancel"]


@pytest.fixture(scope="module", autouse=True)
def _http_servers():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(SERVER, text=True, **pipes) as ToolServer.parent:
        yield


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    with (
        ToolServer(tmp_path_factory.mktemp("tools"), "stdio") as server,
        Router(server.agents()) as it,
    ):
        yield it


def test_every_page_of_tools_becomes_agents(router):
    assert len(router.agents) == 15
    definition = router.agents["t.place"].definition
    assert definition.description == "The place tool."
    assert definition.metadata["input_schema"]["properties"] == {"n": {"type": "integer"}}


def test_tools_whose_names_no_intent_can_have_are_each_reachable(router):
    odd = [name for name in router.agents if name.startswith(("t.odd", "t.a_", "t.x"))]
    reached = {router.send(name).unwrap()["tool"]: name for name in odd}
    assert set(reached) == {"odd name", "odd_name", "odd@name", "a*b", "x" * 300}
    assert reached["odd_name"] == "t.odd_name"
    assert reached["a*b"] == "t.a_b"
    assert re.fullmatch(r"t\.odd_name_[0-9a-f]{8}", reached["odd name"])


def test_nothing_that_a_tool_returns_is_lost(router):
    picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    prose = {"text": "Hello.", "content": [{"type": "text", "text": "Hello."}, picture]}
    assert router.send("t.prose").payload == prose
    structured = router.send("t.echo", {"n": 1})
    assert structured.payload["n"] == 1
    assert structured.metadata.extra["content"] == [picture]


def test_a_tools_errors_are_failures_that_let_a_fallback_go_on(router):
    failed, rejected, lied = (router.send(name).error for name in ("t.fail", "t.reject", "t.lie"))
    assert (failed.code, failed.message) == ("TOOL_ERROR", "No tea.")
    assert (rejected.code, rejected.details) == ("TOOL_ERROR", {"rpc_code": -32602})
    assert lied.code == "INVALID_RESPONSE"
    assert not any(error.final for error in (failed, rejected, lied))


def nested(depth):
    return reduce(lambda inner, _: {"n": inner}, range(depth), 0)


@pytest.mark.parametrize("payload", [[1], "text", {"n": object()}, {"n": "\ud800"}, nested(101)])
def test_a_payload_that_cannot_be_sent_is_refused_and_the_connection_lives(router, payload):
    pid = router.send("t.echo").unwrap()["pid"]
    assert router.send("t.echo", payload).error.code == "VALIDATION_ERROR"
    assert router.send("t.echo", nested(100)).unwrap()["pid"] == pid


def test_a_model_whose_secret_would_be_sent_as_stars_is_refused(router):
    login = pydantic.create_model("Login", password=pydantic.SecretStr)
    error = router.send("t.echo", login(password="s3cret")).error
    assert (error.code, "$.password" in error.message) == ("VALIDATION_ERROR", True)


@pytest.mark.parametrize(
    ("limit", "code"), [("timeout", "AGENT_TIMEOUT"), ("deadline", "DEADLINE_EXCEEDED")]
)
def test_a_call_that_runs_out_of_time_is_cancelled_at_the_server(router, limit, code):
    assert router.send("t.hang", **{limit: 0.5}).error.code == code
    assert router.send("t.await_cancel", timeout=PATIENCE).ok


@agent("t.die", node_priority=200)
def local(env):
    return "from the fallback"


@pytest.mark.parametrize("transport", ["stdio", "http", "sessions"])
def test_eight_threads_share_a_server_that_is_killed_and_comes_back(tmp_path, transport):
    threads = set(threading.enumerate())
    with ToolServer(tmp_path, transport).start() as server:
        router = Router(
            [*server.agents(), local], config={"agents": {"t.die": {"effects": "none"}}}
        )
        if transport == "stdio":
            assert server.living() == []  # a router that is only inspected holds no process
        with router, ThreadPoolExecutor(8) as pool:

            def meet(n):
                return router.send("t.meet", {"n": n}, deadline=PATIENCE).unwrap()

            before = list(pool.map(meet, range(8)))
            killed = router.send("t.die", strategy="fallback", deadline=PATIENCE)
            server.start()
            after = list(pool.map(meet, range(8)))

        assert [each["n"] for each in before + after] == [*range(8), *range(8)]
        assert len({each["pid"] for each in before + after}) == 2
        assert killed.payload == "from the fallback"
        error = killed.attempts[0].error
        assert (error.code, error.retryable) == ("TRANSPORT_ERROR", True)
        assert error.details == {"sent": True}
        assert server.noted("calls") == ["meet"] * 8 + ["die"] + ["meet"] * 8
    assert server.living() == []
    eventually(lambda: set(threading.enumerate()) <= threads)  # asyncio's own, which reap children


def test_a_process_that_dies_while_idle_costs_no_call(tmp_path, caplog):
    with ToolServer(tmp_path, "stdio") as server, Router(server.agents(tools=TOOLS)) as router:
        os.kill(router.send("t.echo").unwrap()["pid"], signal.SIGKILL)
        eventually(lambda: "has gone away" in caplog.text)
        assert router.send("t.echo").ok
    assert caplog.text.count("has gone away") == 1


def test_a_session_that_the_server_forgot_costs_no_call(tmp_path):
    with ToolServer(tmp_path, "sessions").start() as server, Router(server.agents()) as router:
        server.start()
        assert router.send("t.echo").ok
        assert server.noted("calls") == ["echo"]


def test_a_call_whose_stream_cannot_be_resumed_may_have_run(tmp_path):
    with (
        ToolServer(tmp_path, "resumable").start() as server,
        Router(server.agents()) as router,
        ThreadPoolExecutor(1) as pool,
    ):
        call = pool.submit(router.send, "t.hang")
        eventually((tmp_path / "calls").exists)
        assert router.send("t.echo").ok  # by now the first call's stream has begun
        server.kill()
        error = call.result(PATIENCE).error
    assert (error.code, error.may_have_run) == ("TRANSPORT_ERROR", True)


def test_a_named_tool_is_called_only_once_the_server_lists_it(tmp_path):
    with (
        ToolServer(tmp_path, "http").start() as server,
        Router(server.agents(tools=["ecko", "late"])) as router,
    ):
        assert "Did you mean its tool 'echo'?" in router.send("t.ecko").error.message
        assert router.send("t.late").error.code == "CAPABILITY_NOT_FOUND"
        (tmp_path / "late").touch()
        assert router.send("t.late").ok
        assert server.noted("calls") == ["late"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_after_the_start_is_told_so_and_leaves_the_connection_alone(router):
    def in_child():
        assert "after the fork" in router.send("t.echo").error.message
        router.close()

    pid = router.send("t.echo").unwrap()["pid"]
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert router.send("t.echo").unwrap()["pid"] == pid


def test_close_ends_a_call_in_flight_and_its_process(tmp_path):
    with ToolServer(tmp_path, "stdio") as server, ThreadPoolExecutor(1) as pool:
        with Router(server.agents(tools=TOOLS)) as router:
            call = pool.submit(router.send, "t.hang")
            eventually((tmp_path / "calls").exists)
            router.close(timeout=0)
        assert call.result(PATIENCE).error.code == "CANCELLED"
        assert server.living() == []


def test_a_server_that_is_down_at_the_start_serves_once_it_is_up(tmp_path, caplog):
    with (
        ToolServer(tmp_path, "http") as server,
        Router(server.agents(tools=TOOLS), strict=True) as named,
        load(tmp_path, f'plugins.mcp.t.url = "{server.url}"') as unnamed,
    ):
        assert list(unnamed.agents) == ["t"]
        assert "One agent serves all of 't.*'" in caplog.text
        for router in named, unnamed:
            error = router.send("t.echo").error
            assert (error.code, error.retryable) == ("TRANSPORT_ERROR", True)
            assert error.details == {"sent": False}
        server.start()
        assert named.send("t.echo").ok
        assert unnamed.send("t.a_b").unwrap()["tool"] == "a*b"
        assert unnamed.send("t.nothing").error.code == "CAPABILITY_NOT_FOUND"


@pytest.mark.parametrize(
    ("command", "seconds", "reason"),
    [
        ([str(Path(__file__).with_name("absent"))], PATIENCE, "could not be started.*No such file"),
        ([sys.executable, "-c", "pass"], PATIENCE, "its process ended"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], 0.2, "connect_timeout=0.2"),
    ],
)
def test_a_command_that_is_no_server_is_a_config_error(command, seconds, reason):
    with pytest.raises(ConfigError, match=reason):
        mcp_agents(command=command, connect_timeout=seconds)


def test_a_child_gets_the_variables_it_is_given_and_the_configs_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "sesame")
    monkeypatch.setenv("WITHHELD", "private")
    table = f"""[plugins.mcp]
        command = {json.dumps([*SERVER, "."])}
        tools = ["place"]
        env = {{ TOKEN = "open ${{GIVEN}}" }}"""
    with load(tmp_path, table) as router:
        place = router.send("mcp.place").unwrap()
    assert place["env"]["TOKEN"] == "open sesame"
    assert "WITHHELD" not in place["env"]
    assert Path(place["cwd"]).samefile(tmp_path)


def test_a_tables_keys_are_read_in_any_case(tmp_path):
    table = f"""[plugins.mcp.t]
        Command = {json.dumps([*SERVER, "."])}
        TOOLS = ["place"]
        nodePriority = 7
        Env = {{ URL = "as written" }}"""
    with load(tmp_path, table) as router:
        assert router.agents["t.place"].definition.node_priority == 7
        assert router.send("t.place").unwrap()["env"]["URL"] == "as written"


def test_headers_reach_the_server_and_no_log_or_error(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("TOKEN", "sesame")
    (tmp_path / "token").write_text("Bearer sesame")
    with ToolServer(tmp_path, "http").start() as server:
        table = f"""[plugins.mcp.t]
            url = "{server.url}"
            headers = {{ Authorization = "Bearer ${{TOKEN}}" }}"""
        with load(tmp_path, table) as router:
            assert router.send("t.echo").ok
            (tmp_path / "token").write_text("revoked")
            refused = router.send("t.echo").error
        with load(tmp_path, table, strict=False) as router:
            (problem,) = router.check()
    assert refused.details == {"sent": False}
    assert "HTTP 401" in refused.message
    assert "HTTP 401" in problem.message
    assert "sesame" not in caplog.text + repr(refused) + problem.message


def test_a_url_with_the_wrong_path_is_a_config_error(tmp_path):
    with (
        ToolServer(tmp_path, "http").start() as server,
        pytest.raises(ConfigError, match=r"Not Found.*most end in /mcp"),
    ):
        mcp_agents(url=server.url.removesuffix("/mcp"))


URL = "http://127.0.0.1:{port}/mcp"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"comand": ["x"]}, "Unknown key 'comand'. Did you mean 'command'?"),
        ({"command": "python", "args": ["x"]}, "Put them in command"),
        ({"files": {"command": ["x"]}}, "its table is [plugins.mcp.files]"),
        ({"command": ["x"], "COMMAND": ["y"]}, "'command' is given twice. Keep one."),
        ({}, "Give either command"),
        ({"command": ["x"], "url": URL}, "Give either command"),
        ({"command": "python server.py"}, "command must be a list"),
        ({"command": ["x"], "headers": {}}, "headers go with url"),
        ({"command": ["x"], "env": {"PORT": 80}}, "env['PORT'] must be a string"),
        ({"command": ["x"], "env": {"A": "${NOT_SET_ANYWHERE}"}}, "'NOT_SET_ANYWHERE' is not set"),
        ({"command": ["x"], "tools": "echo"}, "tools must be a list"),
        ({"command": ["x"], "prefix": "t."}, "prefix must be a name"),
        ({"command": ["x"], "timeout": 0}, "timeout must be"),
        ({"command": ["x"], "connect_timeout": "5"}, "connect_timeout must be"),
        ({"url": URL + "\n"}, "url has white space"),
        ({"url": URL, "cwd": "."}, "env and cwd go with command"),
        ({"url": URL.removeprefix("http://")}, "url must start with http"),
        ({"url": URL.replace("//", "//me:sesame@")}, "url takes no password"),
        ({"url": URL, "headers": {"X-Key": "sesame\n"}}, "Look for a line break"),
    ],
)
def test_a_wrong_table_is_reported_with_its_remedy(tmp_path, table, message):
    with ToolServer(tmp_path, "http") as server:
        if "url" in table:
            table = table | {"url": table["url"].format(port=server.port)}
        with Router(config={"plugins": {"mcp": {"t": table}}}, strict=False) as router:
            (report,) = router.load_plugins(["mcp"])
    assert report.error.startswith("In [plugins.mcp.t]: ")
    assert message in report.error
    assert "sesame" not in report.error


def test_without_a_table_the_plugin_is_idle_and_leaves_the_sdk_alone():
    code = """if True:
        import sys, intentrouter
        (report,) = intentrouter.Router().load_plugins(["mcp"])
        assert (report.error, report.agents) == (None, ())
        assert "mcp" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
