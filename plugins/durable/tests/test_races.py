"""Watchers, answers, signals and the clock, all at once. `DURABLE_RACES=1000` is the full size."""

import itertools
import os
import random
import threading
import time
from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from durable_kit import App, Script, code, exit_code, forked
from durable_stores import PATIENCE, eventually

from intentrouter import agent
from intentrouter_durable import DurableError, ask, sleep, wait_for
from intentrouter_durable.testing import move_clock

TRIES = int(os.environ.get("DURABLE_RACES", "8"))
TIMERS, WATCHERS = TRIES * 10, 4
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


def lines(path):
    return path.read_text().splitlines()


def watch(store, diary, done):
    @agent("ring")
    def ring(env):
        with diary.open("a") as file:
            file.write(f"{os.getpid()} {env.payload}\n")
        if not all_have_rung:  # so that no watcher does all the work
            eventually(lambda: len({line.split()[0] for line in lines(diary)}) == WATCHERS)
            all_have_rung.append(True)

    all_have_rung = []
    with App(store, alarm, ring, watch=True).router:
        while not done.exists():
            time.sleep(0.05)


@agent("alarm", effects="repeatable")
def alarm(env, context):
    sleep(context, DAY)
    context.emit_intent("ring", env.payload).unwrap()


def test_each_timer_fires_once_though_four_processes_watch(start, store, tmp_path):
    diary, done = Path(tmp_path, "diary"), Path(tmp_path, "done")
    diary.touch()
    watchers = [forked(partial(watch, store, diary, done)) for _ in range(WATCHERS)]
    try:
        app = start(alarm)
        sent = {code(app.send("alarm", each, key=str(each))) for each in range(TIMERS)}
        assert (sent, lines(diary)) == ({"REQUEST_WAITING"}, [])
        move_clock(app.durable, DAY)
        while app.durable.requests(unfinished=True, limit=1):
            size = diary.stat().st_size
            time.sleep(0.2)
            eventually(partial(has_got_on, app, diary, size))
    finally:
        done.touch()
        codes = [exit_code(each) for each in watchers]

    assert codes == [0] * WATCHERS
    assert sorted(int(line.split()[1]) for line in lines(diary)) == list(range(TIMERS))
    assert {each.status for each in app.durable.requests(limit=TIMERS)} == {"succeeded"}


def has_got_on(app, diary, size):
    return diary.stat().st_size > size or not app.durable.requests(unfinished=True, limit=1)


@pytest.fixture
def race(meanwhile):
    """Makes two calls at about the same moment, either of them first, and gives their results."""
    chance, turns = random.Random(0), itertools.count()

    def race(one, other):
        match next(turns):  # so that each order is met, however busy the machine is
            case 0:
                return [one(), other()]
            case 1:
                return [other(), one()][::-1]
        together, lead = threading.Barrier(2, timeout=PATIENCE), chance.uniform(-1, 1) ** 3 / 50

        def after(seconds, call):
            together.wait()
            time.sleep(max(0, seconds))
            return call()

        running = [meanwhile(after, lead, one), meanwhile(after, -lead, other)]
        return [each.result() for each in running]

    return race


def ordering(wait):
    """An agent that passes on what its wait gave, and the agent that notes it."""

    @agent("order", effects="repeatable")
    def order(env, context):
        given = wait(context, env.payload)
        context.emit_intent("note", [env.payload, given]).unwrap()
        return given

    return order, Script("note", None)


def is_taken(give, *arguments):
    try:
        give(*arguments, "in time")
    except DurableError as error:
        if error.code != "WAIT_OVER":
            raise
        return False
    return True


@pytest.mark.parametrize("wait", [ask, wait_for])
def test_an_answer_that_races_its_expiry_is_either_used_or_refused(start, race, wait):
    order, note = ordering(lambda *given: wait(*given, str, expires=MINUTE, default="expired"))
    # The lease outlasts the jump of the clock.
    answerer, watcher = (start(order, note, lease=3600) for _ in range(2))
    outcomes = Counter()

    def expire():
        move_clock(watcher.durable, MINUTE)
        watcher.durable.recover()

    for name in map(str, range(TRIES)):
        details = answerer.send(payload=name, key=name).error.details
        if wait is ask:
            give = partial(is_taken, answerer.durable.answer, details["questions"][0]["id"])
        else:
            give = partial(is_taken, answerer.durable.signal, name)
        expected = "in time" if race(give, expire)[0] else "expired"
        watcher.durable.recover()

        assert watcher.durable.get(details["request_id"]).result == expected
        assert note.payloads == [[name, expected]]
        note.payloads.clear()
        outcomes[expected] += 1

    print(outcomes)
    assert len(outcomes) == 2


def test_a_signal_that_races_its_wait_is_never_missed(start, race):
    order, note = ordering(lambda context, name: wait_for(context, name, str))
    sender, webhook = start(order, note), start(order, note)
    outcomes = Counter()

    for name in map(str, range(TRIES)):
        send = partial(sender.send, payload=name, key=name)
        sent, _ = race(send, partial(webhook.durable.signal, name, "paid"))
        webhook.durable.recover()

        [request] = webhook.durable.requests(limit=1)
        assert webhook.durable.get(request.request_id).result == "paid"
        assert note.payloads == [[name, "paid"]]
        note.payloads.clear()
        outcomes[sent.ok] += 1

    print(outcomes)
    assert len(outcomes) == 2
