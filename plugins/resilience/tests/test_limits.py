import asyncio
import gc
import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import permutations

import attrs
import pytest
from redis import Redis as Client
from resilience_rigs import (
    DOWN,
    PATIENCE,
    Gate,
    Scripted,
    at_once,
    code,
    eventually,
    send,
    spends,
    tenant,
)

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    TokenUsage,
    agent,
    aio,
    hookimpl,
)
from intentrouter_resilience import RateLimit, Retry, TokenBudget


def emits(intent, name="planner"):
    return Scripted(lambda env, context: context.emit_intent(intent), name=name, intents=[name])


def test_the_window_moves_and_the_refusal_says_when_to_come_back(make_router, clock):
    router = make_router([Scripted("hi")], RateLimit("llm.*", "2/minute"))
    for _ in range(2):
        assert send(router) == "ok"
        clock.now += 25
    error = router.send("llm.chat").error

    assert (error.code, error.final, error.details) == ("RATE_LIMITED", True, {"retry_after": 10})
    assert error.message == (
        "The allowance of 2/minute for requests of 'llm.*' is used up. Try again in 10.0 seconds."
    )
    clock.now += 10
    assert [send(router), send(router)] == ["ok", "RATE_LIMITED"]


@pytest.mark.parametrize(
    ("per", "admitted"),
    [("tenant", 6), ("All", 1), (lambda env: (env.context.tenant_id or "a")[0], 4)],
)
def test_per_says_who_shares_an_allowance(make_router, storage, per, admitted):
    router = make_router([Scripted("hi")], RateLimit("*", "1/hour", per=per, storage=storage))
    names = ["a", "a/b", None, "None", "-", "\ud800"] * 2

    assert [send(router, name) for name in names].count("ok") == admitted


def test_follow_ups_count_and_retries_and_other_intents_do_not(make_router):
    agents = [Scripted(DOWN, DOWN, "hi"), emits("llm.chat")]
    router = make_router(agents, RateLimit("llm.*", "2/hour"), Retry("*", delay=0))

    assert [send(router, intent="planner") for _ in range(3)] == ["ok", "ok", "RATE_LIMITED"]


class SignIn:
    @hookimpl
    def intentrouter_admit(self, envelope):
        if envelope.payload == "stranger":
            return ErrorInfo("UNAUTHORIZED", "Sign in.")
        return attrs.evolve(envelope, context=tenant("acme"))


@pytest.mark.parametrize("step", [1, -1])
def test_the_tenant_is_the_one_that_the_admit_hooks_settled_on(make_router, step):
    router = make_router([Scripted("hi")], *[SignIn(), RateLimit("*", "1/hour")][::step])

    assert code(router.send("llm.chat", "stranger")) == "UNAUTHORIZED"
    assert [send(router, "a"), send(router, "b")] == ["ok", "RATE_LIMITED"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_every_limit_applies_and_a_refusal_is_charged_to_none(make_router, storage, order):
    limits = [
        RateLimit("*", "4/hour", per="all", storage=storage),
        RateLimit("llm.*", "1/hour", storage=storage),
        TokenBudget("big", "5/hour"),
    ]
    router = make_router([Scripted(spends(5), intents=["*"])], *[limits[at] for at in order])

    def five_of(intent):
        return Counter(send(router, intent=intent) for _ in range(5))

    assert five_of("llm.chat") == {"ok": 1, "RATE_LIMITED": 4}
    assert five_of("big") == {"ok": 1, "BUDGET_EXCEEDED": 4}
    assert five_of("other") == {"ok": 2, "RATE_LIMITED": 3}


@pytest.mark.parametrize("cls", [RateLimit, TokenBudget])
def test_the_largest_rate_is_one_that_the_storage_can_count(make_router, storage, cls):
    limit = cls("*", f"{10**12}/30 years", storage=storage, fail_closed=True)
    router = make_router([Scripted(spends(1))], limit)

    assert [send(router), send(router)] == ["ok", "ok"]


def test_of_several_refusals_the_longest_is_given(make_router, clock):
    router = make_router([Scripted("hi")], RateLimit("*", "1/second"), RateLimit("*", "1/hour"))
    send(router)

    assert router.send("llm.chat").error.details == {"retry_after": 3600}


def test_limits_of_one_rate_and_two_patterns_count_apart(make_router, storage):
    limits = [RateLimit(each, "1/hour", storage=storage) for each in "ab"]
    router = make_router([Scripted("hi", intents=["*"])], *limits)

    assert [send(router, intent=each) for each in "abab"] == ["ok"] * 2 + ["RATE_LIMITED"] * 2


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_switching")
def test_under_32_threads_a_limit_admits_exactly_its_number(make_router, storage):
    url = storage if storage == "memory://" else f"{storage}?socket_timeout={PATIENCE}"
    router = make_router([Scripted("hi")], RateLimit("*", "100/hour", storage=url))
    outcomes = at_once(lambda: Counter(send(router) for _ in range(10)))

    assert sum(outcomes, Counter()) == {"ok": 100, "RATE_LIMITED": 220}


def test_a_burst_of_waiting_threads_does_not_pass_for_an_outage(make_router, redis):
    limit = RateLimit("*", "10/hour", storage=f"{redis.url}?socket_timeout={PATIENCE}")
    router = make_router([Scripted("hi")], limit)
    with Client(unix_socket_path=redis.path) as client, ThreadPoolExecutor(120) as pool:
        client.client_pause(PATIENCE * 1000, all=False)  # scripts wait, and so hold a connection
        pending = [pool.submit(send, router) for _ in range(120)]
        eventually(lambda: len(client.client_list()) > 120 or any(map(Future.done, pending)))
        client.client_unpause()

    assert Counter(each.result() for each in pending) == {"ok": 10, "RATE_LIMITED": 110}


SENDER = """
import sys
import threading
from intentrouter import Router, agent
from intentrouter_resilience import RateLimit

limit = RateLimit("*", "150/hour", storage=sys.argv[1])
with Router([agent("job", name="worker")(lambda env: 1)], plugins=[limit]) as router:
    print(flush=True)
    input()
    print(sum(router.send("job").ok for _ in range(120)))
"""


def test_two_processes_that_share_redis_admit_the_number_between_them(redis):
    command = [sys.executable, "-c", SENDER, f"{redis.url}?socket_timeout={PATIENCE}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as other:
        for each in (one, other):
            each.stdout.readline()
        for each in (one, other):
            each.stdin.write(b"\n")

        assert int(one.stdout.read()) + int(other.stdout.read()) == 150


@pytest.mark.parametrize("cls", [RateLimit, TokenBudget])
def test_memory_is_flat_over_tenants_whose_windows_have_passed(make_router, clock, cls):
    tenants = int(os.environ.get("RESILIENCE_TENANTS", 10_000))
    usage = TokenUsage(output_tokens=1)
    answer = agent("llm.chat", name="answer")(lambda env: AgentResponse.success(usage=usage))
    router = make_router([answer], cls("*", "5/minute"))

    def blocks_after(names):
        for name in names:
            assert send(router, str(name)) == "ok"
        clock.now += 60
        send(router)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(range(1000))
    assert blocks_after(range(1000, 1000 + tenants)) - before < 500


def test_a_budget_refuses_once_it_is_reached_until_its_window_ends(make_router, clock):
    router = make_router([Scripted(spends(60))], TokenBudget("llm.*", "100/day"))
    for _ in range(2):
        assert send(router, "a") == "ok"
        clock.now += 400
    error = router.send("llm.chat", context=tenant("a")).error

    assert (error.code, error.final) == ("BUDGET_EXCEEDED", True)
    assert error.details == {"retry_after": 86400 - 800}
    assert send(router, "b") == "ok"
    clock.now += 86400 - 800
    assert [send(router, "a") for _ in range(3)] == ["ok", "ok", "BUDGET_EXCEEDED"]


class Meter:
    """Two budgets, which show that exactly `tokens` were charged: one is reached, and one not."""

    def __init__(self, pattern, tokens, **settings):
        self.tokens = tokens
        self.budgets = [
            TokenBudget(pattern, f"{tokens}/hour", **settings),
            TokenBudget(pattern, f"{tokens + 1}/day", **settings),  # the longer refusal wins
        ]

    def is_exact(self, router, intent):
        error = router.send(intent).error
        return error is not None and f"of {self.tokens}/hour" in error.message


@pytest.mark.parametrize(
    ("pattern", "intent"), [("*", "top"), ("top", "top"), ("llm.*", "llm.chat")]
)
def test_tokens_in_and_below_a_request_count_once(make_router, storage, pattern, intent):
    provider = Scripted(spends(1, DOWN), spends(10, OSError()), spends(100))
    agents = [emits("middle", "top"), emits("llm.chat", "middle"), provider]
    meter = Meter(pattern, 111, storage=storage)
    router = make_router(agents, Retry("*", delay=0, on=[OSError]), *meter.budgets)

    assert router.send("top").total_usage.total_tokens == 111
    assert meter.is_exact(router, intent)


@pytest.mark.parametrize("timed", ["llm.chat", "planner"])
def test_what_an_abandoned_attempt_spends_counts_once(make_router, timed):
    gate, ended = Gate(AgentResponse.success(usage=TokenUsage(output_tokens=30))), []

    class Late:
        @hookimpl(trylast=True)
        def intentrouter_late_outcome(self, envelope):
            ended.append(envelope.intent)

    meter, agents = Meter("*", 37), [Scripted(spends(7, gate)), emits("llm.chat")]
    router = make_router(agents, Late(), *meter.budgets)
    assert send(router, intent=timed, timeout=1) == "AGENT_TIMEOUT"
    gate.opened.set()
    eventually(lambda: timed in ended)

    assert meter.is_exact(router, timed)


def stream_until_the_first_event(router):
    with router.stream(IntentEnvelope.create("llm.chat")) as stream:
        next(iter(stream))


def test_tokens_reported_after_a_streams_reader_has_left_are_charged(make_router):
    def talk(env, context):
        context.publish("Hello")
        eventually(context.is_stopping)
        context.add_usage(TokenUsage(output_tokens=500))

    meter = Meter("*", 500)
    router = make_router([Scripted(talk, "hi")], *meter.budgets)
    stream_until_the_first_event(router)

    eventually(lambda: meter.is_exact(router, "llm.chat"))


@pytest.mark.parametrize("unwinding", [0, 0.5])
def test_tokens_reported_while_an_async_stream_unwinds_are_charged(make_router, unwinding):
    ended, meter = threading.Event(), Meter("*", 500)

    @aio.agent("llm.chat")
    async def talk(env, context):
        try:
            await context.publish("Hello")
            await asyncio.sleep(PATIENCE)
        finally:
            await asyncio.sleep(unwinding)
            context.add_usage(TokenUsage(output_tokens=500))
            ended.set()

    router = make_router([talk, Scripted("hi", intents=["ping"])], *meter.budgets)
    stream_until_the_first_event(router)
    assert ended.wait(PATIENCE)

    eventually(lambda: meter.is_exact(router, "ping"), patience=3)


def test_tokens_spent_at_a_peer_or_by_a_hook_count(make_router):
    peer = make_router([emits("llm.chat"), Scripted(spends(40))])

    class Translator:
        @hookimpl(wrapper=True)
        def intentrouter_route(self):
            yield
            return AgentResponse.success("Hallo", usage=TokenUsage(output_tokens=2))

    def forward(env, context):
        return context.adopt(peer.route(context.forward()))

    meter, proxy = Meter("*", 42), Scripted(forward, name="planner", intents=["planner"])
    router = make_router([proxy], Translator(), *meter.budgets)

    assert router.send("planner").total_usage.total_tokens == 42
    assert meter.is_exact(router, "planner")


def test_tokens_are_charged_to_the_allowance_that_admitted_the_request(make_router):
    budget = TokenBudget("*", "5/day", per=lambda env: env.payload.get("user"))
    router = make_router([Scripted(spends(5, lambda env, _: env.payload.clear()))], budget)

    assert router.send("llm.chat", {"user": "a"}).ok
    assert code(router.send("llm.chat", {"user": "a"})) == "BUDGET_EXCEEDED"


def test_a_budget_stops_a_loop_of_follow_ups(make_router):
    @agent("plan")
    def planner(env, context):
        while True:
            context.emit_intent("llm.chat").unwrap()

    router = make_router([planner, Scripted(spends(30))], TokenBudget("*", "100/day"))
    response = router.send("plan")

    assert response.error.cause.code == "BUDGET_EXCEEDED"
    assert response.total_usage.total_tokens == 120


@pytest.mark.parametrize("hook", ["before_admit", "after_admit", "admit_attempt"])
def test_restored_work_is_not_charged(make_router, hook):
    recorded = make_router([emits("llm.chat", "step"), Scripted(spends(500))]).send("step")

    def restore(self, envelope, request):
        if envelope.intent == "step":
            request.restore(recorded)

    def restore_attempt(self, envelope, attempt):
        if envelope.intent == "step":
            attempt.restore(recorded.attempts[0])

    method = hookimpl(restore_attempt if hook == "admit_attempt" else restore)
    restorer = type("Restorer", (), {f"intentrouter_{hook}": method})()
    limits = [TokenBudget("*", "1/day")]
    if hook != "admit_attempt":  # by then the request has been counted
        limits.append(RateLimit("step", "1/day"))
    router = make_router([emits("step"), emits("llm.chat", "step")], restorer, *limits)

    assert [router.send("planner").total_usage.total_tokens for _ in range(3)] == [500] * 3


def test_each_user_of_each_tenant_has_an_allowance(make_router, storage):
    router = make_router([Scripted("hi")], RateLimit("*", "1/day", per="user", storage=storage))
    users = [("acme", "1"), ("acme", "2"), ("globex", "1"), ("acme", None), (None, "1")]
    contexts = [IntentContext(tenant_id=tenant, user_id=user) for tenant, user in users]
    outcomes = [code(router.send("llm.chat", context=each)) for each in contexts * 2]

    assert outcomes == ["ok"] * 5 + ["RATE_LIMITED"] * 5
