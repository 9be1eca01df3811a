"""Below a keyed root each step has an `Idempotency-Key` of its own, the same on every resend."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from intentrouter import IntentContext, agent

KEYED = {"Idempotency-Key": "order-17"}


def key_of(env):
    (key,) = [v for name, v in env.metadata.headers.items() if name.lower() == "idempotency-key"]
    return key


@agent("pay")
def card(env):
    return key_of(env)


@agent("payouts")
def payouts(env, context):
    return [context.emit_intent("pay", each).unwrap() for each in env.payload]


@dataclass
class Payout:
    amount: Decimal


def test_a_direct_request_gives_its_agent_the_key_as_it_is(cast, make_router):
    make_router(cast("card")).send("pay", headers=KEYED)

    assert cast.keys == ["order-17"]


def test_a_request_without_a_key_gets_none(cast, make_router):
    router = make_router(cast("web", "checkout", sends=["pay"]), cast("card"))
    router.send("checkout", strategy="fallback")

    assert cast.keys == [None, None]


@pytest.mark.parametrize("strategy", ["fallback", "broadcast", "gather", "parallel"])
def test_each_agent_of_a_strategy_keeps_a_key_of_its_own(make_router, three_tries, strategy):
    def noting(name):
        @agent("pay", name=name, effects="repeatable")
        def declines(env, context):
            seen.append((name, key_of(env)))
            return context.error("Not now.")

        return declines

    seen = []
    for _ in range(2):
        router = make_router(noting("a"), noting("b"), plugins=[three_tries()])
        router.send("pay", headers=KEYED, strategy=strategy)

    assert len(seen) == 12
    assert len(set(seen)) == len({key for _, key in seen} - {"order-17"}) == 2


def test_equal_follow_ups_get_different_keys_which_a_resend_repeats(cast, make_router):
    router = make_router(
        cast("web", "checkout", sends=["order", "order", "pay"]),
        cast("orders", "order", sends=["pay"]),
        cast("card"),
    )
    for _ in range(2):
        router.send("checkout", headers=KEYED)

    assert len(set(cast.keys[:6])) == 6
    assert cast.keys[6:] == cast.keys[:6]


def test_a_retried_emitter_gives_its_follow_up_the_same_key(cast, make_router, three_tries):
    web = cast("web", "checkout", sends=["pay"], ends="raises", effects="repeatable")
    router = make_router(web, cast("upsert", effects="repeatable"), plugins=[three_tries()])
    router.send("checkout", headers=KEYED)

    assert cast.calls == ["web", "upsert"] * 3
    assert len(set(cast.keys[1::2])) == 1


@pytest.mark.parametrize(
    "steps",
    [
        [{"to": "ada", "sum": 1}, {"to": "bob", "sum": 1}],
        [Payout(Decimal(1)), Payout(Decimal(2))],
        [{"sum": Decimal(1)}, {"sum": Decimal(2)}],
        [{"to": {"ada", "bob"}}, {"to": {"ada", "eve"}}],
        [b"ada", b"bob"],
        [{1: "ada", "sum": 1}, {1: "bob", "sum": 1}],
    ],
    ids=["dicts", "classes", "decimals", "sets", "bytes", "mixed keys"],
)
def test_a_step_keeps_its_key_when_the_order_changes(make_router, steps):
    router = make_router(payouts, card)
    keys = router.send("payouts", steps, headers=KEYED).payload

    assert keys[0] != keys[1]
    assert router.send("payouts", steps[::-1], headers=KEYED).payload == keys[::-1]


def test_steps_that_json_cannot_hold_still_get_different_keys(make_router):
    keys = make_router(payouts, card).send("payouts", [object(), object()], headers=KEYED).payload

    assert keys[0] != keys[1]


def test_two_callers_with_one_key_share_no_derived_key(make_router):
    router = make_router(payouts, card)
    contexts = [{}, {"tenant_id": "a"}, {"project_id": "a"}, {"user_id": "a"}]
    sent = [
        router.send("payouts", [1], headers=KEYED, context=IntentContext(**each))
        for each in contexts
    ]

    assert len({each.payload[0] for each in sent}) == 4


@pytest.mark.parametrize("spelling", ["Idempotency-Key", "idempotency-key"])
def test_derived_keys_never_change_since_providers_keep_them(make_router, spelling):
    router, headers = make_router(payouts, card), {spelling: "order-17"}

    of_an_agent = router.send("pay", headers=headers, strategy="fallback").payload
    (of_a_step,) = router.send("payouts", [{"sum": 1}], headers=headers).payload

    assert of_an_agent == "c16e19124edaf12dd8003eca0f76c3fd"
    assert of_a_step == "42d3b27e3bf7315e6789ab69943acdd2"


def test_a_follow_up_keeps_its_own_key_but_not_a_copy_of_its_emitters(make_router):
    @agent("checkout")
    def web(env):
        own = router.send("pay", headers={"Idempotency-Key": "mine"})
        copies = [router.send("pay", headers=env.metadata.headers) for _ in range(2)]
        return [each.payload for each in (own, *copies)]

    router = make_router(web, card)
    keys = router.send("checkout", headers=KEYED).payload

    assert keys[0] == "mine"
    assert len({*keys, "order-17"}) == 4


def test_a_proxy_passes_its_attempts_key_on(make_router):
    @agent("pay")
    def proxy(env, context):
        return key_of(context.forward()), key_of(env)

    ((forwarded, own),) = make_router(payouts, proxy).send("payouts", [1], headers=KEYED).payload

    assert forwarded == own != "order-17"


def test_a_step_that_is_sent_again_after_doing_nothing_keeps_its_key(make_router):
    is_busy = iter([True, False, False])

    @agent("pay")
    def bank(env, context):
        return context.error("Busy.", retryable=True) if next(is_busy) else key_of(env)

    @agent("checkout", effects="repeatable")
    def checkout(env, context):
        return context.emit_intent("pay", 5) or context.emit_intent("pay", 5)

    router = make_router(checkout, bank)

    assert router.call("checkout", headers=KEYED) == router.call("checkout", headers=KEYED)


def test_a_step_that_may_have_run_gives_its_key_to_no_equal_step(make_router):
    keys = []

    @agent("pay")
    def bank(env):
        keys.append(key_of(env))
        raise ConnectionError

    @agent("checkout", effects="repeatable")
    def checkout(env, context):
        for _ in range(2):
            context.emit_intent("pay", 5)

    make_router(checkout, bank).send("checkout", headers=KEYED)

    assert len(set(keys)) == 2


def test_equal_steps_for_different_users_keep_their_keys_when_the_order_changes(make_router):
    @agent("bill", effects="repeatable")
    def bill(env):
        users = [IntentContext(user_id=each) for each in env.payload]
        return {each.user_id: router.call("pay", 5, context=each) for each in users}

    router = make_router(bill, card)
    keys = router.call("bill", ["ada", "bob"], headers=KEYED)

    assert router.call("bill", ["bob", "ada"], headers=KEYED) == keys


def test_steps_that_differ_only_in_a_duration_keep_their_keys_in_a_shorter_list(make_router):
    router, days = make_router(payouts, card), [timedelta(1), timedelta(2)]

    both, last = (router.call("payouts", each, headers=KEYED) for each in (days, days[1:]))

    assert both[1:] == last
