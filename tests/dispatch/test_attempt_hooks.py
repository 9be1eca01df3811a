import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    Router,
    RoutingOptions,
    RoutingStrategy,
    TokenUsage,
    agent,
    hookimpl,
    wire,
)

PATIENCE = 20
FLAKY = ErrorInfo("FLAKY", "Try again.", retryable=True)


class Watcher:
    def __init__(self):
        self.ended, self.late = [], []
        self.was_late = threading.Event()

    @hookimpl
    def intentrouter_attempted(self, attempt, response):
        self.ended.append((attempt, response))

    @hookimpl
    def intentrouter_late_outcome(self, attempt, response):
        self.late.append((attempt, response))
        self.was_late.set()


class Retrier:
    def __init__(self, delay=0, tries=3):
        self.delay, self.tries = delay, tries
        self.asked = threading.Event()

    @hookimpl
    def intentrouter_retry(self, attempt, request):
        self.request = request
        self.asked.set()
        return self.delay if attempt.number < self.tries else None


def flaky(failures, name="flaky"):
    seen = []

    @agent("job", name=name, effects="repeatable")
    def handler(env, context):
        seen.append(env)
        env.payload.setdefault("edits", []).append(name)
        context.add_usage(TokenUsage(input_tokens=1))
        return FLAKY if len(seen) <= failures else env.payload

    return handler


@pytest.mark.parametrize("timeout", [None, PATIENCE])
@pytest.mark.parametrize("strategy", RoutingStrategy)
def test_earlier_tries_are_in_the_entry_the_walk_and_on_the_wire(strategy, timeout):
    router = Router([flaky(2)], plugins=[Retrier()])

    response = router.send("job", strategy=strategy, timeout=timeout)

    assert response.payload == {"edits": ["flaky"]}
    (entry,) = response.attempts
    assert [each.error for each in entry.retried] == [FLAKY, FLAKY]
    assert [each.ok for each in response.walk()] == [False, False, True]
    assert response.total_usage.input_tokens == 3
    assert response.metadata.decision_path == ("flaky",)
    assert wire.to_dict(response)["version"] == "1.2"
    assert wire.load_response(wire.dump_response(response)) == response


def test_an_agent_is_retried_before_a_fallback_moves_on_and_each_try_costs_a_hop():
    agents = [flaky(9, "a"), flaky(0, "b")]

    response = Router(agents, plugins=[Retrier()]).send("job", strategy="fallback")
    limited = Router(agents, plugins=[Retrier()], max_hops=2).send("job", strategy="fallback")

    assert [each.metadata.agent for each in response.walk()] == ["a", "a", "a", "b"]
    assert limited.error.code == "HOP_LIMIT_EXCEEDED"
    assert [each.metadata.agent for each in limited.walk()] == [None, "a", "a"]


@pytest.mark.parametrize("strategy", ["direct", "gather"])
@pytest.mark.parametrize("end", ["close", "abort", "deadline"])
def test_the_wait_for_a_retry_ends_with_the_request(end, strategy):
    retrier = Retrier(delay=600)
    router = Router([flaky(1)], plugins=[retrier])

    with ThreadPoolExecutor() as pool:
        deadline = 0.3 if end == "deadline" else PATIENCE * 2
        future = pool.submit(router.send, "job", strategy=strategy, deadline=deadline)
        if end != "deadline":
            assert retrier.asked.wait(PATIENCE)
            router.close() if end == "close" else retrier.request.abort(FLAKY)

        assert not future.result(PATIENCE).ok


def test_a_won_race_ends_the_wait_for_a_retry():
    retrier = Retrier(delay=600)
    winner = agent("job", name="winner", effects="repeatable")(
        lambda env: retrier.asked.wait(PATIENCE)
    )

    response = Router([flaky(1), winner], plugins=[retrier]).send("job", strategy="parallel")

    assert [each.error for each in response.attempts] == [FLAKY, None]


def test_a_delay_that_is_no_number_is_logged_and_retries_nothing(caplog):
    response = Router([flaky(1)], plugins=[Retrier(delay="soon")]).send("job")

    assert (response.error, response.retried) == (FLAKY, ())
    assert "must be a number of seconds" in caplog.text


def test_a_timeout_is_seen_at_once_and_the_late_answer_with_all_its_tokens_later():
    watcher, spent, release = Watcher(), threading.Event(), threading.Event()

    @agent("job", timeout=0.3)
    def slow(env, context):
        context.add_usage(TokenUsage(input_tokens=5))
        spent.set()
        release.wait(PATIENCE)
        return AgentResponse.success("late", usage=TokenUsage(output_tokens=2))

    with Router([slow], plugins=[watcher]) as router:
        response = router.send("job")
        ((attempt, seen),) = watcher.ended
        assert (seen.error.code, attempt.abandoned, watcher.late) == ("AGENT_TIMEOUT", True, [])
        release.set()
        assert watcher.was_late.wait(PATIENCE)

    assert response.total_usage.total_tokens == 5
    assert [(each, late.payload, late.usage.total_tokens) for each, late in watcher.late] == [
        (attempt, "late", 7)
    ]


@pytest.mark.parametrize(
    ("own", "policy", "asked", "whose"),
    [
        (None, None, {}, None),
        (10, 20, {"timeout": 30}, "agent"),
        (20, 10, {"timeout": 30}, "route"),
        (20, 30, {"timeout": 10}, "caller"),
        (20, None, {"deadline": 10}, "caller"),
    ],
)
def test_an_attempt_knows_whose_timeout_applied(own, policy, asked, whose):
    watcher, worker = Watcher(), agent("job", name="a", timeout=own)(lambda env: 1)
    routes = {"job": RoutingOptions(timeout=policy)}

    Router([worker], plugins=[watcher], routes=routes).send("job", **asked)

    assert watcher.ended[0][0].timeout_from == whose


@pytest.mark.parametrize(
    ("react", "expected"),
    [
        (lambda below: below.unwrap(), True),
        (lambda below: below, True),
        (lambda below: ErrorInfo("MINE", "So I failed.", cause=below.error), True),
        (lambda below: ErrorInfo("MINE", "For a reason of my own."), False),
        (lambda below: "fine", False),
    ],
)
def test_an_attempt_knows_whether_a_follow_up_failed_it(react, expected):
    watcher = Watcher()
    top = agent("top", name="top")(lambda env, context: react(context.emit_intent("job")))

    Router([top, flaky(1)], plugins=[watcher]).send("top")

    assert [each.failed_by_follow_up for each, _ in watcher.ended] == [False, expected]


@pytest.mark.parametrize("strategy", ["fallback", "gather"])
def test_a_refused_attempt_takes_no_worker_and_the_others_go_on(strategy):
    class Refuses(Watcher):
        @hookimpl
        def intentrouter_admit_attempt(self, definition):
            return FLAKY if definition.name == "a" else None

    watcher = Refuses()
    with Router([flaky(0, "a"), flaky(0, "b")], plugins=[watcher], max_workers=1) as router:
        response = router.send("job", strategy=strategy, timeout=PATIENCE)

    assert [each.error for each in response.attempts] == [FLAKY, None]
    assert len({attempt.id for attempt, _ in watcher.ended}) == 2


def test_an_attempts_headers_reach_its_agent_and_its_peer_but_no_follow_up():
    class Keys:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt):
            if attempt.request.emitter is None:
                attempt.headers["Idempotency-Key"] = "step"

    def headers(env, context):
        return dict(env.metadata.headers), dict(context.forward().metadata.headers)

    @agent("top")
    def top(env, context):
        return headers(env, context), context.emit_intent("below").payload

    router = Router([top, agent("below")(headers)], plugins=[Keys()])
    response = router.send("top", headers={"idempotency_key": "whole"})

    step = {"Idempotency-Key": "step"}
    own, (below, forwarded) = response.payload
    assert own == (step, step)
    assert below == forwarded
    assert list(below) == ["Idempotency-Key"]
    assert below["Idempotency-Key"] not in ("step", "whole")


def test_attempts_are_reported_when_an_exception_leaves_the_request():
    watcher = Watcher()
    broken = agent("job", name="broken")(lambda env: {}["missing"])

    with pytest.raises(KeyError):
        Router([broken], plugins=[watcher], propagate=[KeyError]).send("job")

    assert [response.error.code for _, response in watcher.ended] == ["CANCELLED"]
    assert len(watcher.late) == 1


def test_tokens_outlive_an_exception():
    @agent("job")
    def spender(env, context):
        context.add_usage(TokenUsage(input_tokens=3))
        raise OSError

    assert Router([spender]).send("job").total_usage.total_tokens == 3


def test_retry_after_makes_an_error_retryable():
    def throttled(env, context):
        with pytest.raises(ValueError, match="Drop retryable=False"):
            context.error("Slow down.", retry_after=1, retryable=False)
        return context.error("Slow down.", retry_after=2, details={"by": "provider"})

    error = Router([agent("job")(throttled)]).send("job").error

    assert (error.retryable, error.details) == (True, {"by": "provider", "retry_after": 2})


@pytest.mark.parametrize("strategy", ["direct", "gather"])
@pytest.mark.parametrize("headers", [{"try": 1}, {"try": None}, {1: "try"}, "try"])
def test_an_attempts_headers_that_are_not_text_fail_it_before_it_runs(headers, strategy):
    class Careless:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt):
            attempt.headers = headers

    ran = []
    with Router(
        [agent("job", name="job")(lambda env: ran.append(env))], plugins=[Careless()]
    ) as router:
        error = router.send("job", strategy=strategy).error

    assert error.code == "PLUGIN_ERROR"
    assert "attempt.headers must be" in error.message
    assert ran == []


@pytest.mark.parametrize(("in_agent", "in_commit"), [(0, 0.6), (0.6, 0)])
def test_a_timeout_either_stops_a_commit_or_waits_for_it(make_router, in_agent, in_commit):
    committed, over = [], threading.Event()

    class Commit:
        @hookimpl(wrapper=True)
        def intentrouter_handle(self, attempt):
            response = yield
            if attempt.settle() is None:
                time.sleep(in_commit)
                committed.append(True)
            over.set()
            return response

    slow = agent("slow", name="slow", timeout=0.3)(lambda env: time.sleep(in_agent))
    response = make_router(slow, plugins=[Commit()]).send("slow")

    assert over.wait(30)
    assert response.ok == bool(committed) == bool(in_commit)
