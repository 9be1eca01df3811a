"""A store of schema 2 opens, whole. The fixture pins its waits, signals, undos and keys."""

from datetime import timedelta
from pathlib import Path

from durable_kit import KEY
from durable_stores import sql

from intentrouter import IntentContext, Router, agent
from intentrouter_durable import Durable, ask, sleep, wait_for
from intentrouter_durable.testing import move_clock

FIXTURE = Path(__file__).parent / "fixtures" / "schema-2.sql"
ADA = IntentContext(tenant_id="acme", user_id="ada")
CENTURY = timedelta(days=36_500)


def airline(calls):
    def serving(intent, effects):
        @agent(intent, name=intent, effects=effects)
        def serve(env):
            calls.append((intent, env.payload, env.metadata.headers[KEY]))
            return env.payload

        return serve

    @agent("trip.book", effects="repeatable")
    def book(env, context):
        context.call("seat.hold", env.payload, undo="seat.release")
        match env.payload:
            case "asks" | "declined" if not ask(context, "Approve?", expires=2 * CENTURY):
                return context.error("Declined.", code="DECLINED")
            case "sleeps":
                sleep(context, CENTURY)
            case "waits" | "started":
                return wait_for(context, f"paid:{env.payload}", int)
        return "booked"

    return [book, serving("seat.hold", "once"), serving("seat.release", "repeatable")]


def send(router, trip):
    return router.send("trip.book", trip, context=ADA, headers={KEY: trip})


def test_each_request_of_schema_2_goes_on_where_it_was_left(store):
    for statement in FIXTURE.read_text("utf-8").split(";\n"):
        sql(store, statement)
    calls, durable = [], Durable(store, keep_days=100_000)
    with Router(airline(calls), plugins=[durable]) as router:
        assert (send(router, "booked").payload, calls) == ("booked", [])
        assert (send(router, "declined").error.code, calls) == ("DECLINED", [])
        assert [each.payload for each in durable.signal("paid:waits", 7, tenant_id="acme")] == [7]
        [question] = durable.questions()
        assert durable.answer(question.id, False).error.code == "DECLINED"
        move_clock(durable, CENTURY)
        assert {each.payload for each in durable.recover()} == {"booked", 9}

    assert calls == [
        ("seat.release", "asks", "1f644be15722924fcaa2f7ae87a41a70"),
        ("seat.hold", "started", "21793c4f111579852aa7aee3c5a816f5"),
    ]
