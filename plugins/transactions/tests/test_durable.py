"""With `Durable`, no record outlives its rollback."""

from contextlib import contextmanager

import pytest
from transactions_timeouts import Hang

import intentrouter_durable
from intentrouter import Router, Topic, agent, per_request
from intentrouter_durable import Durable, ask

KEYED = {"headers": {"Idempotency-Key": "delivery-1"}}
PAID = Topic[None]("order.paid")


@pytest.fixture
def start(host, tmp_path):
    """Gives a router and its `Durable`. Each database tries one order of the two plugins."""

    def start(*agents, exclude=(), **arguments):
        plugins = [durable := Durable(tmp_path / "durable.db"), host.plugin(exclude=exclude)]
        if host.database.is_postgres:
            plugins.reverse()
        return host.stack.enter_context(Router(agents, plugins=plugins, **arguments)), durable

    return start


def recorder(host, ran):
    @agent("record", effects="once")
    def record(env):
        ran.append(host.write("payment").name)

    return record


@pytest.mark.parametrize("fault", ["an exception", "an error", "a failed commit"])
def test_a_webhook_whose_first_delivery_rolls_back_has_its_row_after_the_second(host, start, fault):
    ran, mails = [], []

    @agent("webhook", effects="once")
    def webhook(env, context):
        context.call("record")
        context.notify(PAID)
        if len(ran) > 1:
            return "thanks"
        if fault == "an exception":
            raise OSError
        if fault == "an error":
            return context.error("Try later.")
        return host.write("orphan", parent="missing").name

    @PAID.subscriber()
    def mail() -> None:
        mails.append(host.write("mail").name)

    router, _ = start(webhook, recorder(host, ran), mail)

    assert not router.send("webhook", **KEYED).ok
    assert (host.rows(), mails) == ([], [])
    assert router.call("webhook", **KEYED) == router.call("webhook", **KEYED) == "thanks"
    assert (host.rows(), len(ran), len(mails)) == (["mail", "payment"], 2, 1)


def test_a_flow_waits_between_transactions_and_repeats_none(host, start):
    @agent("refund")
    def refund(env, context):
        context.call("record")
        return context.call("human.ask", "Refund it?")

    router, durable = start(refund, recorder(host, ran := []), exclude="refund")

    assert router.send("refund", **KEYED).error.code == "REQUEST_WAITING"
    assert host.rows() == ["payment"]
    [question] = durable.questions()
    assert durable.answer(question.id, "yes").unwrap() == "yes"
    assert host.rows() == ran == ["payment"]


def test_waiting_inside_a_transaction_is_refused(host, start):
    @agent("refund")
    def refund(env, context):
        host.write("refund")
        return context.call("human.ask", "Refund it?")

    router, durable = start(refund)
    error = router.send("refund", **KEYED).error

    assert error.cause.code == "IN_TRANSACTION"
    assert "`exclude`" in error.message
    assert (host.rows(), durable.questions()) == ([], [])


def test_a_key_is_refused_inside_the_hosts_transaction_and_is_not_used_up(host, start):
    router, _ = start(recorder(host, ran := []))

    with host.transaction() as (options, _):
        assert router.send("record", **KEYED, **options).error.code == "IN_TRANSACTION"

    assert ran == []
    assert router.send("record", **KEYED).ok
    assert host.rows() == ["payment"]


def test_an_agent_cannot_start_a_durable_request_inside_its_transaction(host, start):
    @agent("webhook")
    def webhook(env):
        return router.send("record", **KEYED).error.code

    router, _ = start(webhook, recorder(host, []))

    assert router.call("webhook") == "IN_TRANSACTION"
    assert host.rows() == []


def test_a_follow_up_inside_a_transaction_gets_the_very_row_that_it_was_sent(host, start):
    rows = []

    @agent("webhook")
    def webhook(env, context):
        rows.append(host.write("payment"))
        context.call("look", rows[0])

    router, _ = start(webhook, agent("look", name="look")(lambda env: rows.append(env.payload)))

    assert router.send("webhook", **KEYED).ok
    assert rows[0] is rows[1]


def test_a_recorded_step_of_an_excluded_agent_keeps_its_row_when_its_emitter_fails(host, start):
    @agent("webhook")
    def webhook(env, context):
        context.call("record")
        raise OSError

    router, _ = start(webhook, recorder(host, ran := []), exclude="*")

    assert not router.send("webhook", **KEYED).ok
    assert not router.send("webhook", **KEYED).ok
    assert host.rows() == ran == ["payment"]


def test_a_late_success_that_was_rolled_back_is_not_the_answer_to_a_resend(host, start):
    @agent("webhook", effects="once")
    def webhook(env, context):
        host.write("payment")
        hang.here(context)

    router, _ = start(webhook)
    router.add_plugin(hang := Hang())

    assert not hang.time_out(lambda seconds: router.send("webhook", timeout=seconds, **KEYED)).ok
    hang.end()
    assert host.rows() == []
    assert router.send("webhook", **KEYED).ok
    assert host.rows() == ["payment"]


def test_a_success_whose_service_fails_to_close_is_not_the_answer_to_a_resend(host, start):
    @contextmanager
    def outbox():
        yield (sent := [])
        if not flushed:
            flushed.append("lost")
            raise OSError
        flushed.extend(sent)

    @agent("webhook", effects="once")
    def webhook(env, context):
        context.service("outbox").append("mail")

    flushed = []
    router, _ = start(webhook, exclude="webhook", services={"outbox": per_request(outbox)})

    assert not router.send("webhook", **KEYED).ok
    assert router.send("webhook", **KEYED).ok
    assert flushed == ["lost", "mail"]


def test_a_step_inside_a_transaction_is_undone_with_each_rollback(host, start):
    @agent("hold", "release", name="rooms", effects="once")
    def rooms(env):
        ran.append(host.write(env.intent.name).name)

    @agent("trip", effects="once")
    def trip(env, context):
        context.call("hold", undo="release")
        return None if "release" in ran else context.error("Busy.", retryable=True)

    ran = []
    router, _ = start(trip, rooms)

    assert not router.send("trip", **KEYED).ok
    assert router.send("trip", **KEYED).ok
    assert (ran, host.rows()) == (["hold", "release", "hold"], ["hold"])


@pytest.mark.parametrize("ending", ["a no", "cancel"])
def test_a_step_inside_a_committed_transaction_is_undone_once_by_a_later_run(host, start, ending):
    @agent("hold", "release", name="rooms", effects="once")
    def rooms(env):
        ran.append(host.write(env.intent.name).name)

    @agent("reserve", effects="once")
    def reserve(env, context):
        context.call("hold", undo="release")

    @agent("trip", effects="repeatable")
    def trip(env, context):
        context.call("reserve")
        return ask(context, "Book it?") or context.error("Declined.")

    ran = []
    router, durable = start(trip, reserve, rooms, exclude="trip")
    router.send("trip", **KEYED)
    [question] = durable.questions()
    assert ran == ["hold"]
    durable.answer(question.id, False) if ending == "a no" else durable.cancel(question.request_id)

    assert not router.send("trip", **KEYED).ok
    assert ran == host.rows() == ["hold", "release"]


@pytest.mark.parametrize("exclude", [(), "webhook"])
def test_an_agent_starts_a_request_only_from_outside_a_transaction(host, start, exclude):
    @agent("webhook")
    def webhook(env, context):
        return intentrouter_durable.start(context, "record", key="later")

    router, durable = start(webhook, recorder(host, []), exclude=exclude)
    error = router.send("webhook", **KEYED).error
    durable.recover()

    expected = (None, ["payment"]) if exclude else ("IN_TRANSACTION", [])
    assert (error and error.cause.code, host.rows()) == expected
