import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from intentrouter import Router, hookimpl
from intentrouter_helpdesk.commands import helpdesk

README = Path(__file__).parents[3] / "README.md"


def test_the_readme_shows_what_the_chat_really_prints(desk):
    shown = re.search(r"```text\n(you>.*?)```", README.read_text("utf-8"), re.DOTALL)[1]
    typed = "".join(re.findall(r"^you>  (.*\n)", shown, re.MULTILINE))

    assert shown in desk.run("helpdesk", "chat", typed=typed)


def test_the_chat_streams_safely_and_checks_on_what_waits(desk):
    desk.add_provider("primary", "We d", mode="reports an error")
    desk.add_provider("backup", "We \x1b[2Jdo.\n", "Sencha.")
    typed = f"Do you sell green tea?\n{'x' * 1001}\nrefund order 17\nyes\n\n"

    printed = desk.run("helpdesk", "chat", typed=typed)

    assert "desk> We d [cut off]\ndesk> We \\x1b[2Jdo.\n      Sencha.\nyou>" in printed
    assert "at most 1000 characters" in printed
    assert printed.count("A person has to approve") == 2


def test_the_chat_says_which_message_an_outcome_belongs_to(desk):
    printed = desk.run("helpdesk", "chat", typed="\nhello\nrefund order 17\nyes\n\n")

    assert "desk> Nothing in this chat is waiting." in printed
    assert "(you wrote: hello)\ndesk> No language model" in printed
    assert "(you wrote: yes)\ndesk> A person has to approve" in printed


def test_in_the_chat_a_yes_that_failed_can_be_typed_again(desk):
    class FailOnce:
        failures = iter([OSError()])

        @hookimpl
        def intentrouter_handle(self, envelope):
            if envelope.intent == "shop.refund" and (failure := next(self.failures, None)):
                raise failure

    def get_router():
        return Router.from_config(desk.config, plugins=[FailOnce()])

    typed = "refund order 15\nyes\nyes\n"
    printed = CliRunner().invoke(helpdesk, ["chat"], input=typed, obj=get_router).output

    assert "Please send that again" in printed
    assert desk.ledger() == [(15, 24_50)]


@pytest.mark.parametrize(
    ("more", "arguments", "complaint"),
    [
        ("", ["--host", "127.0.0.2"], "[plugins.helpdesk.tokens]"),
        ('[plugins.helpdesk.tokens]\na = "UNSET_TOKEN"', [], "UNSET_TOKEN"),
        ('[plugins.helpdesk.tokens]\na = "A_TOKEN"\nb = "A_TOKEN"', [], "the same token"),
        ('[[plugins.helpdesk.providers]]\nname = "a"\nurl = "b"', [], "providers.0.url"),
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


@pytest.mark.parametrize("command", ["chat", "serve"])
def test_a_missing_provider_key_is_named_without_a_traceback(desk, command):
    desk.add_provider("primary", more='key_env = "UNSET_KEY"')

    complaint = desk.run("helpdesk", command, typed="", status=2)

    assert "UNSET_KEY" in complaint
    assert "Traceback" not in complaint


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
