"""A request that has had an effect gets an ending, whatever cuts it off."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from durable_kit import KEY, CutOff, Script, code, emits, on_every_store, on_sqlite
from durable_stores import eventually, sql

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentEnvelope,
    Listener,
    aio,
    hookimpl,
)

ORDER = Script("order", emits("pay", "ship"), effects="repeatable")
SHIPPED = ["paid", "sent"]


def payloads(responses):
    return [each.payload for each in responses]


def paid_and_cut_off(start, **options):
    pay = Script("pay", "paid")
    start(ORDER, pay, Script("ship", CutOff, effects="repeatable")).send_and_be_cut_off(**options)
    return pay


class Limit:
    @hookimpl
    def intentrouter_admit(self, envelope):
        if envelope.intent.name == "ship":
            return ErrorInfo("RATE_LIMITED", "Later.", details={"retry_after": 100})
        return None


@on_sqlite
@pytest.mark.parametrize(
    ("effects", "answer", "recovered"),
    [("once", "REQUEST_INTERRUPTED", [SHIPPED]), ("repeatable", "CANCELLED", [])],
)
def test_after_a_hang_up_it_stays_due_if_it_has_had_an_effect(start, effects, answer, recovered):
    listener, ship = Listener(), Script("ship", "sent")
    pay = Script("pay", lambda context: listener.cancel() or "paid", effects=effects)
    app = start(ORDER, pay, ship)
    response = app.router.route(
        IntentEnvelope.create("order", headers={KEY: "k"}), listener=listener
    )

    assert (code(response), ship.calls) == (answer, 0)
    assert (payloads(app.durable.recover()), pay.calls) == (recovered, 1)


@on_sqlite
def test_a_graceful_stop_that_cancels_the_awaiting_task_leaves_it_due(start):
    @aio.agent("ship", effects="repeatable")
    async def slow_ship(env):
        shipping.set()
        await asyncio.Event().wait()

    async def serve():
        async with aio.AsyncRouter(start(ORDER, pay, slow_ship).router) as router:
            sending = asyncio.create_task(router.send("order", headers={KEY: "k"}))
            await shipping.wait()
            sending.cancel()

    pay, shipping = Script("pay", "paid"), asyncio.Event()
    asyncio.run(serve())
    later = start(ORDER, pay, Script("ship", "sent"))

    assert (payloads(eventually(later.durable.recover)), pay.calls) == ([SHIPPED], 1)


@on_sqlite
@pytest.mark.parametrize(
    ("ship", "plugins"),
    [
        ([Script("ship", "sent")], [Limit()]),
        ([Script("ship", "DOWN")], []),
        ([Script("ship", ConnectionError)], []),
        ([Script("ship", lambda context: context.service("carrier"))], []),
        ([], []),
    ],
    ids=["a limit", "an outage", "an exception", "no service", "no agent"],
)
def test_what_goes_wrong_in_passing_during_recovery_leaves_it_due(start, ship, plugins):
    pay = paid_and_cut_off(start)
    [response] = start(ORDER, pay, *ship, plugins=plugins).durable.recover()

    assert (code(response), response.error.retryable) == ("REQUEST_INTERRUPTED", True)
    assert response.error.cause is not None
    assert payloads(start(ORDER, pay, Script("ship", "sent")).recover_later()) == [SHIPPED]
    assert pay.calls == 1


@on_sqlite
def test_a_missing_service_is_not_handed_to_an_emitter_that_would_take_it_for_a_no(start):
    def order(context):
        context.emit_intent("human.ask")
        return context.emit_intent("pay").payload or context.emit_intent("release").payload

    release = Script("release", "released")
    agents = Script("order", order), Script("pay", lambda it: it.service("bank")), release
    whole = start(*agents, router={"services": {"bank": "paid"}})
    whole.send()

    assert (code(start(*agents).answer(True)), release.calls) == ("REQUEST_INTERRUPTED", 0)
    assert payloads(whole.durable.recover()) == ["paid"]


@on_sqlite
def test_an_agents_own_no_during_recovery_is_an_ending(start):
    app = start(ORDER, paid_and_cut_off(start), Script("ship", "NO_SUCH_ADDRESS"))

    assert [each.error.cause.code for each in app.durable.recover()] == ["NO_SUCH_ADDRESS"]
    assert app.recover_later() == []


@on_sqlite
def test_after_a_failure_that_its_sender_was_told_of_only_a_resend_runs_it(start):
    app = start(ORDER, Script("pay", "paid"), Script("ship", "DOWN", "sent"))

    assert (code(app.send()), app.recover_later()) == ("FOLLOW_UP_FAILED", [])
    assert app.send().payload == SHIPPED


@on_sqlite
@pytest.mark.parametrize("deployed", [[ORDER], [ORDER, Script("ship", "DOWN")]])
def test_an_interrupted_request_tells_its_sender_the_id_to_cancel_it_by(start, deployed):
    app = start(*deployed, paid_and_cut_off(start))
    error = app.send().error

    app.durable.cancel(error.details["request_id"])

    assert (error.code, code(app.send())) == ("REQUEST_INTERRUPTED", "REQUEST_CANCELLED")


def pause(store):
    return round(sql(store, "SELECT due_at - updated_at FROM durable_requests")[0][0])


@on_every_store
def test_recovery_backs_off_until_max_runs_leaves_it_for_a_person(start, store):
    ship = Script("ship", *["DOWN"] * 6, "sent")
    app, pauses = start(ORDER, paid_and_cut_off(start), ship, max_runs=7), []
    while app.recover_later():
        pauses.append(pause(store))

    assert pauses == [0, 1, 2, 4, 8, 16]
    assert app.send().payload == SHIPPED


@on_sqlite
def test_resends_during_an_outage_neither_use_up_max_runs_nor_shorten_the_back_off(start, store):
    ship = Script("ship", *["DOWN"] * 12, "sent")
    app = start(ORDER, paid_and_cut_off(start), ship, max_runs=4)
    assert [len(app.recover_later()) for _ in range(2)] == [1, 1]

    assert {code(app.send()) for _ in range(10)} == {"REQUEST_INTERRUPTED"}

    assert pause(store) == 1
    assert payloads(app.recover_later()) == [SHIPPED]


@on_every_store
def test_recovery_waits_for_as_long_as_a_limit_says(start, store):
    app = start(ORDER, paid_and_cut_off(start), Script("ship", "sent"), plugins=[Limit()])

    assert [len(app.durable.recover()) for _ in range(2)] == [1, 0]
    assert pause(store) == 100


@on_sqlite
@pytest.mark.parametrize(
    "deployed",
    [[], [ORDER], [Script("order", emits("ship"))]],
    ids=["no root agent", "no agent for a step", "a changed agent"],
)
def test_a_bad_deploy_holds_up_nothing_else_and_its_rollback_mends_all(start, deployed):
    pay, other = paid_and_cut_off(start), Script("other", CutOff, "done")
    start(other).send_and_be_cut_off("other", key="other")
    bad = start(*deployed, pay, other, max_runs=2)

    assert payloads(bad.durable.recover()) == [None, "done"]
    assert [len(bad.recover_later()) for _ in range(4)] == [1] * 4
    rolled_back = start(ORDER, pay, Script("ship", "sent"), max_runs=2)
    assert (payloads(rolled_back.recover_later()), pay.calls) == ([SHIPPED], 1)


@on_sqlite
def test_a_request_that_ends_each_recovery_goes_to_the_back_of_the_line(start):
    healthy = Script("healthy", CutOff, "done")
    app = start(Script("poison", CutOff), healthy)
    for intent in ("poison", "healthy"):
        app.send_and_be_cut_off(intent, key=intent)
    for _ in range(2):
        with suppress(CutOff):
            app.durable.recover()

    assert healthy.calls == 2


@on_sqlite
def test_an_answer_given_on_the_event_loop_is_not_used_up(start):
    @aio.agent("order")
    async def order(env, context):
        return (await context.emit_intent("human.ask")).unwrap()

    async def serve():
        async with aio.AsyncRouter(app.router) as router:
            await router.send("order", headers={KEY: "k"})
            return app.answer("yes"), await asyncio.to_thread(app.durable.recover)

    app = start(order)
    answered, recovered = asyncio.run(serve())

    assert (code(answered), payloads(recovered)) == ("REQUEST_INTERRUPTED", ["yes"])


@on_sqlite
@pytest.mark.parametrize("release", ["released", TimeoutError])
@pytest.mark.parametrize("effects", ["once", "repeatable"])
def test_a_failure_that_stays_on_record_is_not_called_retryable(start, release, effects):
    def order(context):
        if not (room := context.emit_intent("hotel")).ok:
            context.emit_intent("release")
            return room
        return context.emit_intent("pay").payload

    hotel, pay = Script("hotel", "DOWN", "booked"), Script("pay", "paid")
    releasing = Script("release", release, effects="once" if release is TimeoutError else effects)
    app = start(Script("order", order), hotel, releasing, pay)

    for _ in range(2):
        error = app.send().error
        assert (error.code, error.retryable, error.details["transient"]) == ("DOWN", False, False)
    assert (hotel.calls, pay.calls) == (1, 0)


@on_sqlite
def test_recovery_waits_a_branchs_outage_out_for_a_while_and_then_hands_it_over(start):
    def order(context):
        context.emit_intent("pay")
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(context.emit_intent, "ship").result().payload or "by post"

    app = start(Script("order", CutOff, order), Script("pay", "paid"), Script("ship", "DOWN"))
    app.send_and_be_cut_off()

    assert [payloads(app.recover_later()) for _ in range(6)] == [[None]] * 5 + [["by post"]]


BUSY = AgentResponse.failure(ErrorInfo("BUSY", "Later.", retryable=True))


@on_sqlite
def test_items_of_a_batch_of_tasks_that_failed_in_passing_run_again(start):
    @aio.agent("mail")
    async def mail(env):
        sent.append(env.payload)
        await asyncio.sleep(0.01)
        return BUSY if env.payload in (0, 5) and sent.count(env.payload) == 1 else env.payload

    @aio.agent("order")
    async def order(env, context):
        async def one(n):
            async with places:
                return await context.emit_intent("mail", n)

        places = asyncio.Semaphore(4)
        return [each.unwrap() for each in await asyncio.gather(*map(one, range(16)))]

    app, sent = start(order, mail), []

    assert app.send().error.details["transient"]
    assert (app.send().payload or app.send().payload) == [*range(16)]
    assert sorted(sent) == sorted([*range(16), 0, 5])


@on_sqlite
def test_an_item_of_a_thread_pool_that_failed_in_passing_runs_again(start):
    def order(context):
        with ThreadPoolExecutor(2) as pool:
            answers = list(pool.map(lambda n: context.emit_intent("mail", n), range(6)))
        return [each.unwrap() for each in answers]

    mail = Script("mail", "DOWN", "sent")
    app = start(Script("order", order), mail)

    assert not app.send().ok
    assert (app.send().payload, mail.calls) == (["sent"] * 6, 7)


@on_sqlite
@pytest.mark.parametrize("other_way", [("invoice", 1), ("card", 2)])
def test_a_failure_that_a_thread_got_over_is_no_item_of_a_batch(start, other_way):
    def order(context):
        def pay():
            return context.emit_intent("card", 1).payload or context.emit_intent(*other_way).payload

        with ThreadPoolExecutor(1) as pool:
            return [pool.submit(pay).result(), context.emit_intent("ship").unwrap()]

    card, invoice = Script("card", "DOWN", "paid"), Script("invoice", "paid")
    app = start(Script("order", order), card, invoice, Script("ship", "DOWN", "sent"))
    app.send()

    assert (app.send().payload, card.calls + invoice.calls) == (SHIPPED, 2)
