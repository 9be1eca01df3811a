import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.trace import StatusCode

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    Router,
    TokenUsage,
    agent,
    hookimpl,
    wire,
)
from intentrouter_otel import Telemetry

HANG_GUARD = 30
TRACE, SPAN = "ab" * 16, "cd" * 8
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"


@agent("greet", effects="none")
def greeter(env):
    return AgentResponse.success("hi", usage=TokenUsage(input_tokens=7, output_tokens=3))


@agent("signup", effects="none")
def signup(env, context):
    return context.emit_intent("greet").unwrap()


def sent(intent, **metadata):
    return IntentEnvelope(intent=intent, payload={}, metadata=IntentMetadata(**metadata))


@pytest.mark.parametrize("routing", [{}, {"timeout": HANG_GUARD}, {"strategy": "gather"}])
def test_everything_nests_under_the_hosts_span_on_any_thread(sdk, routing):
    @agent("order", effects="none")
    def orders(env, context):
        with sdk.tracer.start_as_current_span("transaction"):
            return context.emit_intent("greet", **routing).unwrap()

    with (
        Router([orders, greeter], plugins=[sdk.plugin()]) as router,
        sdk.tracer.start_as_current_span("request"),
    ):
        assert router.send("order", **routing).payload == "hi"
        sdk.tracer.start_span("afterwards").end()
    assert sdk.tree() == [
        "request",
        "  route order",
        "    invoke_agent orders",
        "      transaction",
        "        route greet",
        "          invoke_agent greeter",
        "  afterwards",
    ]
    assert len({span.context.trace_id for span in sdk.spans()}) == 1


def test_a_span_has_our_ids_and_the_genai_attributes(sdk):
    with Router([signup, greeter], plugins=[sdk.plugin()]) as router:
        root = router.send("signup")
    follow_up = root.follow_ups[0].metadata
    assert dict(sdk.span("invoke_agent greeter").attributes) == {
        "intentrouter.capability": "greet",
        "intentrouter.intent": "greet",
        "intentrouter.request_id": follow_up.request_id,
        "intentrouter.trace_id": follow_up.trace_id,
        "intentrouter.correlation_id": root.metadata.request_id,
        "intentrouter.causation_id": root.metadata.request_id,
        "intentrouter.effects": "none",
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "greeter",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 0,
    }
    assert sdk.span("route signup").attributes["intentrouter.decision_path"] == ("signup",)


def test_a_follow_up_from_an_agents_own_thread_nests_under_it(sdk):
    @agent("order", effects="none")
    def orders(env, context):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(context.emit_intent, "greet").result()

    with Router([orders, greeter], plugins=[sdk.plugin()]) as router:
        router.send("order")
    assert sdk.tree() == [
        "route order",
        "  invoke_agent orders",
        "    route greet",
        "      invoke_agent greeter",
    ]


def test_one_envelope_routed_twice_at_once_gives_two_whole_traces(sdk):
    both = threading.Barrier(2, timeout=HANG_GUARD)

    @agent("order", effects="none")
    def orders(env, context):
        both.wait()
        return context.emit_intent("greet")

    envelope = IntentEnvelope.create("order", trace_id="same")
    with Router([orders, greeter], plugins=[sdk.plugin()]) as router, ThreadPoolExecutor(2) as pool:
        assert all(each.ok for each in pool.map(router.route, [envelope, envelope]))
    assert sdk.tree() == 2 * [
        "route order",
        "  invoke_agent orders",
        "    route greet",
        "      invoke_agent greeter",
    ]


def test_failures_are_marked_without_payload_or_exception_text(sdk):
    @agent("greet", node_priority=1, effects="none")
    def broken(env):
        raise ValueError(env.payload)

    with Router([broken, greeter], plugins=[sdk.plugin()], debug=True) as router:
        response = router.send("greet", "hunter2", fallback_agents=["nobody", "greeter"])
    assert "hunter2" in response.failures[0].error.message
    assert set(sdk.tree()) == {
        "route greet",
        "  invoke_agent broken !INTERNAL_AGENT_ERROR",
        "  invoke_agent _OTHER !ROUTING_ERROR",
        "  invoke_agent greeter",
    }
    assert sdk.span("invoke_agent broken").status.status_code is StatusCode.ERROR
    assert sdk.span("invoke_agent broken").attributes["exception.type"] == "ValueError"
    assert not any("hunter2" in span.to_json() for span in sdk.spans())


def test_a_timed_out_attempt_shows_while_its_thread_hangs(sdk):
    release = threading.Event()

    @agent("greet", node_priority=1, timeout=0.05, effects="none")
    def stuck(env):
        release.wait(HANG_GUARD)

    with Router([stuck, greeter], plugins=[sdk.plugin()]) as router:
        router.send("greet", strategy="fallback")
        tree, failures = sdk.tree(), sdk.values("agents.request.failure")
        release.set()
    assert tree == ["route greet", "  invoke_agent stuck !AGENT_TIMEOUT", "  invoke_agent greeter"]
    assert failures == {("AGENT_TIMEOUT", "stuck", "greet"): 1}


def test_an_abandoned_follow_up_shows_at_once_and_only_once(sdk):
    entered, release, returned = (threading.Event() for _ in range(3))

    @agent("query", effects="none")
    def stuck(env):
        entered.set()
        release.wait(HANG_GUARD)

    @agent("race", node_priority=1, effects="none")
    def slow(env, context):
        context.emit_intent("query")
        returned.set()

    @agent("race", effects="none")
    def quick(env):
        return entered.wait(HANG_GUARD)

    with Router([stuck, slow, quick], plugins=[sdk.plugin()]) as router:
        router.send("race", strategy="parallel")
        tree = sdk.tree()
        release.set()
        assert returned.wait(HANG_GUARD)
    assert sdk.tree() == tree
    tree.remove("  invoke_agent quick")
    assert tree == [
        "route race",
        "  invoke_agent slow !CANCELLED",
        "    route query !CANCELLED",
        "      invoke_agent stuck !CANCELLED",
    ]
    assert sdk.values("agents.request.failure") == {
        ("CANCELLED", "slow", "race"): 1,
        ("CANCELLED", "stuck", "query"): 1,
    }


def test_refused_routes_show(sdk):
    class Doorman:
        @hookimpl
        def intentrouter_admit(self, envelope):
            return ErrorInfo("UNAUTHORIZED", "No") if envelope.intent == "greet" else None

    with Router([signup, greeter], plugins=[sdk.plugin(), Doorman()]) as router:
        for intent in ("greet", "signup", "unheard.of"):
            router.send(intent)
    assert sdk.tree() == [
        "route greet !UNAUTHORIZED",
        "route signup !FOLLOW_UP_FAILED",
        "  invoke_agent signup !FOLLOW_UP_FAILED",
        "    route greet !UNAUTHORIZED",
        "route _OTHER !CAPABILITY_NOT_FOUND",
    ]


def test_a_route_shows_the_outcome_that_the_caller_got(sdk):
    class Censor:
        @hookimpl(wrapper=True, tryfirst=True)
        def intentrouter_route(self):
            yield
            return AgentResponse.failure(ErrorInfo("CENSORED", "No"))

    with Router([greeter], plugins=[sdk.plugin(), Censor()]) as router:
        router.send("greet")
    assert sdk.tree() == ["route greet !CENSORED", "  invoke_agent greeter"]


def test_an_exception_that_passes_through_ends_the_spans(sdk):
    @agent("greet", node_priority=200, effects="none")
    def impatient(env):
        raise KeyboardInterrupt

    with (
        Router([greeter, impatient], plugins=[sdk.plugin()]) as router,
        pytest.raises(KeyboardInterrupt),
    ):
        router.send("greet", strategy="broadcast")
    assert sdk.tree() == [
        "route greet !KeyboardInterrupt",
        "  invoke_agent greeter",
        "  invoke_agent impatient !KeyboardInterrupt",
    ]


def test_any_text_is_safe_as_an_id(sdk):
    with Router([greeter], plugins=[sdk.plugin()]) as router:
        router.route(sent("greet", request_id="a\ud800\n", trace_id="x" * 10_000))
    attributes = sdk.span("route greet").attributes
    assert attributes["intentrouter.request_id"] == r"a\ud800\n"
    assert attributes["intentrouter.trace_id"] == "x" * 200


@pytest.mark.parametrize("header", ["traceparent", "TraceParent"])
def test_a_root_continues_the_senders_trace_and_follow_ups_stay_under_their_emitter(sdk, header):
    with (
        Router([signup, greeter], plugins=[sdk.plugin()]) as router,
        sdk.tracer.start_as_current_span("poll") as poll,
    ):
        router.route(sent("signup", headers={header: TRACEPARENT}))
    assert sdk.tree(int(SPAN, 16)) == [
        "route signup",
        "  invoke_agent signup",
        "    route greet",
        "      invoke_agent greeter",
    ]
    root = sdk.span("route signup")
    assert root.context.trace_id == int(TRACE, 16)
    assert [link.context for link in root.links] == [poll.get_span_context()]


@pytest.mark.parametrize("traceparent", ["00-{trace:032x}-" + SPAN + "-01", "nonsense", ""])
def test_the_hosts_span_is_the_parent_when_the_header_names_no_other_trace(sdk, traceparent):
    with (
        Router([greeter], plugins=[sdk.plugin()]) as router,
        sdk.tracer.start_as_current_span("server") as server,
    ):
        header = traceparent.format(trace=server.get_span_context().trace_id)
        router.route(sent("greet", headers={"traceparent": header}))
    assert sdk.tree() == ["server", "  route greet", "    invoke_agent greeter"]


OTHER_PROCESS = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from intentrouter import Router, agent, wire

@agent("greet", name="proxy")
def remote(env):
    return "hi"

class Parents(SpanProcessor):
    def on_end(self, span):
        if span.name == "route greet":
            print(span.context.trace_id, span.parent.span_id)

router = Router([remote], config={"plugins": {"otel": {}}})
router.load_plugins(["otel"])
with router:
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(Parents())
    router.route(wire.load_envelope(sys.stdin.read())).unwrap()
"""


def test_a_trace_crosses_to_a_process_that_has_only_an_empty_table(sdk):
    @agent("greet", effects="none")
    def proxy(env, context):
        with ThreadPoolExecutor(1) as pool:
            message = wire.dump_envelope(pool.submit(context.forward).result())
        command = [sys.executable, "-c", OTHER_PROCESS]
        return subprocess.check_output(command, input=message, text=True, timeout=HANG_GUARD)

    with Router([proxy], plugins=[sdk.plugin()]) as router:
        printed = router.route(sent("greet", headers={"Traceparent": TRACEPARENT})).unwrap()
    attempt = sdk.span("invoke_agent proxy").context
    assert printed.split() == [str(int(TRACE, 16)), str(attempt.span_id)]


@pytest.mark.parametrize(
    ("declared", "effects", "may_have_run"),
    [(None, "once", True), ("once", "once", True), ("repeatable", "repeatable", None)],
)
def test_a_span_has_the_effects_and_says_if_work_may_stand(sdk, declared, effects, may_have_run):
    @agent("pay", effects=declared)
    def card(env):
        raise ConnectionError

    with Router([card], plugins=[sdk.plugin()]) as router:
        router.send("pay")

    assert sdk.span("invoke_agent card").attributes["intentrouter.effects"] == effects
    flags = [span.attributes.get("intentrouter.may_have_run") for span in sdk.spans()]
    assert flags == [may_have_run] * 2


@pytest.mark.parametrize(
    ("options", "ids"), [({}, (None, None)), ({"record_users": True}, ("ada@example.org", "s-1"))]
)
def test_user_and_session_are_on_spans_only_if_asked_for(sdk, options, ids):
    with Router([greeter], plugins=[Telemetry(sdk.tracers, sdk.meters, **options)]) as router:
        router.send("greet", context=IntentContext(user_id="ada@example.org", session_id="s-1"))

    found = [tuple(map(span.attributes.get, ["user.id", "session.id"])) for span in sdk.spans()]
    assert found == [ids] * 2
    assert list(sdk.values("agents.request.success")) == [("greeter", "greet")]


def test_an_undo_is_a_span_of_the_attempt_that_failed_and_names_its_step(sdk):
    @agent("book")
    def booker(env, context):
        context.call("hold", undo="release")
        return context.error("Declined.", code="DECLINED")

    desk = agent("hold", "release", name="desk")(lambda env: {})
    with Router([booker, desk], plugins=[sdk.plugin()]) as router:
        router.send("book")

    step, undo = sdk.span("route hold"), sdk.span("route release")
    assert undo.parent.span_id == sdk.span("invoke_agent booker").context.span_id
    assert undo.attributes["intentrouter.undoes.intent"] == "hold"
    assert (
        undo.attributes["intentrouter.undoes.request_id"]
        == step.attributes["intentrouter.request_id"]
    )
    assert "intentrouter.undoes.intent" not in step.attributes
