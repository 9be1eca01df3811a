import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    RequestAborted,
    Router,
    RoutingStrategy,
    TokenUsage,
    agent,
    hookimpl,
)

STOP = ErrorInfo("STOP", "Stopped.")
PATIENCE = 20


class AbortsAt:
    def __init__(self, intent):
        self.intent = intent
        self.roots = []

    @hookimpl
    def intentrouter_admit(self, envelope, request):
        self.roots.append(request.root)
        if envelope.intent == self.intent:
            request.abort(STOP)


def recorder(intent, ran, **fields):
    return agent(intent, name=intent, effects="none", **fields)(
        lambda env: ran.append(intent) or intent
    )


@pytest.mark.parametrize("timeout", [None, PATIENCE])
@pytest.mark.parametrize("strategy", RoutingStrategy)
def test_an_abort_stops_an_emitter_that_ignores_failures_and_catches_exceptions(strategy, timeout):
    ran = []

    @agent("job", effects="none")
    def careless(env, context):
        for step in ("first", "ask", "pay"):
            with suppress(Exception):
                context.emit_intent(step, strategy=strategy, timeout=timeout)
        ran.append("the end")

    steps = [recorder(intent, ran) for intent in ("first", "ask", "pay")]
    with Router([careless, *steps], plugins=[AbortsAt("ask")]) as router:
        response = router.send("job", strategy=strategy, timeout=timeout)

    assert response.error is STOP
    assert ran == ["first"]
    assert [each.payload for each in response.walk() if each.ok] == ["first"]


@pytest.mark.parametrize("strategy", ["fallback", "broadcast"])
def test_no_further_candidate_starts(strategy):
    ran = []
    asker = agent("job", name="a", effects="none")(lambda env, context: context.emit_intent("ask"))

    router = Router([asker, recorder("job", ran)], plugins=[AbortsAt("ask")])
    response = router.send("job", strategy=strategy)

    assert (response.error, ran) == (STOP, [])


def test_the_root_answers_with_the_error_even_if_the_agent_swallows_the_abort():
    @agent("job", effects="once")
    def stubborn(env, context):
        for _ in range(2):
            with pytest.raises(RequestAborted) as raised:
                context.emit_intent("ask")
            assert raised.value.error is STOP
        return "fine"

    response = Router([stubborn], plugins=[AbortsAt("ask")]).send("job")

    assert (response.error.code, response.error.may_have_run) == ("STOP", True)
    assert response.attempts[0].payload == "fine"


@pytest.mark.parametrize("strategy", RoutingStrategy)
def test_another_thread_can_abort(strategy):
    plugin, begun, after = AbortsAt(None), threading.Event(), []

    @agent("work", effects="none")
    def worker(env, context):
        begun.set()
        while not context.is_stopping():
            begun.wait()

    @agent("job", effects="none")
    def boss(env, context):
        context.emit_intent("work", strategy=strategy, deadline=PATIENCE)
        after.append("went on")

    with Router([boss, worker], plugins=[plugin]) as router, ThreadPoolExecutor() as pool:
        future = pool.submit(router.send, "job", strategy=strategy)
        assert begun.wait(PATIENCE)
        plugin.roots[0].abort(STOP)

        assert future.result(PATIENCE).error is STOP
    assert after == []


def test_an_abort_does_not_wait_for_a_hung_worker():
    release = threading.Event()
    hung = agent("job", name="hung", effects="none")(lambda env: release.wait(PATIENCE))
    asker = agent("job", name="asker", effects="none")(
        lambda env, context: context.emit_intent("ask")
    )

    with Router([hung, asker], plugins=[AbortsAt("ask")]) as router:
        response = router.send("job", strategy="gather")
        release.set()

    assert [each.error for each in (response, *response.attempts)] == [STOP] * 3


def test_an_abort_passes_through_an_agents_own_threads_and_groups():
    @agent("job", effects="none")
    def boss(env, context):
        with ThreadPoolExecutor() as pool:
            error = pool.submit(context.emit_intent, "ask").exception()
        raise BaseExceptionGroup("steps", [BaseExceptionGroup("inner", [error]), ValueError()])

    assert Router([boss], plugins=[AbortsAt("ask")]).send("job").error is STOP


def test_an_abort_reaches_into_another_router_and_never_leaves_its_route():
    plugin, ran = AbortsAt(None), []

    @agent("inner", effects="none")
    def inner(env, context):
        plugin.roots[0].abort(STOP)
        context.emit_intent("pay")

    other = Router([inner, recorder("pay", ran)])
    outer = agent("job", name="outer", effects="none")(
        lambda env: ran.append(other.send("inner").error)
    )

    assert Router([outer], plugins=[plugin]).send("job").error is STOP
    assert ran == [STOP]


def test_the_first_error_stands_and_a_finished_request_is_left_alone():
    class Twice:
        @hookimpl
        def intentrouter_admit(self, request):
            request.abort(STOP)
            request.abort(ErrorInfo("OTHER", "Later."))

    plugin = AbortsAt(None)
    assert Router([recorder("job", [])], plugins=[Twice()]).send("job").error is STOP
    assert Router([recorder("job", [])], plugins=[plugin]).send("job").ok
    plugin.roots[0].abort(STOP)
    assert plugin.roots[0].aborted is None


@pytest.mark.parametrize(("hook_answers", "total"), [(False, 2), (True, 7)])
def test_an_abort_keeps_the_tokens_of_agents_and_hooks_and_counts_each_once(hook_answers, total):
    class Judge:
        @hookimpl(wrapper=True)
        def intentrouter_route(self):
            response = yield
            if hook_answers:
                return AgentResponse.success("Better.", usage=TokenUsage(output_tokens=5))
            return response

        @hookimpl
        def intentrouter_routed(self, request):
            request.abort(STOP)

    @agent("job", effects="none")
    def worker(env, context):
        context.add_usage(TokenUsage(output_tokens=2))

    with Router([worker], plugins=[Judge()]) as router:
        response = router.send("job")

    assert response.error is STOP
    assert response.total_usage.total_tokens == total


def test_an_on_cancel_callback_that_emits_does_not_cut_the_abort_short(caplog):
    told, plugin = [], AbortsAt("nothing")

    @agent("job", effects="none")
    def tidy(env, context):
        context.on_cancel(lambda: told.append("the other callback"))
        context.on_cancel(lambda: context.emit_intent("clean_up"))
        plugin.roots[0].abort(STOP)
        told.append("abort() returned")

    with Router([tidy], plugins=[plugin]) as router:
        assert router.send("job").error is STOP

    assert told == ["the other callback", "abort() returned"]
    assert "An on_cancel callback raised" in caplog.text


def test_an_abort_that_an_observer_of_states_raises_is_logged_and_never_leaves_route(caplog):
    class Raises:
        @hookimpl
        def intentrouter_state_changed(self):
            raise RequestAborted(STOP)

    router = Router([recorder("job", [])], plugins=[Raises()])

    assert router.send("job").ok
    router.close()
    assert "intentrouter_state_changed of plugin 'Raises' raised" in caplog.text
