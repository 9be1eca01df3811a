import json
import os
import pickle
from pathlib import Path

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    IntentEnvelope,
    Priority,
    Router,
    RoutingOptions,
    agent,
    hookimpl,
)

EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")


def named(name, when=None, intent="event", **fields):
    return agent(intent, name=name, when=when, **fields)(lambda env: name)


def matches(when, payload):
    with Router([named("it", when)]) as router:
        return router.send("event", payload).ok


def tried(response):
    return [each.metadata.agent for each in response.attempts]


@pytest.mark.parametrize(
    ("when", "payload", "expected"),
    [
        ({"a.b": "x"}, {"a": {"b": "x"}}, True),
        ({"a.b": "x"}, {"a": {"b": "X"}}, False),
        ({"a.b": "x"}, {"a.b": "x"}, False),
        ({"a.b": "x"}, {"a": "x"}, False),
        ({"a": ["x", "y"]}, {"a": "y"}, True),
        ({"a": "x", "b": 1}, {"a": "x", "b": 2}, False),
        ({"a": None}, {"a": None}, True),
        ({"a": None}, {}, False),
        ({"a": None}, {"a": []}, False),
        ({"a.b": None}, {"a": None}, False),
        ({"a": True}, {"a": 1}, False),
        ({"a": 0}, {"a": False}, False),
        ({"a": [1, True]}, {"a": True}, True),
        ({"a": 1}, {"a": 1.0}, True),
        ({"a": 1}, {"a": "1"}, False),
        ({"a": "x"}, {"a": ["y", ["x"]]}, True),
        ({"a": "x"}, {"a": {"x": "x"}}, False),
        ({"a": "x"}, [{"a": "x"}], True),
        ({"a": "x"}, "a", False),
        ({"l.n": "x", "l.c": "red"}, {"l": [{"n": "x"}, 5, {"c": "red"}]}, True),
        ({"First name": "Ada", "$ref": 1}, {"First name": "Ada", "$ref": 1}, True),
        ({"a": Priority.HIGH}, {"a": "high"}, True),
        ({}, {}, True),
    ],
)
def test_a_condition_compares_as_json_does(when, payload, expected):
    assert matches(when, payload) is expected


KEYS = st.sampled_from("ab")
SCALARS = st.sampled_from([None, True, False, 0, 1, "a", "1"])
PAYLOADS = st.recursive(SCALARS, lambda each: st.lists(each) | st.dictionaries(KEYS, each))
PATHS = st.lists(KEYS, min_size=1, max_size=3).map(".".join)
WHENS = st.dictionaries(PATHS, st.lists(SCALARS, min_size=1), max_size=2)


def holds(value, keys, wanted):
    if isinstance(value, list):
        return any(holds(item, keys, wanted) for item in value)
    if not keys:
        return json.dumps(value) in map(json.dumps, wanted)
    return isinstance(value, dict) and keys[0] in value and holds(value[keys[0]], keys[1:], wanted)


@given(st.lists(WHENS, max_size=5), st.lists(st.dictionaries(KEYS, PAYLOADS), max_size=4))
def test_many_conditions_at_once_agree_with_testing_each_by_itself(whens, payloads):
    with Router([named(f"n{at}", when) for at, when in enumerate(whens)]) as router:
        for payload in payloads:
            assert set(tried(router.send("event", payload, strategy="broadcast"))) == {
                f"n{at}"
                for at, when in enumerate(whens)
                if all(holds(payload, path.split("."), wanted) for path, wanted in when.items())
            }


@pytest.mark.skipif(not EVENTS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
def test_github_events_go_where_plain_filters_send_them(make_router):
    def labels(event):
        return {label["name"] for label in event.get("issue", {}).get("labels", [])}

    filters = {
        "bugs": ({"issue.labels.name": ["bug", "crash"]}, lambda e: labels(e) & {"bug", "crash"}),
        "public": (
            {"repository.private": False, "sender.type": "User"},
            lambda e: (
                e.get("repository", {}).get("private") is False
                and (e.get("sender") or {}).get("type") == "User"
            ),
        ),
        "unmerged": (
            {"pull_request.merged_at": None},
            lambda e: e.get("pull_request", {}).get("merged_at", "missing") is None,
        ),
    }
    router = make_router(*(named(name, when, "github.*") for name, (when, _) in filters.items()))
    reached = set()
    for line in EVENTS.read_bytes().splitlines():
        event = json.loads(line)
        agents = set(tried(router.send(event["intent"], event["payload"], strategy="broadcast")))
        assert agents == {name for name, (_, keeps) in filters.items() if keeps(event["payload"])}
        reached |= agents
    assert reached == set(filters)


def test_a_payload_that_holds_itself_or_is_very_deep_is_still_routed():
    loop = [{"a": "x"}]
    loop.append(loop)
    deep = {"a": "x"}
    for _ in range(5000):
        deep = [deep]
    assert matches({"l.a": "x"}, {"l": loop})
    assert not matches({"l.a": "y"}, {"l": loop})
    assert matches({"a": "x"}, deep)


@pytest.mark.parametrize(
    ("when", "says"),
    [
        (lambda payload: True, "not a function"),
        ("a == 1", "must be a mapping"),
        ({1: "x"}, "Each key of when"),
        *(({path: 1}, "is not a path") for path in ["", "a..b", "a.", "$.a", "a[0]", "a.*", " a"]),
        ({"a": {"b": 1}}, "extend the path"),
        ({"a": []}, "empty list"),
        ({"a": [[1]]}, r"when\['a'\]\[0\] must be"),
        ({"a": float("nan")}, "finite"),
        ({"a": b"x"}, "not bytes"),
    ],
)
def test_a_malformed_when_is_refused_where_it_is_written(when, says):
    with pytest.raises((TypeError, ValueError), match=says):
        Capability("event", when=when)
    with pytest.raises((TypeError, ValueError), match=says):
        agent("event", when=when)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Capability("a", examples="hello"), "not a string"),
        (lambda: Capability("a", examples=["hello", " "]), "blank"),
        (lambda: Capability("a.*", examples=["hello"]), "one exact intent"),
        (lambda: agent("a", "b", examples=["hello"]), "mean one intent"),
        (lambda: agent(Capability("a"), when={"b": 1}), "Give when= to each Capability"),
    ],
)
def test_examples_and_conditions_that_would_be_lost_or_ambiguous_are_refused(build, says):
    with pytest.raises((TypeError, ValueError), match=says):
        build()


def test_a_capability_with_a_condition_is_a_value():
    written = {"a": [1, 2]}
    capability = Capability("event", when=written, examples=["hello"])
    written["a"].append(3)
    assert capability.when == {"a": (1, 2)}
    assert {pickle.loads(pickle.dumps(capability)), attrs.evolve(capability)} == {capability}
    assert Capability("event", when={"a": 1}) != Capability("event", when={"a": True})


def test_conditions_rank_after_name_and_version_and_before_all_else(make_router):
    router = make_router(
        named("prefix", {"a": 1, "b": 1}, "*"),
        named("versions", {"a": 1, "b": 1}, "event@*"),
        named("plain", node_priority=0),
        named("one", {"a": 1}),
        named("two", {"a": 1, "b": 1}, node_id="far", node_priority=999),
    )
    explained = router.explain("event", payload={"a": 1, "b": 1}).candidates
    assert [each.agent for each in explained] == ["two", "one", "plain", "versions"]
    assert explained[1].reason == "exact match event when a is 1; fewer conditions than two"
    answers = [router.send("event", each).payload for each in ({"a": 1, "b": 1}, {"a": 1}, {})]
    assert answers == ["two", "one", "plain"]


def test_explain_does_not_rank_an_agent_below_its_own_name(make_router):
    @agent("event", when={"a": 1, "b": 1})
    @agent("event", when={"a": 2})
    def both(env):
        pass

    second = make_router(both).explain("event").candidates[1]
    assert second.reason == "exact match event when a is 2; fewer conditions than the one above"


@pytest.mark.parametrize("strategy", ["direct", "fallback", "broadcast", "gather", "parallel"])
def test_a_failed_condition_is_no_candidate_under_any_strategy(make_router, strategy):
    router = make_router(named("bugs", {"label": "bug"}), named("rest", intent="*"))
    assert tried(router.send("event", {"label": "idea"}, strategy=strategy)) == ["rest"]


def test_errors_name_the_paths_and_no_values(make_router):
    router = make_router(named("bugs", {"label.name": "wanted", "open": True}))
    payload = {"label": {"name": "given"}, "open": True}
    errors = {
        "CAPABILITY_NOT_FOUND": router.send("event", payload).error,
        "ROUTING_ERROR": router.send("event", payload, target_agent="bugs").error,
    }
    for code, error in errors.items():
        assert (error.code, error.details) == (code, {"paths": ["label.name"]})
        assert "'label.name'" in error.message
        assert "wanted" not in repr(error)
        assert "given" not in repr(error)


def test_a_named_agent_whose_condition_fails_is_one_failed_link_of_a_chain(make_router):
    router = make_router(named("bugs", {"label": "bug"}), named("rest", {"label": "idea"}))
    response = router.send("event", {"label": "idea"}, target_agent="bugs", strategy="fallback")
    assert [each.error and each.error.code for each in response.attempts] == ["ROUTING_ERROR", None]
    assert router.send("event", fallback_agents=["bugs"]).error.code == "ROUTING_ERROR"


@attrs.frozen
class Bug:
    severity: int


class Desk(BaseAgent):
    definition = AgentDefinition(
        "desk",
        [
            Capability("event", when={"label": "idea"}),
            Capability("event", when={"label": "bug"}, input=Bug),
        ],
    )

    def handle_intent(self, env):
        return AgentResponse.success(env.payload)


def test_the_payload_picks_among_one_agents_capabilities_in_a_direct_call_too(make_router):
    desk = Desk()
    router = make_router(desk)
    router.start()
    for call in (router.route, desk.handle):
        bug, idea, other = (
            call(IntentEnvelope.create("event", {"label": label, "severity": 2}))
            for label in ("bug", "idea", "other")
        )
        assert (bug.payload, idea.payload["label"]) == (Bug(2), "idea")
        assert other.error.details == {"paths": ["label"]}
    assert other.error.code == "ROUTING_ERROR"


def test_conditions_see_what_the_admit_hooks_left_and_bind_a_pin(make_router):
    class Relabel:
        @hookimpl
        def intentrouter_admit(self, envelope, request):
            if "pin" in envelope.payload:
                request.pin(envelope.payload["pin"])
            return attrs.evolve(envelope, payload={"label": "bug"})

    agents = named("bugs", {"label": "bug"}), named("ideas", {"label": "idea"})
    router = make_router(*agents, plugins=[Relabel()])
    assert router.send("event", {"label": "idea"}).payload == "bugs"
    assert router.send("event", {"pin": "ideas"}).error.code == "ROUTING_ERROR"


def test_conditions_follow_agents_as_they_come_and_go(make_router):
    router = make_router(named("rest"))
    assert router.send("event", {"a": 1}).payload == "rest"
    router.register(named("ones", {"a": 1}))
    assert router.send("event", {"a": 1}).payload == "ones"
    router.unregister("ones")
    assert router.send("event", {"a": 1}).payload == "rest"


def test_explain_says_which_condition_failed(make_router):
    router = make_router(named("bugs", {"label": ["bug", "crash"], "open": True}), named("rest"))
    explanation = router.explain("event", payload={"label": "idea", "open": True})
    assert [each.agent for each in explanation.candidates] == ["rest"]
    assert [(each.agent, each.reason, each.serves) for each in explanation.ruled_out] == [
        ("bugs", 'serves event only when label is "bug" or "crash"', False)
    ]


def test_explain_with_no_payload_lists_all_that_some_payload_could_reach(make_router):
    router = make_router(Desk(), named("rest", intent="*"))
    assert [(each.agent, each.capability.when) for each in router.explain("event").candidates] == [
        ("desk", {"label": "idea"}),
        ("desk", {"label": "bug"}),
        ("rest", {}),
    ]
    chain = RoutingOptions(target_agent="rest", fallback_agents=["nobody", "desk"])
    explained = router.explain("event", routing=chain).candidates
    assert [each.agent for each in explained] == ["rest", "nobody", "desk", "desk"]


def test_check_finds_conditions_that_can_never_answer(make_router):
    twice = Capability("event", when={"a": 1})
    router = make_router(
        agent(twice, twice, name="twice")(lambda env: None),
        named("typo", {"severty": 1}, input=Bug, forbid_extra=True),
        named("sound", {"severity": 1}, input=Bug, forbid_extra=True),
        named("lenient", {"label": 1}, input=Bug, emits=["event"]),
    )
    first, second = router.check()
    assert first.kind == second.kind == "dead_condition"
    assert "'twice' serves 'event' twice when a is 1" in first.message
    assert "Did you mean 'severity'?" in second.message
