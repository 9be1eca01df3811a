"""Whose key it is, keys inside agents, and what a later run needs from its caller."""

import pytest
from durable_kit import KEY, CutOff, Gate, Script, code, emits, on_sqlite

from intentrouter import IntentContext, agent

pytestmark = on_sqlite


def test_each_user_has_keys_of_their_own_whatever_the_baggage(start):
    app = start(Script("order", "ada's", "bob's"))

    def send(user, **baggage):
        return app.send(context=IntentContext(user_id=user, baggage=baggage)).payload

    assert [send("ada"), send("bob"), send("ada", trace=2)] == ["ada's", "bob's", "ada's"]


@pytest.mark.parametrize("name", ["user", "token"])
@pytest.mark.parametrize("outcome", ["ada's", "DOWN"])
def test_with_no_user_and_no_scope_other_baggage_is_a_conflict(start, name, outcome):
    order = Script("order", outcome)
    app = start(order)
    first, other = (app.send(context=IntentContext(baggage={name: it})) for it in ("ada", "bob"))

    assert (code(other), "user_id" in other.error.message, order.calls) == ("KEY_CONFLICT", True, 1)
    assert code(app.send(context=IntentContext(baggage={name: "ada"}))) == code(first)


def test_with_a_scope_the_baggage_may_change(start):
    app = start(Script("order", 1, 2), scope=lambda envelope: "all")

    assert [app.send(context=IntentContext(baggage={"n": n})).payload for n in (1, 2)] == [1, 1]


@pytest.mark.parametrize("senders_keys", [[None, None], ["a", "b"]])
def test_a_key_given_inside_an_agent_counts_under_the_same_context(start, senders_keys):
    pay = Script("pay", "acme's", "other's")
    app = start(Script("order", lambda context: app.send("pay", key="invoice").payload), pay)

    def send(key, tenant):
        headers = {KEY: key} if key else {}
        return app.router.send("order", headers=headers, context=IntentContext(tenant_id=tenant))

    assert [send(key, "acme").payload for key in senders_keys] == ["acme's"] * 2
    assert app.send("pay", key="invoice", context=IntentContext(tenant_id="acme")).ok
    assert (pay.calls, send("c", "other").payload) == (1, "other's")


def test_it_is_one_step_of_its_sender_and_its_waiting_is_an_ordinary_answer(start):
    def order(context):
        seen.append(code(app.send("refund", key="own")))
        return context.emit_intent("ship").unwrap()

    seen, refund = [], Script("refund", emits("human.ask"))
    app = start(Script("order", order), refund, Script("ship", CutOff, "sent"))
    app.send_and_be_cut_off()
    [question] = app.durable.questions()

    assert (question.key, app.answer("yes").payload) == ("own", ["yes"])
    assert (app.send().payload, seen) == ("sent", ["REQUEST_WAITING"] * 2)


def test_a_sender_that_passes_its_waiting_up_asks_again_on_a_resend(start):
    order = Script("order", lambda context: app.send("refund", key="own"))
    app = start(order, Script("refund", emits("human.ask")))

    assert code(app.send()) == "REQUEST_WAITING"
    app.answer("yes")
    assert app.send().payload == ["yes"]


def test_a_sender_does_not_go_past_one_that_is_still_running(start, meanwhile):
    order = Script("order", lambda context: app.send("pay", key="own").payload or "another way")
    app = start(order, Script("pay", gate := Gate("paid")))
    paying = meanwhile(app.send, "pay", key="own")
    gate.wait()
    stopped = code(app.send())
    gate.open()
    paying.result()

    assert (stopped, [it.payload for it in app.durable.recover()]) == (
        "REQUEST_IN_PROGRESS",
        ["paid"],
    )


def test_a_changed_key_is_a_changed_step(start):
    def order(context):
        app.send("pay", key=f"own-{script.calls}")
        context.emit_intent("human.ask")

    script, pay = Script("order", order), Script("pay", "paid")
    app = start(script, pay)
    app.send()

    assert (code(app.answer(True)), pay.calls) == ("REQUEST_DIVERGED", 1)


def test_a_key_of_its_own_is_no_way_past_the_guard_on_effects(start):
    order = Script("order", lambda context: code(app.send("pay", key="own")), effects="none")
    app = start(order, pay := Script("pay", "paid"))

    assert (app.send().payload, pay.calls) == ("UNAUTHORIZED", 0)


class Session:
    pass


@pytest.mark.parametrize("name", ["db", Session])
def test_a_run_that_lacks_the_requests_services_does_not_start(start, name):
    order = Script("order", lambda it: it.emit_intent("human.ask").ok and it.service(name))
    app = start(order, router={"services": {name: "everybody's"}}, max_runs=2)
    app.send(services={name: "its own"})
    refusals = [app.answer(True), app.send(), *app.durable.recover(), *app.durable.recover()]

    assert ([code(each) for each in refusals], order.calls) == (["REQUEST_INTERRUPTED"] * 4, 1)
    assert getattr(name, "__name__", name) in refusals[0].error.message
    assert [it.payload for it in app.durable.recover(services={name: "its own"})] == ["its own"]


@pytest.mark.parametrize("baggage", [{"api_key": "s3cret"}, {"bank": {"jwt": "s3cret"}}])
def test_a_dropped_secret_stops_only_an_agent_that_would_see_it(start, baggage):
    @agent("pay", context_scope="full")
    def pay(env):
        return dict(env.context.baggage)

    look = Script("look", "seen")
    app = start(Script("order", emits("human.ask", "look", "pay")), look, pay)
    app.send(context=IntentContext(baggage=baggage))
    error = app.answer(True).error

    assert (error.code, look.calls) == ("REQUEST_INTERRUPTED", 1)
    assert repr(*baggage) in error.message
    assert app.send(context=IntentContext(baggage=baggage)).payload == [True, "seen", baggage]


@pytest.mark.parametrize(
    ("baggage", "include_secrets"), [({"max_tokens": 200}, False), ({"api_key": "s3cret"}, True)]
)
def test_a_dropped_header_or_baggage_that_was_stored_stops_nobody(start, baggage, include_secrets):
    @agent("order", context_scope="full")
    def order(env, context):
        context.emit_intent("human.ask")
        return dict(env.context.baggage)

    app = start(order, include_secrets=include_secrets)
    headers = {KEY: "k", "Authorization": "Bearer s3cret"}
    app.router.send("order", headers=headers, context=IntentContext(baggage=baggage))

    assert app.answer(True).payload == baggage
