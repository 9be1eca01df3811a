"""Which failures undo a durable request's steps, which leave it due, and what stands."""

import asyncio

import pytest
from durable_kit import KEY, Gate, Script, code, crash, die, on_sqlite
from durable_stores import sql

from intentrouter import IntentEnvelope, Listener, agent, aio, hookimpl
from intentrouter_durable import ask

WAITING, INTERRUPTED = "REQUEST_WAITING", "REQUEST_INTERRUPTED"


def flow(*steps, intent="order"):
    return Script(intent, *steps, effects="repeatable")


def holds_and(then, **options):
    def steps(context):
        context.call("hold", undo="release", **options)
        return then(context)

    return steps


def asks(context):
    return ask(context, "Book it?")


def declines(context):
    return context.error("Declined.", code="DECLINED")


@on_sqlite
def test_a_wait_runs_its_agents_finally_and_no_undo(start):
    def asks_and_tidies(context):
        try:
            return asks(context)
        finally:
            tidied.append(True)

    tidied, release = [], Script("release", None)
    app = start(flow(holds_and(asks_and_tidies)), Script("hold", "seat"), release)

    held = app.durable.get(app.send().error.details["request_id"]).attempts[0].steps[0]

    assert (tidied, held.attempts[0].undo_status) == ([True], None)
    assert (app.answer(True).payload, release.calls) == (True, 0)


@on_sqlite
def test_a_wait_undoes_nothing_of_a_branch_that_it_cuts_off(start):
    @aio.agent("order", effects="repeatable")
    async def order(env, context):
        return await asyncio.gather(context.call("trip", timeout=60), ask(context, "Book it?"))

    gate, hold, release = Gate("booked"), Script("hold", "seat"), Script("release", None)
    trip = flow(holds_and(gate), intent="trip")
    app = start(order, trip, hold, release, lease=2)

    assert code(app.send()) == WAITING
    gate.wait()
    gate.open()

    assert app.answer(True).payload == ["booked", True]
    assert (hold.calls, release.calls) == (1, 0)


@on_sqlite
def test_cancel_undoes_each_attempt_of_a_step_at_the_agent_that_made_it(start):
    def airline(name):
        @agent("hold", "release", name=name)
        def serve(env):
            if env.intent == "release":
                released.append((name, env.payload))
            return f"seat of {name}"

        return serve

    released = []
    app = start(flow(holds_and(asks, strategy="broadcast")), airline("a"), airline("b"))

    app.durable.cancel(app.send().error.details["request_id"])

    assert released == [("b", "seat of b"), ("a", "seat of a")]


@on_sqlite
@pytest.mark.parametrize("whose", ["a follow-up's no", "the emitter's own outage"])
def test_only_a_follow_ups_retryable_failure_is_spared_undoing(start, whose):
    def fails(context):
        if whose == "a follow-up's no":
            return context.call("pay")
        return context.error("Later.", code="BUSY", retryable=True)

    release = Script("release", None)
    app = start(flow(holds_and(fails)), Script("hold", "seat"), Script("pay", "NO_FUNDS"), release)

    assert not app.send().error.retryable
    assert (release.payloads, app.durable.requests(unfinished=True)) == (["seat"], [])


@on_sqlite
def test_a_failure_stands_after_a_crash_on_the_way_to_its_first_undo(start, store):
    class DiesAtTheUndo:
        @hookimpl
        def intentrouter_before_admit(self, request):
            if request.is_undoing:
                die()

    hold, release = Script("hold", "seat"), Script("release", None)
    failing = flow(holds_and(declines)), hold, release
    crash(store, lambda: start(*failing, plugins=[DiesAtTheUndo()]).send())
    app = start(flow(holds_and(lambda context: "booked")), hold, release)

    assert [code(each) for each in app.durable.recover()] == ["DECLINED"]
    assert release.payloads == ["seat"]


@on_sqlite
@pytest.mark.parametrize("work", ["undoable", "further down", "cut off", "in doubt"])
def test_a_hang_up_leaves_a_request_due_for_any_work_that_may_stand(start, work):
    def order(context):
        if work == "undoable":
            context.call("save", undo="delete")
        else:
            context.emit_intent("checkout" if work == "further down" else "pay")
        listener.cancel()
        return context.call("ship")

    def is_cut_off(context):
        listener.cancel()
        return context.call("ship")

    listener = Listener()
    pay = Script("pay", {"cut off": is_cut_off, "in doubt": TimeoutError}.get(work, "paid"))
    checkout = flow(lambda context: context.call("pay"), intent="checkout")
    others = [flow("done", intent=each) for each in ("save", "delete", "ship")]
    app = start(flow(order), checkout, pay, *others)
    envelope = IntentEnvelope.create("order", headers={KEY: "k"})

    assert code(app.router.route(envelope, listener=listener)) == INTERRUPTED
    assert [each.payload for each in app.durable.recover()] == ["done"]


@on_sqlite
def test_undos_that_a_crash_cut_off_are_finished_before_the_emitter_above_goes_on(start, store):
    def order(context):
        context.emit_intent("trip")
        return list(release.payloads)

    hold, release = Script("hold", "seat"), Script("release", None)
    trip = flow(holds_and(declines), intent="trip")
    crash(store, lambda: start(flow(order), trip, hold, Script("release", die)).send())

    without_trip = start(flow(order), hold, release)

    assert [each.payload for each in without_trip.durable.recover()] == [["seat"]]


@on_sqlite
def test_a_failure_that_its_agent_has_reacted_to_does_not_invite_a_resend(start):
    def order(context):
        if not (room := context.emit_intent("hotel")).ok:
            context.call("save")
        return room

    hotel = flow("DOWN", "booked", intent="hotel")
    app = start(flow(order), hotel, flow("saved", intent="save"))

    assert [(app.send().error.retryable, hotel.calls) for _ in range(2)] == [(False, 1)] * 2


@on_sqlite
def test_steps_of_schema_1_from_the_handlers_own_thread_may_change_places(start, store):
    def order(*intents):
        return flow(lambda context: [*map(context.call, intents), asks(context)])

    pay, ship = Script("pay", "paid"), Script("ship", "sent")
    start(order("pay", "ship"), pay, ship).send()
    sql(store, "UPDATE durable_steps SET kind = NULL")  # as the migration leaves them

    assert start(order("ship", "pay"), pay, ship).answer(True).payload == ["sent", "paid", True]
    assert (pay.calls, ship.calls) == (1, 1)
