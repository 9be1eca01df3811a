import sqlite3
from uuid import uuid4

import pytest

from intentrouter import Router, hookimpl
from intentrouter_durable import Durable
from intentrouter_helpdesk.messages import Message, envelope_for, reply_from

QUESTION = "Do you sell green tea?"


class Customer:
    def __init__(self, desk, **arguments):
        self.router = desk.cleanup.enter_context(Router.from_config(desk.config, **arguments))
        self.staff = self.router.find_plugin(Durable)
        self.pending = None

    def say(self, text, tenant="demo"):
        message = Message(text=text, pending=self.pending)
        self.last = envelope_for(message, tenant=tenant, key=uuid4().hex)
        return self.send_again()

    def send_again(self):
        reply = reply_from(self.router.route(self.last))
        self.pending = reply.pending
        return reply.text

    def staff_answer(self, value):
        self.staff.answer(self.staff.questions()[0].id, value)


@pytest.mark.parametrize(
    "number", ["15", "#15", "It's order 15.", "It\u2019s 15", "order number 15", "15 please"]
)
def test_a_missing_number_is_asked_for(desk, number):
    customer = Customer(desk)

    assert (
        customer.say("I ordered 2 days ago, where is my parcel?") == "What is the order's number?"
    )
    assert customer.say(number) == "Order 15 (teapot) is on its way."
    assert customer.say("I want a refund") == "What is the order's number?"
    assert customer.say(number).startswith("Shall I refund 24.50 for order 15")
    assert desk.ledger() == []


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("where is order no. 15?", "Order 15"),
        ("where is order: 15", "Order 15"),
        ("my phone number is 555, or number 556. Where is my order 15?", "Order 15"),
        ("refund order 15,000", "What is the order's number?"),
        ("where is order 15-2", "What is the order's number?"),
    ],
)
def test_only_a_whole_order_number_is_taken_from_a_sentence(desk, text, reply):
    assert Customer(desk).say(text).startswith(reply)


def test_a_customer_can_correct_the_number(desk):
    customer = Customer(desk)

    assert "cannot find" in customer.say("where is order 51")
    assert customer.say("sorry, 15") == "Order 15 (teapot) is on its way."
    assert "cannot find" in customer.say("refund order 51")
    assert customer.say("15").startswith("Shall I refund 24.50 for order 15")
    assert customer.say("no wait, 16").startswith("Shall I refund 100.00 for order 16")
    customer.say("yes")
    assert desk.ledger() == [(16, 100_00)]


@pytest.mark.parametrize("unclear", ["yeah", "ok", "yes but only half"])
def test_an_unclear_confirmation_is_asked_again_and_not_left_to_a_model(desk, unclear):
    desk.add_provider("primary", "Done, your money is on its way!")
    customer = Customer(desk)
    offer = customer.say("refund order 15")

    assert customer.say(unclear) == offer
    assert customer.say("never mind") == "All right, nothing is refunded."
    assert desk.ledger() == []


@pytest.mark.parametrize("text", ["cancel order 15", "I'd like to cancel my order"])
def test_a_cancellation_is_not_taken_for_tracking(desk, text):
    assert "a person will answer" in Customer(desk).say(text)


@pytest.mark.parametrize(
    "then", ["no", "yes, I said don't", "refund order 15", "15", "where is order 16", "not yes"]
)
def test_a_misread_sentence_pays_nothing_without_a_plain_yes(desk, then):
    customer = Customer(desk)

    assert customer.say("don't refund order 15").startswith("Shall I refund")
    customer.say(then)

    assert desk.ledger() == []


def test_a_yes_out_of_turn_pays_nothing(desk):
    customer = Customer(desk)
    for text in ["yes", "refund order 15", "where is order 16", "yes", "I want a refund", "yes"]:
        customer.say(text)

    assert desk.ledger() == []


def test_a_refund_of_exactly_100_needs_no_approval(desk):
    customer = Customer(desk)
    customer.say("refund order 16")

    assert customer.say("Yes!") == "I have refunded 100.00 for order 16 (grinder)."
    assert customer.say("where is order 16") == "Order 16 (grinder) is refunded."
    assert customer.say("refund order 16") == "Order 16 has already been refunded."
    assert desk.ledger() == [(16, 100_00)]


def test_only_true_approves_and_an_unclear_answer_is_asked_again(desk):
    customer = Customer(desk)
    customer.say("refund order 17")
    customer.say("yes")

    customer.staff_answer("no")
    assert customer.send_again() == "A person has to approve this refund."
    customer.staff_answer(False)
    assert customer.send_again() == "Sorry, the refund of order 17 was declined."
    assert desk.ledger() == []


def test_two_approvals_of_one_order_pay_once(desk):
    customer = Customer(desk)
    for text in ["refund order 17", "yes"] * 2:
        customer.say(text)

    customer.staff_answer(True)
    customer.staff_answer(True)

    assert customer.send_again() == "Order 17 has already been refunded."
    assert desk.ledger() == [(17, 500_00)]


def test_a_payment_whose_answer_was_lost_is_owned_and_not_repeated(desk):
    class LoseTheAnswer:
        failures = iter([sqlite3.OperationalError("secret detail")])

        @hookimpl(wrapper=True)
        def intentrouter_handle(self, envelope):
            response = yield
            if envelope.intent == "shop.refund" and (failure := next(self.failures, None)):
                raise failure
            return response

    customer = Customer(desk, plugins=[LoseTheAnswer()])
    customer.say("refund order 15")

    assert customer.say("yes") == "Something went wrong on our side. Please send that again."
    assert desk.ledger() == [(15, 24_50)]
    assert customer.send_again() == "I have refunded 24.50 for order 15 (teapot)."
    assert desk.ledger() == [(15, 24_50)]


def test_with_no_provider_the_desk_says_so_and_a_person_answers(desk):
    customer = Customer(desk)

    assert customer.router.check() == []
    assert customer.say(QUESTION) == "No language model is set up, so a person will answer."
    customer.staff_answer("Yes, sencha.")
    assert customer.send_again() == "Yes, sencha."


@pytest.mark.parametrize(
    ("mode", "calls"),
    [
        (500, 5),
        ("dies", 5),
        ("ends early", 5),
        ("reports an error", 5),
        (401, 5),
        (429, 1),
        (400, 7),
        ("length", 7),
        ("content_filter", 7),
    ],
)
def test_the_backup_answers_and_a_failing_provider_is_left_alone(desk, mode, calls):
    primary = desk.add_provider("primary", "We d", mode=mode)
    desk.add_provider("backup", "We do.")
    customer = Customer(desk)

    assert [customer.say(QUESTION) for _ in range(7)] == ["We do."] * 7
    assert len(primary.calls) == calls


def test_a_chunk_may_leave_out_its_delta_or_its_choices(desk):
    desk.add_provider("primary", "We do.", mode="leaves out fields")

    assert Customer(desk).say(QUESTION) == "We do."


def test_a_person_answers_when_both_providers_fail_and_neither_is_asked_again(desk):
    providers = [desk.add_provider(name, mode=503) for name in ("primary", "backup")]
    customer = Customer(desk)

    assert customer.say(QUESTION) == "I cannot answer that just now, so a person will answer."
    customer.staff_answer("Yes, sencha.")
    assert customer.send_again() == "Yes, sencha."
    assert [len(each.calls) for each in providers] == [3, 3]


def test_a_tenant_past_its_budget_gets_a_person_and_others_still_get_answers(desk):
    desk.add_provider("primary", "We do.")
    desk.configure(replace=("100000/day", "100/day"))
    customer = Customer(desk)

    assert [customer.say(QUESTION) for _ in range(2)] == ["We do."] * 2
    assert "a person will answer" in customer.say(QUESTION)
    assert customer.say(QUESTION, tenant="acme") == "We do."


def test_a_provider_gets_its_own_key_and_no_other(desk, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "for-openai")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer for-openai")
    monkeypatch.setenv("BACKUP_KEY", "for-backup")
    primary = desk.add_provider("primary", mode=400)
    backup = desk.add_provider("backup", "We do.", more='key_env = "BACKUP_KEY"')

    Customer(desk).say(QUESTION)

    sent = [primary.calls[0][0], backup.calls[0][0]]
    assert [each["Authorization"] for each in sent] == ["Bearer none", "Bearer for-backup"]
    assert not any("for-openai" in str(each) for each in sent)


def test_staff_need_no_provider_key_to_approve_a_refund(desk, monkeypatch):
    desk.add_provider("primary", more='key_env = "PRIMARY_KEY"')
    monkeypatch.setenv("PRIMARY_KEY", "secret")
    customer = Customer(desk)
    customer.say("refund order 17")
    customer.say("yes")
    monkeypatch.delenv("PRIMARY_KEY")

    desk.run("durable", "answer", customer.staff.questions()[0].id, "true")

    assert desk.ledger() == [(17, 500_00)]
