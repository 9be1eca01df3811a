"""Waits beside other waits, other steps and time limits."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from importlib.metadata import entry_points

import pytest
from click.testing import CliRunner
from durable_kit import Gate, Script, async_flow, code, flow, on_every_store, on_sqlite
from durable_stores import PATIENCE

from intentrouter import IntentContext
from intentrouter_durable import ask, sleep, wait_for
from intentrouter_durable._running import activity
from intentrouter_durable.testing import move_clock

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
WAITING = "REQUEST_WAITING"


def paid(context):
    return wait_for(context, "paid", str, expires=DAY, default="nobody")


@on_every_store
def test_a_request_wakes_at_the_first_of_its_timers(start):
    async def steps(context):
        async def reminds():
            await sleep(context, HOUR)
            await context.call("mail")

        await asyncio.gather(reminds(), ask(context, "Pay?", expires=DAY))

    app = start(async_flow(steps), mail := Script("mail", None))
    app.send()
    move_clock(app.durable, HOUR)

    assert ([code(each) for each in app.durable.recover()], mail.calls) == ([WAITING], 1)


@on_sqlite
def test_a_default_stands_in_for_an_expiry_and_for_no_other_failure(start):
    app = start(flow(lambda context: ask(context, "Pay?", expires=DAY, default=True)))

    without_a_key = app.router.send("order")

    assert (without_a_key.ok, without_a_key.follow_ups[0].error.code) == (False, "NOT_DURABLE")


@on_sqlite
def test_an_expired_wait_for_a_signal_gives_its_default_whatever_time_a_later_run_names(start):
    def steps(context):
        return wait_for(context, "paid", str, expires=datetime.now(UTC) + DAY, default="nobody")

    app = start(flow(steps))
    app.send()
    move_clock(app.durable, DAY)

    assert [each.unwrap() for each in app.durable.recover()] == ["nobody"]


@on_every_store
def test_an_early_signal_is_for_its_own_tenant_alone(start):
    app, acme = start(flow(paid)), IntentContext(tenant_id="acme")
    app.durable.signal("paid", "r-1", tenant_id="acme")

    assert code(app.send(context=IntentContext(tenant_id="other"))) == code(app.send()) == WAITING
    assert app.send(context=acme).unwrap() == "r-1"


@on_every_store
def test_a_signal_leaves_its_waiters_other_waits_open(start):
    async def steps(context):
        return await asyncio.gather(*(wait_for(context, it, str) for it in ("paid", "packed")))

    app = start(async_flow(steps))
    app.send()

    assert [code(each) for each in app.durable.signal("paid", "r-1")] == [WAITING]
    assert [each.unwrap() for each in app.durable.signal("packed", "box")] == [["r-1", "box"]]


@on_every_store
def test_a_signal_outlasts_pruning_until_keep_days_are_over(start):
    app = start(flow(paid), keep_days=2)
    app.durable.signal("paid", "r-1")
    move_clock(app.durable, 47 * HOUR)

    [commands] = entry_points(group="intentrouter.commands", name="durable")
    assert CliRunner().invoke(commands.load(), ["prune"], obj=lambda: app.router).exit_code == 0

    assert app.send().unwrap() == "r-1"


@on_every_store
def test_a_signal_is_taken_while_one_wait_for_it_is_open(start):
    app = start(flow(paid))
    app.send(key="expires")
    move_clock(app.durable, DAY)
    app.durable.recover()
    app.send(key="waits")

    assert [each.unwrap() for each in app.durable.signal("paid", "r-1")] == ["r-1"]


@on_sqlite
def test_a_wait_lets_a_branch_go_on_from_one_step_to_its_next(start, monkeypatch):
    async def steps(context):
        async def looks_and_asks():
            await context.call("look")
            await asyncio.sleep(0.2)
            return await ask(context, "And this?")

        await asyncio.gather(looks_and_asks(), ask(context, "Pay?"))

    monkeypatch.setattr(activity, "_QUIET", 0.6)  # so that a busy machine makes no difference
    app = start(async_flow(steps), Script("look", lambda context: threading.Event().wait(0.8)))
    app.send()

    assert [each.payload for each in app.durable.questions()] == ["Pay?", "And this?"]


@on_sqlite
@pytest.mark.parametrize("limit", ["timeout", "deadline"])
def test_a_wait_does_not_block_into_a_time_limit_above_it(start, limit):
    async def steps(context):
        await asyncio.gather(context.call("look"), ask(context, "Pay?"))

    app = start(async_flow(steps), Script("look", gate := Gate()))
    response = app.send(**{limit: 4})
    gate.open()

    assert code(response) == WAITING


@on_sqlite
def test_a_wait_does_not_block_for_the_lease_once_the_other_steps_are_over(meanwhile, start):
    async def steps(context):
        await asyncio.gather(context.call("look"), ask(context, "Pay?"))

    app = start(async_flow(steps), Script("look", "seen"), lease=10 * PATIENCE)

    assert code(meanwhile(app.send).result(PATIENCE)) == WAITING


@on_sqlite
def test_an_answer_with_no_tenant_id_is_for_any_tenants_question(start):
    app = start(flow(lambda context: ask(context, "Pay?")))
    app.send(context=IntentContext(tenant_id="acme"))
    [question] = app.durable.questions()

    assert app.durable.answer(question.id, True).unwrap() is True
