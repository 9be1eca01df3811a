import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from intentrouter import Router
from intentrouter_helpdesk.commands import helpdesk

README = Path(__file__).parents[3] / "README.md"


def test_the_readme_shows_what_the_chat_really_prints(desk):
    section = README.read_text("utf-8").partition("## A support desk")[2]
    shown = re.search(r"```text\n(.*?)```", section, re.DOTALL)[1].splitlines()
    typed = [line.removeprefix("> ") for line in shown if line.startswith("> ")]

    printed = desk.run("helpdesk", "chat", typed="\n".join(typed)).splitlines()

    assert printed[1:] == [line for line in shown if not line.startswith("> ")]
    assert desk.open().say("never mind").startswith("Take back")  # it is one conversation


def test_the_chat_streams_a_models_answer(desk):
    desk.add_model("primary", "We d", mode="breaks off")
    desk.add_model("backup", "We ", "do.")

    printed = desk.run("helpdesk", "chat", typed="Do you sell green tea?").splitlines()

    assert printed[1:] == [*["We d [cut off]"] * 3, "We do."]


@pytest.mark.parametrize(
    ("asked", "answer", "heard", "ledger"),
    [
        ("refund order 17", "true", "(espresso machine).", [(17, 500_00)]),
        ("refund order 17", "false", "Sorry, the refund was declined.", []),
        ("I want to talk to a person", '"Here I am."', "Here I am.", []),
    ],
)
def test_staff_answer_without_the_models_key(desk, monkeypatch, asked, answer, heard, ledger):
    desk.add_model("m", more='api_key_env = "PRIMARY_KEY"')
    with monkeypatch.context() as host:
        host.setenv("PRIMARY_KEY", "secret")
        desk.run("helpdesk", "chat", typed=f"{asked}\nyes")

    [question] = json.loads(desk.run("durable", "questions", "--json"))
    subprocess.run(desk.command("durable", "answer", question["id"], answer), check=False)

    monkeypatch.setenv("PRIMARY_KEY", "secret")
    assert desk.open().say("").endswith(heard)
    assert desk.ledger() == ledger


@pytest.mark.parametrize(
    ("more", "arguments", "complaint"),
    [
        ("", ["--host", "127.0.0.2"], "[plugins.helpdesk.tokens]"),
        ('[plugins.helpdesk.tokens]\na = "UNSET_TOKEN"', [], "UNSET_TOKEN"),
        ('[plugins.helpdesk.tokens]\na = "A_TOKEN"\nb = "A_TOKEN"', [], "the same token"),
        ('[[plugins.helpdesk.providers]]\nname = "a"', [], "providers"),
    ],
)
def test_an_unsafe_or_wrong_set_up_is_refused(desk, monkeypatch, more, arguments, complaint):
    monkeypatch.setenv("A_TOKEN", "secret")
    desk.configure(more)

    def get_router():
        return desk.cleanup.enter_context(Router.from_config(desk.config))

    result = CliRunner().invoke(helpdesk, ["serve", *arguments], obj=get_router)

    assert result.exit_code != 0
    assert complaint in f"{result.output}{result.exception}"


def test_without_its_config_the_command_names_the_file(desk):
    desk.config.write_text("[router]\nplugins = ['helpdesk']")

    assert "plugins/helpdesk/desk.toml" in desk.run("helpdesk", "chat", status=2)


def test_installed_but_not_configured_it_adds_no_agent_and_no_heavy_import():
    program = """
import sys
import intentrouter_helpdesk.commands
from intentrouter import Router
[report] = Router().load_plugins(["helpdesk"])
print(list(report.agents), {"fastapi", "openai", "pydantic", "sqlite3", "uvicorn"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] set()\n"
