"""The odd ways in which a payment may get out of the router's sight."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from intentrouter import IntentEnvelope, Router, agent, aio, hookimpl

WEB = {"name": "web", "effects": "repeatable", "node_priority": -1}


def test_a_timeout_before_the_agent_is_entered_keeps_it_from_running(make_router):
    ran, timed_out, came_back = [], threading.Event(), threading.Event()

    def slow_licence(feature, context):
        return timed_out.wait(60)

    class Late:
        @hookimpl
        def intentrouter_late_outcome(self):
            came_back.set()

    card = agent("pay", name="card", feature="cards", timeout=0.05)(lambda env: ran.append("card"))
    invoice = agent("pay", name="invoice", node_priority=200)(lambda env: ran.append("invoice"))
    router = make_router(card, invoice, has_feature=slow_licence, plugins=[Late()])
    response = router.send("pay", strategy="fallback")
    timed_out.set()

    assert came_back.wait(60)
    assert ran == ["invoice"]
    assert response.attempts[0].error.code == "AGENT_TIMEOUT"
    assert response.attempts[0].error.retryable


@pytest.mark.parametrize("intent", ["pay", "checkout"])
def test_a_timeout_just_as_the_agent_is_entered_never_pays_twice(cast, intent):
    """The timeouts close in on the moment of entry, whatever the machine's speed."""
    paid = []

    def pays(name, intent, **fields):
        async def coroutine(env):
            paid.append(env.payload)

        if cast.is_async:
            return aio.agent(intent, name=name, **fields)(coroutine)
        return agent(intent, name=name, **fields)(lambda env: paid.append(env.payload))

    @agent("checkout", **WEB)
    def web(env, context):
        return context.emit_intent("pay", env.payload)

    agents = [web, pays("phone", "checkout"), pays("card", "pay", node_priority=1)]
    timeout, outcomes = 0.0002, set()
    with Router([*agents, pays("invoice", "pay")]) as router:
        for order in range(400):
            first = router.send(intent, order, strategy="fallback", timeout=timeout).attempts[0]
            was_entered = first.ok or first.error.may_have_run
            timeout *= 0.85 if was_entered else 1.15
            outcomes.add(was_entered)

    assert True in outcomes
    assert False in outcomes or cast.is_async  # a coroutine counts as entered from the start
    assert len(paid) == len(set(paid))


def test_a_payment_in_flight_when_its_emitter_times_out_stops_the_fallback(cast, make_router):
    router = make_router(
        cast("web", "checkout", sends=["pay"], effects="repeatable", timeout=0.5),
        cast("phone", "checkout", sends=["pay"]),
        cast("card", ends="hangs"),
    )
    error = router.send("checkout", strategy="fallback").error

    assert cast.calls == ["web", "card"]
    assert (error.code, error.details["stopped_by"]) == ("AGENT_TIMEOUT", "card")


def by_send(router, env, context):
    router.send("pay")


def by_stream(router, env, context):
    with router.stream(IntentEnvelope.create("pay")) as stream:
        list(stream)


def by_handle(router, env, context):
    router.agents["card"].handle(IntentEnvelope.create("pay"))


def from_a_thread(router, env, context):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(context.emit_intent, "pay").result()


@pytest.mark.parametrize("pay", [by_send, by_stream, by_handle, from_a_thread])
def test_a_payment_counts_however_it_was_sent(cast, make_router, pay):
    @agent("checkout", **WEB)
    def web(env, context):
        pay(router, env, context)
        raise ConnectionError

    router = make_router(web, cast("phone", "checkout", sends=["pay"]), cast("card"))

    assert router.send("checkout", strategy="fallback").error.details["stopped_by"] == "card"
    assert cast.calls == ["card"]


@pytest.mark.parametrize("ends", ["succeeds", "raises"])
def test_a_payment_through_another_router_counts(cast, make_router, three_tries, ends):
    bank = make_router(cast("card", ends=ends))

    @agent("checkout", **WEB)
    def web(env, context):
        bank.send("pay")
        raise ConnectionError

    router = make_router(web, cast("phone", "checkout"), plugins=[three_tries()])

    assert router.send("checkout", strategy="fallback").error.may_have_run
    assert cast.calls == ["card"]


def test_a_payment_through_another_router_counts_from_further_down(cast, make_router):
    bank = make_router(cast("card"))
    orders = agent("order", name="orders", effects="repeatable")(lambda env: bank.send("pay").ok)
    router = make_router(
        cast("web", "checkout", sends=["order"], ends="raises", effects="repeatable"),
        cast("phone", "checkout", sends=["order"]),
        orders,
    )
    router.send("checkout", strategy="fallback")

    assert cast.calls == ["web", "card"]


def test_none_bars_a_payment_through_another_router(cast, make_router):
    bank = make_router(cast("card"))
    preview = agent("preview", name="preview", effects="none")(lambda env: bank.send("pay"))

    assert make_router(preview).send("preview").error.code == "UNAUTHORIZED"
    assert cast.calls == []


def test_a_payment_on_a_thread_that_was_left_behind_counts(cast, make_router):
    entered = threading.Event()

    @agent("pay")
    def card(env):
        entered.set()
        cast.over.wait(60)

    @agent("checkout", **WEB)
    def web(env, context):
        threading.Thread(target=context.emit_intent, args=["pay"], daemon=True).start()
        entered.wait(60)
        return context.error("Too slow.", retryable=True)

    router = make_router(web, cast("phone", "checkout"), card)

    assert router.send("checkout", strategy="fallback").error.details["stopped_by"] == "card"


def test_a_payment_that_an_async_emitter_gave_up_counts(cast, make_router):
    @aio.agent("checkout", **WEB)
    async def web(env, context):
        payment = asyncio.ensure_future(context.emit_intent("pay"))
        while not cast.calls:
            await asyncio.sleep(0.001)
        payment.cancel()
        await asyncio.wait([payment])
        return context.error("Too slow.", retryable=True)

    router = make_router(web, cast("phone", "checkout"), cast("card", ends="hangs"))

    assert router.send("checkout", strategy="fallback").error.details["stopped_by"] == "card"
    assert cast.calls == ["card"]


@pytest.mark.parametrize("way", ["emit", "send", "another router"])
def test_an_abandoned_emitter_cannot_pay_after_its_backup(cast, make_router, way):
    replaced, done, late = threading.Event(), threading.Event(), []

    @agent("checkout", timeout=0.25, **WEB)
    def web(env, context):
        replaced.wait(60)
        ways = {"emit": context.emit_intent, "send": router.send, "another router": bank.send}
        late.append(ways[way]("pay"))
        done.set()

    bank = make_router(cast("wire"))
    router = make_router(web, cast("phone", "checkout", sends=["pay"]), cast("card"))
    assert router.send("checkout", strategy="fallback").payload == "phone"
    replaced.set()

    assert done.wait(60)
    assert cast.calls == ["phone", "card"]
    assert late[0].error.code == "CANCELLED"


def test_one_hooks_consent_is_not_anothers(cast, make_router, three_tries):
    class AllowsButDeclines:
        @hookimpl(tryfirst=True)
        def intentrouter_retry(self, attempt):
            attempt.allow_repeat()

    router = make_router(cast("card", ends="raises"), plugins=[three_tries(), AllowsButDeclines()])

    assert router.send("pay").error.may_have_run
    assert cast.calls == ["card"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_wrapper_that_raises_says_whether_the_agent_ran(cast, make_router, when):
    class Broken:
        @hookimpl(wrapper=True)
        def intentrouter_handle(self):
            if when == "after":
                yield
            raise OSError

    error = make_router(cast("card"), plugins=[Broken()]).send("pay").error

    assert (error.code, error.may_have_run) == ("PLUGIN_ERROR", when == "after")


@pytest.mark.parametrize("pass_up", [lambda failure: failure, lambda failure: failure.error])
def test_passing_up_a_follow_ups_error_does_not_say_that_nothing_was_paid(make_router, pass_up):
    paid = []

    @agent("pay", effects="once", node_priority=1)
    def card(env, context):
        paid.append("card")
        return pass_up(context.emit_intent("receipt.send"))

    mailer = agent("receipt.send", name="mailer")(lambda env, context: context.error("Full."))
    invoice = agent("pay", name="invoice")(lambda env: paid.append("invoice"))

    error = make_router(card, invoice, mailer).send("pay", strategy="fallback").error

    assert paid == ["card"]
    assert error.may_have_run


@pytest.mark.parametrize("undo_is_on", ["the race", "a step in the race"])
def test_an_undo_above_a_payment_does_not_let_it_into_a_race(make_router, undo_is_on):
    """A loser is cancelled half-way, and only a step that has succeeded is undone."""
    paid = []
    own_undo = {"undo": "cancel"}
    of_race, of_step = (own_undo, {}) if undo_is_on == "the race" else ({}, own_undo)

    def racer(name):
        define = agent("offer", name=name, effects="repeatable")
        return define(lambda env, context: context.call("ticket", **of_step))

    @agent("ticket", effects="repeatable")
    def ticket(env, context):
        return context.call("pay")

    @agent("book", effects="repeatable")
    def book(env, context):
        return context.emit_intent("offer", strategy="parallel", **of_race)

    card = agent("pay", name="card")(lambda env: paid.append("card"))
    cancel = agent("cancel", name="cancel")(lambda env: None)

    response = make_router(book, racer("a"), racer("b"), ticket, card, cancel).send("book")

    assert paid == []
    assert "is in a race, and the step has no undo=" in response.error.message
