import re
from itertools import permutations

import cattrs
import pytest

from intentrouter import ErrorInfo, IntentEnvelope, Router, RoutingOptions, agent


def serving(name, *capabilities, **fields):
    return agent(*capabilities, name=name, **fields)(lambda env: name)


def ranked(router, intent, **options):
    explanation = router.explain(intent, routing=RoutingOptions(**options))
    return [candidate.agent for candidate in explanation.candidates]


@pytest.mark.parametrize(
    ("capability", "served", "unserved"),
    [
        ("a.b", ["a.b", "a.b@1.0"], ["a.b@2.0", "a.b.c", "A.b", "a"]),
        ("a.b@2.0", ["a.b@2.0", "a.b@2"], ["a.b", "a.b@2.1"]),
        ("a.b@2.*", ["a.b@2.0", "a.b@2.7"], ["a.b", "a.b@20.0"]),
        ("a.b@*", ["a.b", "a.b@9.9"], ["a.c"]),
        ("a.*", ["a.b", "a.b.c@3.0"], ["a", "a.", "ab.c"]),
        ("a.*@2.0", ["a.b@2.0"], ["a.b"]),
        ("*", ["a", "b.c@4.0"], []),
    ],
)
def test_what_a_capability_serves(make_router, capability, served, unserved):
    router = make_router(serving("x", capability))

    assert [intent for intent in served + unserved if router.send(intent).ok] == served


def test_the_rank_and_its_reasons_do_not_depend_on_the_order_of_registration():
    best_first = [
        serving("z", "a.b.c@2.0", node_priority=900, node_id="far"),
        serving("y", "a.b.c@2.*", node_priority=500, node_id="here"),
        serving("x", "a.b.c@2.*", node_priority=1, node_id="far"),
        serving("v", "a.b.c@2.*", node_priority=2, node_id="far"),
        serving("w", "a.b.c@2.*", node_priority=2, node_id="far"),
        serving("b", "a.b.*", node_priority=9),
        serving("a", "a.*", node_priority=1),
    ]
    for agents in list(permutations(best_first))[::97]:
        candidates = Router(agents, node_id="here").explain("a.b.c@2.0").candidates
        assert [(each.agent, each.reason) for each in candidates] == [
            ("z", "exact match a.b.c@2.0"),
            ("y", "exact match a.b.c@2.*; less specific version than z"),
            ("x", "exact match a.b.c@2.*; remote, while y is local"),
            ("v", "exact match a.b.c@2.*; node_priority 2 comes after 1"),
            ("w", "exact match a.b.c@2.*; ties with v, so the name decides"),
            ("b", "prefix a.b.*; less specific than w"),
            ("a", "prefix a.*; less specific than b"),
        ]


@pytest.mark.parametrize("names", list(permutations(["a", "m", "z"])))
def test_a_catch_all_never_beats_an_exact_match(names):
    exact, prefix, anything = names
    agents = [
        serving(exact, "x.y", node_priority=999, node_id="far"),
        serving(prefix, "x.*", node_priority=1),
        serving(anything, "*", node_priority=0),
    ]
    for order in permutations(agents):
        with Router(order) as router:
            assert [router.send(each).payload for each in ("x.y", "x.z", "q")] == list(names)


def test_a_catch_all_serves_only_what_nobody_else_does_or_when_it_is_named(make_router):
    router = make_router(serving("any", "*"), serving("one", "a"))

    assert ranked(router, "a") == ranked(router, "a", strategy="broadcast") == ["one"]
    assert ranked(router, "a", strategy="fallback") == ["one"]
    assert ranked(router, "a", fallback_agents=["any"]) == ["one", "any"]
    assert ranked(router, "b", strategy="broadcast") == ["any"]
    assert router.send("a", target_agent="any").payload == "any"


def test_an_agent_is_a_candidate_once(make_router):
    router = make_router(serving("x", "a.b", "a.*", "*", "a.b"))

    assert router.send("a.b", strategy="broadcast").metadata.decision_path == ("x",)
    router.unregister("x")
    assert not router.send("a.b").ok


def test_registering_and_unregistering_take_effect_at_once(make_router):
    router = make_router(serving("wide", "a.*"))
    answers = [router.send("a.b").payload]
    router.register(serving("narrow", "a.b"))
    answers.append(router.send("a.b").payload)
    router.unregister("narrow")

    assert [*answers, router.send("a.b").payload] == ["wide", "narrow", "wide"]


def test_more_intents_than_the_cache_holds_are_all_served(make_router):
    router = make_router(serving("wide", "a.*"))

    assert all(router.send(f"a.{number}").ok for number in range(1500))


def test_an_agent_unregistered_in_mid_route_is_skipped(make_router):
    @agent("a")
    def first(env):
        router.unregister("second")
        return ErrorInfo("NO", "no")

    router = make_router(first, serving("second", "a"), serving("third", "a"))

    assert router.send("a", strategy="fallback").metadata.decision_path == ("first", "third")


@pytest.mark.parametrize(
    ("intent", "says", "suggestions"),
    [
        ("order.create", "as order.create@2.0, order.create@3.*", None),
        ("user.singup", "Did you mean 'user.signup'?", ("user.signup",)),
        ("suer.signup", "Did you mean 'user.signup'?", ("user.signup",)),
        ("User.Signup", "Did you mean 'user.signup'?", ("user.signup",)),
        ("biling.pay", "Did you mean 'billing.*'?", ("billing.*",)),
        ("qqq", "Register an agent", ()),
    ],
)
def test_an_unserved_intent_gets_the_nearest_served_one(make_router, intent, says, suggestions):
    others = [f"{letter}{letter}.x{letter}" for letter in "abcdefghijklmnoprstuvwxyz"]
    router = make_router(
        serving("x", "order.create@2.0", "order.create@3.*", "user.signup", "billing.*", *others)
    )

    response = router.send(intent)

    assert response.error.code == "CAPABILITY_NOT_FOUND"
    assert says in response.error.message
    assert (response.attempts, response.metadata.agent) == ((), None)
    versions = ("order.create@2.0", "order.create@3.*")
    assert router.explain(intent).suggestions == (versions if suggestions is None else suggestions)


def test_explain_sees_a_slip_that_a_prefix_would_swallow(make_router):
    router = make_router(serving("rest", "github.*"), serving("new", "github.issues.opened"))

    assert router.explain("github.issues.opend").suggestions == ("github.issues.opened",)
    assert router.explain("github.issues.closed").suggestions == ()
    assert router.explain("github.issues.opened").suggestions == ()


def test_explain_shows_the_policy_and_starts_nothing(make_router):
    policy = RoutingOptions(target_agent="b", fallback_agents=["gone", "a"], timeout=3)
    router = make_router(
        serving("a", "llm.x"), serving("b", "llm.x", timeout=2), routes={"llm.*": policy}
    )

    explanation = router.explain("llm.x")

    assert (explanation.strategy, explanation.policy) == ("fallback", "llm.*")
    assert explanation.routing == policy
    assert [(each.agent, each.reason) for each in explanation.candidates] == [
        ("b", "exact match llm.x; the target_agent; its own timeout is 2 s"),
        ("gone", "in fallback_agents, but does not serve this intent"),
        ("a", "exact match llm.x; in fallback_agents"),
    ]
    assert [each.serves for each in explanation.candidates] == [True, False, True]
    assert router.agents["a"].state == "initializing"


def test_the_most_specific_policy_applies(make_router):
    patterns = ["*", "a.*", "a.b.*", "a.b.c", "a.b.c@2.0"]
    router = make_router(routes=dict.fromkeys(patterns, RoutingOptions()))

    intents = ["q", "a.q", "a.b.q", "a.b.c@3.0", "a.b.c@2.0"]
    assert [router.explain(intent).policy for intent in intents] == patterns


@pytest.mark.parametrize(
    ("policy", "asked", "merged"),
    [
        ({"strategy": "broadcast"}, {"target_agent": "a"}, {"target_agent": "a"}),
        ({"fallback_agents": ["b"]}, {"strategy": "direct"}, {"strategy": "direct"}),
        ({"target_agent": "a"}, {"strategy": "gather"}, {"strategy": "gather"}),
        ({"strategy": "gather"}, {"fallback_agents": ["b"]}, {"fallback_agents": ["b"]}),
        (
            {"target_agent": "b", "fallback_agents": ["b"]},
            {"target_agent": "a"},
            {"target_agent": "a", "fallback_agents": ["b"]},
        ),
        (
            {"timeout": 1, "deadline": 9, "max_hops": 3},
            {"timeout": 2, "deadline": 8},
            {"timeout": 1, "deadline": 8, "max_hops": 3},
        ),
    ],
)
def test_the_envelope_wins_over_a_policy_and_the_lesser_limit_over_both(policy, asked, merged):
    router = Router([serving("a", "x"), serving("b", "x")], routes={"x": RoutingOptions(**policy)})

    assert router.explain("x", routing=RoutingOptions(**asked)).routing == RoutingOptions(**merged)


@pytest.mark.parametrize(
    ("wrong", "kind", "says"),
    [
        (lambda: Router().route("greet"), TypeError, "IntentEnvelope.create()"),
        (lambda: Router().route(IntentEnvelope.create("a"), services=[1]), TypeError, "mapping"),
        (lambda: Router(routes={"a*": RoutingOptions()}), ValueError, "misplaces"),
        (lambda: Router(routes={"a": "fallback"}), TypeError, "RoutingOptions"),
        (lambda: Router(max_hops=0), ValueError, "max_hops"),
        (lambda: Router(propagate=[KeyError()]), TypeError, "exception class"),
        (lambda: Router(plugins=["repobot"]), TypeError, "load_plugins(['repobot'])"),
        (lambda: Router(converter=cattrs.Converter()), TypeError, "make_converter()"),
        (lambda: Router(config="x.toml"), TypeError, "from_config"),
        (lambda: Router(checkpoints={}), TypeError, "load, save and delete"),
    ],
)
def test_a_wrong_call_of_the_router_raises(wrong, kind, says):
    with pytest.raises(kind, match=re.escape(says)):
        wrong()
