"""ModelAgent, with the real OpenAI and Anthropic SDKs and providers on loopback."""

import json
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
from llm_rigs import HELLO, PATIENCE, Fails, Says
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from intentrouter import IntentEnvelope, PluginError, Router, RoutingOptions, agent
from intentrouter_llm import COMPLETE, Assistant, Message, ModelAgent, Prompt
from intentrouter_resilience import CircuitBreaker, Retry, TokenBudget


def says(text, **arguments):
    """A model that cannot stream."""
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart(text)]))
    return ModelAgent(model, name=text, **arguments)


def streamed(router, intent=COMPLETE, payload=HELLO):
    with router.stream(IntentEnvelope.create(intent, payload)) as stream:
        events = list(stream)
    return events, stream.response


def test_a_model_streams_its_text_and_counts_its_tokens(make_router, make_provider, protocol):
    provider = make_provider(protocol, Says("I am small."))
    router = make_router([provider.agent(settings={"max_tokens": 77, "openai_user": "u"})])

    events, response = streamed(router, payload=Prompt([Message("user", "Hi")], "Be brief."))

    assert [each.data for each in events] == ["I", " am", " small."]
    assert response.payload.text == "I am small."
    assert (response.usage.input_tokens, response.usage.output_tokens) == (40, 20)
    assert "usage_estimated" not in response.metadata.extra
    assert json.dumps(provider.bodies).count("Be brief.") == 1
    assert 77 in provider.bodies[0].values()


def test_models_fall_back_in_the_order_given_with_no_setting(make_router, make_provider, protocol):
    first = make_provider(protocol, Says("Good mor", end=None))
    router = make_router([first.agent(name="zeta"), says("mu"), says("alpha")])

    events, response = streamed(router)

    assert [each.metadata.agent for each in response.attempts] == ["zeta", "mu"]
    assert (events[-1].data, events[-1].replaces) == ("mu", (events[0].attempt,))
    assert router.check() == []


def test_the_hosts_priorities_and_routes_beat_the_default(make_router):
    agents = [says("one"), says("two", node_priority=5), says("three")]
    router = make_router(agents, routes={"*": RoutingOptions(strategy="direct")})

    plan = router.explain(COMPLETE)

    assert [each.agent for each in plan.candidates] == ["two", "one", "three"]
    assert plan.strategy.value == "direct"


QUOTA = {"type": "billing_error", "code": "insufficient_quota", "message": "Pay."}
OVERLOADED = {"type": "overloaded_error", "message": "Later."}
FAULTS = {
    "a filter": (Says("Well", end="content_filter"), "MODEL_REFUSED"),
    "the token limit": (Says("It was", end="length"), "ANSWER_CUT_OFF"),
    "a limit, then a stop": (Says("It was", end="length", adds_stop=True), "ANSWER_CUT_OFF"),
    "a filter, then a stop": (Says("Well", end="content_filter", adds_stop=True), "MODEL_REFUSED"),
    "no text": (Says(""), "EMPTY_ANSWER"),
    "a stream that stops": (Says("It was", end=None), "PROVIDER_DOWN"),
    "vLLM's abort": (Says("It was", end="abort"), "PROVIDER_DOWN"),
    "DeepSeek's": (Says("It was", end="insufficient_system_resource"), "PROVIDER_DOWN"),
    "Mistral's error": (Says("It was", end="error"), "PROVIDER_DOWN"),
    "Mistral's limit": (Says("It was", end="model_length"), "ANSWER_CUT_OFF"),
    "an error in mid-stream": (Says("It was", error=OVERLOADED), "PROVIDER_DOWN"),
    "a quota in mid-stream": (Says("It was", error=QUOTA), "QUOTA_EXHAUSTED"),
    "a quota": (Fails(429, error=QUOTA), "QUOTA_EXHAUSTED"),
    "400": (Fails(400), "BAD_REQUEST"),
    "401": (Fails(401), "MODEL_MISCONFIGURED"),
    "404": (Fails(404), "MODEL_MISCONFIGURED"),
    "408": (Fails(408), "PROVIDER_DOWN"),
    "429": (Fails(429), "THROTTLED"),
    "500": (Fails(500), "PROVIDER_DOWN"),
}


def test_each_fault_has_its_code_and_is_one_call(make_router, make_provider, protocol):
    provider = make_provider(protocol, *(reply for reply, _ in FAULTS.values()))
    router = make_router([provider.agent()])

    errors = {name: router.send(COMPLETE, HELLO).error for name in FAULTS}

    assert {name: error and (error.code, error.retryable) for name, error in errors.items()} == {
        name: (code, code in ("PROVIDER_DOWN", "THROTTLED")) for name, (_, code) in FAULTS.items()
    }
    assert len(provider.bodies) == len(FAULTS)
    assert "sk-secret" not in repr(errors)


def test_a_provider_that_is_not_there_is_down(make_router, make_provider, protocol):
    provider = make_provider(protocol, Says())
    provider.shutdown()
    provider.server_close()

    assert make_router([provider.agent()]).send(COMPLETE, HELLO).error.code == "PROVIDER_DOWN"


def test_openais_own_protocol_has_to_end_its_answer_too(make_router, make_provider, monkeypatch):
    provider = make_provider("responses", Says("Whole."), Says("Ha", end=None))
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "for-that-url")
    router = make_router([ModelAgent("openai:small")])

    whole, half = router.send(COMPLETE, HELLO), router.send(COMPLETE, HELLO)

    assert (whole.payload.text, whole.usage.total_tokens) == ("Whole.", 60)
    assert half.error.code == "PROVIDER_DOWN"
    assert provider.headers[0]["Authorization"] == "Bearer for-that-url"


def test_refusals_and_bad_input_leave_the_circuit_closed(make_router, make_provider):
    replies = [Says(refusal="No."), Says(end="content_filter"), Fails(400), Says("Yes.")]
    provider = make_provider("openai", *replies)
    router = make_router([provider.agent()], CircuitBreaker("llm.*", failures=1), Retry("llm.*"))
    unfit = [
        {"messages": []},
        {"messages": [{"role": "user", "content": "Hi"}]},
        {"messages": [{"role": "user", "text": "\ud800"}]},
        {"messages": [{"role": "tool", "text": "17", "call_id": "unasked"}]},
    ]

    codes = [router.send(COMPLETE, each).error.code for each in [HELLO] * 3 + unfit]

    assert codes == ["MODEL_REFUSED"] * 2 + ["BAD_REQUEST"] + ["VALIDATION_ERROR"] * 4
    assert router.call(COMPLETE, HELLO).text == "Yes."


def test_retry_after_is_read_in_every_form(make_router, make_provider, protocol):
    replies = [
        Fails(429, {"Retry-After": "50"}),
        Fails(503, {"Retry-After": "50"}),
        Fails(429, {"retry-after-ms": "50000"}),
        Fails(429, {"Retry-After": "1.5"}),
        Fails(429, {"Retry-After": "inf"}),
        lambda _: Fails(429, {"Retry-After": formatdate(time.time() + 50, usegmt=True)}),
    ]
    router = make_router([make_provider(protocol, *replies).agent()])

    waits = [router.send(COMPLETE, HELLO).error.details.get("retry_after") for _ in replies]

    assert waits == [50, 50, 50, 1.5, None, pytest.approx(50, abs=10)]


def test_a_provider_that_asks_for_a_pause_is_called_once(make_router, make_provider, protocol):
    provider = make_provider(protocol, Fails(503, {"Retry-After": "50"}))
    policies = Retry("llm.*", max_delay=2), CircuitBreaker("llm.*")
    router = make_router([provider.agent(), says("backup")], *policies)

    assert [router.call(COMPLETE, HELLO).text for _ in range(3)] == ["backup"] * 3
    assert len(provider.bodies) == 1


def test_whatever_counts_a_provider_gives_the_call_is_charged(make_router, make_provider):
    counts = [{"total_tokens": 77}, {"prompt_tokens": 9, "completion_tokens": None}, {}, None]
    provider = make_provider("openai", *(Says("Eight by", usage=each) for each in counts))
    router = make_router([provider.agent()])

    responses = [router.send(COMPLETE, HELLO) for _ in counts]

    assert [each.usage.total_tokens for each in responses if each.ok] == [77, 9, 7, 7]
    assert [bool(each.metadata.extra) for each in responses] == [False, False, True, True]


def test_a_reader_that_hangs_up_ends_the_call_and_pays(make_router, make_provider, protocol):
    provider = make_provider(protocol, Says("Once upon a time", end="hang"))
    helper = Assistant("help", instructions="Tell a long story.")
    router = make_router([provider.agent(), helper], TokenBudget("help", "10/day"))

    with router.stream(IntentEnvelope.create("help", {"text": "One about a king."})) as stream:
        assert next(each for each in stream if each.data == " time")

    assert provider.hung_up.wait(PATIENCE)
    assert stream.response.error.code == "CANCELLED"
    assert stream.response.total_usage.output_tokens == 4
    assert router.send("help", {"text": "Another."}).error.code == "BUDGET_EXCEEDED"


def test_a_model_that_hangs_is_hung_up_on_for_the_next(make_router, make_provider):
    provider = make_provider("openai", Says("Hi"), Says("Hm", end="hang"))
    router = make_router([provider.agent(), says("backup")])
    router.call(COMPLETE, HELLO)  # the SDK imports on its first call

    assert router.call(COMPLETE, HELLO, timeout=0.5).text == "backup"
    assert provider.hung_up.wait(PATIENCE)


@pytest.fixture
def accounts(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "private-key")
    headers = "X-Team: private-team\nauthorization: Bearer private-proxy\nx-api-key: private-other"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", headers)


@pytest.mark.parametrize("key", [None, "its-own"])
def test_another_host_gets_nothing_of_the_makers_account(
    accounts, make_router, make_provider, protocol, key
):
    provider = make_provider(protocol, Says("Hi"))
    if protocol == "openai":
        own = OpenAIChatModel("small", provider=OpenAIProvider(provider.url, key))
    else:
        own = AnthropicModel(
            "small", provider=AnthropicProvider(base_url=provider.url, api_key=key)
        )

    for model in (provider.agent(api_key=key), ModelAgent(own)):
        make_router([model]).call(COMPLETE, HELLO)

    assert ["private" in str(each) for each in provider.headers] == [False, False]
    assert ["its-own" in str(each) for each in provider.headers] == [bool(key)] * 2


def test_a_tool_loop_maps_dots_and_sends_reasoning_back(make_router, make_provider, protocol):
    @agent("order.status", input=int, effects="none")
    def status(env):
        return f"{env.payload} is on its way"

    first = Says("Looking. ", [("order_status", {"input": 17})], thought="Hmm, an order")
    provider = make_provider(protocol, first, Says("Half", end=None), Says("On its way."))
    helper = Assistant("help", instructions="Help.", tools=["order.*"])
    router = make_router([provider.agent(), provider.agent(name="backup"), helper, status])

    events, response = streamed(router, "help", {"text": "Where is 17?"})

    shown = {}
    for event in events:
        shown = {key: text for key, text in shown.items() if key not in event.replaces}
        shown[event.attempt] = shown.get(event.attempt, "") + event.data
    assert "".join(shown.values()) == "Looking. On its way."
    assert response.payload == "On its way."
    assert "order.status" not in json.dumps(provider.bodies)
    assert "17 is on its way" in json.dumps(provider.bodies[-1])
    assert "Hmm, an order" in json.dumps(provider.bodies[-1])


def test_a_dump_that_cannot_be_read_gives_way_to_the_text(make_router, make_provider):
    provider = make_provider("openai", Says("Hi"))
    turns = [Message("user", "A"), Message("assistant", "B", dump="{"), Message("user", "C")]

    make_router([provider.agent()]).call(COMPLETE, Prompt(turns))

    assert [each["content"] for each in provider.bodies[0]["messages"]] == ["A", "B", "C"]


def test_the_config_gives_models_in_order_and_assistants(tmp_path, make_provider, monkeypatch):
    down, up = make_provider("anthropic", Fails(529)), make_provider("openai", Says("Hello."))
    monkeypatch.setenv("LOCAL_KEY", "from-the-variable")
    (tmp_path / "app.toml").write_text(f"""
        router.plugins = ["llm"]
        [[plugins.llm.model]]
        model = "anthropic:small"
        name = "z"
        base_url = "{down.url}"
        [[plugins.llm.model]]
        model = "llama3:8b"
        base_url = "{up.url}"
        api_key_env = "LOCAL_KEY"
        [[plugins.llm.assistant]]
        intent = "help"
        instructions = "Help."
    """)

    with Router.from_config(tmp_path / "app.toml") as router:
        assert router.call("help", {"text": "Hi"}) == "Hello."

    assert (len(down.bodies), up.bodies[0]["model"]) == (1, "llama3:8b")
    assert up.headers[0]["Authorization"] == "Bearer from-the-variable"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"models": {}}, "Did you mean 'model'"),
        ({"model": {"model": "m", "api_key_env": "NOT_SET_ANYWHERE"}}, "variable that is set"),
        ({"model": {"model": "m", "base_url": "localhost:1"}}, "http://"),
        ({"model": {"model": "m", "base_url": "http://me:pw@localhost"}}, "no password"),
        ({"model": {"model": "gpt-5"}}, "Unknown model"),
        ({"model": {"model": "anthropic:small"}}, "ANTHROPIC_API_KEY"),
        ({"model": {"model": "m", "settings": {"max_retries": 2}}}, "Retry plugin"),
        ({"model": {"model": "m", "settings": {"max_token": 9}}}, r"\. Did you mean 'max_tokens'"),
        ({"assistant": {"intent": "a", "instructions": "", "tools": "b"}}, "must be a list"),
        ({"assistant": {"intent": "a", "instructions": "", "max_turns": 0}}, "max_turns"),
    ],
)
def test_a_wrong_table_is_refused_with_the_remedy(make_router, table, message):
    with pytest.raises(PluginError, match=message):
        make_router([], config={"plugins": {"llm": table}}).load_plugins(["llm"])


def test_a_fallback_that_the_router_cannot_see_is_refused():
    with pytest.raises(ValueError, match="each of its models"):
        ModelAgent(FallbackModel("test", "test"))


def test_an_idle_plugin_imports_no_model_library():
    script = "import sys, intentrouter as i; i.Router().load_plugins(['llm']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "intentrouter_llm" in loaded
    assert "pydantic_ai" not in loaded
