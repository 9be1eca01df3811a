"""Ties, catch-alls, policies and payloads: what the router does not leave to chance."""

import io
from dataclasses import dataclass
from math import inf

import pytest

from intentrouter import IntentEnvelope, RegistrationError, RoutingOptions, agent, aio, wire


@dataclass
class Order:
    amount: int = 1
    urgent: bool = False


@pytest.mark.parametrize("effects", [(None, None), ("none", "once"), ("once", "repeatable")])
def test_a_tie_with_a_once_agent_is_refused_with_the_remedies(cast, make_router, effects):
    pair = [cast(n, effects=e, node_priority=1) for n, e in zip("ab", effects, strict=True)]
    router = make_router(*pair)
    error = router.send("pay").error

    assert (error.code, cast.calls) == ("ROUTING_ERROR", [])
    for words in ("'a' and 'b'", "node_priority", "target_agent", "broadcast"):
        assert words in error.message
    assert [(each.kind, each.message) for each in router.check()] == [("tie", error.message)]
    assert router.explain("pay").refusal == error.message
    assert router.send("pay", target_agent="b").payload == "b"
    assert router.send("pay", strategy="broadcast").ok


def test_a_tie_is_no_matter_if_both_may_repeat_or_neither_is_first(cast, make_router):
    readers = [cast(name, "read", effects="none", node_priority=1) for name in "ba"]
    payers = [cast("card", node_priority=1), *(cast(name, node_priority=2) for name in "cd")]
    router = make_router(*readers, *payers)

    assert [router.send(each).payload for each in ("read", "pay")] == ["a", "card"]
    assert (router.check(), router.explain("pay").refusal) == ([], None)


def test_check_finds_a_tie_further_down_a_fallback(cast, make_router):
    ranks = {"a": 1, "b": 2, "c": 2}
    agents = [cast(name, effects="once", node_priority=rank) for name, rank in ranks.items()]
    (problem,) = make_router(*agents, routes={"pay": RoutingOptions(strategy="fallback")}).check()

    assert problem.kind == "tie"
    assert "'b' and 'c'" in problem.message


def test_a_catch_all_does_not_turn_a_refusal_into_a_success(cast, make_router):
    router = make_router(cast("card", ends="declines"), cast("shrug", "*"))

    assert router.send("pay", strategy="fallback").error.code == "DECLINED"
    assert router.send("pay", fallback_agents=["shrug"]).payload == "shrug"
    assert router.send("other").payload == "shrug"


def test_policies_merge_and_inf_lifts_a_limit(cast, make_router):
    routes = {
        "*": RoutingOptions(deadline=60, max_hops=5),
        "llm.*": RoutingOptions(target_agent="a", fallback_agents=["b"], timeout=20),
        "llm.chat": RoutingOptions(timeout=30),
        "llm.batch": RoutingOptions(strategy="gather", timeout=inf, deadline=inf, max_hops=inf),
    }
    router = make_router(*(cast(n, "llm.*", effects="none") for n in "ab"), routes=routes)

    assert router.explain("llm.chat").routing == RoutingOptions(
        target_agent="a", fallback_agents=["b"], timeout=30, deadline=60, max_hops=5
    )
    assert router.explain("llm.batch").routing == RoutingOptions(strategy="gather")
    assert router.send("llm.batch").ok


def test_a_request_cannot_lift_a_policys_limit(cast, make_router):
    router = make_router(cast("card"), routes={"pay": RoutingOptions(timeout=20)})
    lifting = RoutingOptions(timeout=inf)

    assert router.explain("pay", routing=lifting).routing.timeout == 20
    assert wire.to_dict(IntentEnvelope.create("pay", routing=lifting))["routing"] == {}


READ_ONCE = pytest.mark.parametrize(
    "make", [lambda: io.BytesIO(b"x"), lambda: iter([1]), lambda: {"rows": [(n for n in "ab")]}]
)


@READ_ONCE
@pytest.mark.parametrize("retries", [False, True])
def test_there_is_no_second_try_with_a_used_up_payload(
    cast, make_router, three_tries, make, retries
):
    agents = [cast(name, ends="declines", effects="none") for name in "ab"]
    router = make_router(*agents, plugins=[three_tries()] * retries)
    error = router.send("pay", make(), strategy="fallback").error

    assert cast.calls == ["a"]
    assert (error.retryable, error.details["stopped_by"]) == (False, "a")
    assert "Send its contents instead" in error.message


@READ_ONCE
@pytest.mark.parametrize("strategy", ["broadcast", "gather", "parallel"])
def test_several_agents_cannot_share_a_file(cast, make_router, make, strategy):
    router = make_router(*(cast(name, effects="none") for name in "ab"))
    error = router.send("pay", make(), strategy=strategy).error

    assert (error.code, cast.calls) == ("ROUTING_ERROR", [])
    assert "Send its contents instead" in error.message


def test_a_file_that_no_agent_has_touched_goes_to_the_next(cast, make_router):
    router = make_router(cast("locked", feature="x"), cast("b"))

    assert router.send("pay", io.BytesIO(b"x"), strategy="fallback").payload == "b"


@agent("order")
def plain_orders(env: IntentEnvelope[Order]):
    return env.payload


@aio.agent("order")
async def async_orders(env: "IntentEnvelope[Order]"):
    return env.payload


@pytest.mark.parametrize("orders", [plain_orders, async_orders])
def test_the_envelopes_annotation_is_the_input_type(make_router, orders):
    router = make_router(orders)

    assert router.send("order", {"amount": 2}).payload == Order(2)
    assert router.send("order", {"amount": "2"}).error.code == "VALIDATION_ERROR"


def test_an_annotation_that_does_not_resolve_is_refused(make_router):
    @agent("order")
    def orders(env: "IntentEnvelope[Missing]"):  # noqa: F821
        pass

    with pytest.raises(RegistrationError, match="not under TYPE_CHECKING"):
        make_router(orders)


def test_a_default_cannot_slip_past_a_condition(cast, make_router):
    router = make_router(cast("review", when={"urgent": False}), cast("card", input=Order))
    error = router.send("pay", {}).error

    assert (error.code, cast.calls) == ("VALIDATION_ERROR", [])
    assert "meets the condition of agent 'review'" in error.message
    assert router.send("pay", {"urgent": False}).payload == "review"
    assert router.send("pay", {"urgent": True}).payload == "card"
