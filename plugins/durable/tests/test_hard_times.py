"""Real processes that are killed, frozen and forked, and databases that go away."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from durable_kit import KEY, SUPPORT, Gate, Script, code, emits, exit_code, forked
from durable_stores import PATIENCE, eventually, let_leases_end, sql

from intentrouter import agent
from intentrouter_durable._running import keeper
from intentrouter_durable._storage.lease import Lease

# DURABLE_TREES=20 tries that many more seeds on each store, with every kind of node.
MORE_SEEDS = [
    (store, seed)
    for store in ("sqlite", "postgres")
    for seed in range(100, 100 + int(os.environ.get("DURABLE_TREES", "0")))
]
MISHAPS = ["sigterm", "hang-up", "limit", "outage"]


def moments_survived(store, *arguments):
    done = subprocess.run(
        [sys.executable, SUPPORT / "durable_trees.py", store, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(SUPPORT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@pytest.mark.parametrize(
    ("store", "seed", "nodes", "with_process"),
    [
        ("sqlite", 1, 8, False),
        ("postgres", 2, 3, False),
        ("sqlite", 3, 2, True),
        *((store, seed, 9, seed % 4 == 0) for store, seed in MORE_SEEDS),
    ],
    indirect=["store"],
)
def test_a_random_tree_survives_a_kill_around_each_commit(store, seed, nodes, with_process):
    kills = moments_survived(store, seed, nodes, "kill", *["process"] * with_process)

    assert kills >= 4 * nodes  # a step has a start and an answer


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize(("store", "seed"), [("sqlite", 4), *MORE_SEEDS], indirect=["store"])
def test_recover_alone_ends_a_random_tree_as_if_nothing_had_happened(store, seed, mishap):
    assert moments_survived(store, seed, 8, mishap) >= 8


def noting(intent, diary, then=lambda context: "done"):
    """An agent that adds its payload to a file, which processes can share."""

    def handle(env, context):
        with diary.open("a") as lines:
            lines.write(f"{intent} {env.payload}\n")
        return then(context)

    return agent(intent, name=intent)(handle)


def test_four_processes_send_the_same_keys_at_once_and_each_runs_once(start, tmp_path):
    def send_all():
        app = start(noting("order", tmp_path / "diary"))
        os.read(gun, 1)
        for n in range(500):
            assert code(app.send(payload=n, key=str(n))) in (None, "REQUEST_IN_PROGRESS")

    gun, trigger = os.pipe()
    children = [forked(send_all) for _ in range(4)]  # they also race to make the tables
    os.write(trigger, b"go!!")

    assert [exit_code(child) for child in children] == [0] * 4
    assert sorted((tmp_path / "diary").read_text().split()[1::2], key=int) == [
        *map(str, range(500))
    ]
    os.close(gun)
    os.close(trigger)


@pytest.mark.parametrize("taken_over", [False, True])
def test_a_process_that_was_frozen_past_its_lease_runs_no_further_step(
    start, store, tmp_path, taken_over
):
    def agents(then):
        return (
            Script("order", emits("pay", "ship")),
            noting("pay", diary, then),
            noting("ship", diary),
        )

    def frozen():
        app = start(*agents(lambda context: os.kill(os.getpid(), signal.SIGSTOP)), lease=2)
        assert code(app.send()) == "REQUEST_INTERRUPTED"

    diary = tmp_path / "diary"
    child = forked(frozen)
    try:
        assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
        successor = start(*agents(lambda context: "paid"))
        if taken_over:
            eventually(successor.durable.recover)
        else:
            eventually(lambda: lease_until(store) < time.time())
    finally:
        os.kill(child, signal.SIGCONT)

    assert exit_code(child) == 0
    assert diary.read_text().count("ship") == taken_over
    assert successor.send().ok
    assert diary.read_text().count("ship") == 1


def lease_until(store):
    return sql(store, "SELECT max(lease_until) FROM durable_requests")[0][0]


def outlasts_its_first_lease(store):
    def outcome(context):
        first = lease_until(store)
        return eventually(lambda: lease_until(store) > first)

    return outcome


def test_a_lease_is_renewed_in_the_parent_and_the_child_of_a_fork(start, store):
    def in_the_child():
        assert app.send(key="child").ok
        app.router.close()

    app = start(Script("order", outlasts_its_first_lease(store)), Script("warm", 1), lease=3)
    app.send("warm", key="warm")

    assert exit_code(forked(in_the_child)) == 0
    assert app.send(key="parent").ok
    assert app.send(key="child").metadata.extra["replayed"]


def test_a_waiting_request_holds_no_thread(start):
    app = start(Script("order", emits("human.ask")), lease=4)
    assert app.durable.questions() == []  # PostgreSQL's pool starts its own threads now
    others = set(threading.enumerate())

    assert [code(app.send(key=key)) for key in "abc"] == ["REQUEST_WAITING"] * 3
    eventually(lambda: set(threading.enumerate()) <= others)


def test_a_running_agent_hears_of_a_cancellation_through_is_stopping(start, store, meanwhile):
    def until_stopping(context):
        gate.reached.set()
        eventually(context.is_stopping)

    gate = Gate()
    running = meanwhile(start(Script("order", until_stopping), lease=3).send)
    gate.wait()
    start().durable.cancel(sql(store, "SELECT request_id FROM durable_requests")[0][0])

    assert code(running.result()) == "REQUEST_CANCELLED"


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_restart_of_postgres_between_two_writes_goes_unnoticed(start, postgres):
    def restart(context):
        postgres.stop()
        postgres.start()
        return "restarted"

    pay = Script("pay", "paid")
    app = start(
        Script("order", emits("pay", "restart")),
        pay,
        Script("restart", restart),
        synchronous="full",
        lease=120,
    )

    assert [app.send().payload for _ in range(2)] == [["paid", "restarted"]] * 2
    assert pay.calls == 1


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_an_outage_of_postgres_stops_a_run_and_loses_nothing(start, store, postgres):
    pay, ship = Script("pay", "paid"), Script("ship", "sent")
    outage = Script("pack", lambda context: postgres.stop(), "packed")
    app = start(
        Script("order", emits("pay", "pack", "ship")), pay, outage, ship, synchronous="full"
    )
    try:
        codes = [code(app.send()), code(app.send(key="new"))]
    finally:
        postgres.start()

    assert (codes, ship.calls) == (["STORE_ERROR"] * 2, 0)
    let_leases_end(store)
    assert [each.payload for each in app.durable.recover()] == [["paid", "packed", "sent"]]
    assert (pay.calls, outage.keys[0]) == (1, outage.keys[1])


@pytest.mark.parametrize("table", ["durable_attempts", "durable_questions"])
def test_if_a_write_fails_nothing_runs_unrecorded(start, store, table):
    def order(context):
        if order_script.calls == 1:
            sql(store, f"ALTER TABLE {table} RENAME TO hidden")
        return context.emit_intent("human.ask").ok and context.emit_intent("pay").ok

    order_script, pay = Script("order", order), Script("pay", "paid")
    app = start(order_script, pay)
    error = app.send().error
    sql(store, f"ALTER TABLE hidden RENAME TO {table}")
    let_leases_end(store)

    assert (error.code, error.retryable, pay.calls) == ("STORE_ERROR", True, 0)
    assert [code(each) for each in app.durable.recover()] == ["REQUEST_WAITING"]


def test_a_success_that_cannot_be_recorded_is_not_reported_as_one(start, store):
    app = start(Script("order", lambda _: sql(store, "ALTER TABLE durable_steps RENAME TO hidden")))

    assert code(app.router.send("order", headers={KEY: "k"})) == "STORE_ERROR"


def test_a_damaged_answer_stops_the_request_instead_of_running_its_step_again(start, store):
    pay = Script("pay", "paid")
    app = start(Script("order", emits("pay", "human.ask")), pay)
    app.send()
    sql(store, "UPDATE durable_steps SET answer = '{' WHERE intent = 'pay'")

    assert (code(app.answer(True)), pay.calls) == ("STORE_ERROR", 1)


def test_a_renewal_that_meets_the_end_of_a_run_does_not_spoil_its_answer(start, monkeypatch):
    def late_renew(store, leases):
        renewing.set()
        assert released.wait(PATIENCE)
        lost.append(renew(store, leases))
        return lost[-1]

    def slow_end(lease, *arguments, **options):
        end(lease, *arguments, **options)
        released.set()
        assert pruning.wait(PATIENCE)  # which comes once the renewal has been acted on

    def order(context):
        assert renewing.wait(PATIENCE)
        return "paid"

    renewing, released, pruning = (threading.Event() for _ in range(3))
    renew, end, lost = keeper.renew, Lease.end, []
    monkeypatch.setattr(keeper, "renew", late_renew)
    monkeypatch.setattr(keeper, "prune", lambda *_, **__: pruning.set() or ())
    monkeypatch.setattr(Lease, "end", slow_end)

    assert start(Script("order", order), lease=3).send().payload == "paid"
    assert lost[0]


def test_each_commit_extends_its_own_lease(start, store):
    def order(context):
        sql(store, "UPDATE durable_requests SET lease_until = lease_until - 3000")
        shortened = lease_until(store)
        context.emit_intent("pay")
        return lease_until(store) - shortened

    assert start(Script("order", order), Script("pay", 1), lease=3600).send().payload >= 3000
