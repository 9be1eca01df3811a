"""A booking that holds, asks, waits and undoes, killed before and after each commit in turn."""

import itertools
import json
import signal
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import pytest
from durable_kit import KEY, App, code, exit_code, forked
from durable_stores import let_leases_end
from durable_trees import die_at_commit

from intentrouter import AgentContext, ErrorInfo, Intent, IntentEnvelope
from intentrouter_durable import ask, wait_for
from intentrouter_durable.testing import move_clock


@dataclass
class Trip:
    id: str
    price: int


@dataclass
class Booking:
    seat: str
    room: str


@dataclass
class Payment:
    amount: int


BOOK = Intent[Trip, Booking]("trip.book")
HOLD, RELEASE = Intent[Trip, str]("seat.hold"), Intent[str, None]("seat.release")
RESERVE, UNRESERVE = Intent[Trip, str]("room.reserve"), Intent[str, None]("room.unreserve")
CONFIRM = Intent[Booking, Booking]("trip.confirm")


@BOOK.handler(effects="repeatable")
def book(trip: Trip, context: AgentContext) -> Booking | ErrorInfo:
    seat = context.call(HOLD, trip, undo=RELEASE)
    room = context.call(RESERVE, trip, undo=UNRESERVE)
    if trip.price > 1000 and not ask(context, trip, expires=timedelta(days=2), default=False):
        return context.error("Declined.", code="DECLINED")
    wait_for(context, f"paid:{trip.id}", Payment, expires=timedelta(hours=24))
    return context.call(CONFIRM, Booking(seat, room))


def providers(ledger):
    def provider(contract, answer):
        def serve(payload: contract.input, envelope: IntentEnvelope):
            with ledger.open("a") as lines:
                print(json.dumps([contract.name, envelope.metadata.headers[KEY]]), file=lines)
            return answer(payload)

        return contract.handler(name=contract.name)(serve)

    return [
        provider(HOLD, lambda trip: "1A"),
        provider(RESERVE, lambda trip: "101"),
        provider(RELEASE, {"1A": None}.__getitem__),
        provider(UNRESERVE, {"101": None}.__getitem__),
        provider(CONFIRM, lambda booking: booking),
    ]


def approve_and_pay(app, trip, waiting):
    if questions := waiting["questions"]:
        app.durable.answer(questions[0]["id"], True)
    app.durable.signal(f"paid:{trip.id}", Payment(trip.price))


def stay_silent(app, trip, waiting):
    move_clock(app.durable, timedelta(days=2))
    app.durable.recover()


def cancel(app, trip, waiting):
    app.durable.cancel(waiting["request_id"])


def open_app(store, ledger):
    return App(store, book, *providers(ledger), keep_days=float("inf"))


def see_through(store, ledger, trip, people):
    with (app := open_app(store, ledger)).router:
        app.durable.recover()
        while code(response := app.send(BOOK, trip, key=trip.id)) == "REQUEST_WAITING":
            people(app, trip, response.error.details)
        return response, app.durable.requests(unfinished=True)


def die_on_the_way(moment, store, ledger, trip, people):
    if people is approve_and_pay:
        die_at_commit(moment, store)
    app = open_app(store, ledger)
    waiting = app.send(BOOK, trip, key=trip.id).error.details
    if people is not approve_and_pay:  # up to the question, all stories have the same commits
        app.router.close()
        die_at_commit(moment, store)
        app = open_app(store, ledger)
    people(app, trip, waiting)


UNDONE = ["seat.hold", "room.reserve", "room.unreserve", "seat.release"]


@pytest.mark.parametrize(
    ("people", "ending", "effects"),
    [
        (approve_and_pay, None, ["seat.hold", "room.reserve", "trip.confirm"]),
        (stay_silent, "DECLINED", UNDONE),
        (cancel, "REQUEST_CANCELLED", UNDONE),
    ],
    ids=["booked", "declined", "cancelled"],
)
def test_a_booking_is_made_or_has_each_hold_released_once(store, tmp_path, people, ending, effects):
    with (app := App(store)).router:
        app.durable.questions()  # so that making the tables is no part of the story
    for moment in itertools.count():
        story = store, tmp_path / str(moment), Trip(str(moment), 1200), people
        status = exit_code(forked(partial(die_on_the_way, moment, *story)))
        assert status in (0, -signal.SIGKILL)
        let_leases_end(store)
        response, unfinished = see_through(*story)

        assert (code(response), unfinished) == (ending, []), moment
        assert response.payload == (None if ending else Booking("1A", "101"))
        # The one call that the kill has cut off comes again, with the key that a provider knows.
        calls = [tuple(json.loads(line)) for line in story[1].read_text().splitlines()]
        assert [name for name, _ in dict.fromkeys(calls)] == effects, moment
        assert len(calls) <= len(effects) + bool(status), moment
        if status == 0:
            break
    assert moment > 10  # so the kills did happen
