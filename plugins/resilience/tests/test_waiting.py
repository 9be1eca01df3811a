"""`RateLimit(wait=...)`."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from resilience_rigs import PATIENCE, Scripted, at_once, send, spends

from intentrouter import ErrorInfo, hookimpl
from intentrouter_resilience import RateLimit, TokenBudget

DAY = 86400


def test_a_burst_waits_and_is_spread_over_the_windows(make_router, storage):
    provider = Scripted("hi")
    limits = [
        RateLimit("*", "4/second", wait=PATIENCE, storage=storage),
        RateLimit("llm.*", "13/hour", wait=PATIENCE, storage=storage),
    ]
    router = make_router([provider], *limits)

    assert at_once(lambda: send(router), 12) == ["ok"] * 12
    assert max(provider.calls) - min(provider.calls) > 1.5
    assert [send(router), send(router)] == ["ok", "RATE_LIMITED"]  # each was counted once


@pytest.mark.parametrize(("wait", "options"), [(3000, {}), (DAY, {"deadline": 3000})])
def test_a_wait_that_cannot_end_in_time_is_not_begun(make_router, wait, options):
    router = make_router([Scripted("hi")], RateLimit("*", "1/hour", wait=wait))

    assert [send(router, **options) for _ in range(2)] == ["ok", "RATE_LIMITED"]


def test_a_request_that_keeps_losing_its_place_waits_no_longer_than_wait(make_router, clock):
    router = make_router([Scripted("hi")], RateLimit("*", "1/second", wait=1.5))

    assert [send(router), send(router)] == ["ok", "RATE_LIMITED"]  # the window never moves


def test_no_request_waits_while_another_limit_refuses_it(make_router):
    limits = [RateLimit("*", "1/hour", wait=DAY), TokenBudget("*", "1/day")]
    router = make_router([Scripted(spends(1))], *limits)

    assert [send(router), send(router)] == ["ok", "BUDGET_EXCEEDED"]


class Watcher:
    def __init__(self):
        self.requests, self.errors = queue.Queue(), queue.Queue()

    @hookimpl
    def intentrouter_after_admit(self, request):
        if request.envelope.intent == "llm.chat":
            self.requests.put(request)

    @hookimpl
    def intentrouter_routed(self, envelope, response):
        if envelope.intent == "llm.chat" and response.error:
            self.errors.put(response.error.code)


@pytest.mark.parametrize(("end", "outcome"), [("close", "RATE_LIMITED"), ("abort", "STOPPED")])
def test_a_wait_ends_on_close_or_an_abort(make_router, end, outcome):
    provider, watcher = Scripted("hi"), Watcher()
    router = make_router([provider], RateLimit("*", "1/hour", wait=DAY))
    send(router)
    router.add_plugin(watcher)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(send, router)
        request = watcher.requests.get(timeout=PATIENCE)
        with pytest.raises(TimeoutError):
            pending.result(0.2)
        router.close() if end == "close" else request.abort(ErrorInfo("STOPPED", "Stop."))

        assert pending.result(PATIENCE) == outcome
    assert len(provider.calls) == 1


def test_a_wait_ends_when_its_emitter_has_lost_a_race(make_router):
    provider, watcher = Scripted("hi", effects="none"), Watcher()
    planner = {"intents": ["plan"], "effects": "none"}
    asker = Scripted(lambda _, context: context.emit_intent("llm.chat"), name="a", **planner)
    rival = Scripted(lambda *_: bool(watcher.requests.get()), name="b", **planner)
    router = make_router([provider, asker, rival], RateLimit("llm.*", "1/hour", wait=DAY))
    send(router)
    router.add_plugin(watcher)

    assert send(router, intent="plan", strategy="parallel") == "ok"
    assert watcher.errors.get(timeout=PATIENCE) == "RATE_LIMITED"
    assert len(provider.calls) == 1
