import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, permutations

import pytest
from resilience_rigs import DOWN, LOST, PATIENCE, Scripted, code, codes, hang, throttled

from intentrouter import ErrorInfo, agent, hookimpl
from intentrouter_resilience import CircuitBreaker, RateLimit, Retry

UNSENT = ErrorInfo("AGENT_TIMEOUT", "No connection.", details={"may_have_run": False})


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


@pytest.mark.parametrize(("timeouts", "tries"), [(False, 1), (True, 3)])
def test_a_timeout_is_retried_only_when_asked(make_router, timeouts, tries):
    router = make_router([Scripted(hang, timeout=0.02)], Retry("*", delay=0, timeouts=timeouts))

    assert codes(router.send("llm.chat")) == ["AGENT_TIMEOUT"] * tries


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
    agents = [Scripted(DOWN), Scripted(lambda *_: failed.event.wait(PATIENCE), name="rival")]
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


@pytest.mark.parametrize(("throttle", "calls"), [(True, 1003), (False, 3000)])
def test_in_an_outage_the_throttle_keeps_calls_near_one_a_request(make_router, throttle, calls):
    provider = Scripted(DOWN)
    router = make_router([provider], Retry("*", delay=0, throttle=throttle))
    for _ in range(1000):
        router.send("llm.chat")

    assert len(provider.calls) == calls


@pytest.mark.parametrize(("successes", "tries"), [(60, 1), (61, 2)])
def test_each_success_gives_back_a_tenth_of_a_token(make_router, successes, tries):
    provider, other = Scripted(DOWN), Scripted(DOWN, name="other", intents=["other"])
    router = make_router([provider, other], Retry("*", delay=0))
    for step in [DOWN] * 20 + ["hi"] * successes:
        provider.script = [step]
        router.send("llm.chat")
    provider.script = [DOWN]

    assert len(codes(router.send("llm.chat"))) == tries
    assert len(codes(router.send("other"))) == 3


def test_bad_input_and_tiny_timeouts_cost_no_tokens(make_router):
    provider = Scripted(ErrorInfo("VALIDATION_ERROR", "Bad."))
    router = make_router([provider], Retry("*", attempts=2, delay=0, timeouts=True))
    for _ in range(10):
        router.send("llm.chat")
    provider.script = [hang]
    for _ in range(10):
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
