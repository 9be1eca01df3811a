import subprocess
import sys
from contextlib import closing

import pytest

from intentrouter import AgentResponse, PluginError, Router, TokenUsage, agent
from intentrouter_otel import Telemetry


@agent("ask", node_priority=1, effects="none")
def flaky(env, context):
    return context.error("Down", code=env.payload.get("code", "DOWN"))


@agent("ask")
def model(env):
    return AgentResponse.success(usage=TokenUsage(input_tokens=7, output_tokens=3))


def test_each_attempt_is_counted_and_timed_once(sdk):
    @agent("chat")
    def chat(env, context):
        return context.emit_intent("ask", strategy="fallback")

    with Router([chat, flaky, model], plugins=[sdk.plugin()]) as router:
        responses = [router.send("chat") for _ in range(2)]
    assert sdk.values("agents.request.success") == {("chat", "chat"): 2, ("model", "ask"): 2}
    assert sdk.values("agents.request.failure") == {("DOWN", "flaky", "ask"): 2}
    durations = sdk.points("agents.request.duration")
    assert sum(point.count for point in durations.values()) == 6
    spent = sum(response.metadata.duration for response in responses)
    assert durations["chat", "chat"].sum == pytest.approx(spent)
    tokens = {key: point.sum for key, point in sdk.points("gen_ai.client.token.usage").items()}
    assert tokens == {
        ("model", "invoke_agent", "_OTHER", "input", "ask"): 14,
        ("model", "invoke_agent", "_OTHER", "output", "ask"): 6,
    }


def test_the_token_metric_has_the_attributes_that_the_genai_conventions_require(sdk):
    @agent("ask", metadata={"gen_ai.provider.name": "openai"})
    def gpt(env):
        return AgentResponse.success(usage=TokenUsage(input_tokens=7))

    with Router([gpt], plugins=[sdk.plugin()]) as router:
        router.send("ask")
    first, _ = sdk.points("gen_ai.client.token.usage").values()
    assert dict(first.attributes).items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.token.type", "input"),
    }


def test_agents_are_counted_by_state_across_routers(sdk):
    @agent("look")
    def looker(env):
        return sdk.values("agents.state.current")

    with Router([flaky, model], plugins=[sdk.plugin()]) as first, Router([looker]) as second:
        second.add_plugin(sdk.plugin())
        first.pause("flaky")
        assert second.send("look").payload == {("suspended",): 1, ("ready",): 1, ("processing",): 1}
        first.resume("flaky")
    assert sdk.values("agents.state.current") == {}
    assert sdk.values("agents.created.total") == {("flaky",): 1, ("model",): 1, ("looker",): 1}


def test_callers_cannot_add_series_or_span_names(sdk):
    @agent("billing.*")
    def billing(env):
        return None

    @agent("*")
    def anything(env):
        return None

    with Router([billing], plugins=[sdk.plugin()]) as router:
        for n in range(5):
            router.send(f"unknown.n{n}")
            router.send(f"billing.deep.n{n}@{n}")
            router.send("billing.x", target_agent=f"agent{n}", fallback_agents=["billing"])
        router.register(anything)
        for n in range(5):
            router.send(f"unknown.n{n}")
    assert sdk.values("agents.request.success") == {
        ("billing", "billing.*"): 10,
        ("anything", "*"): 5,
    }
    assert sdk.values("agents.request.failure") == {
        ("CAPABILITY_NOT_FOUND", "_OTHER"): 5,
        ("ROUTING_ERROR", "_OTHER", "billing.*"): 5,
    }
    assert len({span.name for span in sdk.spans()}) == 6


def test_agents_own_error_codes_are_bounded(sdk):
    with Router([flaky], plugins=[sdk.plugin()]) as router:
        for n in range(150):
            router.send("ask", {"code": f"E{n}"})
    failures = sdk.values("agents.request.failure")
    assert len(failures) == 101
    assert failures["_OTHER", "flaky", "ask"] == 50


def test_without_a_table_opentelemetry_is_not_even_imported():
    program = (
        "import sys, intentrouter\n"
        "(report,) = intentrouter.Router().load_plugins(['otel'])\n"
        "print(report.error, 'opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"


GIVEN_AND_CONFIGURED = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from intentrouter import Router
from intentrouter_otel import Telemetry

trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
router = Router(plugins=[Telemetry()], config={"plugins": {"otel": {}}})
router.load_plugins(["otel"])
with router:
    router.send("anything")
"""


def test_a_table_beside_the_hosts_own_telemetry_does_not_double_it():
    printed = subprocess.check_output([sys.executable, "-c", GIVEN_AND_CONFIGURED], text=True)
    assert printed.count('"route _OTHER"') == 1


def test_a_key_in_the_table_is_refused():
    with (
        closing(Router(config={"plugins": {"otel": {"endpoint": "x"}}})) as router,
        pytest.raises(PluginError, match=r"Unknown key 'endpoint' in \[plugins.otel\]"),
    ):
        router.load_plugins(["otel"])


def test_swapped_providers_are_refused(sdk):
    with pytest.raises(TypeError, match="tracer_provider must be of type TracerProvider"):
        Telemetry(sdk.meters, sdk.tracers)
