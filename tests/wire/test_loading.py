import json
import pickle
from datetime import UTC, datetime
from types import MappingProxyType

import pytest

from intentrouter import IntentContext, IntentEnvelope, RoutingOptions, WireError, wire

GREET = '{"intent": "greet", "payload": {"name": "Zoë"}}'


def refusal(data, load=wire.load_envelope, **options):
    with pytest.raises(WireError) as caught:
        load(data, **options)
    return caught.value


def with_payload(text):
    return '{"intent": "a",\n"payload":\n' + text + "}"


@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_utf_8_is_read_with_or_without_a_bom(bom):
    text = f"{bom}\r\n{GREET}\r\n"
    assert wire.load_envelope(text.encode()).payload == {"name": "Zoë"}
    assert wire.load_envelope(text).payload == {"name": "Zoë"}


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1), ("utf-32", 1)])
def test_another_encoding_is_refused_with_the_line(encoding, line):
    error = refusal(f"\n{GREET}".encode(encoding))
    assert (error.line, "Save it as UTF-8" in error.reason) == (line, True)


@pytest.mark.parametrize("rest", [{}, {"context": {}, "routing": None, "routingMetadata": {}}])
def test_the_short_form_is_what_create_makes(rest):
    loaded, created = wire.load_envelope({"intent": "a", **rest}), IntentEnvelope.create("a")
    assert loaded.payload == {}
    assert loaded.context is created.context
    assert loaded.routing is created.routing
    assert loaded.routing_metadata is created.routing_metadata
    assert loaded.metadata.correlation_id == loaded.metadata.request_id
    assert loaded.metadata.trace_id is None


def test_keys_are_read_in_any_case_but_those_of_free_mappings_are_kept():
    envelope = wire.load_envelope(
        {
            "INTENT": {"Name": "greet"},
            "Payload": {"User_Name": 1},
            "context": {"tenant_id": "acme", "Priority": "HIGH", "baggage": {"a_b": 1, "aB": 2}},
            "routing": {"max-hops": 3.0},
        }
    )
    assert envelope.payload == {"User_Name": 1}
    assert envelope.context == IntentContext(
        tenant_id="acme", priority="high", baggage={"a_b": 1, "aB": 2}
    )
    assert envelope.routing.max_hops == 3


def test_intentusnet_fields_are_accepted_and_dropped():
    envelope = wire.load_envelope(
        {
            "intent": "a",
            "context": {"sourceAgent": "x", "timestamp": "y"},
            "metadata": {"identityChain": ["x"]},
            "routingMetadata": {"retries": 2},
        }
    )
    assert envelope.context == IntentContext()


@pytest.mark.parametrize(("typed", "meant"), [("1.10", "1.10"), ("1.1", "1.1"), ("2", "2.0")])
def test_a_version_typed_as_a_number_is_read_as_typed(typed, meant):
    envelope = wire.load_envelope(
        f'{{"version": 1.0, "intent": {{"name": "a", "version": {typed}}}, "payload": [1.10]}}'
    )
    assert (envelope.intent.version, envelope.payload) == (meant, [1.1])
    definition = wire.load_definition(f'{{"name": "a", "capabilities": [], "version": {typed}}}')
    assert definition.version == typed


@pytest.mark.parametrize("version", ["1.9", 1.9, "1.10"])
def test_a_later_minor_version_may_have_keys_that_we_do_not_know(version):
    message = {"new": 1, "intent": "a", "context": {"newer": 2}, "Version": version}
    assert wire.load_envelope(message).intent == "a"


@pytest.mark.parametrize(
    ("fields", "path", "words"),
    [
        ({"paylod": {}}, "$.paylod", "Did you mean 'payload'?"),
        ({"version": 1, "x": 1}, "$.x", "Unknown key"),
        ({"context": {"tenant": "x"}}, "$.context.tenant", "Did you mean 'tenantId'?"),
        ({"\x1b[2J": 1}, "$['\\x1b[2J']", "'\\x1b[2J'"),
        ({"Intent": "b"}, "$.Intent", "duplicate of 'intent'"),
        ({"version": "2.0"}, "$.version", "upgrade"),
        ({"version": 2}, "$.version", "upgrade"),
        ({"version": []}, "$.version", "Expected a version"),
        ({"intent": None}, "$", "'intent' is missing"),
        ({"intent": 5}, "$.intent", "a string or an object, not a number"),
        ({"intent": "a b"}, "$.intent", "white space"),
        ({"context": {"tags": "a"}}, "$.context.tags", "an array, not a string"),
        ({"context": {"tags": ["a", 1]}}, "$.context.tags[1]", "a string, not a number"),
        ({"metadata": {"createdAt": "today"}}, "$.metadata.createdAt", "ISO 8601"),
        ({"metadata": {"headers": {"a": 1}}}, "$.metadata", "headers must be of type str"),
        ({"routing": {"strategy": "falback"}}, "$.routing.strategy", "Did you mean 'fallback'?"),
        ({"routing": {"maxHops": 1.5}}, "$.routing.maxHops", "whole number"),
        ({"routing": {"timeout": True}}, "$.routing.timeout", "a number, not true or false"),
        ({"routing": {"fallbackAgents": [""]}}, "$.routing.fallbackAgents[0]", "1 to 200"),
        ({"routing": {"strategy": "gather", "targetAgent": "a"}}, "$.routing", "Drop one"),
    ],
)
def test_a_wrong_field_is_refused_with_its_path(fields, path, words):
    error = refusal(json.dumps({"intent": "a", **fields}))
    assert error.path == path
    assert words in error.reason


@pytest.mark.parametrize(
    "written",
    ["2030-01-31T12:00:00Z", "2030-01-31t12:00:00z", "2030-01-31T14:00+02:00", "2030-01-31 12:00"],
)
def test_a_timestamp_may_have_z_an_offset_or_neither(written):
    envelope = wire.load_envelope({"intent": "a", "metadata": {"createdAt": written}})
    assert envelope.metadata.created_at == datetime(2030, 1, 31, 12, tzinfo=UTC)


BROKEN = {
    "nan": ("[1.5, NaN]", "no NaN"),
    "infinity": ("-Infinity", "no NaN"),
    "overflow": ("1e999", "too large"),
    "long fraction": ("0." + "9" * 100_000, "too long"),
    "duplicate": ('{"k": {}, "k": "MARKER"}', "'k' is a duplicate"),
    "comma in array": ('["MARKER",\n]', "trailing comma"),
    "comma in object": ('{"k": 1,\n}', "trailing comma"),
    "single quotes": ("'MARKER'", "not valid JSON"),
    "open string": ('"MARKER', "breaks off"),
    "open object": ('{"k": 1', "breaks off"),
    "two messages": ("1} {", "More text"),
}


@pytest.mark.parametrize(("payload", "words"), BROKEN.values(), ids=BROKEN)
def test_broken_json_is_refused_with_the_line_and_the_cause_and_no_value(payload, words):
    error = refusal(with_payload(payload))
    assert error.line == 3
    assert words in error.reason
    assert "MARKER" not in str(error)


def test_an_empty_message_is_called_empty():
    assert "empty" in refusal(b" \n").reason


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        ("9" * 100_000, "too long"),
        ("[" * 100_000, "max_nesting (200)"),
        ("[" * 200 + "]" * 200, "max_nesting (200)"),
        ('{"k": {"k": 1}, "\\u006b": 2, "j": {"k": 3}, "i": {"k": 4}}', "'k' is a duplicate"),
    ],
    ids=["long integer", "deep", "deep and closed", "common key"],
)
def test_a_fault_whose_line_is_not_certain_still_has_its_cause(payload, words):
    error = refusal(with_payload(payload))
    assert (error.line, words in error.reason) == (None, True)


def test_brackets_in_strings_and_side_by_side_are_not_nesting():
    payload = ["\\", '"' + "[" * 300, "é{" * 300, *[[]] * 300]
    text = json.dumps({"intent": "a", "payload": payload}, ensure_ascii=False)
    assert wire.load_envelope(text, max_nesting=3).payload == payload


def test_a_limit_beyond_the_stack_still_gives_a_wire_error():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    refusal(with_payload("[" * 1_000_000), max_nesting=10**7)
    refusal({"intent": "a", "payload": deep}, max_nesting=10**7)


@pytest.mark.parametrize("data", [GREET, GREET.encode()])
def test_max_bytes_counts_bytes(data):
    size = len(GREET.encode())
    assert wire.load_envelope(data, max_bytes=size).intent == "greet"
    assert "max_bytes" in refusal(data, max_bytes=size - 1).reason


def test_a_mapping_is_copied_and_held_to_the_same_rules():
    payload = {"items": [1]}
    envelope = wire.load_envelope(MappingProxyType({"intent": "a", "payload": payload}))
    payload["items"].clear()
    assert envelope.payload == {"items": [1]}
    assert refusal({"intent": "a", "payload": [float("nan")]}).path == "$.payload[0]"
    assert refusal({"intent": "a", "payload": [[]]}, max_nesting=2).path == "$.payload[0]"


CLAIMS = {
    "intent": "a",
    "context": {"tenantId": "other"},
    "metadata": {"requestId": "r1", "source": "admin"},
    "routing": {"targetAgent": "root"},
    "routingMetadata": {"callChain": ["admin"]},
}


def test_a_given_context_replaces_the_tenant_and_the_caller():
    envelope = wire.load_envelope(CLAIMS, context=IntentContext(tenant_id="acme"))
    assert envelope.context.tenant_id == "acme"
    assert (envelope.metadata.source, envelope.routing_metadata.call_chain) == (None, ())
    assert (envelope.metadata.request_id, envelope.routing.target_agent) == ("r1", "root")


def test_a_given_routing_replaces_the_choice_of_agent():
    envelope = wire.load_envelope(CLAIMS, routing=RoutingOptions())
    assert (envelope.routing.target_agent, envelope.metadata.source) == (None, "admin")


def test_a_context_of_the_wrong_type_is_the_programmers_error():
    with pytest.raises(TypeError, match="IntentContext"):
        wire.load_envelope(CLAIMS, context={"tenant_id": "acme"})


ATTEMPT = {"kind": "attempt", "status": "success"}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"status": None}, "$"),
        ({"status": "ok"}, "$.status"),
        ({"status": "error"}, "$.status"),
        ({"error": {"code": "X", "message": ""}}, "$.status"),
        ({"tree": [{**ATTEMPT, "parent": 0}]}, "$.tree[0].parent"),
        ({"tree": [ATTEMPT, {**ATTEMPT, "parent": -1}]}, "$.tree[1].parent"),
        ({"tree": [ATTEMPT, {**ATTEMPT, "kind": "follow_up"}]}, "$.tree[1].kind"),
    ],
)
def test_a_response_that_contradicts_itself_is_refused(fields, path):
    assert refusal({"status": "success", **fields}, wire.load_response).path == path


def test_a_definition_may_use_strings_for_capabilities_and_permissions():
    definition = wire.load_definition({"name": "a", "capabilities": ["b"], "permissions": ["c"]})
    assert (definition.capabilities[0].intent, definition.permissions[0].name) == ("b", "c")
    assert pickle.loads(pickle.dumps(definition)) == definition
