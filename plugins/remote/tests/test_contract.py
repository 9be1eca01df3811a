"""What holds on every transport."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import remote_specimens as specimens
from remote_rigs import ProcessRig, descriptors, eventually, lines

from intentrouter import (
    AgentMessage,
    IntentContext,
    IntentEnvelope,
    Router,
    RoutingOptions,
    agent,
    hookimpl,
    wire,
)
from intentrouter_remote import ProcessAgent

SAMPLES = Path(__file__).parents[2] / "repobot/samples.jsonl"
EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")
CONTEXT = IntentContext(
    tenant_id="acme",
    project_id="p",
    priority="high",
    tags=["t"],
    baggage={"locale": "sv", "api_key": "hunter2"},
    history=[AgentMessage("user", "Hej")],
)


class Tracer:
    @hookimpl
    def intentrouter_forward(self):
        return {"traceparent": "00-abc"}


@pytest.fixture(scope="module")
def host(rig):
    agents = rig.agents("doer", "orderer")
    with Router(agents, plugins=[Tracer()], has_feature=specimens.grant_shop) as router:
        yield router


@pytest.fixture(scope="module")
def local():
    agents = [specimens.doer, specimens.orderer, *specimens.HELPERS]
    with Router(agents, has_feature=specimens.grant_shop) as router:
        yield router


def shape(response):
    """All of a tree but its ids and times."""
    stamp, error = response.metadata, response.error
    return {
        "who": (stamp.agent, str(stamp.intent), stamp.decision_path, dict(stamp.extra)),
        "payload": wire.to_dict(response.payload),
        "error": error and (error.code, error.retryable, error.final),
        "usage": (response.usage, response.total_usage),
        "attempts": [shape(each) for each in response.attempts],
        "follow_ups": [] if response.attempts else [shape(each) for each in response.follow_ups],
    }


@pytest.mark.parametrize(
    ("intent", "payload", "max_hops", "outcome"),
    [
        ("do.echo", {"text": "å\n\u2028\0🙂", "n": [1, 2.5, None, 10**30]}, None, None),
        ("do.echo", "x" * 2_000_000, None, None),
        ("do.plan", {}, None, None),
        ("do.plan", {}, 4, None),
        ("do.plan", {}, 1, None),
        ("do.refuse", {}, None, "NOPE"),
        ("do.crash", {}, None, "INTERNAL_AGENT_ERROR"),
        ("do.emit", ["nobody"], None, "FOLLOW_UP_FAILED"),
        ("do.emit", ["loop"], 6, "HOP_LIMIT_EXCEEDED"),
        ("do.emit", ["loop"], None, "HOP_LIMIT_EXCEEDED"),
        ("order", {"quantity": 2}, None, None),
        ("order", {"quantity": "2"}, None, "VALIDATION_ERROR"),
        ("order", {"quantity": 0}, None, "FOLLOW_UP_FAILED"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_tree_is_that_of_a_local_run(host, local, intent, payload, max_hops, outcome):
    envelope = IntentEnvelope.create(intent, payload, routing=RoutingOptions(max_hops=max_hops))

    response = host.route(envelope)

    assert (response.error and response.error.code) == outcome
    assert shape(response) == shape(local.route(envelope))


def test_the_context_ids_time_and_hops_cross_over(host):
    routing = RoutingOptions(deadline=100, max_hops=7)
    envelope = IntentEnvelope.create("do.look", context=CONTEXT, routing=routing, source="web")

    response = host.route(envelope)

    seen = wire.load_envelope({key: response.payload[key] for key in wire.to_dict(envelope)})
    assert wire.to_dict(seen.context, include_secrets=True) == wire.to_dict(CONTEXT)
    assert dict(seen.context.baggage) == {"locale": "sv"}
    assert seen.metadata.request_id == envelope.metadata.request_id
    assert seen.metadata.trace_id == response.metadata.trace_id
    assert (seen.metadata.source, seen.metadata.headers) == ("web", {"traceparent": "00-abc"})
    assert seen.routing_metadata.decision_path == ("doer",)
    assert 0 < response.payload["time"] < 100
    assert response.payload["hops"] == 6


def test_remote_follow_ups_descend_from_the_request(host):
    response = host.send("do.plan")

    stamps = [each.metadata for each in response.follow_ups]
    assert {each.causation_id for each in stamps} == {response.metadata.request_id}
    assert {each.correlation_id for each in stamps} == {response.metadata.correlation_id}
    assert len({each.trace_id for each in [response.metadata, *stamps]}) == 4


@pytest.mark.parametrize("tenant", ["other", None])
def test_a_follow_up_keeps_a_context_of_its_own(host, tenant):
    assert host.send("do.emit_as", {"tenant": tenant}, context=CONTEXT).unwrap() == tenant


def test_sensitive_baggage_crosses_when_the_host_says_so(rig):
    with Router(rig.agents("doer", include_secrets=True)) as router:
        seen = router.send("do.look", context=CONTEXT).payload

    assert seen["context"]["baggage"] == {"locale": "sv", "api_key": "hunter2"}


def test_an_attempts_own_key_crosses_in_place_of_the_callers(rig):
    class Steps:
        @hookimpl
        def intentrouter_admit_attempt(self, envelope, attempt):
            if envelope.payload == "a step":
                attempt.headers["Idempotency-Key"] = "own"

    with Router(rig.agents("doer"), plugins=[Steps()]) as router:
        seen = [
            router.send("do.look", payload, headers={"idempotency_key": "caller"}).unwrap()
            for payload in ("a step", "no step")
        ]

    assert [each["metadata"].get("headers", {}) for each in seen] == [
        {"Idempotency-Key": "own"},
        {"idempotency_key": "caller"},
    ]


def test_remote_hops_are_charged_to_the_request(rig):
    @agent("outer")
    def outer(env, context):
        context.emit_intent("do.plan")
        return context.hops_left()

    with Router([outer, *rig.agents("doer")], max_hops=20) as router:
        response = router.send("outer")

    assert response.payload == 20 - sum(1 for each in response.walk() if each.metadata.agent) == 14


def test_an_exceptions_text_stays_out_of_the_response(host):
    assert "hunter2" not in wire.dump_response(host.send("do.crash"))


def test_conditions_and_examples_hold_in_a_proxy(rig):
    others = agent("ticket", name="others")(lambda env: "other")

    with Router([*rig.agents("fixer"), others]) as router:
        capabilities = router.agents["fixer"].definition.capabilities
        answers = [
            router.send("ticket", {"label": {"name": name}, "urgent": urgent}).unwrap()
            for name, urgent in [("crash", True), ("bug", True), ("idea", True)]
        ]

    assert capabilities == specimens.fixer.definition.capabilities
    assert answers == [["label.name"], ["label.name", "urgent"], "other"]


def test_the_host_checks_the_feature(rig):
    with Router(rig.agents("orderer")) as router:
        assert router.send("order", {"quantity": 1}).error.code == "LICENSE_REQUIRED"


def test_a_request_that_json_cannot_hold_is_not_sent(host):
    error = host.send("do.echo", {"tags": {1}}).error

    assert (error.code, error.retryable) == ("TRANSPORT_ERROR", False)
    assert error.details == {"sent": False}
    assert "$.payload.tags" in error.message


def test_an_answer_that_json_cannot_hold_says_that_it_ran(host):
    response = host.send("do.set")

    assert (response.error.code, response.error.details["sent"]) == (
        "TRANSPORT_ERROR",
        True,
    )
    assert response.total_usage.input_tokens == 3


def test_a_timeout_goes_on_to_a_local_agent_and_sends_nothing_twice(rig, tmp_path):
    backup, mark = agent("do.hold", name="backup")(lambda env: "local"), tmp_path / "mark"

    with Router([*rig.agents("doer"), backup], config=specimens.REPEATABLE_DOER) as router:
        response = router.send(
            "do.hold", str(mark), target_agent="doer", fallback_agents=["backup"], timeout=1.5
        )
        runs = eventually(lambda: lines(mark))
        mark.unlink()

        assert (response.payload, len(runs)) == ("local", 1)
        assert response.attempts[0].error.code == "AGENT_TIMEOUT"
        assert router.send("do.echo", 1).payload == 1


def test_a_deadline_bounds_an_agent_that_ignores_it(host, tmp_path):
    error = host.send("do.hold", str(tmp_path / "mark"), deadline=1.5).error
    (tmp_path / "mark").unlink()

    assert (error.code, error.details) == ("AGENT_TIMEOUT", {"sent": True, "transient": True})
    assert host.send("do.echo", 1).payload == 1


def test_an_agent_that_wraps_up_at_the_deadline_is_heard(host):
    codes = []
    for _ in range(6):
        assert host.send("do.echo").ok  # a child that was killed has been replaced
        codes.append(host.send("do.wrap_up_slowly", "", deadline=0.5).error.code)

    assert codes.count("WRAPPED_UP") >= 5, codes  # on a busy machine one may miss the grace


def test_sixteen_threads_get_their_own_replies_and_nothing_leaks(rig):
    options = {"workers": 2} if isinstance(rig, ProcessRig) else {}
    before, threads_before = descriptors(), set(threading.enumerate())

    with Router(rig.agents("doer", **options)) as router, ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda n: router.send("do.echo", n).unwrap(), range(2000)))
        while_open = descriptors()

    assert replies == list(range(2000))
    assert while_open <= before + 16 * 3
    assert descriptors() <= before
    assert set(threading.enumerate()) <= threads_before


@pytest.fixture(scope="module")
def repobot():
    with Router() as router:
        router.load_plugins(["repobot"])
        yield router


@pytest.fixture(scope="module")
def moved_repobot(rig, repobot):
    if isinstance(rig, ProcessRig):
        names = ["Triage" if name == "triage" else name for name in repobot.agents]
        proxies = [ProcessAgent(f"intentrouter_repobot:{name}") for name in names]
    else:
        proxies = rig.agents(*repobot.agents)
    with Router(proxies) as router:
        yield router


@pytest.mark.parametrize("events", [SAMPLES, EVENTS], ids=["samples", "github"])
def test_repobot_gives_the_same_payloads(repobot, moved_repobot, events):
    if events is EVENTS and not EVENTS.exists():
        pytest.skip("Set SAMPLE_DATA, as docs/architecture.md says.")
    envelopes = [wire.load_envelope(line) for line in lines(events)]

    moved = [shape(moved_repobot.route(envelope)) for envelope in envelopes]

    assert moved == [shape(repobot.route(envelope)) for envelope in envelopes]
    assert any(each["payload"] and each["payload"]["actions"] for each in moved)
