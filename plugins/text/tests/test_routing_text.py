import sys
import threading

import attrs
import pydantic
import pytest

from intentrouter import (
    AgentDefinition,
    AgentInitializationError,
    AgentResponse,
    BaseAgent,
    Capability,
    PluginError,
    Router,
    TokenUsage,
    agent,
    wire,
)
from intentrouter_text import TextReader, TextRouter

PARCEL = {"text": "where is my parcel"}


@attrs.frozen
class Order:
    order: int


@attrs.frozen
class Said:
    text: str
    order: int


class ClosedOrder(pydantic.BaseModel, extra="forbid"):
    order: int


def tracker(answer=lambda env, context: env.payload, **fields):
    fields = {"name": "track", "effects": "none", **fields}
    return agent("order.track", examples=["where is my parcel"], **fields)(answer)


@agent("order.cancel", examples=["cancel my order"], effects="none")
def cancel(env):
    return "how to cancel"


@agent("text.route", node_priority=0, effects="none")
def person(env):
    return "a person"


def meant(router, text):
    return router.send("text.classify", {"text": text}).unwrap()["intent"]


def test_a_text_reaches_its_intent_with_the_same_payload(text_router, model):
    router = text_router(tracker(), cancel, model=model)
    payload = {"text": "track my package", "order": 17}
    response = router.send("text.route", payload)
    assert response.payload == payload
    assert [each.metadata.agent for each in response.follow_ups] == ["track"]
    classified = router.send("text.classify", payload)
    assert classified.follow_ups == ()
    assert classified.payload["intent"] == "order.track"
    assert classified.payload["candidates"][0] == dict(response.metadata.extra)
    assert wire.load_response(wire.dump_response(classified)).payload == classified.payload


def test_usage_is_counted_once(text_router):
    usage = TokenUsage(output_tokens=5)
    router = text_router(tracker(lambda env: AgentResponse.success("ok", usage=usage)))
    assert router.send("text.route", PARCEL).total_usage == usage


def test_no_match_has_the_candidates_and_lets_a_fallback_go_on(text_router):
    router = text_router(tracker(), cancel, person)
    error = router.send("text.route", {"text": "zzz"}).error
    assert error.code == "NO_MATCH"
    assert {each["intent"] for each in error.details["candidates"]} == {
        "order.track",
        "order.cancel",
    }
    assert router.send("text.route", {"text": "zzz"}, strategy="fallback").payload == "a person"


def test_a_payload_that_does_not_fit_needs_input_and_lets_a_fallback_go_on(text_router):
    router = text_router(tracker(input=Order), person)
    error = router.send("text.route", PARCEL).error
    assert error.code == "NEEDS_INPUT"
    assert error.details == {
        "intent": "order.track",
        "errors": [{"path": "$.order", "message": "is required"}],
    }
    assert router.send("text.route", PARCEL, strategy="fallback").payload == "a person"


def test_an_agent_may_ask_for_other_input_by_itself(text_router):
    details = {"errors": [{"path": "$.order", "message": "is none of yours"}]}
    refuse = tracker(
        lambda _, context: context.error("No.", code="VALIDATION_ERROR", details=details)
    )
    error = text_router(refuse).send("text.route", PARCEL).error
    assert (error.code, error.details["errors"]) == ("NEEDS_INPUT", details["errors"])


def test_an_intent_whose_conditions_all_fail_is_a_final_failure(text_router):
    router = text_router(tracker(when={"vip": True}), person)
    error = router.send("text.route", PARCEL, strategy="fallback").error
    assert (error.code, error.final) == ("CAPABILITY_NOT_FOUND", True)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (lambda env, context: context.error("Down.", code="DOWN", retryable=True), "DOWN"),
        (lambda env, context: 1 / 0, "INTERNAL_AGENT_ERROR"),
        (lambda env, context: context.emit_intent("typed"), "VALIDATION_ERROR"),
        (lambda env, context: context.emit_intent("text.route", {"text": "zzz"}), "NO_MATCH"),
    ],
)
def test_any_other_failure_is_final(text_router, answer, code):
    typed = agent("typed", name="typed", input=Order, effects="none")(lambda env: None)
    router = text_router(tracker(answer), typed, person)
    error = router.send("text.route", PARCEL, strategy="fallback").error
    assert (error.code, error.final) == (code, True)


@pytest.mark.parametrize("payload", [{**PARCEL, "order": 17}, Said(PARCEL["text"], 17)])
@pytest.mark.parametrize("expected", [Order(17), Said(PARCEL["text"], 17)])
def test_the_text_is_left_out_only_where_it_would_be_refused(text_router, payload, expected):
    router = text_router(tracker(input=type(expected), forbid_extra=True))
    response = router.send("text.route", payload)
    assert (response.payload, len(response.follow_ups)) == (expected, 1)


def test_an_agent_that_turns_out_to_refuse_the_text_gets_the_payload_without(text_router):
    router = text_router(tracker(input=ClosedOrder))
    assert router.send("text.route", {**PARCEL, "order": 17}).payload == ClosedOrder(order=17)
    assert [each["path"] for each in router.send("text.route", PARCEL).error.details["errors"]] == [
        "$.order"
    ]


def test_leaving_the_text_out_changes_no_other_value(text_router):
    class Pin(pydantic.BaseModel):
        pin: pydantic.SecretStr

    class SaidPin(Pin):
        text: str

    router = text_router(tracker(input=Pin, forbid_extra=True), person)
    said = SaidPin(pin="1234", **PARCEL)
    assert router.send("text.route", dict(said)).payload == Pin(pin="1234")
    response = router.send("text.route", said, strategy="fallback")
    assert (response.error.code, response.follow_ups) == ("VALIDATION_ERROR", ())
    assert "Send a dict" in response.error.message


@pytest.mark.parametrize("payload", [{}, {"text": 5}, "hello", [1]])
@pytest.mark.parametrize("intent", ["text.route", "text.classify"])
def test_a_payload_with_no_text_is_refused(text_router, intent, payload):
    assert text_router(cancel).send(intent, payload).error.code == "VALIDATION_ERROR"


def test_only_intents_with_examples_that_the_patterns_allow_are_reached(text_router):
    wipe = agent("admin.wipe", name="wipe")(lambda env: "wiped")
    examples = {"greet": ["hello there"], "text.route": ["admin wipe"]}
    router = text_router(tracker(), cancel, wipe, examples=examples)
    assert [meant(router, text) for text in ("admin wipe", "hello there")] == [None, "greet"]
    narrow = text_router(tracker(), cancel, examples=examples, intents=["order.track"])
    candidates = narrow.send("text.classify", {"text": "cancel my order"}).payload["candidates"]
    assert [each["intent"] for each in candidates] == ["order.track"]


class Remote(BaseAgent):
    def __init__(self, node_id, is_proxy):
        capability = Capability("far.away", examples=["beam me up"])
        super().__init__(AgentDefinition("remote", [capability], node_id=node_id))
        self.is_proxy = is_proxy

    def handle_intent(self, env):
        return AgentResponse.success()


@pytest.mark.parametrize(
    ("node_id", "is_proxy", "is_local"),
    [
        ("far", True, False),
        ("far", False, False),
        ("here", True, False),
        ("here", False, True),
        (None, True, True),
    ],
)
def test_a_peers_examples_count_only_by_pattern(text_router, node_id, is_proxy, is_local):
    router = text_router(Remote(node_id, is_proxy), node_id="here")
    assert meant(router, "beam me up") == ("far.away" if is_local else None)
    router = text_router(Remote(node_id, is_proxy), node_id="here", intents="far.*")
    assert meant(router, "beam me up") == "far.away"


@pytest.mark.parametrize(
    ("emits", "allowed"),
    [
        (None, True),
        (["text.route", "order.*"], True),
        (["text.route", "order.cancel"], True),
        (["text.route", "order.cancel@2.0"], False),
        (["text.route"], False),
    ],
)
def test_an_agent_reaches_by_text_only_what_it_may_emit(text_router, emits, allowed):
    @agent("chat", emits=emits)
    def chat(env, context):
        return context.emit_intent("text.route", env.payload, strategy="fallback")

    response = text_router(chat, cancel, person).send("chat", {"text": "cancel my order"})
    answer = response.payload if response.ok else response.error.code
    assert answer == ("how to cancel" if allowed else "UNAUTHORIZED")


def test_the_classifier_follows_agents_as_they_come_and_go(text_router):
    router = text_router()
    assert router.send("text.route", PARCEL).error.code == "NO_MATCH"
    router.register(tracker())
    assert router.find_plugin(TextReader).wait(60)
    assert meant(router, "where is my parcel") == "order.track"
    router.unregister("track")
    assert meant(router, "where is my parcel") is None


def test_no_request_does_the_learning_or_waits_for_its_end(text_router, model, monkeypatch):
    router = text_router(tracker(), cancel, model=model)
    reader, learning, finish = router.find_plugin(TextReader), threading.Event(), threading.Event()
    session = sys.modules["onnxruntime"].InferenceSession
    run = session.run

    def slow_at_first(*given):
        if not learning.is_set():
            learning.set()
            assert finish.wait(60)
        return run(*given)

    monkeypatch.setattr(session, "run", slow_at_first)
    router.register(agent("greet", name="greet", examples=["good morning"])(lambda env: None))
    assert learning.wait(60)  # before any request
    router.unregister("cancel")
    meanwhile = [meant(router, text) for text in ("where is my parcel", "cancel my order")]
    assert (meanwhile, reader.wait(0)) == (["order.track", None], False)
    finish.set()
    assert reader.wait(60)
    assert meant(router, "good morning") == "greet"


def test_a_router_that_stops_leaves_no_learning_behind():
    with Router([cancel], plugins=[TextRouter(None)]) as router:
        router.register(agent("big", name="big", examples=list(map(str, range(500))))(lambda _: 1))
    assert "intentrouter-text" not in [each.name for each in threading.enumerate()]


def test_too_many_examples_later_on_leave_the_last_fit_in_use(text_router, caplog):
    router = text_router(cancel)
    router.register(agent("big", name="big", examples=list(map(str, range(5000))))(lambda env: 1))
    assert router.find_plugin(TextReader).wait(60)
    assert [meant(router, "cancel my order") for _ in range(2)] == ["order.cancel"] * 2
    assert caplog.text.count("limit is 5,000") == 1
    assert "limit is 5,000" in router.check()[0].message


def test_a_model_that_cannot_be_had_fails_the_start_with_the_remedy(text_router, model):
    with pytest.raises(AgentInitializationError, match=r"no folder with tokenizer\.json"):
        text_router(cancel, model="./nowhere")
    with Router([cancel], plugins=[TextRouter("./nowhere")], strict=False) as lenient:
        error = lenient.send("text.route", PARCEL).error
    assert error.code == "AGENT_NOT_READY"
    assert "no folder with tokenizer.json" in error.message


def test_check_finds_examples_that_lead_nowhere_or_two_ways(text_router):
    assert text_router(cancel).check() == []
    assert "No intent can be reached" in text_router().check()[0].message
    examples = {"order.cancle": ["Cancel my order"]}
    problems = text_router(cancel, examples=examples, intents=["order.*", "bill.*"]).check()
    assert [each.message for each in problems] == [
        "TextRouter's pattern 'bill.*' matches no intent with examples.",
        "There are examples for 'order.cancle', which no agent serves. "
        "Did you mean 'order.cancel'?",
        "'Cancel my order' is an example of 'order.cancel' and of 'order.cancle'. Keep one.",
    ]


def test_check_finds_examples_that_are_out_of_scope_too_or_not_used(text_router):
    router = text_router(cancel, examples={"text.route": ["hi"]}, out_of_scope=["Cancel my order"])
    assert [each.message for each in router.check()] == [
        "The examples for 'text.route' are not used, since no text can reach it.",
        "'cancel my order' is an example of 'order.cancel' and out of scope. Keep one.",
    ]


def configured(folder, table, **arguments):
    path = folder / "intentrouter.toml"
    path.write_text(f'[router]\nplugins = ["text"]\nstrict = true\n[plugins.text]\n{table}')
    return Router.from_config(path, **arguments)


def test_a_config_switches_it_on_with_paths_from_its_own_folder(tmp_path):
    (tmp_path / "said.csv").write_text("text,intent\nhello there,greet\nhello kitty toys,\n")
    with configured(tmp_path, 'model = false\nExamples = "said.csv"') as router:
        assert [meant(router, text) for text in ("hello there", "hello kitty")] == ["greet", None]
    own = TextRouter(None, {"mine": ["hello there"]})
    with configured(tmp_path, 'examples = "said.csv"', plugins=[own]) as router:
        assert meant(router, "hello there") == "mine"


@pytest.mark.parametrize(
    ("table", "says"),
    [
        ("treshold = 0.5", "Did you mean 'threshold'"),
        ("threshold = 5", r"In \[plugins.text\]: threshold must be .* at most 1"),
        ('examples = "gone.csv"', "Cannot read .*gone.csv"),
        ('examples = { "a.*" = ["hello"] }', "has a '\\*'"),
        ("model = true", r"The model in \[plugins.text\]"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, says):
    with pytest.raises(PluginError, match=says):
        configured(tmp_path, table)


def test_a_table_may_hold_the_examples_under_dotted_names(tmp_path):
    table = 'model = false\n[plugins.text.examples]\norder.cancel = ["cancel my order"]'
    with configured(tmp_path, table) as router:
        assert meant(router, "cancel it") == "order.cancel"
