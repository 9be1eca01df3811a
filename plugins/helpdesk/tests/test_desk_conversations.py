import sqlite3
import time
from datetime import timedelta

from intentrouter import hookimpl
from intentrouter_durable.testing import move_clock

QUESTION = "Do you sell green tea?"
PASS_IT_ON = f'I cannot answer that myself.\nShall I pass "{QUESTION}" on to a person?'
OFFER_15 = "Shall I refund 24.50 for order 15 (teapot)?"
OFFER_17 = "Shall I refund 500.00 for order 17 (espresso machine)?"
WAITS = "A person has to look at that. I will tell you the answer here."
LEFT = "All right, I will leave things as they are."


def test_a_missing_number_is_asked_for_and_can_be_corrected(desk):
    say = desk.open().say

    assert desk.router.check() == []
    assert say("I ordered 2 days ago, where is my parcel?") == "What is the order's number?"
    assert say("51") == "I cannot find order 51 among yours."
    assert say("sorry, 15") == "Order 15 (teapot) is on its way."
    assert say("refund order 15,000") == "What is the number of the order to refund?"
    assert say("#15") == OFFER_15
    assert say("no wait, 16").startswith("Shall I refund 100.00 for order 16")
    assert say("sure") == "I have refunded 100.00 for order 16 (grinder)."
    assert say("where is order 16") == "Order 16 (grinder) is refunded."
    assert say("refund order 16") == "Order 16 has already been refunded."
    assert desk.ledger() == [(16, 100_00)]


def test_a_customer_reaches_only_their_own_orders(desk):
    say = desk.open().say

    for number in (18, 10**30):
        assert say(f"refund order {number}") == f"I cannot find order {number} among yours."
    assert say("where is order 15", tenant="acme") == "I cannot find order 15 among yours."


def test_nothing_is_paid_without_a_plain_yes_to_the_question(desk):
    say = desk.open().say

    for texts in (
        ["yes"],
        ["don't refund order 15", "yes"],
        ["refund order 15", "no", "yes"],
        ["refund order 15", "yes but only half"],
        ["refund order 15", "sure, later"],
        ["refund order 15", "where is order 16", "yes"],
        ["I want a refund", "yes"],
    ):
        say(*texts, session=str(texts))
        assert desk.ledger() == [], texts


def test_small_talk_opens_no_ticket(desk):
    desk.open().say("hi", "thanks", "how are you", "ok", "lol", "bye", "yes")

    assert desk.staff.questions() == []


def test_a_person_answers_what_the_desk_cannot(desk):
    assert desk.open().say(QUESTION) == PASS_IT_ON
    assert desk.say("yes") == WAITS

    desk.decide("Yes, sencha.")

    assert desk.say("").endswith(": Yes, sencha.")


def test_asking_twice_opens_one_question_and_pays_once(desk):
    say = desk.open().say
    assert say("refund order 17", session="phone") == OFFER_17
    assert say("refund order 17", "yes") == WAITS

    under_way = "A refund of order 17 is under way already."
    assert say("refund order 17") == "A person is looking at that already."
    assert say("yes", session="phone") == under_way
    assert say("refund order 17", session="phone") == under_way
    assert say("where is order 17").endswith("is delivered. Its refund waits for approval.")
    desk.decide(True)

    assert say("").endswith("I have refunded 500.00 for order 17 (espresso machine).")
    assert desk.ledger() == [(17, 500_00)]


def test_a_refund_that_waits_can_be_withdrawn_and_asked_for_again(desk):
    say = desk.open().say

    for text in ("never mind", "no", "cancel it", "don't refund order 17", "cancel my refund"):
        assert say("refund order 17") == OFFER_17
        assert say("yes", text) == 'Take back "Refund a whole order (order: 17)"?'
        assert say("yes") == "That has been taken back."
        assert desk.staff.questions() == []
    assert say("where is order 17") == "Order 17 (espresso machine) is delivered."
    assert desk.ledger() == []


def test_an_offer_can_be_called_off_in_the_customers_own_words(desk):
    say = desk.open().say

    for text in ("cancel it", "please cancel my refund", "I no longer want the refund"):
        assert say("refund order 15", text) == LEFT, text


def test_it_does_not_deny_a_refund_that_may_still_be_paid(desk):
    say = desk.open().say
    say("refund order 17", "yes")

    assert say("I want a refund", "no") == LEFT
    assert say("never mind", "no") == LEFT
    say("never mind")
    desk.decide(True)

    assert say("yes").endswith("(espresso machine).\nThat can no longer be taken back.")
    assert desk.ledger() == [(17, 500_00)]


def test_a_declined_refund_releases_the_order(desk):
    desk.open().say("refund order 17", "yes")

    desk.decide(False)

    assert desk.say("").endswith(": Sorry, the refund was declined.")
    [hold, _] = desk.staff.get(desk.staff.requests()[0].request_id).attempts[0].steps
    assert hold.attempts[0].undo_status == "done"
    assert desk.say("refund order 17") == OFFER_17
    assert desk.ledger() == []


def test_an_approval_that_nobody_gives_expires_and_releases_the_order(desk):
    heard = desk.open().say("refund order 17", "yes")

    move_clock(desk.staff, timedelta(days=3, minutes=1))
    give_up = time.monotonic() + 60  # for the watcher
    while "in time" not in heard and time.monotonic() < give_up:
        time.sleep(1.1)  # within the rate limit
        heard = desk.say("")

    assert heard.endswith("Sorry, nobody answered in time. Please ask again.")
    assert desk.say("refund order 17") == OFFER_17
    assert (desk.staff.questions(), desk.ledger()) == ([], [])


def test_a_payment_whose_answer_was_lost_is_neither_denied_nor_repeated(desk):
    class LoseTheAnswer:
        failures = iter([sqlite3.OperationalError("secret detail")])

        @hookimpl(wrapper=True)
        def intentrouter_handle(self, envelope):
            response = yield
            if envelope.intent == "shop.pay" and (failure := next(self.failures, None)):
                raise failure
            return response

    say = desk.open(plugins=[LoseTheAnswer()]).say

    assert say("refund order 15", "yes").startswith("I cannot tell whether that went through.")
    assert say("refund order 15") == "Order 15 has already been refunded."
    assert desk.ledger() == [(15, 24_50)]


def test_a_model_can_only_propose_a_refund(desk):
    desk.add_model("m", "Anything else.", tool=("order_refund", {"order": 15}))

    assert desk.open().say(QUESTION) == OFFER_15
    assert desk.ledger() == []
    assert desk.say("yes").startswith("I have refunded 24.50")
    assert desk.router.check() == []


def test_the_backup_answers_until_the_budget_is_spent_and_then_a_person_is_offered(desk):
    desk.add_model("primary", mode=400)
    backup = desk.add_model("backup", "We do.")
    desk.configure(replace=("100000/day", "100/day"))
    say = desk.open().say

    assert [say(QUESTION), say(QUESTION)] == ["We do.", PASS_IT_ON]
    assert say(QUESTION, tenant="acme") == "We do."
    assert len(backup.calls) == 2
