"""Beside a `Durable`, a confirmed request may wait."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from chat_shop import Order, Person, Shipped

from intentrouter import AgentContext, Intent, Router, agent
from intentrouter_chat import Reply
from intentrouter_chat._phrases import SAID
from intentrouter_durable import Durable, ask
from intentrouter_durable.testing import move_clock

REFUND = Intent[Order, Order](
    "order.refund",
    effects="repeatable",  # its code runs again each time that it is woken
    raises=[Shipped],
    description="Refund an order",
    examples=["refund order [17](order)", "refund order [3](order) please", "I want a refund"],
    reply=lambda result: f"Order {result.order} is refunded.",
)
ABOUT = 'About "Refund an order (order: 12)": '


@pytest.fixture
def durable(tmp_path):
    return Durable(tmp_path / "durable.db")


@pytest.fixture
def runs():
    return []


@pytest.fixture
def say(start, durable, done, runs):
    @REFUND.handler()
    def refund(order: Order, context: AgentContext) -> Order:
        runs.append(order)
        if not context.call("human.ask", "May I?"):
            return context.error("The manager has declined.")
        done.append(order)
        return order

    return start(refund, plugins=[durable])


def decide(durable, verdict):
    [question] = durable.questions()
    durable.answer(question.id, verdict)


@pytest.mark.parametrize("key", [None, "m2"])
def test_one_that_waits_says_so_and_its_end_is_reported_once(say, durable, done, key):
    say("refund order 12")
    assert say("yes", key=key).status == "waiting"
    assert say("") == Reply("", "idle")

    decide(durable, True)

    assert say("") == Reply(f"{ABOUT}Order 12 is refunded.", "done")
    assert say("") == Reply("", "idle")
    assert done == [Order(12)]


def test_any_message_reports_first_and_a_failure_is_not_run_again(say, durable, runs):
    say("refund order 12", "yes")
    decide(durable, False)
    runs.clear()

    assert say("when are you open").text == f"{ABOUT}The manager has declined.\nFrom nine to five."
    assert runs == []


def test_an_ok_to_a_report_confirms_no_open_question(say, durable, done):
    say("refund order 12", "yes", "cancel order 13")
    decide(durable, True)

    assert say("", "ok thanks").status == "confirming"
    assert done == [Order(12)]
    assert say("yes").text == "Cancelled 13."


def test_polls_resume_one_that_met_an_outage_only_after_a_pause(start, durable, runs, monkeypatch):
    @REFUND.handler()
    def refund(order: Order, context: AgentContext) -> Order:
        context.call("human.ask", "May I?")
        runs.append(order)
        if len(runs) == 1:
            raise ConnectionError
        return order

    say = start(refund, plugins=[durable])
    say("refund order 12", "yes")
    decide(durable, True)
    say(*[""] * 12)
    assert len(runs) == 1

    monkeypatch.setattr("intentrouter_chat._confirmed._OVERDUE", timedelta(0))
    assert say("") == Reply(f"{ABOUT}Order 12 is refunded.", "done")


@pytest.mark.parametrize("verb", ["refund", "cancel"])
@pytest.mark.parametrize(("answer", "stands"), [("yes", True), ("no", False)])
def test_a_correction_after_the_yes_is_called_another_request(say, verb, answer, stands):
    reply = say(f"{verb} order 12", answer, "actually make it 13")

    assert reply.text.endswith("(order: 13)")
    assert reply.text.startswith("Your earlier request stands") is stands


def test_an_equal_one_is_not_started_again(say, durable):
    assert say("refund order 12", "yes", "refund order 12").status == "waiting"
    assert say("yes").status == "idle"
    assert len(durable.questions()) == 1
    say("refund order 13", "yes")
    assert len(durable.questions()) == 2


@pytest.mark.parametrize(
    "text",
    [
        "never mind",
        "cancel that",
        "please cancel it",
        "don't refund order 12",
        "take back the refund",
        "I would like to call off the refund",
    ],
)
def test_taking_one_back_is_confirmed_too(say, durable, text):
    assert say("refund order 12", "yes", text) == Reply(
        'Take back "Refund an order (order: 12)"?', "confirming"
    )
    say("no")
    assert len(durable.questions()) == 1

    assert say(text, "yes") == Reply("That has been taken back.", "dropped")
    assert durable.questions() == []
    assert say("").text == ""


def test_a_no_takes_back_only_what_has_just_been_started(say):
    assert say("refund order 12", "yes", "no, wait").text.startswith("Take back")
    assert say("no", "when are you open", "no").status == "idle"


@pytest.mark.parametrize("text", ["cancel order 12", "do not call off the refund"])
def test_another_use_of_the_same_words_takes_nothing_back(say, text):
    assert "Take back" not in say("refund order 12", "yes", text).text


def test_one_that_has_ended_meanwhile_is_not_called_taken_back(say, durable):
    say("refund order 12", "yes", "never mind")
    decide(durable, True)

    assert say("yes").text == f"{ABOUT}Order 12 is refunded.\nThat can no longer be taken back."


def test_one_that_staff_have_cancelled_is_reported(say, durable):
    say("refund order 12", "yes")
    durable.cancel(durable.questions()[0].request_id)

    assert say("") == Reply(f"{ABOUT}That has been taken back.", "dropped")


def test_two_sessions_may_use_the_same_keys(say, done):
    other = Person(say.router, session_id="other")
    say("cancel order 12", key="1")
    other("cancel order 13", key="1")

    assert (say("yes", key="2").text, other("yes", key="2").text) == (
        "Cancelled 12.",
        "Cancelled 13.",
    )


def test_after_an_old_question_was_repeated_a_yes_only_brings_the_new_one_back(say, done):
    say("cancel order 12", key="m1")
    say("no, 13", key="m2")
    say("cancel order 12", key="m1")

    assert say("yes", key="m3").text == "Cancel an order? (order: 13)"
    say("yes", key="m3")
    say("yes", key="m4")
    assert done == [Order(13)]


@pytest.fixture
def outage(start, tmp_path, done):
    """A refund whose provider is down until `is_over`. With `asks`, a person approves first."""
    state = SimpleNamespace(is_over=False, asks=None, tries=0)

    @agent("order.hold", name="hold")
    def hold(env):
        return env.payload

    @agent("order.release", name="release", effects="repeatable")
    def release(env):
        return None

    @agent("order.pay", name="pay")
    def pay(env, context):
        state.tries += 1
        return done.append(env.payload) if state.is_over else context.error("Down.", retryable=True)

    @REFUND.handler(name="refund")
    def refund(order: Order, context: AgentContext) -> Order:
        context.call("order.hold", order.order, undo="order.release")
        if state.asks:
            ask(context, state.asks)
        context.call("order.pay", order.order)
        return order

    state.durable = Durable(tmp_path / "durable.db", max_runs=3)
    state.say = start(hold, release, pay, refund, plugins=[state.durable])
    return state


def give_up(durable):
    for _ in range(3):
        move_clock(durable, timedelta(minutes=10))
        durable.recover()
    [request] = durable.requests()
    assert request.status == "given-up"
    return request


@pytest.mark.parametrize("asks", [None, "May I?"])
def test_one_that_was_given_up_is_reported_once_and_so_is_its_later_end(outage, done, asks):
    say, durable, outage.asks = outage.say, outage.durable, asks
    assert say("refund order 12", "yes").status == "waiting"
    if asks:
        decide(durable, True)
    assert say("") == Reply(ABOUT + SAID["held_up"], "waiting")
    request, tries = give_up(durable), outage.tries

    assert say("") == Reply(ABOUT + SAID["given_up"], "waiting")
    assert say("") == Reply("", "idle")
    assert say("refund order 12") == Reply(SAID["given_up"], "waiting")
    assert outage.tries == tries

    outage.is_over = True
    say.router.send(
        REFUND, Order(12), context=say.context, headers={"Idempotency-Key": request.key}
    )
    assert say("") == Reply(f"{ABOUT}Order 12 is refunded.", "done")
    assert done == [12]


def test_one_that_was_given_up_can_be_taken_back(outage):
    outage.say("refund order 12", "yes")
    give_up(outage.durable)

    assert outage.say("never mind", "yes") == Reply("That has been taken back.", "dropped")
    assert [each.status for each in outage.durable.requests()] == ["cancelled"]


@pytest.mark.parametrize("deploy", ["removes the agent", "changes its steps"])
def test_one_that_a_deploy_has_stranded_is_reported_once(outage, deploy):
    outage.asks = "May I?"
    outage.say("refund order 12", "yes")
    if deploy == "removes the agent":
        outage.say.router.unregister("refund")
    else:
        outage.asks = "Shall I?"
    decide(outage.durable, True)

    assert outage.say("").text.endswith(SAID["held_up"])
    assert outage.say("").text == ""


def test_a_message_resumes_a_wait_that_is_over_if_no_watcher_has(say, durable, monkeypatch):
    say("refund order 12", "yes")
    durable.answer(durable.questions()[0].id, True, resume=False)
    assert say("").text == ""

    monkeypatch.setattr("intentrouter_chat._confirmed._OVERDUE", timedelta(0))
    assert say("") == Reply(f"{ABOUT}Order 12 is refunded.", "done")


def test_a_refusal_is_shown_though_a_router_with_no_conversation_ran_it(start, durable, tmp_path):
    @REFUND.handler()
    def refund(order: Order, context: AgentContext) -> Order:
        ask(context, "May I?")
        raise Shipped("It has left the warehouse.")

    say = start(refund, plugins=[durable])
    say("refund order 12", "yes")
    with Router([refund], plugins=[staff := Durable(tmp_path / "durable.db")]):
        decide(staff, True)

    assert say("") == Reply(f"{ABOUT}It has left the warehouse.", "failed")


def test_it_means_what_was_last_talked_about(say):
    assert say("refund order 12", "yes", "where is order 13", "cancel it") == Reply(
        "Cancel an order? (order: 13)", "confirming"
    )


def test_cancel_it_is_no_answer_to_whether_to_take_one_back(say, durable):
    reply = say("refund order 12", "yes", "never mind", "cancel it")

    assert reply.text.startswith("Please answer yes or no")
    assert say("yes").text == "That has been taken back."


def test_calling_off_another_refund_leaves_the_open_one(say):
    say("refund order 12", "yes", "refund order 13")

    assert say("call off the refund of order 12").text.endswith('(order: 12)"?')
    assert say("yes").text.endswith("Refund an order? (order: 13)")
    assert say("call off the refund").status == "dropped"
