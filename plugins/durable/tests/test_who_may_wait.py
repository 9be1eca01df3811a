"""A wake runs each agent above the wait again, so each must be one that may repeat."""

from datetime import timedelta

import pytest
from durable_kit import Script, code, emits, on_sqlite

from intentrouter_durable import ask, sleep, wait_for

pytestmark = on_sqlite

WAITS = {
    "ask": lambda context: ask(context, "Pay?"),
    "sleep": lambda context: sleep(context, timedelta(days=1)),
    "wait_for": lambda context: wait_for(context, "paid", int),
}


@pytest.mark.parametrize("declared", [{}, {"effects": "once"}], ids=["undeclared", "once"])
@pytest.mark.parametrize("wait", WAITS)
def test_an_agent_that_must_not_run_twice_cannot_wait(start, wait, declared):
    app = start(order := Script("order", WAITS[wait], **declared))

    refusal = app.send().error.cause

    assert refusal.code == "UNAUTHORIZED"
    assert "'order'" in refusal.message
    assert 'effects="repeatable"' in refusal.message
    assert app.durable.requests(unfinished=True) == app.durable.questions() == []
    assert (app.recover_later(), order.calls) == ([], 1)


def test_nor_can_a_follow_up_beneath_it(start):
    approve = Script("approve", WAITS["ask"], effects="repeatable")
    app = start(Script("order", emits("approve")), approve)

    assert "Agent 'order' would run again" in app.send().error.cause.cause.message
    assert app.durable.questions() == []


def test_the_same_key_goes_on_once_the_agent_is_declared_repeatable(start):
    def steps(context):
        return [context.emit_intent("pay").unwrap(), ask(context, "Ship?")]

    pay = Script("pay", "paid")
    assert not start(Script("order", steps), pay).send().ok
    app = start(Script("order", steps, effects="repeatable"), pay)

    assert code(app.send()) == "REQUEST_WAITING"
    assert (app.answer(True).payload, pay.calls) == (["paid", True], 1)


def test_a_wait_on_record_gets_its_answer_whatever_the_agent_now_declares(start):
    start(Script("order", WAITS["ask"], effects="repeatable")).send()

    assert start(Script("order", WAITS["ask"], effects="once")).answer(True).payload is True


@pytest.mark.parametrize(
    ("declared", "answer"), [({}, "REQUEST_WAITING"), ({"effects": "once"}, "FOLLOW_UP_FAILED")]
)
def test_a_plain_question_is_refused_only_where_once_is_written(start, declared, answer):
    assert code(start(Script("order", emits("human.ask"), **declared)).send()) == answer
