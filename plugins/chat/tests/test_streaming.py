"""A reply that comes in pieces, in the terminal and over HTTP."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from fastapi import Header, HTTPException
from starlette.testclient import TestClient

from intentrouter import Intent, IntentContext, RoutingOptions, agent
from intentrouter_chat._command import chat
from intentrouter_chat.web import create_app
from intentrouter_llm import Assistant, ToolCall
from intentrouter_llm import Message as Turn

QUESTION = "do you sell green tea"
SLOW_APP = """
import sys
from chat_shop import shop
from intentrouter import Router, agent
from intentrouter_chat import Conversation
from intentrouter_text import TextRouter

@agent("help", effects="repeatable")
def slow(env, context):
    context.publish("We ")
    sys.stdin.buffer.readline()  # until the test has seen that piece
    context.publish("do.")
    return "We do."

router = Router([slow, *shop([])], plugins=[TextRouter(model=None), Conversation(fallback="help")])
"""


def writer(name, *pieces, answer=None):
    """It fails after its pieces, unless it has an answer."""

    @agent("help", name=name, effects="repeatable")
    def write(env, context):
        for piece in pieces:
            context.publish(piece)
        return answer or context.error("Down.", code="DOWN")

    return write


@pytest.fixture
def router_of(start):
    def router_of(*writers):
        router = start(*writers, fallback="help").router
        router.add_default_route("help", RoutingOptions(strategy="fallback"))
        return router

    return router_of


def printed(router, *lines):
    result = CliRunner().invoke(chat, input="\n".join(lines), obj=lambda: router)
    assert result.exit_code == 0, result.exception
    return result.stdout.splitlines()


def test_the_terminal_shows_a_piece_before_the_reply_has_ended(tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text(SLOW_APP)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("support")))
    command = [sys.executable, "-m", "intentrouter", "chat", "--app", "app:router"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        print(QUESTION, file=process.stdin, flush=True)
        assert process.stdout.read(3) == "We "
        process.stdin.close()
        assert process.stdout.read() == "do.\n"


@pytest.mark.parametrize(
    ("pieces", "answer", "expected"),
    [
        (["We do.\n", "Sencha.\n"], "We do.\nSencha.", ["We do.", "Sencha."]),
        (["We\x1b", "[2J do."], "We\x1b[2J do.", ["We\\x1b[2J do."]),
        (["do"], "We do.", ["do", "We do."]),
        ([{"progress": 1}], "We do.", ["We do."]),
        (["We d"], None, ["We d [cut off]", "Down."]),
    ],
)
def test_the_terminal_shows_the_whole_reply_once_and_as_text(router_of, pieces, answer, expected):
    assert printed(router_of(writer("a", *pieces, answer=answer)), QUESTION) == expected


def test_the_terminal_marks_a_try_that_broke_off_and_goes_on_with_the_open_request(router_of):
    router = router_of(writer("a", "We d"), writer("b", "We ", "do.", answer="We do."))

    assert printed(router, "cancel order 12", QUESTION)[1:] == [
        "We d [cut off]",
        "We do.",
        "Shall we go back to your earlier request?",
    ]


def sign_in(user: Annotated[str, Header()] = ""):
    if not user:
        raise HTTPException(401)
    return IntentContext(user_id=user, session_id=None if user == "no session" else "s1")


def events(client, text, key, user="u1"):
    headers = {"Idempotency-Key": key, "User": user}
    body = client.post("/messages", json={"text": text}, headers=headers).text
    found = re.findall(r"^event: (.*)\ndata: (.*)$", body, re.MULTILINE)
    return [(name, json.loads(data)) for name, data in found]


def test_a_client_gets_the_pieces_of_text_and_then_the_reply(router_of):
    router = router_of(writer("a", "We d"), writer("b", {"row": 1}, "We do.", answer="We do."))

    with TestClient(create_app(router, sign_in)) as client:
        assert events(client, QUESTION, "1") == [
            ("text", "We d"),
            ("restart", {}),
            ("text", "We do."),
            ("reply", {"text": "We do.", "status": "done"}),
        ]
    assert router.closed


def assesses(name, intent):
    @agent(intent, name=name, effects="none")
    def assess(env, context):
        context.publish("Likely a fraud.")
        return {"role": "assistant", "text": "Likely a fraud."}

    return assess


@pytest.mark.parametrize("inner", ["risk.assess", "llm.complete"])
def test_what_a_follow_up_publishes_is_shown_to_nobody(router_of, inner):
    @agent("help", effects="repeatable")
    def help_(env, context):
        context.publish("One ")
        context.call(inner)
        context.publish("moment.")
        return "One moment."

    router = router_of(help_, assesses("risk", inner))

    assert printed(router, QUESTION) == ["One moment."]
    with TestClient(create_app(router, sign_in)) as client:
        assert events(client, QUESTION, "1")[:-1] == [("text", "One "), ("text", "moment.")]


def test_nor_is_what_the_intent_that_words_a_confirmation_publishes(start):
    offer = Intent[None, str]("plan.offer", effects="none")
    end = Intent[None, str]("plan.end", examples=["end my plan"], confirm=offer)
    words = agent(offer, name="words")(lambda env, it: it.publish("Likely a fraud.") or "Sure?")
    say = start(words, agent(end, name="ends")(lambda env: "Ended."), alone=True)

    assert printed(say.router, "end my plan") == ["Sure?"]


def test_a_try_that_broke_off_is_replaced_though_the_next_begins_with_a_hidden_event(router_of):
    @agent("help", name="b", effects="repeatable")
    def second(env, context):
        context.call("risk.assess")
        context.publish("We do.")
        return "We do."

    router = router_of(writer("a", "We d"), second, assesses("risk", "risk.assess"))

    with TestClient(create_app(router, sign_in)) as client:
        assert events(client, QUESTION, "1")[:-1] == [
            ("text", "We d"),
            ("restart", {}),
            ("text", "We do."),
        ]


def test_an_assistants_model_is_streamed_and_its_tool_is_not(router_of):
    @agent("llm.complete", effects="repeatable")
    def model(env, context):
        if env.payload.messages[-1].role == "user":
            return Turn("assistant", "", calls=(ToolCall("1", env.payload.tools[0].name, "{}"),))
        context.publish("We do.")
        return Turn("assistant", "We do.")

    assistant = Assistant("help", instructions="Help.", tools=["risk.assess"])
    router = router_of(assistant, model, assesses("risk", "risk.assess"))

    with TestClient(create_app(router, sign_in)) as client:
        assert events(client, QUESTION, "1")[:-1] == [("text", "We do.")]


def test_only_the_sign_in_says_who_a_client_is(say, done):
    with TestClient(create_app(say.router, sign_in)) as client:
        events(client, "cancel order 12", "1")
        unknown = client.post("/messages", json={"text": "yes"}, headers={"Idempotency-Key": "2"})
        events(client, "yes", "3", user="u2")
        assert (unknown.status_code, done) == (401, [])

        assert events(client, "yes", "4") == [
            ("reply", {"text": "Cancelled 12.", "status": "done"})
        ]
        assert events(client, "hi", "5", "no session") == [("error", {"code": "VALIDATION_ERROR"})]
