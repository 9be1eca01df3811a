import sqlite3
import threading
import time
from contextlib import closing

import pytest

from intentrouter import ErrorInfo, Router, RoutingOptions, agent

SOON = 0.25  # long enough for the first attempt to start, on a busy machine too


def use_up_the_time(context):
    while not context.is_stopping():
        time.sleep(context.time_left())


@agent("clock")
def clock(env, context):
    return context.time_left()


@pytest.mark.parametrize("options", [{}, {"deadline": 60}, {"strategy": "broadcast"}])
def test_without_a_timeout_agents_work_inside_the_callers_transaction(options):
    @agent("order")
    def order(env, context):
        context.service("db").execute("INSERT INTO log VALUES ('order')")
        return context.emit_intent("audit")

    @agent("audit")
    def audit(env, context):
        context.service("db").execute("INSERT INTO log VALUES ('audit')")

    with closing(sqlite3.connect(":memory:")) as db, Router([order, audit]) as router:
        db.execute("CREATE TABLE log (entry)")
        assert router.send("order", services={"db": db}, **options).ok
        assert db.execute("SELECT * FROM log").fetchall() == [("order",), ("audit",)]
        db.rollback()
        assert db.execute("SELECT * FROM log").fetchall() == []


def test_a_late_answer_counts_but_no_follow_up_starts_after_the_deadline():
    @agent("slow", effects="once")
    def slow(env, context):
        use_up_the_time(context)
        context.emit_intent("clock")
        return context.time_left(), threading.current_thread()

    with Router([slow, clock]) as router:
        response = router.send("slow", deadline=SOON)
    assert response.payload == (0, threading.current_thread())
    [refused] = response.follow_ups
    assert (refused.error.code, refused.attempts) == ("DEADLINE_EXCEEDED", ())


@pytest.mark.parametrize("strategy", ["fallback", "broadcast"])
def test_no_further_candidate_is_tried_and_the_finished_work_stays(strategy):
    @agent("clock", node_priority=1)
    def slow(env, context):
        use_up_the_time(context)
        return ErrorInfo("DOWN", "down")

    with Router([slow, clock]) as router:
        response = router.send("clock", strategy=strategy, deadline=SOON)
    assert (response.error.code, response.error.final) == ("DEADLINE_EXCEEDED", True)
    assert [each.error.code for each in response.attempts] == ["DOWN"]


def test_gather_waits_for_late_answers_under_a_deadline():
    def slow(env, context):
        use_up_the_time(context)

    with Router([agent("job", name=name, effects="once")(slow) for name in "ab"]) as router:
        response = router.send("job", strategy="gather", deadline=SOON)
    assert [each.ok for each in response.attempts] == [True, True]


@pytest.mark.parametrize(
    ("outer", "inner", "left"),
    [
        ({}, {}, None),
        ({"deadline": 100}, {}, 100),
        ({"deadline": 100}, {"deadline": 900}, 100),
        ({"deadline": 900}, {"deadline": 100}, 100),
        ({"timeout": 100}, {"deadline": 900}, 100),
        ({"deadline": 100}, {"timeout": 900}, 100),
        ({"deadline": 900}, {"timeout": 100}, 100),
    ],
)
def test_time_left_shows_the_nearest_limit_of_the_whole_chain(outer, inner, left):
    relay = agent("relay", name="relay")(lambda env, ctx: ctx.emit_intent("clock", **inner))
    with Router([relay, clock]) as router:
        seen = router.send("relay", **outer).unwrap()
    assert seen is None if left is None else left - 30 < seen <= left


@pytest.mark.parametrize("limit", ["deadline", "timeout"])
@pytest.mark.parametrize(("declared", "asked"), [(100, 900), (900, 100), (100, None)])
def test_the_lesser_of_the_routes_limit_and_the_requests_wins(limit, declared, asked):
    with Router([clock], routes={"*": RoutingOptions(**{limit: declared})}) as router:
        assert 70 < router.send("clock", **{limit: asked}).payload <= 100


def test_the_deadline_carries_over_to_another_router():
    with Router([clock]) as other:
        bridge = agent("bridge", name="bridge")(lambda env: other.send("clock").unwrap())
        with Router([bridge]) as router:
            assert 70 < router.send("bridge", deadline=100).payload <= 100


def test_an_emitters_own_deadline_goes_up_unchanged_but_one_that_it_set_does_not():
    @agent("own")
    def own(env, context):
        use_up_the_time(context)
        context.emit_intent("clock").unwrap()

    @agent("set")
    def setter(env, context):
        context.emit_intent("own", deadline=0.01).unwrap()

    with Router([own, setter, clock]) as router:
        assert router.send("own", deadline=SOON).error.code == "DEADLINE_EXCEEDED"
        error = router.send("set").error
    assert (error.code, error.cause.code) == ("FOLLOW_UP_FAILED", "DEADLINE_EXCEEDED")
