"""Effects as hints, what is offered by default, and which failures may have run."""

import shutil
import subprocess
import sys

import pytest
from mcp import MCPError
from mcp_rigs import COMMAND, HERE, ToolServer, connect

from intentrouter import Router, agent
from intentrouter_mcp import mcp_agents

APP = ["--app", "effects_app:router"]


@pytest.fixture
def folder(tmp_path):
    shutil.copy(HERE / "effects_app.py", tmp_path)
    return tmp_path


def backup(intent):
    return agent(intent, name="backup", effects="none", node_priority=200)(lambda env: "backup")


def effects(agents):
    return {each.definition.name: each.definition.capabilities[0].effects for each in agents}


def test_by_default_only_what_changes_nothing_is_offered_and_stderr_names_the_rest(folder):
    with (folder / "log").open("w") as log, connect(*APP, cwd=folder, errlog=log) as assistant:
        assert set(assistant.tools) == {"look", "grow"}
        with pytest.raises(MCPError, match="Unknown tool"):
            assistant.call("pay")

    notice = (folder / "log").read_text()
    assert all(word in notice for word in ("'pay'", "'mixed'", "'vague'", "--expose"))


def test_an_agent_with_effects_that_comes_later_does_not_serve_a_default_tool(folder):
    with connect(*APP, cwd=folder) as assistant:
        assert not assistant.call("grow").is_error
        assert assistant.call("look").content[0].text.startswith("UNAUTHORIZED")

    assert not (folder / "paid").exists()


def test_a_default_that_leaves_no_tool_says_how_to_offer_some():
    command = [*COMMAND, "--app", "effects_app:paying"]
    done = subprocess.run(command, cwd=HERE, input="", capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (2, "")
    assert all(word in done.stderr for word in ("no tool", "'pay'", "--expose"))


def test_an_intent_that_a_clients_words_choose_must_be_exposed_and_a_follow_up_need_not(folder):
    exposed = [f"--expose={name}" for name in ("choose", "look", "order")]

    with connect(*APP, *exposed, cwd=folder) as assistant:
        assert assistant.call("choose", {"intent": "look"}).content[0].text == "look"
        assert assistant.call("choose", {"intent": "pay"}).is_error
        assert not (folder / "paid").exists()
        assert assistant.call("order").content[0].text == "paid"


def test_effects_come_back_from_their_hints_as_far_as_they_hold_for_the_whole_call(folder):
    assert effects(mcp_agents(command=[*COMMAND, *APP, "--expose", "*"], cwd=folder)) == {
        "mcp.look": "none",
        "mcp.grow": "none",
        "mcp.upsert": "repeatable",
        "mcp.pay": "once",
        "mcp.order": "once",
        "mcp.choose": "once",
        "mcp.mixed": "once",
        "mcp.vague": None,
    }


def test_a_served_failure_stops_the_clients_fallback_only_if_it_may_have_run(folder):
    tools = mcp_agents(command=[*COMMAND, *APP, "--expose", "*"], cwd=folder, tools=["order"])

    with Router([*tools, backup("mcp.order")]) as router:
        refused = router.send("mcp.order", {"refuse": True}, strategy="fallback")
        crashed = router.send("mcp.order", {"crash": True}, strategy="fallback")

    assert refused.payload == "backup"
    assert "account 12" not in refused.attempts[0].error.message
    assert crashed.error.may_have_run
    assert "may have been done" in crashed.attempts[0].error.message


def test_another_servers_hints_become_effects(tmp_path):
    with ToolServer(tmp_path, "stdio") as server:
        found = effects(server.agents())

    names = ["echo", "meet", "prose", "place", "die"]
    assert [found[f"t.{name}"] for name in names] == ["none", "repeatable", "once", None, None]


@pytest.mark.parametrize("declared", [None, "repeatable"])
def test_a_call_that_started_may_have_run_unless_the_tool_may_repeat(tmp_path, declared):
    names = ["fail", "lie", "hang", "die"]
    config = {"agents": {f"t.{name}": {"effects": declared} for name in names if declared}}

    with (
        ToolServer(tmp_path, "stdio") as server,
        Router(server.agents(tools=[*names, "reject"]), config=config) as router,
    ):
        assert not router.send("t.reject").error.may_have_run
        errors = [router.send(f"t.{name}", deadline=2).error for name in names]

    assert [each.may_have_run for each in errors] == [declared is None] * 4
    assert errors[-1].retryable is (declared is not None)


def test_a_call_whose_time_runs_out_while_its_server_starts_never_runs(tmp_path):
    with ToolServer(tmp_path, "stdio") as server:
        slow = tmp_path / "slow"
        script = f"import os, sys, time\nwhile os.path.exists({str(slow)!r}): time.sleep(0.01)\n"
        command = [sys.executable, "-c", script + "os.execv(sys.argv[1], sys.argv[1:])"]
        tools = mcp_agents(command=[*command, *server.command], tools=["die", "fail", "echo"])
        with Router(tools) as router:
            slow.touch()
            router.send("mcp.die")
            error = router.send("mcp.fail", deadline=0.2).error
            slow.unlink()
            assert router.send("mcp.echo").ok

        assert (error.may_have_run, error.details) == (False, {"sent": False})
        assert server.noted("calls") == ["die", "echo"]
