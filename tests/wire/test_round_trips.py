import contextlib
import copy
import io
import json
from datetime import UTC, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from intentrouter import (
    AgentDefinition,
    AgentMessage,
    AgentResponse,
    Capability,
    ContextScope,
    ErrorCode,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    IntentRef,
    MessageRole,
    Permission,
    PermissionLevel,
    Priority,
    ResponseMetadata,
    RoutingMetadata,
    RoutingOptions,
    RoutingStrategy,
    TokenUsage,
    WireError,
    wire,
)
from intentrouter.wire._stream import read_envelopes

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)

KINDS = ["envelope", "response", "context", "definition"]

texts = st.text(max_size=6) | st.text('"\\{}[],:\n', max_size=6)
maybe_text = st.none() | texts
names = st.text("abé._-", min_size=1, max_size=6)
few_names = st.lists(names, max_size=2)
finite = st.floats(allow_nan=False, allow_infinity=False)
seconds = st.none() | st.floats(0.001, 1e6)
counts = st.integers(1, 10**20)
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | finite | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
mappings = st.dictionaries(texts, plain, max_size=2)
moments = st.datetimes(timezones=st.sampled_from([UTC, timezone(-timedelta(hours=3, minutes=30))]))
intents = st.builds(IntentRef, names, st.sampled_from(["1.0", "1.10", "2", "beta"]))
ids = dict.fromkeys(["request_id", "trace_id", "correlation_id", "causation_id"], maybe_text)

contexts = st.builds(
    IntentContext,
    **dict.fromkeys(["tenant_id", "project_id", "studio_id", "environment", "node_id"], maybe_text),
    priority=st.sampled_from(Priority),
    tags=st.lists(texts, max_size=2),
    baggage=mappings,
    history=st.lists(
        st.builds(AgentMessage, st.sampled_from(MessageRole), texts, moments), max_size=2
    ),
)
limits = {"timeout": seconds, "deadline": seconds | st.just(0), "max_hops": st.none() | counts}
envelopes = st.builds(
    IntentEnvelope,
    intent=intents,
    payload=plain,
    context=contexts,
    metadata=st.builds(
        IntentMetadata,
        **ids,
        source=maybe_text,
        created_at=moments,
        headers=st.dictionaries(texts, texts, max_size=2),
    ),
    routing=st.builds(RoutingOptions, strategy=st.sampled_from(RoutingStrategy), **limits)
    | st.builds(
        RoutingOptions, target_agent=st.none() | names, fallback_agents=few_names, **limits
    ),
    routing_metadata=st.builds(RoutingMetadata, decision_path=few_names, call_chain=few_names),
)
errors = st.recursive(
    st.none(),
    lambda causes: st.builds(
        ErrorInfo,
        st.sampled_from(ErrorCode) | names,
        texts,
        retryable=st.booleans(),
        final=st.booleans(),
        details=mappings,
        cause=causes,
    ),
    max_leaves=2,
)
outcome = {
    "payload": plain,
    "error": errors,
    "usage": st.none() | st.builds(TokenUsage, input_tokens=counts, total_tokens=counts),
    "metadata": st.builds(
        ResponseMetadata,
        **ids,
        agent=st.none() | names,
        intent=st.none() | intents,
        decision_path=few_names,
        started_at=st.none() | moments,
        duration=st.floats(0, 1e9),
        extra=mappings,
    ),
}
responses = st.recursive(
    st.builds(AgentResponse, **outcome),
    lambda inner: (
        st.builds(AgentResponse, **outcome, attempts=st.lists(inner, max_size=2))
        | st.builds(AgentResponse, **outcome, follow_ups=st.lists(inner, max_size=2))
    ),
    max_leaves=4,
)
patterns = names | st.sampled_from(["*", "billing.*", "a@2.*"])
definitions = st.builds(
    AgentDefinition,
    names,
    st.lists(st.builds(Capability, patterns, description=texts), max_size=2),
    **dict.fromkeys(["version", "description", "kind"], texts),
    node_id=maybe_text,
    node_priority=st.integers(),
    context_scope=st.sampled_from(ContextScope),
    permissions=st.lists(
        st.builds(Permission, names, level=st.sampled_from(PermissionLevel), constraints=mappings),
        max_size=2,
    ),
    emits=st.none() | st.lists(patterns, max_size=2),
    feature=st.none() | names,
    timeout=seconds,
    max_concurrency=st.none() | counts,
    metadata=mappings,
)
scraps = st.lists(
    st.sampled_from([*'{}[]",:\\\n ', '"a":', '"\\x":', "01", "1e999", "NaN", '{"intent":"a"}'])
).map(lambda parts: "".join(parts).encode())


@seeded
@given(envelopes)
def test_every_envelope_survives_a_round_trip(envelope):
    assert wire.load_envelope(wire.dump_envelope(envelope, include_secrets=True)) == envelope
    assert wire.load_envelope(wire.to_dict(envelope, include_secrets=True)) == envelope


@seeded
@given(contexts)
def test_every_context_survives_a_round_trip(context):
    assert wire.load_context(wire.dump_context(context, include_secrets=True)) == context


@seeded
@given(responses)
def test_every_response_survives_a_round_trip(response):
    assert wire.load_response(wire.dump_response(response)) == response


@seeded
@given(definitions)
def test_every_definition_survives_a_round_trip(definition):
    assert wire.load_definition(wire.dump_definition(definition)) == definition


@settings(seeded, max_examples=300)
@given(st.binary() | st.text() | scraps | plain | plain.map(json.dumps))
def test_arbitrary_input_gives_a_value_or_a_wire_error(data):
    for kind in KINDS:
        with contextlib.suppress(WireError):
            getattr(wire, f"load_{kind}")(data, max_nesting=3)


def slots(data):
    """Each container in the data, with each of its keys."""
    if isinstance(data, dict | list):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from slots(data[key])


@pytest.mark.parametrize("kind", KINDS)
def test_any_value_in_any_field_gives_a_value_that_dumps_or_a_wire_error(kind):
    message = json.loads((Path(__file__).parent / f"fixtures/{kind}-1.0.json").read_bytes())
    odd = [None, True, -1, 0.5, 10**400, "", "a b\x1b", "*", [], [None], [[]], {}, {"a": 1}]
    for container, key in slots(message):
        original = container[key]
        for value in odd:
            container[key] = copy.deepcopy(value)
            try:
                loaded = getattr(wire, f"load_{kind}")(json.dumps(message))
            except WireError as error:
                said = str(error)
            else:
                said = getattr(wire, f"dump_{kind}")(loaded)
            assert said.isprintable()
        container[key] = original


@settings(seeded, max_examples=300)
@given(st.binary() | scraps)
def test_an_arbitrary_stream_gives_envelopes_and_wire_errors(data):
    for line, result in read_envelopes(io.BytesIO(data), max_bytes=40, max_nesting=4):
        assert line >= 1
        assert isinstance(result, IntentEnvelope | WireError)


@seeded
@given(
    st.lists(plain, max_size=3),
    st.sampled_from([None, 0, 2, "\t"]),
    st.sampled_from(["array", "", "\n", "\r\n\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_every_layout_of_a_stream_gives_the_same_messages(payloads, indent, joint, encoding):
    messages = [{"intent": "a", "payload": payload} for payload in payloads]
    write = json.JSONEncoder(indent=indent, ensure_ascii=False).encode
    text = write(messages) if joint == "array" else joint.join(map(write, messages))
    results = read_envelopes(io.BytesIO(text.encode(encoding)))
    assert [envelope.payload for _, envelope in results] == payloads


@settings(seeded, max_examples=200)
@given(plain, st.integers(1, 60))
def test_a_line_cut_off_anywhere_costs_no_other_line(payload, length):
    line = json.dumps({"payload": payload, "intent": "a"})
    data = "\n".join([line, line[:-1][:length], line, line]).encode()
    results = list(read_envelopes(io.BytesIO(data)))
    assert [number for number, _ in results] == [1, 2, 3, 4]
    assert results.pop(1)[1].line == 2
    assert [envelope.payload for _, envelope in results] == [payload] * 3
