"""Requests that are stored for later, the watcher that wakes them, and what a host can see."""

import threading
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from durable_kit import Script, code, on_every_store, on_sqlite, refusal
from durable_stores import eventually

import intentrouter_durable
from intentrouter import ErrorInfo, Intent, IntentContext, agent, hookimpl
from intentrouter_durable import ask, sleep
from intentrouter_durable.testing import move_clock

DAY = timedelta(days=1)
ACME = IntentContext(tenant_id="acme", user_id="u1")


def sleeper():
    return Script("order", lambda context: sleep(context, DAY), effects="repeatable")


def starter(*arguments, **definition):
    def steps(context):
        return intentrouter_durable.start(context, *arguments, key="m")

    return Script("order", steps, **definition)


@on_every_store
def test_a_started_request_runs_once_and_no_sooner_than_its_time(start):
    app = start(order := Script("order", "done"))

    id = app.durable.start("order", 7, key="k", at=DAY)

    assert app.durable.start("order", 7, key="k") == id
    assert (code(app.send("order", 7)), app.durable.recover()) == ("REQUEST_WAITING", [])
    move_clock(app.durable, DAY)
    assert [each.metadata.request_id for each in app.durable.recover()] == [id]
    assert (app.durable.get(id).result, order.payloads) == ("done", [7])


@on_sqlite
def test_a_request_that_could_never_run_is_not_started(start):
    class Guard:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return ErrorInfo("UNAUTHORIZED", "No.") if envelope.payload == 13 else None

    app = start(Script("order", None, input=int), plugins=[Guard()])
    app.durable.start("order", 1, key="k")

    assert refusal(app.durable.start, "order", 2, key="k") == "KEY_CONFLICT"
    assert refusal(app.durable.start, "odrer", 1, key="a") == "CAPABILITY_NOT_FOUND"
    assert refusal(app.durable.start, "order", "one", key="b") == "VALIDATION_ERROR"
    assert refusal(app.durable.start, "order", 13, key="c") == "UNAUTHORIZED"
    assert len(app.durable.requests()) == 1


@on_sqlite
def test_a_loop_without_end_is_a_request_that_starts_the_next(start):
    @agent("tick", effects="repeatable")
    def tick(env, context):
        number = env.payload + 1
        return intentrouter_durable.start(context, "tick", number, key=f"t{number}", at=DAY)

    app = start(tick)
    first = app.send("tick", 0, context=ACME)
    move_clock(app.durable, DAY)
    [second] = app.durable.recover()

    third = app.durable.get(second.unwrap())
    assert (third.payload, third.tenant_id, third.user_id) == (2, "acme", "u1")
    assert (third.status, third.started_by) == ("waiting", first.unwrap())


@on_sqlite
@pytest.mark.parametrize("definition", [{"emits": ["durable.start"]}, {"effects": "none"}])
def test_an_agent_cannot_start_what_it_could_not_emit(start, definition):
    app = start(starter("mail", **definition), Script("mail", None))

    assert app.send().error.cause.code == "UNAUTHORIZED"
    assert [each.intent for each in app.durable.requests()] == ["order"]


@on_every_store
def test_a_watcher_wakes_what_is_due_and_ends_with_its_router(start, caplog):
    app = start(sleeper(), watch=True)
    id = app.send().error.details["request_id"]
    assert app.router.check() == []
    move_clock(app.durable, DAY)

    eventually(lambda: app.durable.get(id).status == "succeeded")
    app.router.close()

    assert "intentrouter-watch" not in [each.name for each in threading.enumerate()]
    assert "watcher" not in caplog.text


@on_every_store
def test_a_timer_that_no_watcher_would_wake_is_logged_and_reported(start, caplog):
    app = start(sleeper())
    assert app.router.check() == []

    app.send()

    assert "watch=True" in caplog.text
    assert [each.kind for each in app.router.check()] == ["unwatched_timers"]
    start(sleeper()).durable.recover()
    assert app.router.check() == []


@on_sqlite
def test_a_timer_whose_request_needs_services_is_logged_even_with_a_watcher(start, caplog):
    start(sleeper(), watch=True).send(services={"db": object()})

    assert "recover(services=" in caplog.text


@on_sqlite
def test_checking_makes_no_store(start, store):
    assert start(sleeper()).router.check() == []
    assert not Path(store).exists()


@on_every_store
def test_a_host_sees_a_tenants_requests_and_how_far_each_has_got(start):
    def order(context):
        return [context.call("look", 1), ask(context, "Pay?")]

    app = start(Script("order", order, effects="repeatable"), Script("look", "seen"))
    id = app.send(context=ACME).error.details["request_id"]
    app.send("look", key="other")

    assert [each.intent for each in app.durable.requests()] == ["look", "order"]
    assert [each.intent for each in app.durable.requests(tenant_id=None)] == ["look"]
    assert [each.request_id for each in app.durable.requests(unfinished=True)] == [id]
    look, question = app.durable.get(id, tenant_id="acme").attempts[0].steps
    assert (look.payload, look.attempts[0].answer) == (1, "seen")
    assert (question.attempts[0].wait.status, question.status) == ("open", "unfinished")
    assert refusal(app.durable.get, id, tenant_id="other") == "NOT_FOUND"
    assert refusal(app.durable.cancel, id, tenant_id="other") == "NOT_FOUND"


@on_sqlite
def test_a_typed_call_to_an_untyped_agent_is_stored_and_replayed(start):
    app = start(price := Script("price", "1.5"))

    answers = [app.send(Intent[int, Decimal]("price"), 0).unwrap() for _ in range(2)]

    assert (answers, price.calls) == ([Decimal("1.5")] * 2, 1)
