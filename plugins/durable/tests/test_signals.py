"""A webhook that comes long before its wait, long after it, or for nobody."""

from datetime import timedelta

import pytest
from durable_kit import Script, code, on_every_store, on_sqlite
from durable_stores import sql

from intentrouter import IntentContext
from intentrouter_durable import DurableError, ask, wait_for
from intentrouter_durable._durable import store_of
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
