"""Hooks that do nothing change nothing."""

import threading

from hypothesis import example, given, settings
from hypothesis import strategies as st

from intentrouter import (
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    Router,
    RoutingOptions,
    TokenUsage,
    agent,
    hookimpl,
)

INTENTS = ["a", "b", "nope"]
IN_TURN = ["direct", "fallback", "broadcast"]
OBSERVERS = "before_admit admit after_admit admit_attempt attempted retry late_outcome routed"


def idle_plugin():
    def wrapper(self):
        return (yield)

    hooks = {name: hookimpl(lambda self: None) for name in OBSERVERS.split()}
    hooks |= dict.fromkeys(["route", "handle"], hookimpl(wrapper=True)(wrapper))
    return type("Idle", (), {f"intentrouter_{name}": hook for name, hook in hooks.items()})()


def build(name, intent, outcome, emits, guard, release):
    def handler(env, context):
        context.add_usage(TokenUsage(input_tokens=1))
        below = [context.emit_intent(each, strategy=how) for each, how in emits]
        seen = [env.routing_metadata, env.context, [each.ok for each in below]]
        return {
            "ok": lambda: seen,
            "unwrap": lambda: [each.unwrap() for each in below],
            "fail": lambda: ErrorInfo("NO", "No."),
            "final": lambda: ErrorInfo("NEVER", "No.", final=True),
            "raise": lambda: 1 / 0,
        }[outcome]()

    if outcome == "hang":  # whether so short a timeout lets it in is luck, so that must not matter
        hangs = agent(intent, name=name, effects="none", node_priority=int(name[1:]), timeout=0.001)
        return hangs(lambda env: release.wait(20))
    return agent(intent, name=name, node_priority=int(name[1:]), **guard)(handler)


def shape(response):
    """All but ids and times."""
    stamp, children = response.metadata, response.attempts or response.follow_ups
    own = response.payload, response.error, response.usage, stamp.agent, stamp.decision_path
    return *own, stamp.intent, [shape(each) for each in children]


agents = st.tuples(
    st.sampled_from(["a", "b", "*"]),
    st.sampled_from(["ok", "ok", "unwrap", "fail", "final", "raise", "hang"]),
    st.lists(st.tuples(st.sampled_from(INTENTS), st.sampled_from(IN_TURN)), max_size=2),
    st.sampled_from(
        [{}, {}, {"timeout": 60}, {"emits": []}, {"feature": "f"}, {"input": int}, {"output": int}]
    ).flatmap(lambda guard: st.sampled_from([guard, {**guard, "effects": "repeatable"}])),
)
options = st.fixed_dictionaries(
    {},
    optional={
        "strategy": st.sampled_from([*IN_TURN, "gather", "parallel"]),
        "target_agent": st.sampled_from(["n0", "n1", "gone"]),
        "deadline": st.sampled_from([0, 60]),
        "timeout": st.just(60),
        "max_hops": st.integers(1, 6),
    },
)


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.lists(agents, max_size=3), st.sampled_from(INTENTS), options, st.integers(0, 2))
@example([], "nope", {"deadline": 0}, 2)
def test_idle_hooks_leave_the_response_as_it_is(specs, intent, routing, max_depth):
    if routing.get("strategy") in ("broadcast", "gather", "parallel"):
        routing.pop("target_agent", None)
    # Which of two threads wins a race or the last hop is luck, with hooks or without.
    if routing.get("strategy") == "parallel":
        specs = specs[:1]
    elif routing.get("strategy") == "gather" and "max_hops" in routing:
        specs = [(served, outcome, [], guard) for served, outcome, _, guard in specs]
    envelope = IntentEnvelope.create(
        intent, context=IntentContext(baggage={"token": 1}), routing=RoutingOptions(**routing)
    )

    def answer(plugins):
        release = threading.Event()
        crew = [build(f"n{at}", *spec, release) for at, spec in enumerate(specs)]
        limits = {"max_depth": max_depth, "max_workers": 4096}
        with Router(crew, plugins=plugins, environment="test", strict=True, **limits) as router:
            response = router.route(envelope)
            release.set()
        return shape(response)

    assert answer([idle_plugin()]) == answer([])
