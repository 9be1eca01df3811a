"""A webhook that comes long before its wait, long after it, for nobody, or beside a question."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from durable_kit import Script, code, on_every_store, on_sqlite
from durable_stores import sql

from intentrouter import IntentContext, RequestAborted, aio
from intentrouter_durable import DurableError, ask, wait_for
from intentrouter_durable._durable import store_of
from intentrouter_durable._running import activity
from intentrouter_durable._storage.pruning import prune
from intentrouter_durable.testing import move_clock

WEEK = timedelta(days=7)


def order(*waits):
    return Script("order", lambda context: [each(context) for each in waits], effects="repeatable")


def paid(context):
    return wait_for(context, "paid", str)


def approved(context):
    return ask(context, "Ship it?")


@on_every_store
def test_an_early_signal_outlasts_keep_days_for_a_request_that_is_under_way(start, store):
    app = start(order(approved, paid))
    app.send()
    app.durable.signal("paid", "r-1")
    move_clock(app.durable, 2 * WEEK)
    list(prune(store_of(app.durable), 7))

    assert app.answer(True).unwrap() == [True, "r-1"]

    app.send(key="too late")
    assert code(app.answer(True)) == "REQUEST_WAITING"
    list(prune(store_of(app.durable), 7))
    assert sql(store, "SELECT 1 FROM durable_signals") == []


@on_sqlite
def test_a_signal_that_a_request_has_taken_may_come_again_after_keep_days(start):
    app = start(order(paid, approved))
    app.send()
    app.durable.signal("paid", "r-1")
    move_clock(app.durable, 2 * WEEK)

    assert app.durable.signal("paid", "r-1") == []
    assert app.answer(True).unwrap() == ["r-1", True]


@on_every_store
def test_a_signal_whose_tenant_was_forgotten_is_refused(start):
    app = start(order(paid))
    app.send(context=IntentContext(tenant_id="acme"))

    with pytest.raises(DurableError, match="has a tenant"):
        app.durable.signal("paid", "r-1")

    assert app.durable.signal("paid", "r-2", tenant_id=None) == []
    assert app.send().unwrap() == ["r-2"]
    assert app.durable.signal("paid", "r-2") == []
    assert app.durable.signal("paid", "r-1", tenant_id="acme")[0].unwrap() == ["r-1"]


@on_sqlite
def test_a_task_that_has_yet_to_ask_is_not_cut_off_by_its_agents_own_wait(start):
    @aio.agent("order", effects="repeatable")
    async def both(env, context):
        async def asks_in_a_moment():
            await asyncio.sleep(0.03)
            with suppress(RequestAborted):  # or asyncio logs that nobody has retrieved it
                return await approved(context)

        question = asyncio.create_task(asks_in_a_moment())
        return [await paid(context), await question]

    app = start(both)
    app.send()

    assert code(app.answer(True)) == "REQUEST_WAITING"
    assert app.durable.signal("paid", "r-1")[0].unwrap() == ["r-1", True]


@on_sqlite
def test_a_thread_that_has_yet_to_ask_is_not_cut_off_by_its_agents_own_wait(start, monkeypatch):
    def asks_in_a_moment(context):
        time.sleep(0.05)
        return approved(context)

    def both(context):
        with ThreadPoolExecutor() as pool:
            question = pool.submit(asks_in_a_moment, context)
            return [paid(context), question.result()]

    monkeypatch.setattr(activity, "_GLANCE", 0.5)  # so that a busy machine makes no difference
    app = start(order(both))
    app.send()

    assert [each.payload for each in app.durable.questions()] == ["Ship it?"]
