"""Undo, with a store."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import durable_far
import pytest
from durable_kit import KEY, CutOff, Gate, Script, code, crash, die, on_every_store, on_sqlite
from durable_stores import eventually, sql

from intentrouter import ErrorInfo, Intent, hookimpl, per_request
from intentrouter_durable import Durable, DurableError, ask, wait_for
from intentrouter_durable.testing import move_clock

WAITING, INTERRUPTED = "REQUEST_WAITING", "REQUEST_INTERRUPTED"


class Shop:
    """Its order holds a seat and a room, and then does what the test gives it."""

    def __init__(self, *then, release=(None,), pay=("paid",), **definition):
        def outcome(last):
            def run(context):
                context.call("hold", "seat", undo="release")
                context.call("hold", "room", undo="release")
                return last(context)

            return run

        self.hold = Script("hold", lambda context: self.hold.payloads[-1])
        self.release, self.pay = Script("release", *release), Script("pay", *pay)
        self.order = Script("order", *map(outcome, then), **{"effects": "repeatable", **definition})
        self.others = self.hold, self.release, self.pay
        self.agents = self.order, *self.others

    @property
    def released(self):
        return self.release.payloads


def declines(context):
    return context.error("Declined.", code="DECLINED")


def raises(context):
    raise ValueError("A bug.")


def pays(context):
    return context.call("pay")


def asks(context):
    return ask(context, "Book it?") or declines(context)


def is_cut_off(context):
    raise CutOff


def only_request(app):
    [request] = app.durable.requests()
    return app.durable.get(request.request_id)


@on_sqlite
def test_waiting_undoes_nothing_and_a_later_failure_undoes_the_newest_first(start):
    shop = Shop(asks)
    assert code(start(*shop.agents).send()) == WAITING
    assert shop.released == []

    response = start(*shop.agents).answer(False)

    assert (code(response), response.error.may_have_run) == ("DECLINED", False)
    assert shop.released == ["room", "seat"]
    assert [bool(each.metadata.undoes) for each in response.follow_ups][-2:] == [True, True]


@on_sqlite
@pytest.mark.parametrize("mishap", ["Ctrl-C", "closing", "a hang-up"])
def test_an_interruption_undoes_nothing_and_the_request_stays_due(start, mishap):
    class HangUp:
        @hookimpl
        def intentrouter_before_admit(self, request):
            if request.envelope.intent == "pay":
                request.abort(ErrorInfo("CANCELLED", "The sender has gone."))

    def closes(context):
        threading.Thread(target=app.router.close).start()
        eventually(context.is_stopping)

    shop = Shop({"Ctrl-C": is_cut_off, "closing": closes, "a hang-up": pays}[mishap], pays)
    app = start(*shop.agents, plugins=[HangUp()])
    if mishap == "Ctrl-C":
        app.send_and_be_cut_off()
    else:
        assert code(app.send()) == INTERRUPTED

    assert [each.unwrap() for each in start(*shop.agents).recover_later()] == ["paid"]
    assert (shop.released, shop.hold.calls) == ([], 2)


@on_sqlite
@pytest.mark.parametrize("failure", [declines, raises])
def test_a_failure_that_was_undone_stands_for_good(start, failure):
    shop = Shop(failure, pays)
    app = start(*shop.agents)

    first, again = app.send(), start(*shop.agents).send()

    assert (again.error.code, again.error.retryable) == (first.error.code, False)
    assert again.error.details["standing"] == first.error.details["standing"] == []
    assert (shop.released, shop.order.calls, shop.pay.calls) == (["room", "seat"], 1, 0)
    assert app.durable.requests(unfinished=True) == app.recover_later() == []


@on_sqlite
def test_an_exception_in_a_resumed_run_is_undone_too(start):
    shop = Shop(asks, lambda context: asks(context) and raises(context))
    app = start(*shop.agents)
    app.send()

    assert code(app.answer(True)) == "INTERNAL_AGENT_ERROR"
    assert (shop.released, app.durable.requests(unfinished=True)) == (["room", "seat"], [])


@on_sqlite
def test_a_retryable_failure_that_is_passed_up_undoes_nothing(start):
    shop = Shop(pays, pay=["DOWN", "DOWN", "paid"])
    app = start(*shop.agents)

    assert [code(app.send()), *map(code, app.recover_later())] == [INTERRUPTED] * 2
    assert app.recover_later()[0].unwrap() == "paid"
    assert (shop.released, shop.hold.calls, len(set(shop.pay.keys))) == ([], 2, 1)


@on_sqlite
def test_max_runs_undoes_nothing_and_leaves_that_to_cancel(start):
    shop = Shop(pays, pay=["DOWN"])
    app = start(*shop.agents, max_runs=2)
    app.send()
    app.recover_later()

    assert (app.recover_later(), only_request(app).status, shop.released) == ([], "given-up", [])
    app.durable.cancel(only_request(app).request_id)
    assert shop.released == ["room", "seat"]


@on_sqlite
def test_an_agent_that_is_missing_during_recovery_undoes_nothing(start):
    shop = Shop(lambda context: asks(context) and pays(context))
    start(*shop.agents).send()

    assert code(start(shop.order, shop.hold, shop.release).answer(True)) == INTERRUPTED
    assert start(*shop.agents).recover_later()[0].unwrap() == "paid"
    assert shop.released == []


@on_every_store
def test_the_failure_is_committed_first_and_recover_finishes_without_the_emitter(start, store):
    crash(store, lambda: start(*Shop(declines, release=[None, die]).agents).send())
    [(key,)] = sql(store, "SELECT id FROM durable_attempts WHERE state = 'started'")
    shop = Shop(pays)
    app = start(*shop.others)

    assert [code(each) for each in app.durable.recover()] == ["DECLINED"]
    assert (shop.released, shop.release.keys) == (["seat"], [key])
    assert app.durable.requests(unfinished=True) == []
    assert (code(start(*shop.agents).send()), shop.order.calls) == ("DECLINED", 0)


@on_every_store
def test_cancel_undoes_without_the_emitter(start):
    shop = Shop(asks)
    id = start(*shop.agents).send().error.details["request_id"]
    app = start(*shop.others)

    for _ in range(2):
        app.durable.cancel(id)

    assert (shop.released, app.durable.requests(unfinished=True)) == (["room", "seat"], [])
    hold = app.durable.get(id).attempts[0].steps[0].attempts[0]
    assert (hold.undo_status, hold.undone_by.intent) == ("done", "release")
    assert code(start(*shop.agents).send()) == "REQUEST_CANCELLED"


@on_sqlite
def test_a_cancel_from_elsewhere_is_undone_by_recover(start, store):
    app = start(*(shop := Shop(asks)).agents)
    Durable(store).cancel(app.send().error.details["request_id"])

    assert [each.undoing for each in app.durable.requests(unfinished=True)] == [True]
    assert [code(each) for each in app.durable.recover()] == ["REQUEST_CANCELLED"]
    assert shop.released == ["room", "seat"]


@on_every_store
def test_a_request_that_is_cancelled_while_it_runs_is_undone_where_it_runs(start, meanwhile):
    shop = Shop(pays, pay=[gate := Gate()])
    app = start(*shop.agents)
    sent = meanwhile(app.send)
    gate.wait()

    app.durable.cancel(only_request(app).request_id)
    assert shop.released == []
    gate.open()

    assert code(sent.result()) == "REQUEST_CANCELLED"
    assert (shop.released, app.durable.requests(unfinished=True)) == (["room", "seat"], [])


@on_sqlite
def test_an_undo_gets_the_steps_answer_as_its_type_from_the_record(start):
    @dataclass
    class Seat:
        price: Decimal

    hold = Intent[None, Seat]("hold").handler()(lambda: Seat(Decimal("1.5")))

    def order(context):
        return [context.call("hold", undo="release"), asks(context)]

    release = Script("release", None)
    app = start(Script("order", order, effects="repeatable"), hold, release)

    app.durable.cancel(app.send().error.details["request_id"])

    assert release.payloads == [Seat(Decimal("1.5"))]


@on_every_store
def test_an_undo_that_fails_in_passing_stays_due_with_its_key_and_stops_no_other(start):
    shop = Shop(declines, release=["DOWN", None])
    app = start(*shop.agents)

    assert app.send().error.details["standing"] == [{"intent": "hold", "agent": "hold"}]
    assert (only_request(app).status, only_request(app).undoing) == ("failed", True)
    assert [code(each) for each in app.recover_later()] == ["DECLINED"]

    assert shop.released == ["room", "seat", "room"]
    assert shop.release.keys[0] == shop.release.keys[2] != shop.release.keys[1]
    assert app.send().error.details["standing"] == app.durable.requests(unfinished=True) == []


@on_sqlite
def test_an_undo_is_tried_up_to_max_runs_and_one_that_is_refused_once(start):
    shop = Shop(declines, release=["NO_REFUNDS", "DOWN"])
    app = start(*shop.agents, max_runs=2)
    app.send()
    for _ in range(4):
        app.recover_later()

    assert shop.released == ["room", "seat", "seat", "seat"]
    assert only_request(app).status == "given-up"


@on_sqlite
def test_an_emitter_that_sends_the_undo_itself_has_settled_it(start):
    shop = Shop(lambda context: [context.call("release", "seat"), asks(context)])
    app = start(*shop.agents)

    app.durable.cancel(app.send().error.details["request_id"])

    assert shop.released == ["seat", "room"]


@on_sqlite
@pytest.mark.parametrize("ending", ["a no", "cancel"])
@pytest.mark.parametrize("undo", [None, "refund"])
@pytest.mark.parametrize("has_own_key", [False, True])
def test_steps_deep_in_an_earlier_run_are_undone_unless_an_undo_replaces_them(
    start, ending, undo, has_own_key
):
    def trip(context):
        if has_own_key:
            app.router.send("order", headers={KEY: "inner"}).unwrap()
            context.call("pay", undo=undo)
        else:
            context.call("order", undo=undo)
        return asks(context)

    shop, refund = Shop(pays), Script("refund", None)
    app = start(Script("trip", trip, effects="repeatable"), refund, *shop.agents)
    id = app.send("trip").error.details["request_id"]
    assert shop.released == []
    app.answer(False) if ending == "a no" else app.durable.cancel(id)
    app.send("trip")

    assert shop.released == ([] if undo and not has_own_key else ["room", "seat"])
    assert refund.payloads == (["paid"] if undo else [])


@on_sqlite
def test_a_fallback_goes_on_after_undone_work_even_across_a_crash(start, store):
    def send(shop):
        spare = Script("order", "by train", name="spare", node_priority=200)
        return start(spare, *shop.agents).send(strategy="fallback")

    crash(store, lambda: send(Shop(declines, release=[None, die], node_priority=1)))
    shop = Shop(pays, node_priority=1)

    assert send(shop).unwrap() == "by train"
    assert (shop.released, shop.order.calls) == (["seat"], 0)


@on_sqlite
def test_a_step_with_an_undo_must_match(start):
    seats = iter(["1A", "2B"])

    def order(context):
        context.call("hold", next(seats), undo="release")
        context.call("look")

    hold, look = (
        Script("hold", "held", effects="repeatable"),
        Script("look", CutOff, effects="none"),
    )
    app = start(Script("order", order, effects="repeatable"), hold, look, Script("release", None))
    app.send_and_be_cut_off()

    assert (code(app.send()), hold.calls) == ("REQUEST_DIVERGED", 1)


@on_sqlite
def test_a_resumed_agent_that_says_no_before_its_steps_has_them_undone(start):
    shop = Shop(asks)
    start(*shop.agents).send()
    app = start(Script("order", "CLOSED", effects="repeatable"), *shop.others)

    assert code(app.answer(True)) == "CLOSED"
    assert (shop.released, app.durable.requests(unfinished=True)) == (["room", "seat"], [])


@on_sqlite
def test_a_step_of_schema_1_takes_the_undo_that_a_resumed_agent_gives_it(start, store):
    undos = iter([None, "release"])

    def order(context):
        return context.call("hold", undo=next(undos)) and asks(context)

    release = Script("release", "DOWN", None)
    app = start(Script("order", order, effects="repeatable"), Script("hold", "seat"), release)
    app.send()
    sql(store, "UPDATE durable_steps SET kind = NULL")

    assert code(app.answer(False)) == "DECLINED"
    app.recover_later()
    assert release.payloads == ["seat", "seat"]


@on_sqlite
def test_a_timeout_undoes_and_its_failure_stands(start):
    shop = Shop(gate := Gate(), pays)
    app = start(*shop.agents)

    assert code(app.send(timeout=1)) == "AGENT_TIMEOUT"
    assert shop.released == ["room", "seat"]
    gate.open()

    eventually(lambda: code(app.send()) == "AGENT_TIMEOUT")
    assert (shop.released, shop.order.calls) == (["room", "seat"], 1)


@on_every_store
@pytest.mark.parametrize("then", [declines, pays])
def test_an_answer_that_comes_after_the_requests_end_is_undone(start, then):
    def order(context):
        context.emit_intent("hold", undo="release", timeout=0.05)
        return then(context)

    hold, release = Script("hold", gate := Gate("seat")), Script("release", None)
    app = start(Script("order", order), hold, release, Script("pay", "paid"))
    first = app.send()
    gate.open()

    eventually(lambda: release.calls and not app.durable.requests(unfinished=True))
    assert (code(app.send()), release.payloads, hold.calls) == (code(first), ["seat"], 1)


@on_sqlite
def test_the_loser_of_a_race_is_undone_once_and_the_winner_with_its_request(start):
    def order(context):
        context.call("hold", undo="release", strategy="parallel")
        gate.open()
        eventually(lambda: release.calls)
        return asks(context)

    def quick(context):
        gate.wait()
        return "1A"

    gate, release = Gate("9F"), Script("release", None)
    holds = Script("hold", quick, name="quick"), Script("hold", gate, name="slow")
    app = start(Script("order", order, effects="repeatable"), release, *holds)
    app.send()

    assert release.payloads == ["9F"]
    assert code(app.answer(False)) == "DECLINED"
    assert release.payloads == ["9F", "1A"]


@on_sqlite
def test_an_undo_cannot_wait(start):
    app = start(*Shop(declines, release=[asks]).agents)

    assert app.send().follow_ups[-1].error.cause.code == "NOT_DURABLE"
    assert app.durable.questions() == []


@on_sqlite
def test_an_expired_wait_undoes_in_the_watcher(start):
    shop = Shop(lambda context: ask(context, "Book it?", expires=timedelta(days=2)))
    app = start(*shop.agents, watch=True)
    app.send()
    move_clock(app.durable, timedelta(days=2))

    eventually(lambda: only_request(app).status == "failed")
    assert shop.released == ["room", "seat"]


@on_sqlite
def test_a_service_that_fails_on_leaving_undoes_and_no_resend_gets_the_success(start):
    @contextmanager
    def session():
        yield
        raise OSError

    shop = Shop(lambda context: context.service("session"))
    app = start(*shop.agents, router={"services": {"session": per_request(session)}})

    assert code(app.send()) == code(app.send()) == "SERVICE_ERROR"
    assert (shop.released, shop.order.calls) == (["room", "seat"], 1)


@on_sqlite
@pytest.mark.parametrize("where", ["a coroutine", "a child process"])
def test_an_agent_elsewhere_has_its_steps_undone_only_when_it_fails(start, desk, where):
    if where == "a child process":
        emitter = pytest.importorskip("intentrouter_remote").ProcessAgent("durable_far:trip")
    else:
        emitter = durable_far.trip
    app = start(emitter, *(shop := Shop()).others)

    assert (code(app.send("trip")), shop.released) == (WAITING, [])
    assert code(app.answer(False)) == code(app.send("trip")) == "DECLINED"
    assert shop.released == ["seat"]


@on_sqlite
@pytest.mark.parametrize(("failure", "may_have_run"), [(declines, False), (raises, True)])
def test_a_resend_hears_whether_a_once_emitters_own_work_may_stand(start, failure, may_have_run):
    app = start(*Shop(failure, effects="once").agents)

    assert [app.send().error.may_have_run for _ in range(2)] == [may_have_run] * 2


@on_sqlite
def test_a_deadline_leaves_no_hold_behind(start):
    shop = Shop(lambda context: eventually(context.is_stopping) and pays(context), pays)
    app = start(*shop.agents)
    first = app.send(deadline=1)

    def has_ended():
        app.recover_later()
        return not app.durable.requests(unfinished=True)

    eventually(has_ended)

    is_booked = only_request(app).status == "succeeded"
    assert (code(first), shop.released) == (
        (INTERRUPTED, []) if is_booked else ("DEADLINE_EXCEEDED", ["room", "seat"])
    )


@on_sqlite
def test_a_failure_that_is_undone_withdraws_the_waits_that_it_leaves(start):
    shop = Shop(lambda context: wait_for(context, "paid", int), declines)
    app = start(*shop.agents)
    app.send()
    sql(app.store, "UPDATE durable_requests SET due = TRUE")  # as another branch's timer would

    assert [code(each) for each in app.recover_later()] == ["DECLINED"]
    with pytest.raises(DurableError, match="withdrawn"):
        app.durable.signal("paid", 5)
