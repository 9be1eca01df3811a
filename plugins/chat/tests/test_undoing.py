"""What the person hears of a request that holds something while it waits."""

import pytest

from intentrouter import AgentContext, Intent, agent
from intentrouter_chat import Reply
from intentrouter_chat._phrases import SAID
from intentrouter_durable import Durable, ask

BOOK = Intent[None, str]("hall.book", effects="repeatable", examples=["book a hall"])
ABOUT = 'About "Hall book": '


@BOOK.handler()
def book(context: AgentContext):
    context.call("hold", undo="release")
    if not ask(context, "May I?"):
        return context.error("The warden has declined.", code="DECLINED")
    context.call("pay")
    context.call("mail")
    return "Booked."


def supplier(name, failure=None):
    @agent(name, name=name)
    def supply(env, context):
        return name if failure is None else context.error("No.", code="NO", **failure)

    return supply


@pytest.fixture
def durable(tmp_path):
    return Durable(tmp_path / "durable.db")


@pytest.fixture
def waiting(start, durable):
    def waiting(**failures):
        suppliers = [supplier(it, failures.get(it)) for it in ("hold", "release", "pay", "mail")]
        say = start(book, *suppliers, plugins=[durable], alone=True)
        assert say("book a hall", "yes").status == "waiting"
        return say

    return waiting


def test_a_decline_keeps_its_words_after_its_hold_is_undone(waiting, durable):
    say = waiting()
    durable.answer(durable.questions()[0].id, False)

    assert say("") == Reply(f"{ABOUT}The warden has declined.", "failed")


@pytest.mark.parametrize("failures", [{}, {"release": {"retryable": True}}])
def test_it_is_taken_back_if_all_is_undone_or_will_be(waiting, failures):
    assert waiting(**failures)("never mind", "yes") == Reply(SAID["taken_back"], "dropped")


def test_it_is_not_called_taken_back_if_its_undo_is_refused(waiting):
    assert waiting(release={})("never mind", "yes") == Reply(SAID["partly_taken_back"], "failed")


@pytest.mark.parametrize(
    "failures", [{"mail": {"retryable": True}}, {"pay": {"retryable": True, "may_have_run": True}}]
)
@pytest.mark.parametrize("by_staff", [False, True])
def test_nor_if_it_may_have_been_paid(waiting, durable, failures, by_staff):
    say = waiting(**failures)
    [question] = durable.questions()
    durable.answer(question.id, True)
    if by_staff:
        durable.cancel(question.request_id)

    reply = say("") if by_staff else say("", "never mind", "yes")

    assert (reply.text.removeprefix(ABOUT), reply.status) == (SAID["partly_taken_back"], "failed")


def test_the_log_says_why_a_wait_was_refused(start, durable, caplog):
    undeclared = Intent[None, bool]("hall.book", examples=["book a hall"])
    asks = agent(undeclared, name="asks")(lambda env, context: ask(context, "May I?"))

    assert start(asks, plugins=[durable], alone=True)("book a hall", "yes").status == "failed"
    assert 'give it effects="repeatable"' in caplog.text
