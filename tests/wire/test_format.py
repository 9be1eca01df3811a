"""The fixtures pin what releases stored: change the code to read them, never the reverse."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from intentrouter import (
    AgentDefinition,
    AgentMessage,
    AgentResponse,
    Capability,
    Effects,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    IntentRef,
    Permission,
    ResponseMetadata,
    RoutingMetadata,
    RoutingOptions,
    TokenUsage,
    WireError,
    wire,
)

FIXTURES = Path(__file__).parent / "fixtures"
INTENTUSNET = Path(os.environ.get("SAMPLE_DATA", ""), "intentusnet-envelopes.jsonl")
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
IDS = {"request_id": "r1", "trace_id": "t1", "correlation_id": "c1", "causation_id": "r0"}

ENVELOPE = IntentEnvelope(
    intent="order.create@2.0",
    payload={"sku": "tea", "qty": 3, "note": "café", "gift": None},
    context=IntentContext(
        tenant_id="acme",
        project_id="shop",
        studio_id="north",
        environment="production",
        node_id="web-1",
        priority="high",
        tags=["beta"],
        baggage={"user_locale": "fr"},
        history=[AgentMessage("user", "Tea, please", NOON)],
    ),
    metadata=IntentMetadata(**IDS, source="checkout", created_at=NOON, headers={"X-Region": "eu"}),
    routing=RoutingOptions(
        target_agent="orders", fallback_agents=["backup"], timeout=2.5, deadline=10, max_hops=20
    ),
    routing_metadata=RoutingMetadata(decision_path=["proxy"], call_chain=["checkout"]),
)
CONTEXT = IntentContext(tenant_id="acme", priority="low", baggage={"user_locale": "fr"})
ORDER = {"order": 7}
MAIL = AgentResponse(
    payload="sent",
    usage=TokenUsage(input_tokens=5, output_tokens=2, cached_tokens=1),
    metadata=ResponseMetadata(agent="mailer"),
)
BUSY = ErrorInfo(
    "AGENT_BUSY",
    "Try later",
    details={"in_flight": 4},
    cause=ErrorInfo("pool_empty", "No connection"),
)
RESPONSE = AgentResponse(
    payload=ORDER,
    metadata=ResponseMetadata(
        **IDS,
        agent="backup",
        intent=IntentRef("order.create", "2.0"),
        decision_path=["orders", "backup"],
        started_at=NOON,
        duration=0.25,
        extra={"cache_hit": False},
    ),
    attempts=[
        AgentResponse(error=BUSY, metadata=ResponseMetadata(agent="orders")),
        AgentResponse(payload=ORDER, metadata=ResponseMetadata(agent="backup"), follow_ups=[MAIL]),
    ],
    follow_ups=[MAIL],
)
DEFINITION = AgentDefinition(
    "orders",
    [Capability("order.create@2.*", description="Takes an order")],
    version="3.1",
    description="Keeps orders",
    kind="service",
    node_id="web-1",
    node_priority=10,
    context_scope="studio_and_node",
    permissions=[
        Permission(
            "access:database",
            level="write",
            description="Stores orders",
            category="data",
            constraints={"resources": ["orders"]},
        )
    ],
    emits=["mail.*"],
    feature="shop",
    timeout=5,
    max_concurrency=4,
    metadata={"owning_team": "core"},
)
VALUES = {"envelope": ENVELOPE, "context": CONTEXT, "response": RESPONSE, "definition": DEFINITION}
TODAY = "1.2"


def in_todays_version(text):
    data = json.loads(text)
    return data | {"wireVersion" if "wireVersion" in data else "version": TODAY}


def pinned(kind):
    return (FIXTURES / f"{kind}-1.0.json").read_bytes()


@pytest.mark.parametrize("kind", VALUES)
def test_format_1_0_loads(kind):
    assert getattr(wire, f"load_{kind}")(pinned(kind)) == VALUES[kind]


@pytest.mark.parametrize("kind", VALUES)
def test_todays_version_is_written_as_one_line_of_ascii(kind):
    expected = in_todays_version(pinned(kind))
    assert getattr(wire, f"dump_{kind}")(VALUES[kind]) == json.dumps(expected, separators=",:")
    assert wire.to_dict(VALUES[kind]) == expected


def test_a_loaded_response_has_its_follow_ups_and_shares_its_payload_with_its_attempt():
    response = wire.load_response(pinned("response"))
    assert response.follow_ups == (MAIL,)
    assert response.attempts[1].payload is response.payload
    assert response.total_usage.total_tokens == 7


@pytest.mark.skipif(
    not INTENTUSNET.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says."
)
def test_intentusnet_envelopes_load_with_their_ids():
    lines = INTENTUSNET.read_bytes().splitlines()
    assert lines
    for line in lines:
        envelope, sent = wire.load_envelope(line), json.loads(line)
        assert envelope.metadata.request_id == sent["metadata"]["requestId"]
        assert envelope.metadata.trace_id == sent["metadata"]["traceId"]
        assert envelope.routing.target_agent == sent["routing"]["targetAgent"]
        assert envelope.payload == sent["payload"]


def test_a_definition_keeps_its_conditions_and_examples():
    when = {"label.name": ["bug", "crash"], "private": False, "closed_at": None, "level": 1}
    capabilities = [
        Capability("issue.labeled", when=when),
        Capability("issue.close", examples=["this is fixed", "close it"]),
    ]
    definition = AgentDefinition("desk", capabilities)
    text = (FIXTURES / "definition-1.1.json").read_bytes()
    assert wire.load_definition(text) == definition
    assert wire.to_dict(definition) == in_todays_version(text)


def test_a_malformed_condition_on_the_wire_is_refused_with_its_place():
    with pytest.raises(WireError) as raised:
        wire.load_definition({"name": "a", "capabilities": [{"intent": "a", "when": {"b": {}}}]})
    assert raised.value.path == "$.capabilities[0].when"


def test_a_response_keeps_its_earlier_tries():
    text = (FIXTURES / "response-1.1.json").read_bytes()
    response = wire.load_response(text)
    assert [each.error.code for each in response.attempts[0].retried] == ["AGENT_BUSY"]
    assert wire.to_dict(response) == in_todays_version(text)


@pytest.mark.parametrize("version", [None, "1", "1.0", "1.1", TODAY])
def test_an_unknown_key_is_refused_in_every_known_version(version):
    with pytest.raises(WireError, match="Did you mean 'payload'"):
        wire.load_envelope({"version": version, "intent": "greet", "paylod": 1})


def test_an_unknown_key_of_a_later_version_is_skipped():
    assert wire.load_envelope({"version": "1.10", "intent": "greet", "new": 1}).payload == {}


LOST = ErrorInfo("AGENT_TIMEOUT", "Late", may_have_run=True, details={"transient": True})
CARD = ResponseMetadata(agent="card", effects="once")
ADDED_IN_1_2 = {
    "context": IntentContext(tenant_id="acme", user_id="ada", session_id="s1"),
    "response": AgentResponse(
        error=LOST, metadata=CARD, attempts=[AgentResponse(error=LOST, metadata=CARD)]
    ),
    "definition": AgentDefinition(
        "desk", [*(Capability(str(each), effects=each) for each in Effects), "undeclared"]
    ),
}


@pytest.mark.parametrize("kind", ADDED_IN_1_2)
def test_format_1_2_loads_and_is_written(kind):
    text = (FIXTURES / f"{kind}-1.2.json").read_bytes()
    assert getattr(wire, f"load_{kind}")(text) == ADDED_IN_1_2[kind]
    assert wire.to_dict(ADDED_IN_1_2[kind]) == in_todays_version(text)


def test_data_of_1_1_declares_no_effects_and_keeps_its_details_as_they_were():
    error = {"code": "LOST", "message": "?", "retryable": True, "details": {"may_have_run": True}}
    response = wire.load_response({"version": "1.1", "status": "error", "error": error})
    assert response.metadata.effects is None
    assert (response.error.may_have_run, response.error.retryable) == (False, True)
    assert response.error.details == {"may_have_run": True}


def test_a_client_is_told_that_the_work_may_have_run():
    assert wire.to_answer(ADDED_IN_1_2["response"])["error"]["mayHaveRun"] is True
