"""The four plugins beside the project's other parts, all of them real."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points

import pytest
from click.testing import CliRunner
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from resilience_rigs import DOWN, LOST, PATIENCE, Gate, Scripted, code, codes, eventually

from intentrouter import IntentEnvelope, RoutingOptions, TokenUsage, agent
from intentrouter_durable import Durable
from intentrouter_journal import Journal
from intentrouter_otel import Telemetry
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry, TokenBudget

KEY = {"Idempotency-Key": "order-17"}
FALLBACK = {"*": RoutingOptions(strategy="fallback")}
TRIES = [("primary", "DOWN"), ("primary", "DOWN"), ("primary", "CIRCUIT_OPEN"), ("backup", "ok")]


@pytest.fixture
def chain(make_router):
    def make(*plugins, primary=DOWN):
        agents = [
            Scripted(primary, node_priority=1, effects="none"),
            Scripted("hi", name="backup", effects="none"),
        ]
        policies = [Retry("*", delay=0), CircuitBreaker("*", failures=2, reset_after=900)]
        return make_router(agents, *policies, *plugins, routes=FALLBACK)

    return make


APP = """
from intentrouter import Router, agent
from intentrouter_resilience import CircuitBreaker, Retry

@agent("ask")
def asker(env, context):
    return context.emit_intent("llm.chat", strategy=env.payload["strategy"])

@agent("llm.chat", node_priority=1)
def primary(env, context):
    context.emit_intent("log")
    return context.error("It is down.", code="DOWN", retryable=True)

log = agent("log", name="log", effects="repeatable")(lambda env: 1)
others = [agent("llm.chat", name="backup")(lambda env: 1), log]
policies = [Retry("*", delay=0), CircuitBreaker("*", failures=1, reset_after=900)]
router = Router([asker, primary, *others], plugins=policies)
"""


@pytest.mark.parametrize(("strategy", "more"), [("direct", []), ("fallback", ["-> backup ok"])])
def test_the_command_line_shows_each_try_and_the_open_circuit(tmp_path, strategy, more):
    (tmp_path / "shop.py").write_text(APP)
    command = ["intentrouter", "send", "ask", f"strategy={strategy}", "--app", "shop:router"]
    done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True)
    rows = re.findall(r"^[ │|]*(?:[├└]─|[|`]-) (.*)  [\d.]+ m?s$", done.stdout.decode(), re.M)

    assert [row.replace("→", "->").replace("  ", " ") for row in rows[1:]] == [
        "-> primary (try 1) DOWN",
        "log -> log ok",
        "-> primary (try 2) CIRCUIT_OPEN",
        *more,
    ]
    assert done.stdout.count(b"It is down.") == done.stdout.count(b"is not called") == 1


def test_the_journal_shows_each_try_and_its_replay_sees_them_change(chain, tmp_path):
    path, page = tmp_path / "journal.db", tmp_path / "page.html"
    with chain(Journal(path)) as router:
        id = router.send("llm.chat").metadata.trace_id
    (point,) = entry_points(group="intentrouter.commands", name="journal")

    def run(*words, router=None):
        words = [*words, "--db", str(path)]
        return CliRunner().invoke(point.load(), words, obj=lambda: router).stdout

    assert re.findall(r"(?:->|→) (\w+)[^\n]*?  (\w+)  ", run("show", id)) == TRIES
    run("show", id, "--html", str(page))
    assert "CIRCUIT_OPEN" in page.read_text("utf-8")
    same, other = (
        run("replay", id, "--execute", "--json", router=chain(primary=each)) for each in (DOWN, 1)
    )
    assert [json.loads(each)["different"] for each in (same, other)] == [0, 1]
    assert "tries" in other


def test_each_try_has_a_span(chain):
    exporter, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    chain(Telemetry(tracers)).send("llm.chat")
    tracers.shutdown()

    assert [
        (span.name.split()[1], span.attributes.get("error.type", "ok"))
        for span in exporter.get_finished_spans()
        if span.name.startswith("invoke_agent")
    ] == TRIES


def test_a_timeout_that_a_slow_reader_caused_does_not_count(make_router):
    ended = []

    def talk(env, context):
        while not context.is_stopping():
            context.publish("word")
        ended.append(True)

    breaker = CircuitBreaker("*", failures=1)
    router = make_router([Scripted(talk, timeout=1)], breaker)
    with router.stream(IntentEnvelope.create("llm.chat")) as stream:
        eventually(lambda: ended)
        list(stream)

    assert code(stream.response) == "AGENT_TIMEOUT"
    assert set(breaker.states().values()) == {"closed"}


@pytest.fixture
def durable(tmp_path):
    return Durable(tmp_path / "state.db", synchronous="normal")


def after(intent, then):
    def step(env, context):
        context.emit_intent(intent).unwrap()
        return then(env, context) if callable(then) else then

    return step


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("headers", "charges"), [(KEY, 1), (None, 3)])
def test_a_durable_retry_repeats_no_finished_step(make_router, durable, order, headers, charges):
    card = Scripted("charged", name="card", intents=["charge"], effects="repeatable")
    shop = Scripted(*[after("charge", each) for each in (DOWN, DOWN, "done")], intents=["buy"])
    router = make_router([card, shop], *[durable, Retry("*", delay=0)][::order])

    assert router.send("buy", headers=headers).payload == "done"
    assert (len(shop.calls), len(card.calls)) == (3, charges)


@pytest.mark.parametrize("order", [1, -1])
def test_an_open_circuit_hands_no_half_done_payment_on(make_router, durable, clock, order):
    def pay(env, context):
        if env.payload == "another's":
            return DOWN
        context.emit_intent("charge").unwrap()
        return context.emit_intent("human.ask", "Capture it?").unwrap()

    card = Scripted("charged", name="card", intents=["charge"])
    backup = Scripted("paid", name="backup", intents=["pay"])
    agents = [card, Scripted(pay, intents=["pay"], node_priority=1), backup]
    plugins = [durable, Retry("*", delay=0), CircuitBreaker("*", failures=1)]
    router = make_router(agents, *plugins[::order], routes=FALLBACK)
    assert code(router.send("pay", headers=KEY)) == "REQUEST_WAITING"
    assert codes(router.send("pay", "another's", strategy="direct")) == ["DOWN", "CIRCUIT_OPEN"]

    error = durable.answer(durable.questions()[0].id, "captured").error
    assert (error.code, error.retryable) == ("REQUEST_INTERRUPTED", True)
    clock.now += 30
    assert [each.payload for each in durable.recover()] == ["captured"]
    assert (len(card.calls), backup.calls) == (1, [])


def test_a_resend_does_not_hand_on_a_payment_in_doubt(make_router, durable, clock):
    primary = Scripted(LOST, "paid", intents=["pay"], node_priority=1)
    backup = Scripted("paid", name="backup", intents=["pay"])
    router = make_router([primary, backup], durable, CircuitBreaker("*", failures=1))

    assert code(router.send("pay", headers=KEY)) == "TRANSPORT_ERROR"
    assert not router.send("pay", headers=KEY).ok
    clock.now += 30
    assert router.send("pay", headers=KEY).metadata.agent == "primary"
    assert backup.calls == []


def test_limits_do_not_charge_what_a_durable_request_restores(make_router, durable):
    @agent("llm.chat")
    def model(env, context):
        context.add_usage(TokenUsage(output_tokens=60))

    def ask(env, context):
        return context.emit_intent("human.ask", "Send it?").unwrap()

    limits = [RateLimit("llm.*", "2/day"), TokenBudget("*", "100/day"), RateLimit("mail", "2/day")]
    mailer = Scripted(after("llm.chat", ask), intents=["mail"])
    router = make_router([model, mailer], *limits, durable)
    router.send("mail", headers=KEY)
    assert durable.answer(durable.questions()[0].id, "yes").payload == "yes"
    assert {router.send("mail", headers=KEY).payload for _ in range(5)} == {"yes"}

    assert router.send("llm.chat").ok


def test_an_answer_that_a_limit_holds_up_is_not_lost(make_router, durable, clock, monkeypatch):
    monkeypatch.setattr("intentrouter_durable._storage.lease._LONGEST_BACK_OFF", 0)
    asker = Scripted(lambda env, context: context.emit_intent("human.ask", "Send it?").unwrap())
    router = make_router([asker], durable, RateLimit("llm.*", "1/hour"))
    router.send("llm.chat", headers=KEY)

    assert durable.answer(durable.questions()[0].id, "yes").error.cause.code == "RATE_LIMITED"
    assert [len(durable.recover()) for _ in range(12)] == [1] * 12  # more often than max_runs
    clock.now += 3600
    assert [each.payload for each in durable.recover()] == ["yes"]


def test_what_a_durable_peer_turns_away_does_not_open_its_circuit(make_router, durable):
    gate = Gate()

    def ask(env, context):
        gate(env, context)
        return context.emit_intent("human.ask", "Send it?").unwrap()

    peer = make_router([Scripted(ask)], durable, RateLimit("llm.*", "1/hour"))
    proxy = Scripted(lambda env, context: context.adopt(peer.send("llm.chat", headers=KEY)))
    router = make_router([proxy], CircuitBreaker("*", failures=1))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(peer.send, "llm.chat", headers=KEY)
        assert gate.entered.wait(PATIENCE)
        running = code(router.send("llm.chat"))
        gate.opened.set()
    durable.answer(durable.questions()[0].id, "yes")

    assert (running, code(router.send("llm.chat"))) == (
        "REQUEST_IN_PROGRESS",
        "REQUEST_INTERRUPTED",
    )
    assert set(router.find_plugin(CircuitBreaker).states().values()) == {"closed"}
