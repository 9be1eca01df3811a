"""Durable requests through child processes, peers and the resilience plugin."""

import asyncio
import http.client
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import durable_desk
import pytest
from durable_desk import make_router, payments
from durable_kit import KEY, CutOff, Script, code, emits
from durable_stores import eventually, unused_port
from needs import need_program

from intentrouter import IntentEnvelope, TokenUsage, aio, wire
from intentrouter_durable import Durable
from intentrouter_remote import ProcessAgent, celery_agents, http_agents
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry, TokenBudget

pytestmark = [
    pytest.mark.usefixtures("desk"),
    pytest.mark.parametrize("store", ["sqlite"], indirect=True),
]

TOKEN = "only-for-these-tests"
SMALL, LARGE = {"amount": 5}, {"amount": 500}


@pytest.fixture
def run():
    """Starts a program, and waits until it has printed that it is ready."""
    with ExitStack() as programs:

        def run(*command, ready, **variables):
            kept = {name: value for name, value in os.environ.items() if "CELERY" not in name}
            path = Path(f"{command[-1]}.log")
            log = programs.enter_context(path.open("w"))
            process = subprocess.Popen(command, env=kept | variables, stdout=log, stderr=log)
            programs.enter_context(process)
            programs.callback(process.terminate)
            eventually(lambda: ready in path.read_text() or process.poll() is not None)
            assert process.poll() is None, path.read_text()

        yield run


@pytest.fixture
def http_peer(run):
    port = str(unused_port())
    command = "-m", "intentrouter", "serve", "--app", "durable_desk:make_router", "--port", port
    run(
        sys.executable, *command, ready="Serving on", INTENTROUTER_TOKEN=TOKEN, DESK_STORE="peer.db"
    )
    return f"http://127.0.0.1:{port}"


@pytest.fixture
def http_proxies(http_peer):
    return http_agents(http_peer, token=TOKEN, definitions=[durable_desk.refund.definition])


@pytest.fixture
def celery_proxies(run, monkeypatch):
    from celery import Celery

    need_program("redis-server", "redis-server")
    for name in [name for name in os.environ if "CELERY" in name]:
        monkeypatch.delenv(name)  # it would outrank the test's own broker
    port = str(unused_port())
    run("redis-server", "--bind", "127.0.0.1", "--save", "", "--port", port, ready="Ready to")
    broker = f"redis://127.0.0.1:{port}/0"
    worker = (
        "-m",
        "celery",
        "-A",
        "durable_worker",
        "worker",
        "-l",
        "INFO",
        "--without-mingle",
        "-c2",
    )
    run(
        sys.executable,
        *worker,
        ready=" ready.",
        DESK_BROKER=broker,
        DESK_STORE="peer.db",
        C_FORCE_ROOT="1",
    )
    with Celery(broker=broker, set_as_current=False) as app:
        yield celery_agents(app, definitions=[durable_desk.refund.definition])


def test_serve_honours_a_clients_key(http_peer):
    body = wire.dump_envelope(IntentEnvelope.create("order.refund", SMALL, headers={KEY: "r-1"}))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    connection, responses = http.client.HTTPConnection(http_peer.removeprefix("http://")), []
    for _ in range(2):
        connection.request("POST", "/execute", body, headers)
        responses.append(wire.load_response(connection.getresponse().read()))
    connection.close()

    assert [each.payload for each in responses] == [{"refunded": 5}] * 2
    assert len(payments()) == 1


@pytest.mark.parametrize("transport", ["http", "celery"])
def test_a_peer_gets_the_attempts_key_and_its_waiting_stops_this_request(
    start, request, monkeypatch, transport
):
    backup = Script("order.refund", "paid again", name="z", node_id="far", node_priority=10**6)
    order = Script("order", emits("order.refund", payload=LARGE, strategy="fallback"))
    app = start(order, *request.getfixturevalue(f"{transport}_proxies"), backup)

    waiting = [app.send().error, app.send().error]
    assert (waiting[0].code, waiting[0]) == ("REQUEST_WAITING", waiting[1])
    assert app.durable.questions() == []
    monkeypatch.setenv("DESK_STORE", "peer.db")
    with make_router() as peer:
        peer.find_plugin(Durable).answer(waiting[0].details["questions"][0]["id"], True)
    assert [each.payload for each in app.durable.recover()] == [[{"refunded": 500}]]
    assert (len(payments()), backup.calls) == (1, 0)


def test_a_child_process_asks_a_person_and_survives_it(start):
    app = start(ProcessAgent("durable_desk:asker"))
    [question] = app.send("ask").error.details["questions"]

    assert question["payload"] != os.getpid()
    assert app.answer("yes").payload == "yes"  # from another child, the question would diverge


@pytest.mark.parametrize("limit", [RateLimit("pay", "1/hour"), TokenBudget("*", "15/hour")])
def test_limits_and_budgets_skip_restored_work(start, limit):
    def spend(context):
        context.add_usage(TokenUsage(input_tokens=10))

    order = Script("order", emits("pay", "human.ask", "human.ask"))
    app = start(order, Script("pay", spend), plugins=[limit])
    app.send()
    app.answer(1)

    assert app.answer(2).payload == app.send().payload == [None, 1, 2]


def test_a_request_over_a_limit_leaves_its_key_free_and_a_replay_is_not_limited(start):
    app = start(Script("order", "paid"), plugins=[RateLimit("order", "1/hour")])
    app.send()

    assert [code(app.send()), code(app.send(key="next"))] == [None, "RATE_LIMITED"]
    assert start(Script("order", "paid")).send(payload="other", key="next").ok


def test_retry_repeats_an_attempt_with_its_key_and_none_of_its_steps(start):
    def flaky(context):
        context.emit_intent("book")
        return context.error("Later.", retryable=True) if pay.calls < 3 else "paid"

    pay, book = Script("pay", flaky), Script("book", "booked", effects="repeatable")
    app = start(pay, book, plugins=[Retry("pay", delay=0.001)])

    assert app.send("pay").payload == "paid"
    assert (pay.calls, len(set(pay.keys)), book.calls) == (3, 1, 1)
    assert len(app.send("pay").attempts[0].retried) == 2


def test_an_open_circuit_does_not_hand_begun_work_to_a_fallback(start):
    a, b = Script("pay", CutOff, "DOWN", name="a", node_priority=1), Script("pay", "by b", name="b")
    app = start(a, b, plugins=[CircuitBreaker("pay", failures=1, reset_after=600)])
    app.send_and_be_cut_off("pay", strategy="fallback")
    app.router.send("pay")
    error = app.send("pay", strategy="fallback").error

    assert (error.code, error.cause.code, b.calls) == ("REQUEST_INTERRUPTED", "CIRCUIT_OPEN", 0)
    assert error.details["retry_after"] == error.cause.details["retry_after"]


@pytest.mark.parametrize("limited", ["order", "pay"])
def test_a_run_that_a_limit_turns_away_does_not_use_up_max_runs(start, limited):
    agents = Script("order", emits("human.ask", "pay")), Script("pay", "paid")
    app = start(*agents, plugins=[RateLimit(limited, "1/hour")], max_runs=2)
    app.router.send("pay")
    app.send()

    assert not app.answer(True).ok
    assert [len(app.recover_later()) for _ in range(4)] == [1] * 4
    assert [each.ok for each in start(*agents, max_runs=2).recover_later()] == [True]


def test_an_async_agent_asks_and_another_passes_the_answer_on(start):
    @aio.agent("order")
    async def order(env, context):
        await asyncio.gather(*(context.emit_intent("pay", n) for n in (1, 2)))
        return (await context.emit_intent("human.ask")).unwrap()

    @aio.agent("approve")
    async def approve(env):
        return (await asyncio.to_thread(app.answer, "yes")).payload

    pay = Script("pay", "paid")
    app = start(order, approve, pay)

    assert code(app.send()) == "REQUEST_WAITING"
    assert (app.router.send("approve").payload, app.send().payload, pay.calls) == ("yes", "yes", 2)
