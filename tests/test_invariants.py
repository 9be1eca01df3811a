"""Random registries, requests, lifecycle calls and faults, against a small reference model.

`Machine` needs the core alone. `MachineWithPlugins` adds retries, breakers and durable keys.
Registries that are dense with rivals are drawn apart from them, and judged by the same promises.
"""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from intentrouter import LifecycleError, Listener, Router, RoutingOptions

from .invariants import draws, effect_promises, plugin_promises, promises
from .invariants.draws import MAX_DEPTH, MAX_HOPS, Order, expected_candidates
from .invariants.effect_promises import RetrySettings
from .invariants.puppets import puppet
from .invariants.saboteur import FAULTS, Saboteur
from .invariants.witness import Run, Witness, eventually

DIAGRAM = {
    "initializing": {"ready", "failed", "terminating"},
    "ready": {"processing", "suspended", "terminating"},
    "processing": {"ready", "waiting", "failed", "terminating"},
    "waiting": {"processing", "ready", "terminating"},
    "suspended": {"ready", "failed", "terminating"},
    "terminating": {"terminated"},
}
RESTING = {"initializing", "ready", "suspended", "failed"}


def send_to_a_new_router(specs, order, retry, max_hops=MAX_HOPS, fault=None):
    run = Run(order, {spec.name: spec for spec in specs})
    witness = Witness(run)
    agents = [puppet(spec, witness) for spec in specs]
    plugins = [witness, retry.plugin()] if retry.attempts > 1 else [witness]
    if fault:
        plugins.append(Saboteur(fault))
    with Router(agents, plugins=plugins, max_hops=max_hops, strict=False) as router:
        run.response = router.route(order.envelope())
    promises.every_attempt_ends_once(run)
    effect_promises.all_hold(run, retry)
    return run


class Machine(RuleBasedStateMachine):
    retry, is_durable = RetrySettings(), False

    def __init__(self):
        super().__init__()
        self.saboteur, self.witness = Saboteur(), Witness()
        # Not strict, so that it goes on without an agent that fails to start.
        self.router = Router(max_depth=MAX_DEPTH, max_hops=MAX_HOPS, strict=False)
        self.registered, self.puppets = {}, []
        self.step_keys = effect_promises.StepKeys()

    @initialize(batch=st.lists(draws.specs, min_size=2, max_size=5))
    def begin(self, batch):
        self.add_plugins(self.witness)
        self.register(batch)

    def add_plugins(self, *plugins):
        for plugin in plugins:
            assert self.router.add_plugin(plugin).error is None

    @rule(batch=st.lists(draws.specs, min_size=1, max_size=3))
    def register(self, batch):
        for spec in batch:
            if spec.name not in self.registered:
                self.registered[spec.name] = spec
                self.puppets.append(puppet(spec, self.witness))
                self.router.register(self.puppets[-1])

    @rule(fault=st.none() | st.tuples(st.sampled_from(FAULTS), draws.intents))
    def sabotage(self, fault):
        self.add_plugins(self.saboteur)
        self.saboteur.fault = fault

    @precondition(lambda self: self.registered)
    @rule(data=st.data(), action=st.sampled_from(["pause", "resume", "unregister"]))
    def manage(self, data, action):
        name = data.draw(st.sampled_from(sorted(self.registered)))
        with suppress(LifecycleError):
            getattr(self.router, action)(name)
        if action == "unregister":
            self.forget(name)

    def forget(self, name):
        del self.registered[name]

    @rule(orders=st.lists(draws.orders(keys=st.none()), min_size=1, max_size=3))
    def route(self, orders):
        for order in orders:
            self.judge(self.send(order))

    @rule(order=draws.orders(keys=draws.keys), resends=st.integers(0, 2))
    def route_with_a_key(self, order, resends):
        self.judge(self.send(order))
        for _ in range(resends):
            self.judge(self.send(order._replace(abort_at=None)))

    def send(self, order):
        is_durable = self.is_durable and order.key is not None
        run = self.witness.run = Run(order, dict(self.registered), is_durable)
        envelope = order.envelope()
        if order.reader == "stream":
            stream = self.router.stream(envelope)
            run.cancel = stream.cancel
            with stream:
                run.events += stream
            run.response = stream.response
        elif order.reader == "listener":
            listener = Listener(run.events.append)
            run.cancel = listener.cancel
            run.response = self.router.route(envelope, listener=listener)
        else:
            run.response = self.router.route(envelope)
        return run

    def judge(self, run, *, has_history=False):
        promises.every_attempt_ends_once(run)
        promises.limits_hold(run)
        promises.agents_get_only_payloads_that_meet_their_conditions(run)
        promises.an_abort_ends_the_whole_request(run)
        promises.an_abort_cancels_a_coroutine(run)
        promises.a_reader_gets_each_event_once_and_in_order(run)
        if not has_history:
            promises.the_strategy_decides(run)
        if not run.is_durable:  # else the tree has recorded attempts too
            promises.the_tree_shows_every_attempt(run)
            self.step_keys.each_step_has_a_key_of_its_own_and_keeps_it(run)
        effect_promises.all_hold(run, self.retry, has_history=has_history)

    @rule(intent=draws.intents, payload=draws.payloads)
    def race(self, intent, payload):
        specs = self.registered.values()
        run = send_to_a_new_router(specs, Order(intent, "parallel", payload), self.retry)
        response = run.response

        if draws.must_be_refused(specs, intent, "parallel", payload):
            return
        assert list(response.metadata.decision_path) == expected_candidates(specs, intent, payload)
        assert response.ok == any(each.ok for each in response.attempts)
        shown = Counter((each.metadata.request_id, each.metadata.agent) for each in response.walk())
        assert max(shown.values()) <= self.retry.attempts
        assert {(each.envelope.metadata.request_id, each.agent) for each in run.ran} <= set(shown)
        assert len(run.ran) <= MAX_HOPS

    @rule(random=st.randoms(use_true_random=False), order=draws.orders(keys=st.none()))
    def register_in_another_order(self, random, order):
        intent, strategy, payload, *_ = order
        specs = list(self.registered.values())
        random.shuffle(specs)
        twin = Router([puppet(spec, Witness()) for spec in specs])
        question = {"routing": RoutingOptions(strategy=strategy), "payload": payload}

        explanation = twin.explain(intent, **question)

        assert explanation == self.router.explain(intent, **question)
        names = [candidate.agent for candidate in explanation.candidates]
        assert names == expected_candidates(specs, intent, payload)

    @invariant()
    def states_follow_the_diagram(self):
        assert eventually(lambda: {each.state for each in self.router.agents.values()} <= RESTING)
        assert all(new in DIAGRAM[old] for old, new in self.saboteur.moves)

    @invariant()
    def coroutines_share_one_loop(self):
        loops = {each.loop for each in [*self.puppets, *self.witness.tries.values()]}
        assert len(loops - {None}) <= 1

    def teardown(self):
        self.router.close()
        for each in self.puppets:
            assert each.hooks["stop"] == each.hooks["start"] <= 1
            assert each.state in ("terminated", "failed")


class MachineWithPlugins(Machine):
    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.keys, self.sent = plugin_promises.Keys(), []

    @initialize(
        retry=st.builds(
            RetrySettings,
            attempts=st.sampled_from([2, 3, 1]),
            timeouts=st.booleans(),
            on=st.sampled_from([(), (ValueError,)]),
        ),
        is_durable=st.sampled_from([True, True, True, False]),
        failures=st.sampled_from([2, 3, 2, 5, 1]),
        resets_at_once=st.sampled_from([False, False, True]),
    )
    def plug_in(self, retry, is_durable, failures, resets_at_once):
        from intentrouter_durable import Durable
        from intentrouter_resilience import CircuitBreaker

        self.retry, self.is_durable = retry, is_durable
        self.circuits = plugin_promises.Circuits(failures, resets_at_once=resets_at_once)
        reset_after = 1e-9 if resets_at_once else 3600  # so that no model needs a clock
        self.breaker = CircuitBreaker("*", failures=failures, reset_after=reset_after)
        self.add_plugins(retry.plugin(), self.breaker)
        if is_durable:
            path = Path(self.folder.name, "state.db")
            self.add_plugins(Durable(path, synchronous="normal", max_runs=1000))

    def forget(self, name):
        super().forget(name)
        self.circuits.forget(name)

    @rule(intent=draws.intents, payload=draws.payloads)
    def keep_asking(self, intent, payload):
        """A circuit's count shows only over several calls of the same agent."""
        for _ in range(5):
            self.judge(self.send(Order(intent, "fallback", payload)))

    @precondition(lambda self: self.sent)
    @rule(data=st.data(), reader=draws.readers, abort_at=draws.abort_points)
    def send_again(self, data, reader, abort_at):
        order = data.draw(st.sampled_from(self.sent))
        self.judge(self.send(order._replace(reader=reader, abort_at=abort_at)))

    def judge(self, run):
        order = run.order
        was_sent = any(each.key == order.key for each in self.sent)
        super().judge(run, has_history=run.is_durable and was_sent)
        if order.key:
            self.sent.append(order)
        plugin_promises.only_retryable_failures_are_retried_and_as_often_as_allowed(run, self.retry)
        self.circuits.open_after_failures_in_a_row_and_let_nothing_through(
            run, self.breaker.states()
        )
        if not run.is_durable:
            return
        refused = self.saboteur.fault in [("admit", order.intent), ("refuse", order.intent)]
        self.keys.a_key_gives_its_first_answer_and_no_other(run, is_admitted=not refused)
        self.keys.a_step_keeps_its_key_and_never_runs_after_its_success(run)

    def teardown(self):
        with self.folder:
            super().teardown()


SETTINGS = settings(
    max_examples=60, stateful_step_count=25, derandomize=True, database=None, deadline=None
)


@pytest.mark.parametrize("strategy", draws.STRATEGIES)
@pytest.mark.parametrize("attempts", [1, pytest.param(3, marks=pytest.mark.whole_project)])
def test_rivals_and_retries_never_repeat_work_that_stands(strategy, attempts):
    for seed in range(80):
        print("seed", seed)  # the last that a failure shows is the one to blame
        random, keys = Random(f"{strategy} {attempts} {seed}"), effect_promises.StepKeys()
        retry = RetrySettings(attempts, random.random() < 0.5, random.choice([(), (ValueError,)]))
        specs, fault = draws.rivals(random), None
        if seed >= 60:  # a hook's failure in the place of an answer
            fault = random.choice(["after handle", "after route"]), random.choice(specs).pattern
        for payload in random.choices(draws.PAYLOADS, k=random.choice([1, 1, 1, 2])):
            order = Order("a.x", strategy, payload, key="k")
            run = send_to_a_new_router(specs, order, retry, random.choice([4, 99, 99]), fault)
            keys.each_step_has_a_key_of_its_own_and_keeps_it(run)


def test_the_core_keeps_its_promises():
    run_state_machine_as_test(Machine, settings=SETTINGS)


@pytest.mark.whole_project
def test_retries_breakers_and_durable_keys_keep_theirs_and_break_none():
    run_state_machine_as_test(MachineWithPlugins, settings=SETTINGS)
