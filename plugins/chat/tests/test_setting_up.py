"""Arguments, phrases, the config, `check()` and the command."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
from chat_shop import Change, Order, Person, shop
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

from intentrouter import AgentInitializationError, Intent, PluginError, Router, agent
from intentrouter_chat import Conversation
from intentrouter_text import TextRouter
from intentrouter_transactions import SQLAlchemyTransactions

APP = """
from intentrouter import Router, agent
from intentrouter_text import TextRouter

@agent("lamp.on", examples=["switch the lamp on"])
def lamp(env):
    return f"On for {env.context.user_id}.\\x1b[2J"

router = Router([lamp], plugins=[TextRouter(model=None)])
empty = Router()
"""


def test_every_phrase_can_be_replaced(start, done):
    days = ["Mo", "Di", "Mi", "Do", "Fr", "Sa", "So"]
    phrases = {
        "yes": ["ja", "是的"],
        "ask": "{field}?",
        "date": "{weekday} {day}.",
        "weekdays": days,
    }
    say = start(phrases=phrases)

    assert say("reschedule my flight").text == "city?"
    assert say("Porto", "2031-03-04").text == "Move your Porto flight to Di 4.?"
    assert say("yes").status == "confirming"
    assert say("是的。").status == "done"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"phrases": {"dnoe": "x"}}, "Did you mean 'done'"),
        ({"phrases": {"yes": "ja"}}, "phrases 'yes'"),
        ({"phrases": {"yes": [" "]}}, "blank"),
        ({"phrases": {"with_values": "{question}"}}, "placeholders"),
        ({"phrases": {"done": "{secret}"}}, "placeholders"),
        ({"phrases": {"done": "{"}}, "brace"),
        ({"phrases": {"months": ["Mai"]}}, "must be 12"),
        ({"store": "redis://localhost"}, "postgresql://"),
        ({"store": ":memory:"}, "give None"),
        ({"store": 1}, "store must be"),
        ({"fallback": print}, "fallback must be"),
        ({"fallback": "chat.message"}, "itself"),
        ({"expires": 0}, "expires"),
    ],
)
def test_a_wrong_argument_is_refused_with_the_remedy(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Conversation(**settings)


def test_it_needs_a_text_router():
    with pytest.raises(AgentInitializationError, match="needs a TextRouter"):
        Router(plugins=[Conversation()]).start()


def test_the_plugins_may_come_in_any_order(done):
    with Router(shop(done), plugins=[Conversation(), TextRouter(model=None)]) as router:
        assert router.check() == []
        assert Person(router)("when are you open").status == "done"


@dataclass
class Basket:
    items: list[Order]


@pytest.mark.parametrize(
    ("payload", "terms", "message"),
    [
        (Change, {"prompts": {"dya": "When?"}}, "Did you mean 'day'"),
        (Change, {"confirm": "To {town}?"}, "names 'town'"),
        (Change, {"confirm": "To {city?"}, "brace"),
        (Change, {"confirm": Intent[Change, str]("quote", effects="none")}, "serves 'quote'"),
        (Basket, {}, "nobody can type"),
        (int, {}, "dataclass"),
    ],
)
def test_check_reports_what_a_person_would_run_into(payload, terms, message):
    served = agent(Intent[payload, str]("a", examples=["do a"], **terms), name="a")(lambda env: "")
    router = Router([served], plugins=[TextRouter(model=None), Conversation(fallback="hlep")])

    fallback, fault = [each.message for each in router.check() if each.kind == "chat"]

    assert "'hlep'" in fallback
    assert message in fault


def test_a_config_sets_it_up(tmp_path, done, monkeypatch):
    monkeypatch.setenv("CHAT_STORE", "chat.db")
    config = tmp_path / "intentrouter.toml"
    config.write_text(
        '[router]\nplugins = ["text", "chat"]\n[plugins.text]\nmodel = false\n'
        '[plugins.chat]\nstore_env = "CHAT_STORE"\nphrases = { hello = "Moin." }\n'
    )

    with Router.from_config(config) as router:
        assert Person(router)("hi").text == "Moin."
    assert (tmp_path / "chat.db").exists()
    config.write_text(config.read_text().replace("store_env", "stor"))
    with pytest.raises(PluginError, match="Did you mean 'store'"):
        Router.from_config(config)


def test_it_refuses_to_run_inside_a_transaction(start, done, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    sessions = sessionmaker(engine)

    inside = start(plugins=[SQLAlchemyTransactions(sessions)])
    outside = start(plugins=[SQLAlchemyTransactions(sessions, exclude=["chat.message"])])

    assert 'exclude=["chat.message"]' in inside.send("cancel order 12").error.message
    assert outside("cancel order 12", "yes").status == "done"
    assert done == [Order(12)]
    engine.dispose()


def run(folder, typed, *arguments):
    (folder / "app.py").write_text(APP)
    command = [sys.executable, "-m", "intentrouter", "chat", *arguments]
    return subprocess.run(command, cwd=folder, input=typed, capture_output=True, check=False)


def test_the_command_talks_to_a_router_that_has_no_conversation(tmp_path):
    typed = b"\xef\xbb\xbfswitch the lamp on\r\n\r\nyes\r\n\xff\n"

    result = run(tmp_path, typed, "--app", "app:router", "--user", "u7")

    assert result.returncode == 0
    assert result.stdout.decode().splitlines()[:2] == [
        "Lamp on? (text: switch the lamp on)",
        "On for u7.\\x1b[2J",
    ]


def test_the_command_says_when_there_is_nothing_to_talk_about(tmp_path):
    result = run(tmp_path, b"hi\n", "--app", "app:empty")

    assert result.returncode == 2
    assert b"No intent has examples" in result.stderr
