"""What other plugins do to a request: retries, refusals, waits and restored answers."""

import threading

import pytest
from opentelemetry.trace import StatusCode

from intentrouter import AgentResponse, ErrorInfo, Router, TokenUsage, agent, hookimpl

HANG_GUARD = 30


@agent("ask", node_priority=2, effects="none")
def model(env):
    return AgentResponse.success(usage=TokenUsage(input_tokens=7))


@agent("chat", effects="none")
def chat(env, context):
    return context.emit_intent("ask").unwrap()


@agent("ask", node_priority=1, effects="none")
def down(env, context):
    context.add_usage(TokenUsage(input_tokens=1))
    raise ConnectionError


@pytest.mark.parametrize("strategy", ["fallback", "gather"])
def test_each_try_and_an_open_circuit_have_a_span_and_are_counted(sdk, strategy):
    class Policies:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0 if attempt.number < 3 else None

        @hookimpl(tryfirst=True)
        def intentrouter_admit_attempt(self, attempt):
            return ErrorInfo("CIRCUIT_OPEN", "Open") if attempt.number == 3 else None

    with Router([down, model], plugins=[sdk.plugin(), Policies()]) as router:
        router.send("ask", strategy=strategy)
    tries = [each.attributes for each in sdk.spans() if each.name == "invoke_agent down"]
    assert [(each.get("intentrouter.try"), each["error.type"]) for each in tries] == [
        (None, "INTERNAL_AGENT_ERROR"),
        (2, "INTERNAL_AGENT_ERROR"),
        (3, "CIRCUIT_OPEN"),
    ]
    assert sdk.values("agents.request.failure") == {
        ("INTERNAL_AGENT_ERROR", "down", "ask"): 2,
        ("CIRCUIT_OPEN", "down", "ask"): 1,
    }
    assert (sdk.values("agents.request.retry"), sdk.tokens()) == ({("down", "ask"): 2}, 9)


def test_a_timeout_shows_before_the_fallback_has_answered(sdk):
    release = threading.Event()
    stuck = agent("ask", name="stuck", timeout=0.05, node_priority=1, effects="none")(
        lambda env: release.wait(HANG_GUARD)
    )

    @agent("ask", effects="none")
    def spare(env):
        return [span.name for span in sdk.spans()], sdk.values("agents.request.failure")

    with Router([stuck, spare], plugins=[sdk.plugin()]) as router:
        seen = router.send("ask", strategy="fallback").payload
        release.set()
    assert seen == (["invoke_agent stuck"], {("AGENT_TIMEOUT", "stuck", "ask"): 1})


@pytest.mark.parametrize("as_follow_up", [False, True])
def test_an_abandoned_attempts_tokens_are_counted_once_however_late(sdk, as_follow_up):
    entered, release, reported = (threading.Event() for _ in range(3))

    @agent("ask" if as_follow_up else "chat", effects="none")
    def slow(env, context):
        context.add_usage(TokenUsage(input_tokens=10))
        entered.set()
        release.wait(HANG_GUARD)
        return AgentResponse.success(usage=TokenUsage(input_tokens=5))

    class Watcher:
        @hookimpl(trylast=True)
        def intentrouter_late_outcome(self, definition):
            if definition.name == "slow":
                reported.set()

    quick = agent("chat", name="quick", effects="none")(lambda env: entered.wait(HANG_GUARD))
    agents = [slow, quick, chat] if as_follow_up else [slow, quick]
    with Router(agents, plugins=[sdk.plugin(), Watcher()]) as router:
        router.send("chat", strategy="parallel")
        early = sdk.tokens()
        release.set()
        assert reported.wait(HANG_GUARD)
    assert (early, sdk.tokens()) == (10, 15)
    assert sdk.values("agents.request.success") == {("quick", "chat"): 1}


def test_a_request_that_waits_for_a_person_is_no_failure(sdk):
    class Asking:
        @hookimpl
        def intentrouter_admit(self, request, is_root):
            if not is_root:
                request.abort(ErrorInfo("REQUEST_WAITING", "Later"))

    with Router([chat, model], plugins=[sdk.plugin(), Asking()]) as router:
        router.send("chat")
    assert sdk.tree() == ["route chat", "  invoke_agent chat", "    route ask"]
    for span in sdk.spans():
        assert span.attributes["intentrouter.waiting"]
        assert span.status.status_code is StatusCode.UNSET
    assert sdk.values("agents.request.failure") == {}
    assert sdk.values("agents.request.waiting")["chat", "chat"] == 1


class RestoringRequests:
    recorded = None

    @hookimpl
    def intentrouter_before_admit(self, request):
        if self.recorded is not None and request.envelope.intent == "ask":
            request.restore(self.recorded)


class RestoringAttempts:
    recorded = None

    @hookimpl
    def intentrouter_admit_attempt(self, attempt):
        if self.recorded is not None and attempt.definition.name == "model":
            attempt.restore(self.recorded.attempts[0])


@pytest.mark.parametrize(
    ("store", "span"), [(RestoringRequests, "route ask"), (RestoringAttempts, "invoke_agent model")]
)
def test_restored_work_is_marked_and_not_counted_again(sdk, store, span):
    store = store()
    with Router([chat, model], plugins=[sdk.plugin(), store]) as router:
        store.recorded = router.send("ask")
        sdk.exporter.clear()
        assert router.send("chat").total_usage.input_tokens == 7
    assert sdk.values("agents.request.success") == {("model", "ask"): 1, ("chat", "chat"): 1}
    assert sdk.tokens() == 7
    assert sdk.span(span).attributes["intentrouter.restored"]
