"""Random registries, requests, lifecycle calls and faults, against a small reference model."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    ErrorInfo,
    LifecycleError,
    Router,
    RoutingOptions,
    TokenUsage,
    UnrecoverableError,
    hookimpl,
)

MAX_DEPTH, MAX_HOPS = 3, 12
INTENTS = ["a.x", "a.y", "a.b.z", "c"]
PATTERNS = [*INTENTS, "a.b.*", "a.*", "*"]  # of those that match an intent, the earlier is closer
DIAGRAM = {
    "initializing": {"ready", "failed", "terminating"},
    "ready": {"processing", "suspended", "terminating"},
    "processing": {"ready", "waiting", "failed", "terminating"},
    "waiting": {"processing", "ready", "terminating"},
    "suspended": {"ready", "failed", "terminating"},
    "terminating": {"terminated"},
}

# PARALLEL leaves calls running behind the response, so it has a rule of its own.
requests = st.tuples(
    st.sampled_from(INTENTS), st.sampled_from(["direct", "fallback", "broadcast", "gather"])
)


class Spec(NamedTuple):
    name: str
    pattern: str
    priority: int
    remote: bool
    timeout: float | None
    emits: list
    outcome: str
    broken_hook: str | None


specs = st.builds(
    Spec,
    name=st.sampled_from("pqrstuvw"),
    pattern=st.sampled_from(PATTERNS),
    priority=st.integers(0, 1),
    remote=st.booleans(),
    timeout=st.sampled_from([None, None, 600]),
    emits=st.lists(requests, max_size=2),
    outcome=st.sampled_from(["ok", "ok", "ok", "soft", "final", "raise", "junk", "unwrap", "die"]),
    broken_hook=st.sampled_from([None] * 8 + ["start", "pause", "resume", "error", "stop"]),
)


def expected_candidates(registered, intent, strategy):
    def serves(spec):
        return spec.pattern == intent or (
            spec.pattern.endswith("*") and intent.startswith(spec.pattern[:-1])
        )

    ranked = sorted(
        filter(serves, registered),
        key=lambda spec: (PATTERNS.index(spec.pattern), spec.remote, spec.priority, spec.name),
    )
    if strategy != "fallback":
        ranked = [spec for spec in ranked if spec.pattern != "*"] or ranked
    return [spec.name for spec in ranked]


class Puppet(BaseAgent):
    def __init__(self, spec, calls):
        self.spec, self.calls, self.hooks = spec, calls, Counter()
        self.definition = AgentDefinition(
            spec.name,
            [spec.pattern],
            node_priority=spec.priority,
            node_id="far" if spec.remote else None,
            timeout=spec.timeout,
        )

    def handle_intent(self, env):
        self.calls.append(
            (env.metadata.request_id, self.spec.name, env.routing_metadata.call_chain)
        )
        answers = [self.emit_intent(intent, strategy=how) for intent, how in self.spec.emits]
        match self.spec.outcome:
            case "soft" | "final":
                return AgentResponse.failure(self.error("no", final=self.spec.outcome == "final"))
            case "raise":
                raise ValueError
            case "die":
                raise UnrecoverableError
            case "junk":
                return None
            case "unwrap":
                answers = [answer.unwrap() for answer in answers]
        return AgentResponse.success(usage=TokenUsage(input_tokens=1))

    def hook(self, name):
        self.hooks[name] += 1
        if self.spec.broken_hook == name:
            raise OSError

    def on_start(self):
        self.hook("start")

    def on_pause(self):
        self.hook("pause")

    def on_resume(self, state):
        self.hook("resume")

    def on_error(self, error, env):
        self.hook("error")

    def on_stop(self, reason):
        self.hook("stop")


class Saboteur:
    def __init__(self):
        self.fault, self.moves = None, []

    def strike(self, where, envelope):
        if self.fault == (where, envelope.intent):
            raise RuntimeError

    @hookimpl
    def intentrouter_admit(self, envelope):
        self.strike("admit", envelope)
        return (
            ErrorInfo("UNAUTHORIZED", "no") if self.fault == ("refuse", envelope.intent) else None
        )

    @hookimpl(wrapper=True)
    def intentrouter_route(self, envelope):
        self.strike("before route", envelope)
        response = yield
        self.strike("after route", envelope)
        return response

    @hookimpl(wrapper=True)
    def intentrouter_handle(self, envelope):
        self.strike("before handle", envelope)
        response = yield
        self.strike("after handle", envelope)
        return response

    @hookimpl
    def intentrouter_routed(self, envelope):
        self.strike("routed", envelope)

    @hookimpl
    def intentrouter_state_changed(self, old, new):
        self.moves.append((old, new))
        raise RuntimeError


FAULTS = [
    "admit",
    "refuse",
    "before route",
    "after route",
    "before handle",
    "after handle",
    "routed",
]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.router = Router(max_depth=MAX_DEPTH, max_hops=MAX_HOPS)
        self.saboteur = Saboteur()
        self.registered, self.puppets, self.calls = {}, [], []

    @rule(batch=st.lists(specs, min_size=1, max_size=4))
    def register(self, batch):
        for spec in batch:
            if spec.name not in self.registered:
                self.registered[spec.name] = spec
                self.puppets.append(Puppet(spec, self.calls))
                self.router.register(self.puppets[-1])

    @rule(fault=st.none() | st.tuples(st.sampled_from(FAULTS), st.sampled_from(INTENTS)))
    def sabotage(self, fault):
        assert self.router.add_plugin(self.saboteur).error is None
        self.saboteur.fault = fault

    @precondition(lambda self: self.registered)
    @rule(data=st.data(), action=st.sampled_from(["pause", "resume", "unregister"]))
    def manage(self, data, action):
        name = data.draw(st.sampled_from(sorted(self.registered)))
        with suppress(LifecycleError):
            getattr(self.router, action)(name)
        if action == "unregister":
            del self.registered[name]

    @rule(request=requests)
    def route(self, request):
        intent, strategy = request
        before = len(self.calls)

        response = self.router.send(intent, strategy=strategy)

        attempts = [each for each in response.walk() if each.metadata.agent is not None]
        shown = Counter((each.metadata.request_id, each.metadata.agent) for each in attempts)
        ran = Counter(call[:2] for call in self.calls[before:])
        assert set(shown.values()) <= {1}
        assert ran <= shown
        for each in attempts:
            if (each.metadata.request_id, each.metadata.agent) not in ran:
                assert each.error.code in ("AGENT_NOT_READY", "PLUGIN_ERROR")
        assert len(attempts) <= MAX_HOPS
        assert all(len(call[2]) <= MAX_DEPTH for call in self.calls[before:])
        self.check_decision(response, intent, strategy)

    def check_decision(self, response, intent, strategy):
        candidates = expected_candidates(self.registered.values(), intent, strategy)
        path = list(response.metadata.decision_path)
        assert (
            path == [each.metadata.agent for each in response.attempts] == candidates[: len(path)]
        )
        if response.metadata.agent is None:
            reasons = ["HOP_LIMIT_EXCEEDED", "PLUGIN_ERROR", "UNAUTHORIZED"]
            assert response.error.code in reasons + ["CAPABILITY_NOT_FOUND"] * (not candidates)
        elif strategy == "direct":
            assert len(path) == 1
        elif strategy == "fallback":
            ends = [each.ok or each.error.final for each in response.attempts]
            assert not any(ends[:-1])
            assert ends[-1] or path == candidates
            assert response.metadata.agent == path[-1]
        else:
            assert path == candidates
            assert response.ok == all(each.ok for each in response.attempts)

    @rule(intent=st.sampled_from(INTENTS))
    def race(self, intent):
        calls = []
        router = Router(
            [Puppet(spec, calls) for spec in self.registered.values()], max_hops=MAX_HOPS
        )
        with router:
            response = router.send(intent, strategy="parallel")

        candidates = expected_candidates(self.registered.values(), intent, "parallel")
        assert list(response.metadata.decision_path) == candidates
        assert response.ok == any(each.ok for each in response.attempts)
        shown = Counter((each.metadata.request_id, each.metadata.agent) for each in response.walk())
        assert set(shown.values()) == {1}
        assert {call[:2] for call in calls} <= set(shown)
        assert len(calls) <= MAX_HOPS

    @rule(random=st.randoms(use_true_random=False), request=requests)
    def register_in_another_order(self, random, request):
        order = list(self.registered.values())
        random.shuffle(order)
        twin = Router([Puppet(spec, []) for spec in order])
        routing = RoutingOptions(strategy=request[1])

        explanation = twin.explain(request[0], routing=routing)

        assert explanation == self.router.explain(request[0], routing=routing)
        names = [candidate.agent for candidate in explanation.candidates]
        assert names == expected_candidates(order, *request)

    @invariant()
    def states_follow_the_diagram(self):
        assert all(new in DIAGRAM[old] for old, new in self.saboteur.moves)
        resting = {"initializing", "ready", "suspended", "failed"}
        assert {each.state for each in self.router.agents.values()} <= resting

    def teardown(self):
        self.router.close()
        for puppet in self.puppets:
            assert puppet.hooks["stop"] == puppet.hooks["start"] <= 1
            assert puppet.state in ("terminated", "failed")


TestInvariants = Machine.TestCase
TestInvariants.settings = settings(
    max_examples=120, stateful_step_count=25, derandomize=True, database=None, deadline=None
)
