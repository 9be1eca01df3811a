"""`ask`, `sleep` and `wait_for`."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

import pytest
from durable_kit import (
    KEY,
    CutOff,
    Gate,
    Script,
    async_flow,
    code,
    flow,
    on_every_store,
    on_sqlite,
    refusal,
)
from durable_stores import eventually, sql

from intentrouter import IntentContext, Router, agent
from intentrouter_durable import AsyncDurable, Durable, ask, sleep, wait_for
from intentrouter_durable.testing import move_clock

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
WAITING = "REQUEST_WAITING"


@dataclass
class Payment:
    amount: Decimal


def waits_of(app):
    [request] = app.durable.requests()
    return [(each.kind, each.status) for each in app.durable.get(request.request_id).waits]


@on_sqlite
@pytest.mark.parametrize(
    ("type_", "wrong", "right", "built"),
    [
        (bool, "false", False, False),
        (bool, 1, True, True),
        (str, 7, "true", "true"),
        (Payment, {"amount": "much"}, {"amount": "1.50"}, Payment(Decimal("1.50"))),
        (Payment | None, [], Payment(Decimal(2)), Payment(Decimal(2))),
        (list[datetime], ["soon"], ["2030-01-01T00:00:00Z"], [datetime(2030, 1, 1, tzinfo=UTC)]),
        (Literal["red", "blue"], "green", "red", "red"),
    ],
)
def test_an_answer_of_another_type_is_refused_before_it_is_stored(
    start, type_, wrong, right, built
):
    got = []
    order = flow(lambda context: [got.append(ask(context, "?", type_)), ask(context, "Sure?")])
    start(order).send()
    app = start(order)
    [question] = app.durable.questions()

    assert refusal(app.durable.answer, question.id, wrong) == "WRONG_ANSWER"
    assert app.durable.questions() == [question]
    assert code(app.durable.answer(question.id, right)) == WAITING
    assert app.answer(True).ok
    assert got == [built, built]  # the second from the record


@on_sqlite
def test_a_class_that_the_answering_process_cannot_find_is_checked_by_its_schema(start):
    @dataclass
    class Seat:
        row: int

    app = start(flow(lambda context: ask(context, "Where?", Seat).row))
    app.send()
    [question] = app.durable.questions()

    assert (question.answer_type, question.answer_schema["required"]) == ("Seat", ["row"])
    assert refusal(app.durable.answer, question.id, {"row": "front"}) == "WRONG_ANSWER"
    assert app.answer({"row": 3}).unwrap() == 3


@on_every_store
def test_an_expired_question_gives_its_default_and_refuses_a_late_answer(start):
    app = start(flow(lambda context: ask(context, "Pay?", expires=DAY, default="nobody")))
    app.send()
    [question] = app.durable.questions()
    assert question.expires_at - question.asked_at == DAY

    move_clock(app.durable, 23 * HOUR)
    assert (app.durable.recover(), app.durable.questions()) == ([], [question])
    move_clock(app.durable, HOUR)

    assert app.durable.questions() == []
    assert refusal(app.durable.answer, question.id, True) == "WAIT_OVER"
    assert [each.unwrap() for each in app.durable.recover()] == ["nobody"]


@on_sqlite
def test_an_expiry_with_no_default_raises_and_stands(start):
    app = start(flow(lambda context: ask(context, "Pay?", expires=DAY)))
    app.send()
    move_clock(app.durable, DAY)

    [response] = app.durable.recover()

    assert response.error.cause.code == app.send().error.cause.code == "WAIT_EXPIRED"
    assert app.durable.requests(unfinished=True) == app.durable.questions() == []


@on_sqlite
def test_an_answer_in_time_counts_however_late_the_run_and_says_who_gave_it(start, store):
    order = flow(lambda context: ask(context, "Pay?", expires=DAY, default=False))
    app = start(order)
    app.send()
    [question] = app.durable.questions()

    assert Durable(store).answer(question.id, True, by="legal", resume=False) is None
    assert order.calls == 1
    move_clock(app.durable, 2 * DAY)

    assert [each.unwrap() for each in app.durable.recover()] == [True]
    [wait] = app.durable.get(question.request_id).waits
    assert (wait.status, wait.answer, wait.answered_by) == ("answered", True, "legal")


@on_every_store
def test_a_sleep_holds_no_thread_and_its_time_is_fixed_by_the_first_run(start):
    times = iter([DAY, 9 * DAY])
    order = flow(lambda context: sleep(context, next(times)) or "awake")
    app = start(order)

    assert code(app.send()) == code(app.send()) == WAITING
    assert (app.durable.recover(), app.durable.questions(), order.calls) == ([], [], 1)
    move_clock(app.durable, DAY)

    assert [each.unwrap() for each in start(order).durable.recover()] == ["awake"]


@on_sqlite
def test_a_sleep_until_a_moment_ends_then_and_a_resend_wakes_it_too(start):
    def steps(context):
        sleep(context, datetime.now(UTC) - HOUR)
        sleep(context, datetime.now(UTC) + DAY)

    app = start(flow(steps))

    assert code(app.send()) == WAITING
    assert waits_of(app) == [("sleep", "expired"), ("sleep", "open")]
    move_clock(app.durable, DAY)
    assert app.send().ok


@on_sqlite
def test_many_sleeps_do_not_use_up_max_runs(start):
    app = start(flow(lambda context: [sleep(context, DAY) for _ in range(5)]), max_runs=2)
    app.send()
    for _ in range(5):
        move_clock(app.durable, DAY)
        [response] = app.durable.recover()

    assert response.ok


def paid(context):
    return str(wait_for(context, "paid", Payment, expires=DAY).amount)


@on_every_store
def test_every_waiter_of_the_tenant_gets_a_signal_before_or_after(start):
    app, acme = start(flow(paid)), IntentContext(tenant_id="acme")
    for key in "ab":
        app.send(key=key, context=acme)
    app.send(key="c")

    woken = app.durable.signal("paid", Payment(Decimal(5)), tenant_id="acme")

    assert [each.unwrap() for each in woken] == ["5", "5"]
    assert app.send(key="later", context=acme).unwrap() == "5"
    assert code(app.send(key="c")) == WAITING


@on_sqlite
def test_a_signal_is_one_fact(start):
    app = start(flow(paid))
    app.send()

    assert refusal(app.durable.signal, "paid", "yes") == "WRONG_ANSWER"
    assert len(app.durable.signal("paid", {"amount": "5"})) == 1
    assert app.durable.signal("paid", {"amount": "5"}) == []
    assert refusal(app.durable.signal, "paid", {"amount": "6"}) == "ALREADY_ANSWERED"


@on_every_store
def test_an_early_signal_that_does_not_fit_is_discarded(start, caplog):
    app = start(flow(paid))
    app.durable.signal("paid", "yes")

    assert code(app.send()) == WAITING
    assert "discarded" in caplog.text
    assert app.durable.signal("paid", {"amount": "5"})[0].unwrap() == "5"


@on_every_store
def test_a_signal_is_kept_for_keep_days(start, store):
    app = start(flow(paid), keep_days=2, lease=1)
    for name in "paid", "unheard":
        app.durable.signal(name, {"amount": "5"})
    move_clock(app.durable, 2 * DAY)

    assert code(app.send()) == WAITING
    eventually(lambda: not sql(store, "SELECT 1 FROM durable_signals WHERE name = 'unheard'"))


@on_sqlite
@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_a_signal_raises_if_every_wait_for_it_is_over(start, ending):
    app = start(flow(paid))
    request_id = app.send().error.details["request_id"]
    if ending == "expired":
        move_clock(app.durable, DAY)
    else:
        app.durable.cancel(request_id)

    assert refusal(app.durable.signal, "paid", {"amount": "5"}) == "WAIT_OVER"


@on_sqlite
def test_a_signal_whose_sender_died_before_resuming_is_recovered(start):
    app = start(Script("order", paid, CutOff, paid, effects="repeatable"))
    app.send()
    with pytest.raises(CutOff):
        app.durable.signal("paid", {"amount": "5"})

    assert [each.unwrap() for each in app.recover_later()] == ["5"]


@on_sqlite
@pytest.mark.parametrize("option", ["timeout", "deadline"])
def test_a_timeout_on_a_wait_is_refused_with_the_remedy(start, option):
    def steps(context):
        with pytest.raises(TypeError, match="expires=timedelta"):
            ask(context, "Pay?", **{option: 5})
        return context.emit_intent("human.ask", "Pay?", **{option: 5})

    app = start(flow(steps))

    assert "expires=timedelta" in app.send().error.message
    assert app.durable.questions() == []


@on_sqlite
def test_a_time_that_could_be_misread_is_refused(start):
    def steps(context):
        with pytest.raises(TypeError, match="timedelta"):
            sleep(context, 60)
        with pytest.raises(ValueError, match="time zone"):
            sleep(context, datetime.fromisoformat("2030-01-01T00:00"))
        with pytest.raises(TypeError, match="type"):
            ask(context, "Pay?", False)

    assert start(flow(steps)).send().ok


@on_sqlite
def test_a_requests_sender_cannot_set_the_terms_of_its_questions(start):
    app = start(flow(lambda context: context.call("human.ask", "Pay?")))

    app.router.send("order", headers={KEY: "k", "Durable-Terms": '{"terms": {"after": 0}}'})

    assert app.durable.questions()[0].expires_at is None


def test_a_test_can_stub_each_wait_and_needs_no_store():
    answers = {"human.ask": True, "durable.sleep": None, "durable.wait_for": {"amount": "5"}}
    stub = agent(*answers, name="stub")(lambda env: answers[env.intent.name])
    order = flow(lambda context: [ask(context, "Pay?"), sleep(context, DAY), paid(context)])

    with Router([order.agent, stub]) as router:
        assert router.call("order") == [True, None, "5"]


@on_sqlite
def test_a_wait_never_raises_in_its_own_branch_alone(start):
    went_on = []

    async def steps(context):
        waits = ask(context, "Pay?"), sleep(context, DAY), context.call("look")
        went_on.append(await asyncio.gather(*waits, return_exceptions=True))

    look = Script("look", lambda context: threading.Event().wait(0.2) or "seen")
    app = start(async_flow(steps), look)

    assert code(app.send()) == code(app.answer(False)) == WAITING
    move_clock(app.durable, DAY)
    assert app.durable.recover()[0].ok
    assert (went_on, look.calls) == ([[False, None, "seen"]], 1)


@on_sqlite
def test_a_wait_gives_other_steps_no_longer_than_the_lease(start):
    async def steps(context):
        await asyncio.gather(context.call("look"), ask(context, "Pay?"))

    app = start(async_flow(steps), Script("look", gate := Gate()), lease=2)

    assert code(app.send()) == WAITING
    assert gate.reached.is_set()
    gate.open()


@on_sqlite
def test_a_wait_that_is_not_awaited_is_no_yes(start):
    async def steps(context):
        if ask(context, "Pay?"):
            await context.call("pay")

    app = start(async_flow(steps), pay := Script("pay", None))

    assert not app.send().ok
    assert pay.calls == 0


@on_every_store
def test_a_wait_that_its_agent_cancels_is_withdrawn(start):
    async def steps(context):
        question = asyncio.create_task(ask(context, "Pay?"))
        payment = asyncio.create_task(wait_for(context, "paid", Payment))
        await asyncio.wait([question, payment], return_when=asyncio.FIRST_COMPLETED)
        question.cancel()
        await sleep(context, DAY)
        return question.cancelled()

    app = start(async_flow(steps))
    app.send()
    [question] = app.durable.questions()

    assert code(app.durable.signal("paid", {"amount": "5"})[0]) == WAITING
    assert app.durable.questions() == []
    assert refusal(app.durable.answer, question.id, True) == "WAIT_OVER"
    move_clock(app.durable, DAY)
    assert eventually(app.durable.recover)[0].unwrap() is True


@on_sqlite
def test_an_agent_may_end_right_after_it_has_withdrawn_a_wait(start):
    async def steps(context):
        question = asyncio.create_task(ask(context, "Pay?"))
        await wait_for(context, "paid", Payment)
        question.cancel()
        return "paid"

    app = start(async_flow(steps))
    app.send()

    assert app.durable.signal("paid", {"amount": "5"})[0].unwrap() == "paid"
    assert sorted(waits_of(app)) == [("question", "withdrawn"), ("signal", "answered")]


@on_sqlite
def test_an_async_host_awaits_the_methods(start):
    async def steps(context):
        return [await ask(context, "Pay?"), await wait_for(context, "paid", int)]

    async def host(durable):
        id = await durable.start("order", key="k")
        await durable.recover()
        [question] = await durable.questions()
        await durable.answer(question.id, True)
        await durable.signal("paid", 5)
        return (await durable.get(id)).result, await durable.requests(unfinished=True)

    app = start(async_flow(steps))

    assert asyncio.run(host(AsyncDurable(app.durable))) == ([True, 5], [])


@on_sqlite
def test_an_agent_in_a_child_process_waits_and_starts(start, desk):
    remote = pytest.importorskip("intentrouter_remote")
    app = start(remote.ProcessAgent("durable_far:order"), mail := Script("mail", None))
    app.send()
    [question] = app.durable.questions()

    assert refusal(app.durable.answer, question.id, "true") == "WRONG_ANSWER"
    assert code(app.answer(True)) == WAITING
    move_clock(app.durable, DAY)
    assert code(app.durable.recover()[0]) == WAITING
    assert refusal(app.durable.signal, "paid", {"amount": []}) == "WRONG_ANSWER"
    assert app.durable.signal("paid", {"amount": "1.5"})[0].unwrap() == [True, "3.0"]
    assert app.durable.recover()[0].ok
    assert mail.payloads == ["paid"]
