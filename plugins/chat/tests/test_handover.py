"""What nothing answers is offered to a person."""

import pytest

from intentrouter import ErrorInfo, agent
from intentrouter_chat import Reply

ODD = "zebras juggle quickly"
OFFER = Reply(f"I cannot answer that myself.\nAsk a person? (text: {ODD})", "confirming")


@pytest.fixture
def staff(done):
    @agent("staff.ask", effects="none", description="Ask a person")
    def staff(env):
        done.append(env.payload)
        return "Passed on."

    return staff


@pytest.fixture
def say(start, staff):
    return start(staff, handover="staff.ask")


def test_it_runs_only_after_a_yes_whatever_its_effects(say, done):
    assert say(ODD) == OFFER
    assert say("no", ODD) == OFFER
    assert done == []

    assert say("sure").text == "Passed on."
    assert done == [{"text": ODD}]


def test_cancel_it_declines_the_offer(say):
    assert say("do you sell green tea", "cancel it").status == "dropped"


def test_an_offer_that_is_passed_over_lapses(say, done):
    assert say(ODD, "ok, when are you open") == Reply("From nine to five.", "done")
    assert say("llamas yodel loudly", ODD) == OFFER
    assert say("thanks", "yes").status == "idle"
    assert done == []


def test_the_request_that_it_interrupted_goes_on(say, done):
    assert say("cancel order 12", ODD) == OFFER
    assert say("no").text.endswith("Cancel an order? (order: 12)")
    assert done == []


@pytest.mark.parametrize("may_have_run", [False, True])
def test_it_is_offered_when_the_fallback_has_failed_and_done_nothing(start, staff, may_have_run):
    @agent("help", effects="once")
    def helper(env):
        return ErrorInfo("DOWN", "It is down.", may_have_run=may_have_run)

    reply = start(staff, helper, fallback="help", handover="staff.ask")(ODD)

    assert (reply == OFFER) is not may_have_run


def test_one_that_nobody_serves_is_reported(start):
    [problem] = [it for it in start(handover="staff.ask").router.check() if it.kind == "chat"]

    assert "'staff.ask', the conversation's handover" in problem.message
