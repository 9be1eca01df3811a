"""An undo shares the fate of its step's writes."""

import threading
from contextlib import suppress

import pytest
from transactions_timeouts import Hang

from intentrouter import ErrorCode, agent


class Booking:
    """`hold` writes a row. `release` notes the rows that it sees, and writes one too."""

    def __init__(self, host):
        self.seen = []

        @agent("hold", effects="once")
        def hold(env):
            host.write("hold")
            return "the hold"

        @agent("release", effects="once")
        def release(env):
            self.seen.append(host.read())
            host.write("release")

        self.agents = [hold, release]


def trip_that(then, **definition):
    @agent("trip", **definition)
    def trip(env, context):
        context.call("hold", undo="release")
        return then(context)

    return trip


def fails(context):
    return context.error("No flight.")


def test_an_undo_sees_its_steps_rows_and_is_rolled_back_with_them(host):
    booking = Booking(host)
    error = host.router(trip_that(fails), *booking.agents).send("trip").error

    assert (error.message, error.may_have_run) == ("No flight.", False)
    assert booking.seen == [["hold"]]
    assert host.rows() == []


def test_the_undo_of_a_step_that_was_committed_is_committed(host):
    booking = Booking(host)

    assert not host.router(trip_that(fails), *booking.agents, exclude="trip").send("trip").ok
    assert host.rows() == ["hold", "release"]


@pytest.mark.parametrize("exclude", [(), ("hold", "release")])
@pytest.mark.parametrize("fault", ["raised", "swallowed", "at the commit"])
def test_after_a_broken_transaction_an_undo_runs_once_and_leaves_no_row(host, fault, exclude):
    def then(context):
        if fault == "at the commit":
            host.write("trip", parent="missing")
        else:
            with suppress(host.Error if fault == "swallowed" else ()):
                host.write("hold")

    booking = Booking(host)
    response = host.router(trip_that(then), *booking.agents, exclude=exclude).send("trip")

    assert not response.ok
    assert [each.ok for each in response.follow_ups if each.metadata.undoes] == [True]
    assert booking.seen == [[]]
    assert host.rows() == []


def test_inside_the_hosts_transaction_that_undo_leaves_no_row_either(host):
    booking = Booking(host)
    router = host.router(trip_that(lambda context: host.write("hold")), *booking.agents)

    with host.transaction() as (options, write):
        write("host")
        assert not router.send("trip", **options).ok

    assert booking.seen == [["host"]]
    assert host.rows() == ["host"]


def test_a_step_whose_own_commit_fails_is_undone_without_a_row(host):
    @agent("hold", effects="once")
    def hold(env):
        host.write("hold", parent="missing")

    booking = Booking(host)
    router = host.router(trip_that(fails), hold, booking.agents[1], exclude="trip")

    assert router.send("trip").error.cause.code == "TRANSACTION_FAILED"
    assert booking.seen == [[]]
    assert host.rows() == []


@pytest.mark.parametrize("root", ["trip", "flow"])
def test_after_a_timeout_the_worker_undoes_its_steps_before_it_rolls_back(host, root):
    @agent("flow")
    def flow(env, context):
        return context.call("trip", timeout=env.payload)

    def send(seconds):
        booking.seen.clear()
        return router.send(root, seconds, timeout=seconds if root == "trip" else None)

    hang, booking = Hang(), Booking(host)
    router = host.router(
        flow, trip_that(hang.here), *booking.agents, plugins=[hang], exclude="flow"
    )
    error = hang.time_out(send).error

    assert (error.cause or error).code is ErrorCode.AGENT_TIMEOUT
    assert booking.seen == []
    hang.end()
    assert booking.seen == [["hold"]]
    assert host.rows() == []


def test_an_emitter_with_steps_of_its_own_waits_for_that_rollback(host):
    @agent("note", "strike", name="diary")
    def diary(env):
        host.write(env.intent.name)

    @agent("flow")
    def flow(env, context):
        context.call("note", undo="strike")
        hang.time_out(lambda seconds: context.emit_intent("trip", timeout=seconds))
        ending.start()
        return context.error("No flight.")

    hang, booking = Hang(), Booking(host)
    ending = threading.Timer(0.05, hang.end)
    agents = flow, diary, trip_that(hang.here), *booking.agents

    assert not host.router(*agents, plugins=[hang], exclude="flow").send("flow").ok
    assert booking.seen[-1] == ["note"]
    ending.join()
    assert host.rows() == ["note", "strike"]
