import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from resilience_rigs import (
    DOWN,
    LOST,
    PATIENCE,
    Gate,
    Scripted,
    at_once,
    code,
    codes,
    eventually,
    hang,
    proxy_of,
    tenant,
    throttled,
)

from intentrouter import ErrorInfo, RoutingOptions, hookimpl, wire
from intentrouter_resilience import CircuitBreaker, Retry

pytestmark = pytest.mark.usefixtures("clock")

BAD_INPUT = ErrorInfo("VALIDATION_ERROR", "Bad.")
NO_WORKER = ErrorInfo("AGENT_TIMEOUT", "None is free in time.", details={"sent": False})


def state(router):
    return router.find_plugin(CircuitBreaker).states()["primary", "llm.chat"]


def send(router, name=None, **options):
    return code(router.send("llm.chat", context=tenant(name), **options))


def test_a_circuit_opens_lets_a_probe_through_and_closes(make_router, clock, caplog):
    caplog.set_level(logging.INFO, "intentrouter.resilience")
    primary = Scripted(DOWN, DOWN, "hi", DOWN, DOWN, DOWN, DOWN, "hi")
    router = make_router([primary], CircuitBreaker("llm.*", failures=3))

    assert [send(router) for _ in range(6)] == ["DOWN", "DOWN", "ok", "DOWN", "DOWN", "DOWN"]
    clock.now += 10
    refusal = router.send("llm.chat").error
    assert (refusal.code, refusal.retryable, refusal.final) == ("CIRCUIT_OPEN", True, False)
    assert (refusal.details, state(router)) == ({"retry_after": 20}, "open")
    clock.now += 20
    assert state(router) == "half_open"
    assert [send(router), send(router)] == ["DOWN", "CIRCUIT_OPEN"]
    clock.now += 30
    assert [send(router), state(router), send(router)] == ["ok", "closed", "ok"]
    lead = "The circuit of agent 'primary' for 'llm.chat' is "
    changes = ["open, after DOWN.", "half_open."] * 2 + ["closed."]
    assert caplog.messages == [lead + each for each in changes]


def test_an_open_circuit_takes_no_worker_and_the_fallback_goes_on(make_router):
    threads = []

    class Threads:
        @hookimpl
        def intentrouter_handle(self, definition):
            threads.append((definition.name, threading.get_ident()))

    agents = [Scripted(DOWN, node_priority=1, timeout=PATIENCE), Scripted("hi", name="backup")]
    router = make_router(agents, CircuitBreaker("*", failures=1), Threads())
    send(router)
    threads.clear()

    assert codes(router.send("llm.chat", strategy="fallback")) == ["CIRCUIT_OPEN", "ok"]
    assert threads == [("backup", threading.get_ident())]


def test_each_capability_has_its_own_circuit_whatever_the_intent(make_router):
    breaker = CircuitBreaker("*", failures=1)
    router = make_router([Scripted(DOWN, "hi", intents=["llm.*", "pay"])], breaker)

    outcomes = [code(router.send(each)) for each in ("llm.a", "llm.b", "pay")]
    assert outcomes == ["DOWN", "CIRCUIT_OPEN", "ok"]
    assert breaker.states() == {("primary", "llm.*"): "open", ("primary", "pay"): "closed"}


@pytest.mark.parametrize("order", list(permutations([("*", 1), ("llm.*", 3)])))
def test_the_most_specific_breaker_applies_in_any_order(make_router, order):
    breakers = [CircuitBreaker(each, failures=failures) for each, failures in order]
    router = make_router([Scripted(DOWN)], *breakers)

    assert [send(router) for _ in range(4)] == ["DOWN"] * 3 + ["CIRCUIT_OPEN"]


@pytest.mark.parametrize(
    ("failure", "definition", "route"),
    [
        (OSError(), {}, {}),
        (DOWN, {}, {}),
        (LOST, {}, {}),
        (hang, {"timeout": 0.01}, {}),
        (hang, {}, {"timeout": 0.01}),
        (NO_WORKER, {"timeout": PATIENCE}, {}),
    ],
)
def test_exceptions_hangs_and_retryable_errors_count(make_router, failure, definition, route):
    primary, routes = Scripted(failure, **definition), {"*": RoutingOptions(**route)}
    router = make_router([primary], CircuitBreaker("*", failures=2), routes=routes)

    assert [send(router) == "CIRCUIT_OPEN" for _ in range(3)] == [False, False, True]


def test_an_exception_counts_also_when_it_was_raised_at_a_peer(make_router):
    sent = wire.dump_response(make_router([Scripted(OSError())]).send("llm.chat"))
    router = make_router(
        [Scripted(wire.load_response(sent).error)], CircuitBreaker("*", failures=1)
    )
    send(router)

    assert wire.load_response(sent).error.details == {"raised": "OSError"}
    assert state(router) == "open"


def test_a_peers_own_timeout_counts_under_a_patient_caller(make_router):
    peer = make_router([Scripted(hang)], routes={"*": RoutingOptions(timeout=0.01)})
    router = make_router([proxy_of(peer)], CircuitBreaker("*", failures=1))

    assert (send(router, timeout=PATIENCE), state(router)) == ("AGENT_TIMEOUT", "open")


def raises_when_time_is_up(env, context):
    hang(env, context)
    return TimeoutError()


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (BAD_INPUT, {}),
        (ErrorInfo("UNAUTHORIZED", "No."), {}),
        (lambda env, context: context.error("No such order."), {}),
        (lambda env, context: context.error("Agent 007 raised a complaint."), {}),
        (ErrorInfo("AGENT_BUSY", "Full."), {}),
        (ErrorInfo("AGENT_NOT_READY", "Paused.", retryable=True), {}),
        (ErrorInfo("CANCELLED", "Gone."), {}),
        (ErrorInfo("RATE_LIMITED", "At a peer.", final=True, details={"retry_after": 9}), {}),
        (lambda env, context: context.emit_intent("below").unwrap(), {}),
        (lambda env, context: context.emit_intent("below"), {}),
        (hang, {"timeout": 0.01}),
        (NO_WORKER, {"timeout": PATIENCE}),
        (NO_WORKER, {"deadline": PATIENCE}),
        (raises_when_time_is_up, {"deadline": 0.01}),
        (hang, {"strategy": "parallel"}),
    ],
)
def test_what_says_nothing_of_the_agent_neither_counts_nor_resets(make_router, step, options):
    primary = Scripted(DOWN, node_priority=1)
    others = [Scripted("hi", name="rival"), Scripted(throttled(9), name="b", intents=["below"])]
    router = make_router([primary, *others], CircuitBreaker("llm.*", failures=2))
    send(router)
    primary.script = [step]
    for _ in range(3):
        send(router, **options)
    assert state(router) == "closed"

    primary.script = [DOWN]
    send(router)
    assert state(router) == "open"


@pytest.mark.parametrize(("asked", "open_for"), [(2, 2), (3600, 30), (10**400, 30)])
def test_retry_after_opens_it_for_that_long_up_to_reset_after(make_router, clock, asked, open_for):
    router = make_router([Scripted(throttled(asked), "hi")], CircuitBreaker("*"))
    send(router)
    clock.now += open_for - 0.5

    assert send(router) == "CIRCUIT_OPEN"
    clock.now += 0.5
    assert send(router) == "ok"


def test_of_32_threads_one_is_the_probe(make_router, clock):
    gate, outcomes = Gate(), []
    router = make_router([Scripted(DOWN, gate)], CircuitBreaker("*", failures=1))
    send(router)
    clock.now += 30

    def call():
        outcomes.append(send(router))
        if len(outcomes) == 31:
            gate.opened.set()

    at_once(call)
    assert outcomes == ["CIRCUIT_OPEN"] * 31 + ["ok"]


def test_a_probe_that_proves_nothing_or_never_ends_is_followed_by_another(make_router, clock):
    gate = Gate(DOWN)
    router = make_router([Scripted(DOWN, BAD_INPUT, gate, "hi")], CircuitBreaker("*", failures=1))
    send(router)
    clock.now += 30
    assert send(router) == "VALIDATION_ERROR"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send, router)
        assert gate.entered.wait(PATIENCE)
        assert send(router) == "CIRCUIT_OPEN"
        clock.now += 30
        assert send(router) == "ok"
        gate.opened.set()

    assert state(router) == "closed"


def test_a_probe_that_is_interrupted_is_followed_by_another(make_router, clock):
    primary = Scripted(DOWN, LookupError(), "hi")
    router = make_router([primary], CircuitBreaker("*", failures=1), propagate=[LookupError])
    send(router)
    clock.now += 30
    with pytest.raises(LookupError):
        send(router)

    assert send(router) == "ok"


@pytest.mark.parametrize(("late", "open_for"), [("hi", 5), (DOWN, 5), (throttled(8), 8)])
def test_an_earlier_call_that_ends_late_can_only_ask_for_more_time(make_router, late, open_for):
    gate = Gate(late)
    router = make_router([Scripted(gate, throttled(5))], CircuitBreaker("*"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send, router)
        assert gate.entered.wait(PATIENCE)
        send(router)
        gate.opened.set()

    assert router.send("llm.chat").error.details == {"retry_after": open_for}


@pytest.mark.parametrize("fault", [BAD_INPUT, KeyError(), throttled(86400), hang])
def test_one_tenant_shuts_another_out_for_reset_after_at_most(make_router, clock, fault):
    def provider(env, context):
        if env.context.tenant_id == "quiet":
            return "hi"
        return fault(env, context) if callable(fault) else fault

    router, refused = make_router([Scripted(provider)], CircuitBreaker("*", reset_after=3)), 0
    for _ in range(12):
        for _ in range(6):  # it is always first, so it takes every probe that it may
            send(router, "noisy", timeout=0.001 if fault is hang else None)
        refused += send(router, "quiet") != "ok"
        clock.now += 1

    assert refused == (0 if fault in (BAD_INPUT, hang) else 3)


def fails_for_noisy(fault):
    return lambda env, context: fault if env.context.tenant_id == "noisy" else "hi"


def test_a_tenant_that_fails_its_probes_does_not_prolong_an_outage(make_router, clock):
    primary = Scripted(DOWN, DOWN, fails_for_noisy(throttled(86400)))
    router, outcomes = make_router([primary], CircuitBreaker("*", failures=2)), []
    send(router, "a"), send(router, "b")
    for _ in range(3):
        clock.now += 30
        outcomes.append([send(router, "noisy"), send(router, "quiet")])

    assert outcomes == [["THROTTLED", "CIRCUIT_OPEN"], ["CIRCUIT_OPEN", "ok"], ["THROTTLED", "ok"]]


def test_a_tenant_that_wastes_probes_leaves_the_next_to_another(make_router, clock):
    gate = Gate(BAD_INPUT)
    router = make_router([Scripted(DOWN, BAD_INPUT, gate, "hi")], CircuitBreaker("*", failures=1))
    send(router)
    clock.now += 30
    send(router, "noisy")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send, router, "noisy")
        assert gate.entered.wait(PATIENCE)
        during = send(router, "quiet")
        gate.opened.set()

    assert [during, send(router, "noisy"), send(router, "quiet")] == ["CIRCUIT_OPEN"] * 2 + ["ok"]
    assert send(router, "noisy") == "ok"


@pytest.mark.parametrize("openers", ["aa", "ab", [None, None]])
@pytest.mark.parametrize("callers", ["aaa", "aabcdabcd", "bab", ["a", None, "a"]])
def test_a_dead_agent_gets_one_probe_a_period_among_tenants(make_router, clock, openers, callers):
    router = make_router([Scripted(DOWN)], CircuitBreaker("*", failures=2))
    for name in openers:
        send(router, name)
    for _ in range(4):
        clock.now += 30
        assert [send(router, name) for name in callers].count("DOWN") == 1
        assert state(router) == "open"


def test_a_probe_is_kept_for_another_tenant_for_one_period_only(make_router, clock):
    router = make_router([Scripted(DOWN, "hi")], CircuitBreaker("*", failures=1))
    send(router, "a"), send(router, "b")
    clock.now += 30

    assert router.send("llm.chat", context=tenant("a")).error.details == {"retry_after": 30}
    clock.now += 30
    assert send(router, "a") == "ok"


def test_who_opened_it_last_opens_it_again_only_for_itself(make_router, clock, caplog):
    caplog.set_level(logging.INFO, "intentrouter.resilience")
    primary = Scripted(fails_for_noisy(DOWN))
    router = make_router([primary], CircuitBreaker("*", failures=2))
    send(router, "noisy"), send(router, "noisy")
    clock.now += 30
    send(router, "quiet")
    caplog.clear()

    assert [send(router, "noisy") for _ in range(3)] == ["DOWN", "DOWN", "CIRCUIT_OPEN"]
    assert send(router, "quiet") == "ok"
    clock.now += 30
    assert [send(router, "noisy") for _ in range(2)] == ["DOWN", "CIRCUIT_OPEN"]
    clock.now += 30
    primary.script = ["hi"]
    assert [send(router, "noisy") for _ in range(2)] == ["ok", "ok"]
    changes = [each.partition(" is ")[2] for each in caplog.messages]
    assert changes == ["open for tenant 'noisy', after DOWN.", "closed for tenant 'noisy'."]


@pytest.mark.parametrize("order", [1, -1])
def test_a_restored_attempt_meets_no_circuit_and_is_not_retried(make_router, order):
    (recorded,) = make_router([Scripted(DOWN)]).send("llm.chat").attempts

    class Restorer:
        @hookimpl
        def intentrouter_admit_attempt(self, envelope, attempt):
            if envelope.payload == "again":
                attempt.restore(recorded)

    plugins = [Restorer(), Retry("*", delay=0), CircuitBreaker("*", failures=1)]
    router = make_router([Scripted(DOWN)], *plugins[::order])
    outcomes = [codes(router.send("llm.chat", each)) for each in ("again", "new", "again")]

    assert outcomes == [["DOWN"], ["DOWN", "CIRCUIT_OPEN"], ["DOWN"]]


def test_an_unregistered_agent_is_forgotten_and_a_closed_router_is_not(make_router):
    breaker = CircuitBreaker("*", failures=1)
    router = make_router([Scripted(DOWN)], breaker)
    send(router)
    router.unregister("primary")
    eventually(lambda: not breaker.states())
    router.register(Scripted(DOWN))

    assert send(router) == "DOWN"
    router.close()
    assert breaker.states() == {("primary", "llm.chat"): "open"}


@pytest.mark.parametrize(
    ("script", "settings", "calls"),
    [
        (["hi", DOWN], {}, 20),
        (["hi", BAD_INPUT, DOWN], {}, 30),
        ([DOWN] * 4 + ["hi"], {}, 12),
        (["hi", DOWN], {"failures": 30}, 60),
        ([DOWN], {"failures": 30}, 30),
        (["hi", DOWN] * 9 + ["hi"] * 2, {}, 100),  # nine in any twenty
    ],
)
def test_a_circuit_opens_when_half_of_its_last_calls_failed(make_router, script, settings, calls):
    primary = Scripted(*script * 100)
    router = make_router([primary], CircuitBreaker("*", **settings))
    for _ in range(100):
        send(router)

    assert len(primary.calls) == calls


def test_a_circuit_that_closes_forgets_the_failures_that_opened_it(make_router, clock):
    router = make_router([Scripted(*["hi", DOWN] * 30)], CircuitBreaker("*"))
    for _ in range(20):
        send(router)
    assert state(router) == "open"
    clock.now += 30

    assert [send(router) for _ in range(21)] == ["ok", "DOWN"] * 10 + ["CIRCUIT_OPEN"]


def test_the_failures_of_a_tenant_that_is_shut_out_count_against_no_other(make_router, clock):
    primary = Scripted(fails_for_noisy(DOWN))
    router = make_router([primary], CircuitBreaker("*"))
    for _ in range(2):
        for _ in range(11):
            last = send(router, "quiet"), send(router, "noisy")
        clock.now += 30
    primary.script = [DOWN, DOWN, "hi"]

    assert last == ("ok", "CIRCUIT_OPEN")
    assert [send(router, "quiet") for _ in range(3)] == ["DOWN", "DOWN", "ok"]
