"""What retries and breakers do about work that may have been done."""

import pytest
from resilience_rigs import DOWN, LOST, Scripted, code, codes, hang, proxy_of

from intentrouter import ErrorInfo
from intentrouter_resilience import CircuitBreaker, Retry

UNSURE = ErrorInfo("DOWN", "No receipt came.", retryable=True, may_have_run=True)


def tries(response):
    return len(response.attempts[0].retried) + 1


def charges_and(then):
    def step(env, context):
        context.emit_intent("charge").unwrap()
        return then(env, context) if callable(then) else then

    return step


def card():
    return Scripted("charged", name="card", intents=["charge"], effects="once")


@pytest.mark.parametrize(
    ("effects", "timeouts", "count"),
    [
        (None, False, 1),
        ("once", False, 1),
        ("once", True, 3),
        ("repeatable", False, 3),
        ("none", False, 3),
    ],
)
def test_a_timeout_is_retried_if_that_is_harmless_or_asked_for(
    make_router, effects, timeouts, count
):
    provider = Scripted(hang, timeout=0.2, effects=effects)
    router = make_router([provider], Retry("*", delay=0, timeouts=timeouts))

    assert codes(router.send("llm.chat")) == ["AGENT_TIMEOUT"] * count


def test_a_hung_agent_leaves_the_fallback_some_of_the_deadline(make_router):
    hung = Scripted(hang, timeout=2, effects="repeatable", node_priority=1)
    router = make_router([hung, Scripted("hi", name="backup")], Retry("*", delay=0))
    response = router.send("llm.chat", strategy="fallback", deadline=3.9)

    assert codes(response) == ["AGENT_TIMEOUT", "ok"]


@pytest.mark.parametrize("mishap", [hang, LOST, UNSURE])
def test_the_error_says_why_there_was_no_retry(make_router, mishap):
    error = make_router([Scripted(mishap, timeout=0.5)], Retry("*")).send("llm.chat").error

    assert (error.may_have_run, error.retryable) == (True, False)
    assert error.details["stopped_by"] == "primary"
    assert "no second try" in error.message


@pytest.mark.parametrize(("mishap", "attempts"), [(KeyError(), 3), (LOST, 1)])
def test_the_error_blames_no_effects_where_no_retry_was_due(make_router, mishap, attempts):
    error = make_router([Scripted(mishap)], Retry("*", attempts=attempts)).send("llm.chat").error

    assert error.may_have_run
    assert "stopped_by" not in error.details


@pytest.mark.parametrize(
    ("script", "settings", "count"),
    [
        ([OSError(), LOST], {"on": OSError}, 2),
        ([LOST, OSError()], {"timeouts": True}, 2),
        ([OSError(), DOWN], {"on": OSError}, 4),
    ],
)
def test_each_option_allows_only_its_own_mishap(make_router, script, settings, count):
    agents = [Scripted(*script, node_priority=1), Scripted("hi", name="backup")]
    router = make_router(agents, Retry("*", attempts=4, delay=0, **settings))
    response = router.send("llm.chat", strategy="fallback")

    assert (tries(response), agents[1].calls, response.error.may_have_run) == (count, [], True)


@pytest.mark.parametrize("at_a_peer", [False, True])
@pytest.mark.parametrize("failure", [DOWN, LOST, OSError()])
def test_no_option_repeats_a_once_follow_up(make_router, failure, at_a_peer):
    agents = [paid := card(), Scripted(charges_and(failure), effects="repeatable")]
    if at_a_peer:
        agents = [proxy_of(make_router(agents))]
    router = make_router(agents, Retry("*", delay=0, timeouts=True, on=OSError))

    assert router.send("llm.chat").error.may_have_run
    assert len(paid.calls) == 1


@pytest.mark.parametrize("step", [charges_and(DOWN), UNSURE])
def test_a_breaker_counts_a_failure_that_may_have_run(make_router, step):
    router = make_router([card(), Scripted(step)], CircuitBreaker("*", failures=2))

    assert [code(router.send("llm.chat")) for _ in range(3)] == ["DOWN", "DOWN", "CIRCUIT_OPEN"]


@pytest.mark.usefixtures("clock")
def test_the_throttle_counts_a_failure_that_may_have_run(make_router):
    shop = Scripted(*[charges_and(DOWN)] * 10, DOWN)
    router = make_router([card(), shop], Retry("*", delay=0))

    assert [tries(router.send("llm.chat")) for _ in range(11)] == [1] * 11


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "does not try it again after a timeout"), ({"on": OSError}, "may do its work twice")],
)
def test_undeclared_effects_are_reported_before_any_failure(make_router, caplog, settings, words):
    router = make_router([Scripted("hi")], Retry("*", **settings), Retry("llm.*", **settings))
    (problem,) = router.check()
    for _ in range(3):
        assert router.send("llm.chat").ok

    assert problem.kind == "undeclared_effects"
    assert f"Retry('llm.*') {words}" in problem.message
    assert caplog.messages == [problem.message]


@pytest.mark.parametrize(
    ("effects", "intent", "exempt"),
    [
        ("once", "llm.chat", []),
        ("none", "llm.chat", []),
        (None, "llm.chat", ["llm.chat"]),
        (None, "llm.*", ["llm.*"]),
    ],
)
def test_a_declared_or_exempt_agent_is_not_reported(make_router, caplog, effects, intent, exempt):
    retries = [Retry("*"), *(Retry(each, attempts=1) for each in exempt)]
    router = make_router([Scripted("hi", intents=[intent], effects=effects)], *retries)

    assert router.send("llm.chat").ok
    assert (router.check(), caplog.messages) == ([], [])
