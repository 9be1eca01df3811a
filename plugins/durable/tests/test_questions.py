"""Asking a person."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from durable_kit import CutOff, Gate, Script, code, emits, on_every_store
from durable_stores import PATIENCE, eventually

from intentrouter import AgentResponse, ErrorInfo, IntentContext, RequestAborted, agent, hookimpl
from intentrouter.testing import Harness
from intentrouter_durable import DurableError

pytestmark = on_every_store

ACME = IntentContext(tenant_id="acme")


@agent("order")
def refund(env, context):
    if not context.emit_intent("human.ask", env.payload).unwrap():
        return context.error("Declined.", code="DECLINED")
    return context.emit_intent("pay", env.payload).unwrap()


def test_a_request_waits_and_any_process_can_answer_it(start):
    pay = Script("pay", "paid")
    waiting = start(refund, pay).send(payload={"amount": 500}, context=ACME)
    later = start(refund, pay)
    [question] = later.durable.questions()

    assert (code(waiting), pay.calls) == ("REQUEST_WAITING", 0)
    assert waiting.error.details["questions"] == [{"id": question.id, "payload": {"amount": 500}}]
    assert (question.intent, question.key, question.tenant_id) == ("order", "k", "acme")
    assert question.request_id == waiting.metadata.request_id
    assert abs(question.asked_at - datetime.now(UTC)) < timedelta(minutes=5)
    assert later.durable.answer(question.id, True).payload == "paid"
    assert later.send(payload={"amount": 500}, context=ACME).payload == "paid"
    assert (pay.payloads, later.durable.questions()) == ([{"amount": 500}], [])


def test_nothing_runs_when_a_waiting_request_is_sent_again(start):
    order = Script("order", emits("human.ask"))
    app = start(order)

    assert app.send().error == app.send().error
    assert (order.calls, app.durable.recover(), len(app.durable.questions())) == (1, [], 1)


@pytest.mark.parametrize("value", [None, False, 0, "", {"note": ["a", 1.5]}])
def test_any_json_is_an_answer(start, value):
    app = start(Script("order", emits("human.ask")))
    app.send()

    assert app.answer(value).payload == [value]


def test_the_same_answer_again_is_harmless_and_another_is_refused(start):
    pay = Script("pay", "paid")
    app = start(refund, pay)
    [question] = app.send().error.details["questions"]

    for value in ({"a": True, "b": 2}, {"b": 2, "a": True}):
        assert app.durable.answer(question["id"], value).payload == "paid"
    for value in (False, {"a": 1, "b": 2}):
        with pytest.raises(DurableError, match="another answer"):
            app.durable.answer(question["id"], value)
    assert pay.calls == 1


def test_answers_from_several_processes_at_once_pay_once(start, meanwhile):
    def answer(app):
        together.wait(PATIENCE)
        return app.durable.answer(question["id"], True)

    pay, together = Script("pay", "paid"), threading.Barrier(4)
    [question] = start(refund, pay).send().error.details["questions"]
    answers = [meanwhile(answer, start(refund, pay)) for _ in range(4)]

    assert {None} <= {code(each.result()) for each in answers} <= {None, "REQUEST_IN_PROGRESS"}
    assert pay.calls == 1


def test_a_tenant_sees_and_answers_only_its_own_questions(start):
    app = start(refund, Script("pay", "paid"))
    app.send(context=ACME)
    app.send()
    [question] = app.durable.questions("acme")

    assert (len(app.durable.questions()), app.durable.questions("other")) == (2, [])
    with pytest.raises(DurableError, match="No question of tenant 'other' has the id"):
        app.durable.answer(question.id, True, tenant_id="other")
    with pytest.raises(DurableError, match="of tenant 'acme'"):
        app.durable.answer(app.durable.questions()[1].id, True, tenant_id="acme")
    assert app.durable.answer(question.id, True, tenant_id="acme").ok


def test_an_unknown_question_or_an_answer_that_is_no_json_changes_nothing(start):
    app = start(refund, Script("pay", "paid"))
    app.send()

    with pytest.raises(DurableError, match="No question has the id"):
        app.durable.answer("\0", True)
    with pytest.raises(DurableError, match="cannot be stored"):
        app.answer({True})
    assert app.answer(True).payload == "paid"


def test_an_approval_is_for_the_question_that_was_asked(start):
    def order(amount):
        return Script("order", emits("human.ask", "pay", payload=amount))

    pay = Script("pay", "paid")
    start(order(10), pay).send()

    assert (code(start(order(99), pay).answer(True)), pay.calls) == ("REQUEST_DIVERGED", 0)
    assert start(order(10), pay).durable.recover()[0].ok
    assert pay.payloads == [10]


def test_no_emitter_fallback_or_retry_goes_past_a_question(start):
    class Retry:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0 if attempt.number == 1 else None

    def stubborn(context):
        try:
            return context.emit_intent("human.ask").unwrap()
        except RequestAborted:
            return "went on"

    a, b = Script("pay", stubborn, name="a"), Script("pay", "by b", name="b")
    app = start(Script("order", emits("pay", strategy="fallback")), a, b, plugins=[Retry()])

    assert (code(app.send()), a.calls, b.calls) == ("REQUEST_WAITING", 1, 0)
    assert app.answer("yes").payload == ["yes"]


def test_a_success_beside_a_question_is_not_repeated(start):
    def ask(context):
        return context.emit_intent("human.ask").unwrap()

    pay = Script("tell", lambda _: len(eventually(app.durable.questions)), name="pay")
    app = start(Script("tell", ask, name="ask"), pay)
    app.send("tell", strategy="gather")

    assert (app.answer("yes").ok, pay.calls) == (True, 1)


def test_the_questions_of_all_branches_are_listed_at_once(start):
    def reviewer(name, after):
        def review(context):
            eventually(lambda: len(app.durable.questions()) >= after)
            return context.emit_intent("human.ask", name).unwrap()

        return Script("review", review, name=name)

    app = start(reviewer("legal", 0), reviewer("finance", 1), reviewer("security", 2))
    questions = app.send("review", strategy="gather").error.details["questions"]

    assert [each["payload"] for each in questions] == ["legal", "finance", "security"]


@pytest.mark.parametrize("text", ["false", "True", " FALSE"])
def test_true_or_false_as_text_is_refused(start, text):
    app = start(refund, pay := Script("pay", "paid"))
    app.send()

    with pytest.raises(DurableError, match="Pass True or False"):
        app.answer(text)
    assert (code(app.answer(False)), pay.calls) == ("DECLINED", 0)


def test_a_tenant_id_of_none_means_the_requests_that_have_no_tenant(start):
    app = start(refund, Script("pay", "paid"))
    app.send(context=ACME)
    app.send()
    acmes, nobodys = app.durable.questions()

    assert app.durable.questions(tenant_id=None) == [nobodys]
    with pytest.raises(DurableError, match="No question of tenant None"):
        app.durable.answer(acmes.id, True, tenant_id=None)
    assert app.durable.answer(nobodys.id, True, tenant_id=None).ok


def test_more_questions_may_appear_after_an_answer(start):
    app = start(Script("order", emits("human.ask", "human.ask")))
    [first] = app.send().error.details["questions"]
    [second] = app.answer("one").error.details["questions"]

    assert first["id"] != second["id"]
    assert app.durable.recover() == []
    assert app.answer("two").payload == ["one", "two"]


def test_threads_can_each_ask(start):
    def order(context):
        with ThreadPoolExecutor(3) as pool:
            return [*pool.map(lambda n: context.emit_intent("human.ask", n).unwrap(), [1, 2, 3])]

    app = start(Script("order", order))
    response = app.send()
    while questions := app.durable.questions():
        response = app.durable.answer(questions[-1].id, questions[-1].payload * 10)

    assert response.payload == [10, 20, 30]


def test_an_answer_that_comes_before_the_asker_has_let_go_is_not_lost(start, meanwhile):
    def order(context):
        try:
            return context.emit_intent("human.ask").unwrap()
        finally:
            gate(context)

    gate = Gate()
    app = start(Script("order", order))
    asking = meanwhile(app.send)
    gate.wait()

    assert code(app.answer("yes")) == "REQUEST_IN_PROGRESS"
    gate.open()
    asking.result()
    assert [each.payload for each in app.durable.recover()] == ["yes"]


@pytest.mark.parametrize("setback", ["DOWN", CutOff])
def test_an_answered_request_is_recovered_until_it_comes_to_an_end(start, setback):
    app = start(refund, Script("pay", setback, "DOWN", "paid"))
    app.send()
    if setback is CutOff:
        with pytest.raises(CutOff):
            app.answer(True)
    else:
        app.answer(True)

    assert [[each.ok for each in app.durable.recover()] for _ in range(3)] == [[False], [True], []]


def test_a_no_is_an_end_and_a_resend_does_not_ask_again(start):
    app = start(refund)
    app.send()

    assert code(app.answer(False)) == code(app.send()) == "DECLINED"
    assert app.durable.recover() == app.durable.questions() == []


def test_a_cancelled_request_has_no_open_question(start):
    app = start(refund)
    details = app.send().error.details
    app.durable.cancel(details["request_id"])

    assert app.durable.questions() == []
    with pytest.raises(DurableError, match="has ended as cancelled"):
        app.durable.answer(details["questions"][0]["id"], True)


def test_each_run_has_its_deadline_anew_and_the_services_that_it_is_given(start):
    def order(context):
        context.emit_intent("human.ask")
        return context.time_left(), context.service("db")

    app = start(Script("order", order))
    app.send(deadline=600, services={"db": "old"})
    answered = time.monotonic()
    response = app.durable.answer(app.durable.questions()[0].id, True, services={"db": "new"})

    assert 600 - (time.monotonic() - answered) <= response.payload[0] <= 600
    assert response.payload[1] == "new"


def test_an_agent_can_pass_an_answer_on(start):
    pay = Script("pay", "paid")
    app = start(refund, pay, Script("approve", lambda context: app.answer(True).payload))
    app.send()

    assert app.send("approve", key="click").payload == app.send().payload == "paid"
    assert pay.calls == 1


def test_asking_outside_a_durable_request_is_a_final_error_with_the_remedy(start):
    app = start(refund)
    error = app.router.send("order").error.cause

    assert (error.code, error.final) == ("NOT_DURABLE", True)
    assert "Idempotency-Key" in error.message
    assert code(app.send("human.ask")) == "NOT_DURABLE"
    assert app.durable.questions() == []


def test_emits_guards_a_question(start):
    app = start(Script("order", emits("human.ask"), emits=["pay"]))

    assert app.send().error.cause.code == "UNAUTHORIZED"
    assert app.durable.questions() == []


def test_a_test_can_stand_in_for_the_person(start):
    assert start(refund, Script("human.ask", True), Script("pay", "paid")).send().payload == "paid"
    with Harness(refund) as harness:
        harness.stub("human.ask", False)
        assert code(harness.send("order")) == "DECLINED"


def test_a_failure_that_comes_after_a_question_has_stopped_the_run_is_not_kept(start):
    def order(context):
        with ThreadPoolExecutor(1) as pool:
            paying = pool.submit(context.emit_intent, "pay")
            gate.wait()
            try:
                context.emit_intent("human.ask")
            finally:
                gate.open()
        return paying.result().unwrap()

    gate = Gate(AgentResponse.failure(ErrorInfo("BROKEN_OFF", "The connection was closed.")))
    app = start(Script("order", order), Script("pay", gate, "paid"))
    app.send(deadline=2)  # the question waits for others half as long

    assert app.answer(True).payload == "paid"
