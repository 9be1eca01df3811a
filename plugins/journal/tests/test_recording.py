import dataclasses
import gc
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass

import attrs
import pydantic
import pytest

from intentrouter import (
    AgentMessage,
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    PluginError,
    Router,
    TokenUsage,
    agent,
    hookimpl,
    make_converter,
    wire,
)
from intentrouter_journal import Journal

HANG_GUARD = 30
SECRET = "hunter2"


@agent("echo")
def echo(env):
    return AgentResponse.success(env.payload, usage=TokenUsage(input_tokens=2))


@agent("echo", node_priority=1)
def down(env, context):
    return context.error("Down", code="DOWN", details={"retry_in": 3})


@agent("relay")
def relay(env, context):
    context.emit_intent("nobody.serves")
    return context.emit_intent("echo", env.payload, strategy="fallback").unwrap()


@pytest.mark.parametrize("intent", ["relay", "echo", "unknown"])
def test_the_whole_tree_is_there_when_route_returns(file, intent):
    envelope = IntentEnvelope.create(intent, {"n": 2**70, "x": 0.1}, trace_id="t")
    with Router([echo, down, relay], plugins=[Journal(file)]) as router:
        response = router.route(envelope)
        shown = file.json("show", "t")
    assert wire.load_response(shown["response"]) == response
    assert wire.load_envelope(shown["envelope"]) == envelope
    assert file.numbers() == [1]


def test_what_was_emitted_is_kept_even_from_an_agents_own_thread(file):
    @agent("order")
    def orders(env, context):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(context.emit_intent, "echo", [1], timeout=HANG_GUARD).result()

    with Router([orders, echo], plugins=[Journal(file)]) as router:
        (follow_up,) = router.send("order").follow_ups
    assert file.json("show", "@1")["routes"] == {
        follow_up.metadata.trace_id: {"payload": [1], "routing": {"timeout": HANG_GUARD}}
    }


def test_a_request_is_there_while_it_runs(file):
    @agent("look")
    def looker(env):
        return file.numbers("--unfinished")

    with Router([looker], plugins=[Journal(file)]) as router:
        assert router.send("look").payload == [1]
    assert file.numbers("--unfinished") == []


def test_an_exception_that_passes_through_leaves_its_request_unfinished(file):
    @agent("job")
    def impatient(env):
        if env.payload:
            raise KeyboardInterrupt

    with Router([impatient], plugins=[Journal(file)]) as router:
        with pytest.raises(KeyboardInterrupt):
            router.send("job", "stop")
        router.send("job")
    assert (file.numbers("--unfinished"), file.numbers("--outcome", "ok")) == ([1], [2])


def test_the_envelope_is_kept_as_it_arrived(file):
    class Login:
        @hookimpl
        def intentrouter_admit(self, envelope):
            context = IntentContext(tenant_id="acme")
            return IntentEnvelope.create(envelope.intent, envelope.payload, context=context)

    @agent("eat")
    def eater(env):
        env.payload.clear()

    with Router([eater], plugins=[Journal(file), Login()]) as router:
        response = router.route(IntentEnvelope.create("eat", {"n": 1}, trace_id="sent"))
    shown = file.json("show", "sent")
    assert (shown["envelope"]["payload"], shown["envelope"]["context"]) == ({"n": 1}, {})
    assert file.json("show", response.metadata.trace_id) == shown
    assert file.numbers() == file.numbers("--tenant", "acme", "--outcome", "ok") == [1]


def test_a_request_refused_before_the_journal_saw_it_is_kept(file):
    class Doorman:
        @hookimpl(tryfirst=True)
        def intentrouter_admit(self):
            return ErrorInfo("UNAUTHORIZED", "No")

    with Router([echo], plugins=[Journal(file), Doorman()]) as router:
        router.send("echo")
    assert file.numbers("--outcome", "unauthorized") == [1]


def test_a_refused_request_from_inside_a_hook_is_kept_apart_from_the_one_around_it(file):
    class Shadowing:
        @hookimpl(tryfirst=True)
        def intentrouter_admit(self, envelope):
            return ErrorInfo("UNAUTHORIZED", "No") if envelope.payload == "shadow" else None

        @hookimpl
        def intentrouter_route(self):
            router.send("echo", "shadow")

    with Router([echo], plugins=[Journal(file), Shadowing()]) as router:
        router.send("echo", "real")
    shown = [file.json("show", f"@{number}") for number in file.numbers()]
    kept = [(each["envelope"]["payload"], each["errorCode"]) for each in shown]
    assert kept == [("shadow", "UNAUTHORIZED"), ("real", None)]


def test_a_second_journal_of_the_same_file_is_refused(file):
    with Router([echo], plugins=[Journal(file)]) as router:
        with pytest.raises(PluginError, match="already"):
            router.add_plugin(Journal(file))
        router.send("echo")
    assert file.numbers() == [1]


def test_a_running_request_holds_no_payloads_of_those_that_it_is_correlated_with(file):
    def correlated(intent):
        return IntentEnvelope.create(intent, correlation_id="conversation")

    @agent("interrupted")
    def interrupted(env, context):
        context.emit_intent("sink", os.urandom(500_000).hex())
        raise KeyboardInterrupt

    def others():
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                router.route(correlated("interrupted"))

    @agent("long")
    def long(env):
        tracemalloc.start()
        try:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(others).result()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    with Router([long, interrupted], plugins=[Journal(file)]) as router:
        assert router.route(correlated("long")).unwrap() < 1_000_000


def test_what_follow_ups_emit_in_turn_is_kept(file):
    @agent("count")
    def counter(env, context):
        return env.payload and context.emit_intent("count", env.payload - 1)

    with Router([counter], plugins=[Journal(file)]) as router:
        router.send("count", 3)
    assert [each["payload"] for each in file.json("show", "@1")["routes"].values()] == [2, 1, 0]


def test_one_envelope_routed_twice_at_once_is_two_requests(file):
    both = threading.Barrier(2, timeout=HANG_GUARD)

    @agent("meet")
    def meeter(env, context):
        return context.emit_intent("echo", both.wait())

    envelope = IntentEnvelope.create("meet", trace_id="same")
    with Router([meeter, echo], plugins=[Journal(file)]) as router, ThreadPoolExecutor(2) as pool:
        list(pool.map(router.route, [envelope, envelope]))
    shown = [file.json("show", number) for number in ("@1", "@2")]
    assert {each["response"]["payload"] for each in shown} == {0, 1}
    for each in shown:
        assert [sent["payload"] for sent in each["routes"].values()] == [
            each["response"]["payload"]
        ]
    assert file.run("show", "same").stderr == "The id also finds @1 meet.\n"


@pytest.mark.parametrize(
    "text", ["'; DROP TABLE requests; --", "a\0b", "\ud800", "%_*", "é😀", " ", "1", "x" * 5000]
)
def test_any_text_serves_as_an_id_or_a_tenant(file, text):
    journal = Journal(file)
    envelope = IntentEnvelope(
        intent="echo",
        payload={text: text},
        context=IntentContext(tenant_id=text),
        metadata=IntentMetadata(request_id=text, trace_id=text),
    )
    with Router([echo], plugins=[journal]) as router:
        router.route(envelope)
        router.send("echo")
    shown = file.json("show", text)
    assert shown["envelope"]["metadata"]["requestId"] == text
    assert shown["response"]["payload"] == {text: text}
    assert (file.numbers("--tenant", text), journal.failures) == ([1], 0)
    assert file.json("prune", "--keep-requests", 0)["deleted"] == 2
    assert file.sql("SELECT * FROM ids") == []


@attrs.frozen
class AttrsLogin:
    password: str


@dataclasses.dataclass
class DataLogin:
    password: str


class ModelLogin(pydantic.BaseModel):
    password: str


@pytest.mark.parametrize("typed", [dict, AttrsLogin, DataLogin, ModelLogin])
@pytest.mark.parametrize("beside", ["plain", object()], ids=["whole", "salvaged"])
def test_secrets_never_reach_the_file(file, typed, beside):
    secrets = {"user": "ada", "logins": [typed(password=SECRET)], "API-Key": SECRET, "x": beside}

    @agent("login")
    def leaky(env, context):
        for key, value in secrets.items():
            context.add_metadata(key, value)
        context.emit_intent("echo", secrets)
        return ErrorInfo("NO", "No", details=secrets, cause=ErrorInfo("NO", "No", details=secrets))

    envelope = IntentEnvelope(
        intent="login",
        payload=secrets,
        context=IntentContext(baggage=secrets),
        metadata=IntentMetadata(headers={"Authorization": SECRET}),
    )
    with Router([leaky, echo], plugins=[Journal(file)]) as router:
        response = router.route(envelope)
        assert SECRET.encode() not in file.all_bytes()
    assert response.follow_ups[0].payload["API-Key"] == secrets["API-Key"] == SECRET
    shown = file.json("show", "@1")
    for kept in (
        shown["envelope"]["payload"],
        shown["response"]["error"]["cause"]["details"],
        shown["response"]["metadata"]["extra"],
    ):
        assert kept["user"] == "ada"
        assert kept["API-Key"] == kept["logins"][0]["password"] == "[redacted]"


@pytest.mark.parametrize("name", ["password", "passwd", "passphrase", "jwt", "auth", "cvv"])
def test_the_hosts_words_add_to_the_routers_in_payloads_and_baggage(file, name):
    data = {"cardNumber": 4111, "max_tokens": 9, "rows": [{name: SECRET, "author": "ada"}]}
    with Router([echo], plugins=[Journal(file, redact=["card_number"])]) as router:
        router.send("echo", data, context=IntentContext(baggage=data))
    envelope = file.json("show", "@1")["envelope"]
    rows = [{name: "[redacted]", "author": "ada"}]
    expected = {"cardNumber": "[redacted]", "max_tokens": 9, "rows": rows}
    assert envelope["payload"] == envelope["context"]["baggage"] == expected


def test_an_instance_with_a_secret_leaves_a_mark_in_the_baggage(file):
    login = make_dataclass("Login", ["password"])(SECRET)
    with Router([echo], plugins=[Journal(file)]) as router:
        router.send("echo", context=IntentContext(baggage={"one": login, "all": [1, login]}))
    baggage = file.json("show", "@1")["envelope"]["context"]["baggage"]
    assert baggage == {"one": "[redacted]", "all": [1, "[redacted]"]}


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, {"maxTokens", "keys_url", "idempotency_key"}),
        ({"keep": ["CACHE-KEY"]}, {"maxTokens", "keys_url", "cache_key", "idempotency_key"}),
        ({"redact": ["key", "token", "password", "url", "idempotency"]}, {"maxTokens"}),
    ],
)
def test_only_whole_names_are_kept_and_no_default_overrules_the_hosts_words(file, settings, kept):
    names = ["maxTokens", "keys_url", "keys_url_token", "cache_key", "idempotency_key"]
    with Router([echo], plugins=[Journal(file, **settings)]) as router:
        router.send("echo", {name: {"password": SECRET, "n": 1} for name in names})
    payload = file.json("show", "@1")["envelope"]["payload"]
    assert {name for name in names if payload[name] != "[redacted]"} == kept
    assert all(payload[name]["n"] == 1 for name in kept)
    assert SECRET.encode() not in file.all_bytes()


def test_without_payloads_only_the_decisions_are_kept(file):
    @agent("order")
    def orders(env, context):
        context.add_metadata("note", SECRET)
        context.emit_intent("relay", {SECRET: object()})
        return context.error("No", details={"sent": SECRET})

    journal = Journal(file, payloads=False)
    with Router([orders, relay, echo], plugins=[journal]) as router:
        context = IntentContext(history=[AgentMessage("user", SECRET)])
        response = router.send("order", SECRET, context=context)
    assert SECRET.encode() not in file.all_bytes()
    kept = wire.load_response(file.json("show", "@1")["response"])
    assert [each.metadata.agent for each in kept.walk()] == ["orders", "relay", None, "echo"]
    assert (kept.total_usage, journal.failures) == (response.total_usage, 0)


def circular():
    loop = []
    loop.append(loop)
    return loop


def nested(depth):
    return [nested(depth - 1)] if depth else 0


class Touchy(dict):
    def items(self):
        raise RuntimeError(SECRET)


@pytest.mark.parametrize(
    "bad", [object(), {1}, float("nan"), {1: 2}, circular(), nested(199), Touchy(a=1)]
)
def test_a_value_that_json_cannot_hold_is_logged_counted_and_left_out(file, caplog, bad):
    journal, payload = Journal(file), {"good": 1, "bad": bad}
    with Router([echo], plugins=[journal], propagate=[Exception]) as router:
        assert router.send("echo", payload).payload is payload
    shown = file.json("show", "@1")
    for kept in (shown["envelope"]["payload"], shown["response"]["payload"]):
        assert kept["good"] == 1
        assert kept["bad"].startswith("[not recorded] ")
    assert journal.failures == caplog.text.count("left out a value of echo") == 2
    assert SECRET not in caplog.text


def test_recording_does_not_use_up_an_iterator(file):
    @agent("sum")
    def adder(env):
        return sum(env.payload["numbers"])

    with Router([adder], plugins=[Journal(file)]) as router:
        assert router.send("sum", {"numbers": iter([1, 2])}).payload == 3


def test_payloads_go_through_the_routers_converter(file):
    converter = make_converter()
    converter.register_unstructure_hook(complex, str)
    with Router([echo], plugins=[Journal(file)], converter=converter) as router:
        router.send("echo", 1j)
    assert file.json("show", "@1")["response"]["payload"] == "1j"
