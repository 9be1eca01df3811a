import contextvars
import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    IntentError,
    IntentMetadata,
    LifecycleError,
    RoutingOptions,
    TokenUsage,
    agent,
)


@agent("echo")
def echo(env):
    return env


@agent("spend")
def spend(env):
    return AgentResponse.success("paid", usage=TokenUsage(input_tokens=3, output_tokens=4))


@agent("broken")
def broken(env, context):
    return context.error("It broke.", code="BROKE", retryable=True, final=True)


def doing(name, work, **fields):
    return agent(name, name=name, **fields)(lambda env, context: work(context))


def names(response):
    return [each.metadata.agent for each in response.walk()]


def test_a_follow_up_has_new_ids_and_knows_where_it_comes_from(make_router):
    router = make_router(
        doing("a", lambda c: c.emit_intent("b")), doing("b", lambda c: c.emit_intent("echo")), echo
    )
    root = IntentEnvelope(
        intent="a",
        payload={},
        context=IntentContext(tenant_id="acme"),
        metadata=IntentMetadata(correlation_id="order-1", headers={"traceparent": "tp"}),
    )

    response = router.route(root)

    seen, stamps = response.payload, [each.metadata for each in response.walk()]
    assert len({each.trace_id for each in stamps}) == len({each.request_id for each in stamps}) == 3
    assert [each.causation_id for each in stamps] == [None, *[s.request_id for s in stamps[:2]]]
    assert {each.correlation_id for each in stamps} == {"order-1"}
    assert (seen.metadata.source, seen.metadata.headers) == ("b", {"traceparent": "tp"})
    assert seen.routing_metadata.call_chain == ("a", "b")
    assert seen.routing_metadata.decision_path == ("echo",)
    assert (seen.context.tenant_id, seen.payload) == ("acme", {})


def test_a_failed_follow_up_that_its_emitter_ignores_shows_in_failures(make_router):
    router = make_router(
        doing("a", lambda c: [c.emit_intent(each).ok for each in ("broken", "nobody", "echo")]),
        broken,
        echo,
    )

    response = router.send("a")

    assert response.payload == [False, False, True]
    assert names(response) == ["a", "broken", None, "echo"]
    assert [each.error.code for each in response.failures] == ["BROKE", "CAPABILITY_NOT_FOUND"]


@pytest.mark.parametrize("final", [False, True])
def test_an_uncaught_unwrap_fails_the_emitter_and_is_final_if_its_cause_is(make_router, final):
    backup = agent("a", name="backup")(lambda env: "saved")
    failure = ErrorInfo("BROKE", "It broke.", retryable=True, final=final)
    emitter = doing("a", lambda c: c.emit_intent("broken").unwrap(), effects="repeatable")
    router = make_router(emitter, doing("broken", lambda c: failure), backup)

    response = router.send("a", strategy="fallback")

    error = response.attempts[0].error
    assert (error.code, error.cause.code) == ("FOLLOW_UP_FAILED", "BROKE")
    assert (error.message, error.retryable, error.final) == ("It broke.", True, final)
    if final:
        assert names(response) == ["a", "broken"]
    else:
        assert (response.payload, response.follow_ups) == ("saved", ())
        assert names(response) == ["a", "broken", "backup"]


def test_unwrap_raises_with_the_response(make_router):
    response = make_router(broken).send("broken")

    with pytest.raises(IntentError, match="BROKE: It broke") as caught:
        response.unwrap()
    assert caught.value.response is response


def test_a_follow_ups_response_returned_as_the_agents_own_counts_once(make_router):
    router = make_router(
        doing("a", lambda c: c.emit_intent("b")),
        doing("b", lambda c: c.emit_intent("spend")),
        doing("c", lambda c: c.emit_intent("broken")),
        spend,
        broken,
    )

    response = router.send("a")

    assert (response.payload, response.metadata.agent) == ("paid", "a")
    assert names(response) == ["a", "b", "spend"]
    assert response.total_usage.total_tokens == 7
    assert router.send("c").error.final


def test_a_cycle_stops_at_the_depth_limit_and_keeps_its_finished_work(make_router):
    def bounce(to):
        return lambda c: (c.emit_intent("spend"), c.emit_intent(to).unwrap())

    router = make_router(doing("ping", bounce("pong")), doing("pong", bounce("ping")), spend)

    response = router.send("ping")

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert response.error.message == (
        "Stopped at max_depth=32. The chain ping -> pong -> ping repeats. "
        "Break the cycle, or raise max_depth."
    )
    assert names(response).count("spend") == 32
    assert names(response).count("ping") + names(response).count("pong") == 33


def test_two_agents_that_each_emit_twice_under_broadcast_stop_at_the_hop_limit(make_router):
    ran = []

    def double(env, context):
        ran.append(1)
        for _ in range(2):
            context.emit_intent("storm")

    router = make_router(
        *[agent("storm", name=name)(double) for name in "ab"],
        routes={"storm": RoutingOptions(strategy="broadcast")},
    )

    response = router.send("storm")

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert re.match(r"Stopped at max_hops=1000\. The chain .* repeats", response.error.message)
    assert max(len(each.error.message) for each in response.failures) < 120
    assert len(ran) == sum(each.metadata.agent is not None for each in response.walk()) == 1000


@pytest.mark.parametrize(("asked", "attempts"), [(3, 3), (50, 5)])
def test_an_envelope_can_only_lower_the_hop_budget(make_router, asked, attempts):
    looping = doing("a", lambda c: c.emit_intent("a").unwrap())
    envelope = IntentEnvelope.create("a", routing=RoutingOptions(max_hops=asked))

    response = make_router(looping, max_hops=5).route(envelope)

    assert names(response) == ["a"] * attempts + [None]
    assert f"max_hops={attempts}" in response.error.message


def test_a_follow_ups_own_budget_is_part_of_the_roots(make_router):
    router = make_router(
        doing("a", lambda c: (c.emit_intent("loop").error.details["limit"], c.hops_left())),
        doing("loop", lambda c: c.emit_intent("loop")),
        routes={"loop": RoutingOptions(max_hops=3)},
        max_hops=10,
    )

    assert router.send("a").payload == (3, 6)


def test_a_limit_without_a_cycle_names_the_chain_briefly(make_router):
    chain = [doing(f"n{n}", lambda c, n=n: c.emit_intent(f"n{n + 1}")) for n in range(12)]

    message = make_router(*chain, max_depth=10).send("n0").error.message

    assert "The chain is n0 -> n1 -> n2 -> ... -> n8 -> n9 -> n10." in message


@pytest.mark.parametrize("strategy", ["broadcast", "gather"])
def test_a_fan_out_wider_than_the_budget_keeps_what_ran(make_router, strategy):
    router = make_router(*[agent("x", name=name)(lambda env: 1) for name in "abc"], max_hops=2)

    response = router.send("x", strategy=strategy)

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert [each.payload for each in response.attempts] == [1, 1]


def test_running_out_of_stack_is_a_failure_like_any_other(make_router):
    router = make_router(doing("a", lambda c: c.emit_intent("a")), max_depth=10**6, max_hops=10**6)

    assert isinstance(router.send("a").error.exception, RecursionError)
    assert router.agents["a"].state == "ready"


def test_send_from_inside_an_agent_is_a_follow_up(make_router):
    def work(context):
        other = IntentContext(tenant_id="other")
        return router.send("echo").payload, router.send("echo", context=other).payload

    router = make_router(doing("a", work), echo)

    response = router.send("a", context=IntentContext(tenant_id="acme"))

    inherited, given = response.payload
    assert (inherited.context.tenant_id, given.context.tenant_id) == ("acme", "other")
    assert inherited.metadata.causation_id == response.metadata.request_id
    assert names(response) == ["a", "echo", "echo"]


def test_an_envelope_routed_again_from_inside_gets_ids_of_its_own(make_router):
    @agent("a")
    def a(env):
        twice = IntentEnvelope.create("echo")
        for each in (attrs.evolve(env, intent="echo"), twice, twice):
            router.route(each)

    router = make_router(a, echo)

    stamps = [each.metadata for each in router.send("a").walk()]
    assert len({each.request_id for each in stamps}) == len({each.trace_id for each in stamps}) == 4


def test_on_another_router_only_the_limits_carry_over(make_router):
    ran = []
    one = make_router(
        doing("a", lambda c: ran.append(1) or (two.send("echo").payload, two.send("b").unwrap())),
        max_depth=6,
    )
    two = make_router(doing("b", lambda c: one.send("a").unwrap()), echo)
    three = make_router(doing("c", lambda c: two.send("echo")))

    response = one.send("a")
    seen = three.send("c", context=IntentContext(tenant_id="acme")).payload

    assert "max_depth=6" in response.error.message
    assert (len(ran), response.follow_ups) == (4, ())
    assert (seen.context.tenant_id, seen.metadata.causation_id) == (None, None)


def test_a_context_works_from_the_agents_own_threads_until_the_call_ends(make_router):
    def work(context):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: context.emit_intent("echo"), range(8)))
        return context, contextvars.copy_context()

    router = make_router(doing("a", work), echo)

    response = router.send("a")

    context, variables = response.payload
    with pytest.raises(LifecycleError, match="Join its threads"):
        context.emit_intent("echo")
    assert len(response.follow_ups) == 8
    assert variables.run(router.send, "echo").payload.metadata.causation_id is None


def test_a_deep_tree_is_compared_printed_and_pickled_in_proportion_to_its_size(make_router):
    def sink(context):
        return context.emit_intent("a").unwrap() if context.hops_left() else 1 / 0

    router = make_router(doing("a", sink), max_depth=100, max_hops=60)

    response = router.send("a")

    twin = pickle.loads(pickle.dumps(response))
    assert twin == response
    assert hash(twin) == hash(response)
    assert twin.follow_ups is twin.attempts[0].follow_ups
    assert len(names(twin)) == 60
    assert len(pickle.dumps(response)) < 60 * 2000
    assert len(repr(response)) < 3000
    first = response.error
    while first.cause:
        first = first.cause
    assert first.code == "INTERNAL_AGENT_ERROR"


def test_routing_leaves_nothing_for_the_garbage_collector(make_router):
    refusing = agent("a", name="a0")(lambda env: ErrorInfo("NO", "no"))
    router = make_router(refusing, doing("a", lambda c: c.emit_intent("echo"), node_priority=200))
    router.register(echo)
    router.start()
    gc.collect()
    gc.disable()
    try:
        assert all(router.send("a", strategy="fallback").ok for _ in range(200))
        assert gc.collect() < 200
    finally:
        gc.enable()


def test_an_agent_that_routes_its_own_envelope_on_passes_the_uncut_context(make_router):
    @agent("a", context_scope="none")
    def blind(env):
        return router.route(attrs.evolve(env, intent="echo"))

    router = make_router(blind, echo)

    assert router.send("a", context=IntentContext(tenant_id="t")).payload.context.tenant_id == "t"
