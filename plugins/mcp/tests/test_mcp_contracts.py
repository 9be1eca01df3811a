"""Contracts as tools, and tools called under a contract."""

import shutil
from decimal import Decimal

import pytest
from contracts_app import Price
from mcp_rigs import COMMAND, HERE, connect

from intentrouter import Intent, Router
from intentrouter_mcp import mcp_agents

APP = ["--app", "contracts_app:router", "--expose", "*"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contracts")
    shutil.copy(HERE / "contracts_app.py", folder)
    return folder


@pytest.fixture(scope="module")
def assistant(folder):
    with (folder / "log").open("w") as log, connect(*APP, cwd=folder, errlog=log) as assistant:
        yield assistant


def test_a_contract_gives_its_tool_the_schemas_the_description_and_the_hints(assistant):
    tool = assistant.tools["gross"]

    assistant.check_schemas()
    assert (tool.description, tool.annotations.read_only_hint) == ("Adds tax.", True)
    assert tool.input_schema["required"] == ["amount"]
    assert assistant.call("gross", {"amount": "1.10"}).structured_content == {"amount": "2.20"}
    assert assistant.call("ping").structured_content == {"result": None}


def test_a_contract_whose_payload_json_cannot_hold_is_no_tool_and_stderr_says_so(assistant, folder):
    assert set(assistant.tools) == {"gross", "load", "ping", "sold"}
    assert "'ship' is no tool" in (folder / "log").read_text()


def test_a_result_that_json_cannot_hold_is_an_error_that_says_that_the_call_ran(assistant):
    result = assistant.call("load", {"input": 1})

    assert result.is_error
    assert "The call succeeded, but its result cannot be sent" in result.content[0].text


def test_a_rejection_is_a_tool_error_with_its_text_and_without_its_attributes(assistant):
    result = assistant.call("gross", {"amount": "101"})

    assert result.is_error
    assert result.content[0].text == "REJECTED: TooDearError: The limit is 100."
    assert "trade secret" not in result.model_dump_json()


def test_a_topics_tool_tells_every_subscriber(assistant, folder):
    assert not assistant.call("sold", {"amount": "1.10"}).is_error

    assert (folder / "mailed").read_text() == "Decimal('1.10')"
    assert (folder / "counted").exists()


def test_a_tool_is_called_under_the_senders_contract(folder):
    gross = Intent[dict[str, Decimal], Price]("t.gross")

    with Router(mcp_agents(command=[*COMMAND, *APP], cwd=folder, prefix="t")) as router:
        assert router.call(gross, {"amount": Decimal("1.10")}) == Price(Decimal("2.20"))
