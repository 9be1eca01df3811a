import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, permutations

import pytest
from resilience_rigs import DOWN, LOST, PATIENCE, Scripted, at_once, code, codes, hang, throttled

from intentrouter import ErrorInfo, agent, aio, hookimpl
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry

UNSENT = ErrorInfo("AGENT_TIMEOUT", "No connection.", details={"sent": False})


def group(*exceptions):
    return ExceptionGroup("tasks", exceptions)


def test_an_agent_is_tried_again_before_the_fallback_moves_on(make_router):
    agents = [Scripted(DOWN, node_priority=1), Scripted(DOWN, "hi", name="backup")]
    response = make_router(agents, Retry("llm.*", delay=0)).send("llm.chat", strategy="fallback")

    assert response.payload == "hi"
    assert codes(response) == ["DOWN", "DOWN", "DOWN", "DOWN", "ok"]
    assert [len(each.retried) for each in response.attempts] == [2, 1]


@pytest.mark.parametrize(
    ("failure", "settings", "calls"),
    [
        (DOWN, {"attempts": 4}, 4),
        (DOWN, {"attempts": 1}, 1),
        (ErrorInfo("DECLINED", "No."), {}, 1),
        (ErrorInfo("DOWN", "For good.", retryable=True, final=True), {}, 1),
        (ErrorInfo("RATE_LIMITED", "A provider's 429.", retryable=True), {}, 3),
        (ErrorInfo("CIRCUIT_OPEN", "At a peer.", retryable=True), {}, 1),
        (ConnectionResetError(), {}, 1),
        (ConnectionResetError(), {"on": [ConnectionError]}, 3),
        (ConnectionResetError(), {"on": ConnectionError}, 3),
        (KeyError(), {"on": [ConnectionError]}, 1),
        (group(OSError(), group(KeyError())), {"on": [OSError, KeyError]}, 3),
        (group(OSError(), group(KeyError())), {"on": [OSError]}, 1),
        (group(KeyError()), {"on": [ExceptionGroup]}, 3),
        (group(OSError()), {}, 1),
        (LOST, {}, 1),
        (LOST, {"timeouts": True}, 3),
        (UNSENT, {}, 3),
        (throttled(3600), {}, 1),
        (throttled(10**400), {}, 1),
        *[(throttled(junk), {}, 3) for junk in ("soon", None, -1, float("nan"), True)],
    ],
)
def test_only_what_is_safe_and_worth_it_is_retried(make_router, failure, settings, calls):
    primary = Scripted(failure)
    make_router([primary], Retry("*", delay=0, **settings)).send("llm.chat")

    assert len(primary.calls) == calls


def test_the_waits_double_up_to_max_delay_and_are_drawn_at_random(make_router, monkeypatch):
    ranges = []
    monkeypatch.setattr("intentrouter_resilience._retry._jitter", lambda *x: ranges.append(x) or 0)
    retry = Retry("*", attempts=1200, delay=1, max_delay=5, throttle=False)
    make_router([Scripted(DOWN)], retry, max_hops=2000).send("llm.chat")

    assert ranges == [(0.5, 1), (1, 2), (2, 4)] + [(2.5, 5)] * 1196


def test_the_router_waits_out_the_backoff(make_router):
    primary = Scripted(DOWN)
    make_router([primary], Retry("*", delay=0.04)).send("llm.chat")
    first, second, third = primary.calls

    assert second - first >= 0.02
    assert third - second >= 0.04


def test_retry_after_is_waited_out_also_under_a_breaker(make_router):
    primary = Scripted(throttled(0.1), throttled(0.1), "hi")
    router = make_router([primary], Retry("*", delay=0), CircuitBreaker("*"))

    assert codes(router.send("llm.chat")) == ["THROTTLED", "THROTTLED", "ok"]
    assert all(later - earlier >= 0.1 for earlier, later in pairwise(primary.calls))


@pytest.mark.parametrize(("failure", "delay"), [(throttled(500), 0), (DOWN, 900)])
def test_a_wait_past_the_deadline_is_not_begun_so_the_fallback_has_time(
    make_router, failure, delay
):
    agents = [Scripted(failure, node_priority=1), Scripted("hi", name="backup")]
    router = make_router(agents, Retry("*", delay=delay, max_delay=900))
    response = router.send("llm.chat", strategy="fallback", deadline=PATIENCE)

    assert codes(response) == [failure.code, "ok"]


class Failed:
    def __init__(self):
        self.event = threading.Event()

    @hookimpl(tryfirst=True)
    def intentrouter_retry(self, request):
        self.request = request
        self.event.set()


@pytest.mark.parametrize(("end", "outcome"), [("close", "DOWN"), ("abort", "STOPPED")])
def test_a_backoff_ends_at_once_on_close_or_an_abort(make_router, end, outcome):
    primary, failed = Scripted(DOWN), Failed()
    router = make_router([primary], Retry("*", delay=900, max_delay=900), failed)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(router.send, "llm.chat")
        assert failed.event.wait(PATIENCE)
        router.close() if end == "close" else failed.request.abort(ErrorInfo("STOPPED", "Stop."))

        assert code(pending.result(PATIENCE)) == outcome
    assert len(primary.calls) == 1


def test_a_backoff_ends_at_once_when_the_race_is_won(make_router):
    failed = Failed()
    rival = Scripted(lambda *_: failed.event.wait(PATIENCE), name="rival", effects="none")
    agents = [Scripted(DOWN, effects="none"), rival]
    router = make_router(agents, Retry("*", delay=900, max_delay=900), failed)

    assert codes(router.send("llm.chat", strategy="parallel")) == ["DOWN", "ok"]


@pytest.mark.parametrize(
    "pass_up",
    [lambda below: below.unwrap(), lambda below: below, lambda below: below.error],
    ids=["unwrap", "response", "error"],
)
def test_three_nested_levels_make_three_calls(make_router, pass_up):
    def level(name, below):
        return agent(name, name=name)(lambda env, context: pass_up(context.emit_intent(below)))

    provider = Scripted(DOWN)
    agents = [level("top", "middle"), level("middle", "llm.chat"), provider]
    retry = Retry("*", delay=0, on=[Exception], throttle=False)

    assert not make_router(agents, retry).send("top").ok
    assert len(provider.calls) == 3


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(
    ("settings", "calls"), [({}, 1008), ({"attempts": 10}, 1009), ({"throttle": False}, 3000)]
)
def test_in_an_outage_the_throttle_keeps_calls_near_one_a_request(make_router, settings, calls):
    provider = Scripted(DOWN)
    router = make_router([provider], Retry("*", delay=0, **settings))
    for _ in range(1000):
        router.send("llm.chat")

    assert len(provider.calls) == calls


@pytest.mark.parametrize("attempts", [3, 10, 50])
@pytest.mark.parametrize("threads", [10, 200])
def test_an_outage_under_many_threads_is_no_storm(make_router, attempts, threads):
    provider = Scripted(lambda *_: time.sleep(0.002) or DOWN)
    router = make_router([provider], Retry("*", attempts=attempts, delay=0))
    at_once(lambda: [router.send("llm.chat") for _ in range(1000 // threads)], threads)

    assert 1000 < len(provider.calls) < 1100


def test_a_lone_request_gets_all_its_attempts_and_so_does_one_after_a_quiet(make_router, clock):
    router, tries = make_router([Scripted(DOWN)], Retry("*", attempts=40, delay=0)), []
    for quiet in (0, 9, 9, 11):
        clock.now += quiet
        tries.append(len(codes(router.send("llm.chat"))))

    assert tries == [40, 1, 1, 40]


def test_the_time_in_a_slow_failure_is_no_quiet(make_router, monkeypatch):
    monkeypatch.setattr("intentrouter_resilience._throttle._QUIET", 0.3)
    provider = Scripted(*[DOWN] * 20, lambda *_: time.sleep(0.4) or DOWN)
    router = make_router([provider], Retry("*", attempts=20, delay=0))

    assert [len(codes(router.send("llm.chat"))) for _ in range(2)] == [20, 1]


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("at_random", [False, True])
def test_an_agent_that_fails_one_call_in_five_is_always_retried(make_router, at_random):
    script = [DOWN, "hi", "hi", "hi", "hi"] * 600
    if at_random:
        random.Random(0).shuffle(script)
    router = make_router([Scripted(*script)], Retry("*", delay=0))
    outcomes = {tuple(codes(router.send("llm.chat"))) for _ in range(2000)}

    assert ("DOWN", "ok") in outcomes
    assert not outcomes & {("DOWN",), ("DOWN", "DOWN")}


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(("successes", "tries"), [(20, 1), (21, 3)])
def test_successes_bring_an_agents_retries_back(make_router, successes, tries):
    provider, other = Scripted(DOWN), Scripted(DOWN, name="other", intents=["other"])
    router = make_router([provider, other], Retry("*", delay=0))
    for step in [DOWN] * 20 + ["hi"] * successes:
        provider.script = [step]
        router.send("llm.chat")
    provider.script = [DOWN]

    assert len(codes(router.send("llm.chat"))) == tries
    assert len(codes(router.send("other"))) == 3


def test_a_listed_exception_is_retried_out_of_a_task_group(make_router):
    faults = [ConnectionResetError()]

    async def fetch():
        if faults:
            raise faults.pop()

    @aio.agent("page.load")
    async def load(env):
        async with asyncio.TaskGroup() as group:
            group.create_task(fetch())

    router = make_router([load], Retry("*", delay=0, on=[ConnectionError]))

    assert codes(router.send("page.load")) == ["INTERNAL_AGENT_ERROR", "ok"]


def test_bad_input_and_tiny_timeouts_cost_no_points(make_router):
    provider = Scripted(ErrorInfo("VALIDATION_ERROR", "Bad."))
    router = make_router([provider], Retry("*", attempts=2, delay=0, timeouts=True))
    for _ in range(20):
        router.send("llm.chat")
    provider.script = [hang]
    for _ in range(20):
        router.send("llm.chat", timeout=0.001)
    provider.script = [DOWN]

    assert codes(router.send("llm.chat")) == ["DOWN", "DOWN"]


def test_a_refusal_by_a_breaker_or_a_limit_is_not_retried(make_router):
    breaker, limit = CircuitBreaker("*", failures=2, reset_after=900), RateLimit("*", "1/hour")
    router = make_router([Scripted(DOWN)], Retry("*", attempts=9, delay=0), breaker, limit)

    assert codes(router.send("llm.chat")) == ["DOWN", "DOWN", "CIRCUIT_OPEN"]
    assert codes(router.send("llm.chat")) == ["RATE_LIMITED"]


@pytest.mark.parametrize("order", list(permutations([("*", 4), ("llm.*", 2), ("llm.chat", 1)])))
def test_the_most_specific_retry_applies_in_any_order(make_router, order):
    retries = [Retry(each, attempts=tries, delay=0, throttle=False) for each, tries in order]
    router = make_router([Scripted(DOWN, intents=["*"])], *retries)

    assert [len(codes(router.send(each))) for each in ("llm.chat", "llm.embed", "pay")] == [1, 2, 4]
