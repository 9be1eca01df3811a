import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentEnvelope,
    IntentRouterError,
    LifecycleError,
    Router,
    TokenUsage,
    agent,
    current_context,
    wire,
)


@agent("lookup")
def lookup(env, context):
    return [context.service(key) for key in env.payload]


@agent("relay")
def relay(env, context):
    return context.emit_intent("lookup", env.payload, timeout=60)


def test_config_is_the_hosts_read_only_table_for_that_agent(probe):
    seen = []
    one, other = probe(on_start=lambda: seen.append(one.context.config["team"])), probe("b")
    with Router([one, other], config={"agents": {"a": {"config": {"team": "core"}}}}) as router:
        assert seen == ["core"]
        assert other.context.config == {}
        assert one.context.router_id == router.id != Router().id
        with pytest.raises(TypeError):
            one.context.config["team"] = "other"


@pytest.mark.parametrize("intent", ["lookup", "relay"])
def test_a_requests_services_overlay_the_routers_for_that_request_and_its_follow_ups(intent):
    with Router([lookup, relay], services={"db": "shared", int: "by type"}) as router:
        assert router.send(intent, ["db", int], services={"db": None}).payload == [None, "by type"]
        assert router.send(intent, ["db"]).payload == ["shared"]


def test_services_stay_off_the_wire():
    dump = agent("dump", name="dump")(lambda env: wire.dump_envelope(env, include_secrets=True))
    with Router([dump]) as router:
        response = router.route(IntentEnvelope.create("dump"), services={"db": "hunter2"})
    assert response.ok
    assert "hunter2" not in wire.dump_response(response)


def test_a_missing_service_is_a_key_error_that_says_how_to_pass_it(probe):
    one = probe()
    with Router([one], services={"db": 1}):
        assert one.context.service("db") == 1
        with pytest.raises(KeyError, match=r"'cache'.*services=") as caught:
            one.context.service("cache")
    assert isinstance(caught.value, IntentRouterError)


def test_added_metadata_belongs_to_one_call_even_if_it_fails():
    constant = AgentResponse.success()

    @agent("note")
    def note(env, context):
        context.emit_intent("nobody")
        for key, value in env.payload.items():
            context.add_metadata(key, 1 / value)
        return constant

    with Router([note]) as router:
        assert router.send("note", {"a": 1, "b": 2}).metadata.extra == {"a": 1, "b": 0.5}
        failed = router.send("note", {"c": 1, "d": 0})
        assert (failed.ok, failed.metadata.extra) == (False, {"c": 1})
        assert failed.follow_ups[0].metadata.extra == router.send("note").metadata.extra == {}


def test_usage_is_summed_over_every_attempt_and_follow_up():
    @agent("llm")
    def flaky(env):
        usage = TokenUsage(input_tokens=100, cached_tokens=7)
        return AgentResponse.failure(ErrorInfo("DOWN", "down"), usage=usage)

    @agent("llm")
    def steady(env):
        return AgentResponse.success(usage=TokenUsage(input_tokens=10, output_tokens=20))

    @agent("plan")
    def planner(env, context):
        context.emit_intent("llm", strategy="gather")
        context.emit_intent("llm", strategy="fallback")
        return AgentResponse.success(usage=TokenUsage(output_tokens=1))

    @agent("pass")
    def passer(env, context):
        return context.emit_intent("plan")

    with Router([flaky, steady, planner, passer]) as router:
        planned, passed = router.send("plan"), router.send("pass")
    assert planned.usage == TokenUsage(output_tokens=1)
    total = TokenUsage(input_tokens=220, output_tokens=41, cached_tokens=14, total_tokens=261)
    assert planned.total_usage == passed.total_usage == total


def test_a_context_stays_bound_to_its_call_on_the_agents_own_threads(aside):
    @agent("spawn")
    def spawner(env, context):
        aside(context.add_metadata, "from", "thread")()
        aside(context.emit_intent, "lookup", ["db"])()
        return context

    with Router([spawner, lookup]) as router:
        response = router.send("spawn", services={"db": "mine"})
        assert response.follow_ups[0].payload == ["mine"]
        ended = response.payload
        assert ended.is_stopping()
        with pytest.raises(LifecycleError, match="from a call that has returned"):
            ended.emit_intent("lookup", [])
        ended.add_metadata("too", "late")
        assert response.metadata.extra == {"from": "thread"}
        assert len(response.follow_ups) == 1


def test_what_needs_a_call_says_so_outside_one(probe):
    one = probe()
    with pytest.raises(LifecycleError, match="belongs to no router"):
        one.emit_intent("a")
    with Router([one]):
        assert one.context.time_left() is None
        with pytest.raises(LifecycleError, match="needs a call under way"):
            one.context.add_metadata("key", 1)
        with pytest.raises(LifecycleError, match="only inside an agent"):
            current_context()
