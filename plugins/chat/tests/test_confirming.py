"""Nothing that changes anything runs without a yes to its values."""

import time
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal

import pytest
from chat_shop import Order, Person

from intentrouter import (
    AgentContext,
    ErrorInfo,
    Intent,
    IntentEnvelope,
    agent,
    current_context,
    hookimpl,
)
from intentrouter_chat import MESSAGE, Message, Reply

QUESTION = "Cancel an order? (order: 12)"


@dataclass
class Refund:
    order: int
    amount: Decimal
    tags: list[str] = field(default_factory=list)
    method: str = "card"


def refunder(answer="Refunded.", **terms):
    intent = Intent[Refund, type(answer)]("order.refund", examples=["refund me"], **terms)
    return agent(intent, name="refunder")(lambda env: answer)


@pytest.mark.parametrize("effects", [None, "repeatable", "once"])
def test_whatever_is_not_none_is_confirmed(start, done, effects):
    lamp = agent("lamp.on", name="lamp", effects=effects, examples=["lights on"])
    say = start(lamp(lambda env: done.append(env)))

    assert say("lights on") == Reply("Lamp on? (text: lights on)", "confirming")
    assert done == []
    assert say("yes") == Reply("Done.", "done")
    assert len(done) == 1


@pytest.mark.parametrize(
    ("confirm", "expected"),
    [
        ("Refund order {order}?", "Refund order 12? (amount: 7.55)"),
        ("Refund {amount} for {order} by {method}?", "Refund 7.55 for 12 by card?"),
        ("Refund {amount:.0f} for {order}?", "Refund 8 for 12? (amount: 7.55)"),
        ("Refund {nothing}?", "Order refund? (order: 12, amount: 7.55)"),
    ],
)
def test_a_confirmation_has_every_value(start, confirm, expected):
    assert start(refunder(confirm=confirm))("refund me", "12", "7.55").text == expected


def test_a_date_gets_its_weekday_and_month(start):
    @dataclass
    class Visit:
        at: datetime

    visit = agent(Intent[Visit, None]("visit", examples=["plan a visit"]), name="v")(lambda e: None)

    assert start(visit)("plan a visit", "2031-03-04 at 3pm").text == (
        "Visit? (at: Tuesday 4 March 2031 at 15:00)"
    )


def test_a_value_stays_text_in_a_confirmation(say):
    assert say("reschedule my flight", "{day}\x1b[2J", "2031-03-04").text == (
        "Move your {day}\\x1b[2J flight to Tuesday 4 March 2031?"
    )


def test_an_intent_may_word_the_question_or_refuse(start):
    quote = Intent[Refund, str]("refund.quote", effects="none")

    @quote.handler()
    def ask(refund: Refund, context: AgentContext) -> str:
        if refund.amount > 50:
            return context.error("That is more than you paid.")
        return f"Refund the mugs of order {refund.order}?"

    say = start(refunder(confirm=quote), ask)

    assert say("refund me", "12", "99") == Reply("That is more than you paid.", "failed")
    assert say("yes").status == "idle"
    assert say("refund me", "12", "9").text == "Refund the mugs of order 12? (amount: 9)"
    assert say("yes").text == "Refunded."


@pytest.mark.parametrize(
    "text", ["yes", "YES!", "Yes, please.", "ok go ahead thanks", "that\u2019s right", "👍"]
)
def test_a_yes_consists_of_listed_phrases(say, done, text):
    say("cancel order 12", text)

    assert done == [Order(12)]


@pytest.mark.parametrize(
    "text",
    [
        *["sure, later", "yes?", "yes if it's free", "yes but wait", "please", "thanks", "yes no"],
        *["yesterday", "not ok", "yes 13", "ok 🙅", "yes 不", "yes, don't", "", "..."],
    ],
)
def test_nothing_else_is_a_yes(say, done, text):
    say("cancel order 12", text)

    assert done == []


def test_a_second_yes_does_nothing(say, done):
    assert say("cancel order 12", "yes", "yes").status == "idle"
    assert done == [Order(12)]


@pytest.mark.parametrize("aside", ["what are your opening hours", "zebras juggle quickly today"])
def test_after_an_aside_a_yes_only_brings_the_confirmation_back(say, done, aside):
    assert say("cancel order 12", aside, "yes") == Reply(QUESTION, "confirming")
    assert done == []
    say("yes")
    assert done == [Order(12)]


def test_after_an_aside_that_was_confirmed_itself_too(say, done):
    say("cancel order 12", "book seats", "economy", "1", "no", "yes")

    assert len(done) == 1
    assert say("no").status == "dropped"
    assert len(done) == 1


@pytest.mark.parametrize(("seconds", "expected"), [(590, [Order(12)]), (610, [])])
def test_after_ten_minutes_a_yes_only_brings_it_back(say, done, monkeypatch, seconds, expected):
    now = time.time
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: now() - seconds)
        say("cancel order 12")

    say("yes")
    assert done == expected
    say("yes")
    assert done == [Order(12)]


def test_a_yes_that_was_sent_before_the_question_is_not_its_answer(say, done):
    early = IntentEnvelope.create(MESSAGE, Message("yes"), context=say.context)
    say("cancel order 12")

    assert say.router.route(early).payload.text == QUESTION
    assert done == []


def test_an_empty_message_leaves_the_confirmation_open(say, done):
    assert say("cancel order 12", " ") == Reply("", "idle")
    say("yes")
    assert done == [Order(12)]


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("Paid back.", None, "Paid back."),
        (41, None, "Done."),
        (41, "Refund {result} is for order {order}.", "Refund 41 is for order 12."),
        (41, lambda number: f"Number {number + 1}.", "Number 42."),
        (Order(3), "It is order {order} now.", "It is order 3 now."),
        ({"on": date(2031, 3, 4)}, "Due {on}.", "Due Tuesday 4 March 2031."),
        (41, lambda number: 1 / 0, "Done."),
    ],
)
def test_a_result_is_worded_by_reply(start, answer, reply, expected):
    say = start(refunder(answer, reply=reply))

    assert say("refund me", "12", "9", "yes") == Reply(expected, "done")


def test_an_error_that_the_agent_returns_or_lists_is_shown(say):
    assert say("cancel order 5", "yes") == Reply("Order 5 has left the warehouse.", "failed")
    assert say("cancel order 6", "yes") == Reply("There is no order 6.", "failed")


def test_an_exception_is_not_shown_and_the_doubt_is(say):
    assert say("cancel order 7", "yes") == Reply(
        "I cannot tell whether that went through. Please check before you ask again.", "failed"
    )


@pytest.mark.parametrize("fault", ["a plugin", "a timeout", "a follow-up", "a permission"])
def test_no_error_of_the_routers_or_a_plugins_is_shown(start, fault):
    class Refuses:
        @hookimpl
        def intentrouter_admit_attempt(self, definition):
            if fault == "a plugin" and definition.name == "stock":
                return ErrorInfo("OVER_BUDGET", "Tenant 9 has spent $400.")
            return None

    @agent("stock", effects="none", examples=["any mugs left"], timeout=0.2)
    def stock(env):
        if fault == "a timeout":
            time.sleep(0.4)
        if fault == "a permission":
            current_context().require("secrets")
        return current_context().emit_intent("absent")

    reply = start(stock, plugins=[Refuses()])("any mugs left")

    assert reply.text in ("Sorry, that did not work.", "Sorry, I cannot do that for you.")


class Gate:
    def __init__(self, *closed):
        self.closed = set(closed)

    @hookimpl
    def intentrouter_admit(self, envelope, is_root):
        if is_root and envelope.intent.name in self.closed:
            return ErrorInfo("UNAUTHORIZED", "Staff only.")
        return None


def test_a_chosen_intent_meets_the_roots_gates_before_it_is_proposed(start):
    say = start(plugins=[Gate("order.track", "order.cancel")])

    assert say("where is order 12") == Reply("Sorry, I cannot do that for you.", "failed")
    assert say("cancel order 12") == Reply("Sorry, I cannot do that for you.", "failed")


def test_it_meets_them_again_after_the_yes(start, done):
    say = start(plugins=[gate := Gate()])
    say("cancel order 12")
    gate.closed.add("order.cancel")

    assert say("yes").status == "failed"
    assert done == []


def test_an_agent_cannot_reach_by_chat_what_it_may_not_emit(start):
    @agent("relay", emits=["chat.message", "shop.hours"])
    def relay(env):
        return current_context().call(MESSAGE, Message(env.payload)).status

    say = start(relay)

    assert say.router.call("relay", "when are you open", context=say.context) == "done"
    assert say.router.call("relay", "cancel order 12", context=say.context) == "failed"


def test_a_guess_does_not_reach_an_agent_that_a_plugin_pins(start, done):
    class Pins:
        @hookimpl
        def intentrouter_after_admit(self, envelope, request):
            if envelope.intent.name == "mugs.count":
                say.router.register(agent("mugs.count", name="late", node_priority=1)(done.append))
                request.pin("late")

    count = agent("mugs.count", name="count", effects="none", examples=["count the mugs"])
    say = start(count(lambda env: "3"), plugins=[Pins()])

    assert say("count the mugs").status == "failed"
    assert done == []


@pytest.mark.parametrize("other", ["tenant_id", "project_id", "user_id", "session_id"])
def test_nobody_else_can_say_yes(say, done, other):
    say("cancel order 12")

    assert Person(say.router, **{other: "other"})("yes").status == "idle"
    assert done == []


def test_a_message_needs_a_session_and_a_text(say):
    assert "session_id" in Person(say.router, session_id=None).send("hi").error.message
    assert Person(say.router, session_id=None).send("hi").error.code == "VALIDATION_ERROR"
    assert say.router.send("chat.message", {}, context=say.context).error.code == "VALIDATION_ERROR"
    assert say.router.call("chat.message", {"text": "hi"}, context=say.context).status == "idle"
