import copy
import os
import pickle
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import attrs
import pytest

import intentrouter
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
    IntentError,
    IntentMetadata,
    IntentRef,
    IntentRouterError,
    Permission,
    Priority,
    ResponseMetadata,
    RoutingMetadata,
    RoutingOptions,
    RoutingStrategy,
    TokenUsage,
    WireError,
)

CONTEXT = IntentContext(
    tenant_id="t", tags=["a"], baggage={"k": 1}, history=[AgentMessage("user", "Hi")]
)
VALUES = [
    IntentRef("a", "2.0"),
    CONTEXT,
    IntentMetadata(headers={"h": "v"}),
    RoutingOptions(fallback_agents=["b"], timeout=1),
    RoutingMetadata(call_chain=["a"]),
    IntentEnvelope.create("a", {"x": 1}, context=CONTEXT),
    ErrorInfo("X", "m", details={"d": 1}, cause=ErrorInfo("Y", "n")),
    TokenUsage(input_tokens=1),
    ResponseMetadata(agent="a", extra={"e": 1}),
    AgentResponse.success({"x": 1}, usage=TokenUsage(output_tokens=2)),
    Capability("a", input=int),
    Permission("p", constraints={"resources": ["r"]}),
    AgentDefinition("a", ["a.*"], emits=["b"], permissions=["p"], metadata={"m": 1}),
]


def new_request_id(_=None):
    return IntentEnvelope.create("a").metadata.request_id


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_are_frozen_and_slotted_and_survive_copying(value):
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        setattr(value, attrs.fields(type(value))[0].name, None)
    assert not hasattr(value, "__dict__")
    assert pickle.loads(pickle.dumps(value)) == value
    assert copy.deepcopy(value) == value
    assert attrs.evolve(value) == value
    assert value != object()


def test_a_value_does_not_change_with_the_list_or_dict_it_was_built_from():
    tags, baggage = ["a"], {"k": 1}
    context = IntentContext(tags=tags, baggage=baggage)
    tags.append("b")
    baggage["k"] = 2

    assert (context.tags, context.baggage) == (("a",), {"k": 1})
    assert hash(context) == hash(IntentContext(tags=["a"], baggage={"k": 1}))
    with pytest.raises(TypeError):
        context.baggage["k"] = 3


def test_create_fills_in_the_rest():
    env = IntentEnvelope.create("order.create")

    assert (env.intent.name, env.intent.version, env.payload) == ("order.create", "1.0", {})
    assert re.fullmatch("[0-9a-f]{32}", env.metadata.request_id)
    assert env.metadata.correlation_id == env.metadata.request_id
    assert env.metadata.created_at.tzinfo is UTC


def test_ids_that_a_caller_supplies_are_kept():
    ids = IntentEnvelope.create("a", source="web", trace_id="T-1", correlation_id="C 2").metadata

    assert (ids.source, ids.trace_id, ids.correlation_id) == ("web", "T-1", "C 2")


def test_ids_differ_across_threads_and_seeds():
    ids = []
    for _ in range(2):
        random.seed(1)
        ids.append(new_request_id())
    with ThreadPoolExecutor(8) as pool:
        ids += pool.map(new_request_id, range(2000))

    assert len(set(ids)) == len(ids)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_ids_differ_across_forks():
    script = """
import os
from intentrouter import IntentEnvelope
IntentEnvelope.create("a")
child = os.fork()
os.write(1, IntentEnvelope.create("a").metadata.request_id.encode() + b" ")
if child:
    os.waitpid(child, 0)
"""
    assert len(set(subprocess.check_output([sys.executable, "-c", script]).split())) == 2


@pytest.mark.parametrize(
    ("intent", "text"),
    [
        (IntentRef("a.b"), "a.b"),
        (IntentRef("a.b@1.0"), "a.b"),
        (IntentRef("a.b", "2"), "a.b@2.0"),
        (IntentRef("a.b@2.1", "2.1"), "a.b@2.1"),
    ],
)
def test_an_intent_prints_as_and_equals_its_written_form(intent, text):
    assert str(intent) == text
    assert intent == text
    assert {text: 1}[intent] == 1


def test_enums_take_their_names_in_any_case():
    assert RoutingOptions(strategy="FallBack").strategy is RoutingStrategy.FALLBACK
    assert IntentContext(priority="HIGH").priority is Priority.HIGH
    definition = AgentDefinition("a", [], context_scope="CorrelationOnly")
    assert definition.context_scope is ContextScope.CORRELATION_ONLY
    assert ErrorInfo("agent_busy", "m").code is ErrorCode.AGENT_BUSY


def test_a_time_without_a_zone_is_utc():
    assert AgentMessage("user", "Hi", datetime(2020, 1, 1)).timestamp.tzinfo is UTC


@pytest.mark.parametrize(
    ("build", "kind", "says"),
    [
        (lambda: IntentEnvelope.create("two words"), ValueError, "white space"),
        (lambda: IntentEnvelope.create("a\x1b"), ValueError, r"\x1b"),
        (lambda: IntentEnvelope.create(""), ValueError, "1 to 200"),
        (lambda: IntentEnvelope.create("a" * 201), ValueError, "1 to 200"),
        (lambda: IntentEnvelope.create("a.*"), ValueError, "patterns"),
        (lambda: IntentEnvelope.create("a@"), ValueError, "not a version"),
        (lambda: IntentEnvelope.create(3), TypeError, "str"),
        (lambda: IntentEnvelope.create("a", context={}), TypeError, "IntentContext"),
        (lambda: IntentRef("a@2.0", "3.0"), ValueError, "disagree"),
        (lambda: AgentDefinition("a", "greet"), TypeError, "['greet']"),
        (lambda: AgentDefinition("a", 3), TypeError, "must be a list"),
        (lambda: AgentDefinition("a", ["b*"]), ValueError, "misplaces"),
        (lambda: AgentDefinition("a", ["a.*.b"]), ValueError, "misplaces"),
        (lambda: AgentDefinition("a", ["a@2*"]), ValueError, "misplaces"),
        (lambda: AgentDefinition("a", [], max_concurrency=0), ValueError, "at least 1"),
        (lambda: AgentDefinition("a", [], node_priority=True), TypeError, "whole number"),
        (lambda: Capability("a", forbid_extra=True), ValueError, "needs a type"),
        (lambda: IntentContext(baggage=[]), TypeError, "mapping"),
        (lambda: IntentContext(priority=1), TypeError, "Priority"),
        (lambda: IntentMetadata(headers={"a": 1}), TypeError, "headers"),
        (lambda: Permission("p", constraints={"resources": "ab"}), TypeError, "not a string"),
        (lambda: Permission("p", validate="no"), TypeError, "function"),
        (lambda: RoutingOptions(strategy="falback"), ValueError, "Did you mean 'fallback'"),
        (lambda: RoutingOptions(strategy="zzz"), ValueError, "Choose from"),
        (lambda: RoutingOptions(strategy="direct", fallback_agents=["b"]), ValueError, "Drop one"),
        (lambda: RoutingOptions(strategy="gather", target_agent="b"), ValueError, "Drop one"),
        (lambda: RoutingOptions(timeout=0), ValueError, "more than 0"),
        (lambda: RoutingOptions(timeout=float("nan")), ValueError, "finite"),
        (lambda: RoutingOptions(deadline="5"), TypeError, "seconds"),
        (lambda: AgentResponse.failure("broken"), TypeError, "self.error"),
        (lambda: AgentResponse.success(usage=3), TypeError, "TokenUsage"),
        (lambda: ResponseMetadata(agent=5), TypeError, "agent"),
        (lambda: TokenUsage() + 1, TypeError, "unsupported"),
    ],
)
def test_a_wrong_call_raises_where_the_value_is_built(build, kind, says):
    with pytest.raises(kind, match=re.escape(says)):
        build()


def test_each_code_has_its_usual_flags():
    errors = [ErrorInfo(code, "m") for code in (*ErrorCode, "MY_OWN")]

    assert {each.code for each in errors if each.retryable} == {"AGENT_BUSY", "AGENT_TIMEOUT"}
    assert {each.code for each in errors if each.final} == {
        "VALIDATION_ERROR",
        "UNAUTHORIZED",
        "HOP_LIMIT_EXCEEDED",
        "DEADLINE_EXCEEDED",
        "CANCELLED",
        "PLUGIN_ERROR",
        "REJECTED",
    }
    assert not ErrorInfo("UNAUTHORIZED", "m", final=False).final


def test_an_errors_exception_stays_in_its_process():
    error = ErrorInfo("X", "m", exception=ValueError("hunter2"))

    assert b"hunter2" not in pickle.dumps(error)
    assert "hunter2" not in repr(error)


def test_every_exception_shares_one_base_and_pickles():
    public = [getattr(intentrouter, name) for name in intentrouter.__all__]
    kinds = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    special = {IntentError: (AgentResponse.failure(ErrorInfo("X", "m")),), WireError: ("m", "$.a")}
    assert len(kinds) == 9
    for kind in kinds:
        error = kind(*special.get(kind, ("m",)))
        twin = pickle.loads(pickle.dumps(error))
        assert isinstance(error, IntentRouterError)
        assert (type(twin), str(twin)) == (kind, str(error))


def test_repr_hides_secret_baggage_and_headers():
    env = IntentEnvelope(
        intent="a",
        payload={},
        context=IntentContext(baggage={"api_key": "hunter2", "plan": "pro"}),
        metadata=IntentMetadata(headers={"Authorization": "hunter2"}),
    )

    assert "hunter2" not in repr(env)
    assert "pro" in repr(env)
