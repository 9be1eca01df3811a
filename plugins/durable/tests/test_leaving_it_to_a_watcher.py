"""`start` in an agent, `resume=False`, and the watcher that takes over from them."""

import asyncio
import threading
from datetime import timedelta

from durable_kit import Script, code, on_sqlite

import intentrouter_durable
from intentrouter import agent, aio
from intentrouter_durable import AsyncDurable, ask, wait_for
from intentrouter_durable.testing import move_clock

DAY = timedelta(days=1)


def starter(**options):
    def steps(context):
        return intentrouter_durable.start(context, "mail", key="welcome", **options)

    return Script("order", steps, effects="repeatable")


@on_sqlite
def test_start_returns_before_its_request_has_run(start):
    app = start(order := Script("order", "done"))

    id = app.durable.start("order", key="k")

    assert (app.durable.get(id).status, order.calls) == ("waiting", 0)


@on_sqlite
def test_agents_that_start_one_key_start_one_request_which_runs_at_its_time(start):
    app = start(starter(at=DAY), mail := Script("mail", None))

    first, second = (app.send(key=key).unwrap() for key in "ab")

    assert (first, app.durable.recover(), mail.calls) == (second, [], 0)
    move_clock(app.durable, DAY)
    assert [each.metadata.request_id for each in app.durable.recover()] == [first]


@on_sqlite
def test_an_async_agent_awaits_the_id_of_what_it_starts(start):
    @aio.agent("order", effects="repeatable")
    async def order(env, context):
        return [await intentrouter_durable.start(context, "mail", key="welcome")]

    app = start(order, Script("mail", None))

    assert app.send().payload == [app.durable.requests(unfinished=True)[0].request_id]


@on_sqlite
def test_a_test_can_stub_start(start):
    app = start(starter(), Script("durable.start", "an id"), Script("mail", None))

    assert app.send().payload == "an id"
    assert [each.intent for each in app.durable.requests()] == ["order"]


@on_sqlite
def test_a_loop_of_requests_outlasts_max_depth_and_max_hops(start):
    @agent("tick", effects="repeatable")
    def tick(env, context):
        number = env.payload + 1
        intentrouter_durable.start(context, "tick", number, key=f"t{number}")
        return env.payload

    app = start(tick, router={"max_depth": 3, "max_hops": 3})
    app.durable.start("tick", 0, key="t0")

    assert [app.durable.recover()[0].payload for _ in range(6)] == [0, 1, 2, 3, 4, 5]


@on_sqlite
def test_without_resume_nothing_runs_even_where_there_is_a_router(start):
    def steps(context):
        return [ask(context, "Pay?"), wait_for(context, "paid", int)]

    app = start(order := Script("order", steps, effects="repeatable"))
    app.send()
    [question] = app.durable.questions()

    assert (app.durable.answer(question.id, True, resume=False), order.calls) == (None, 1)
    assert [code(each) for each in app.durable.recover()] == ["REQUEST_WAITING"]
    assert (app.durable.signal("paid", 5, resume=False), order.calls) == ([], 2)
    assert [each.payload for each in app.durable.recover()] == [[True, 5]]


@on_sqlite
def test_the_watcher_is_one_thread_however_many_requests_come(start):
    before = set(threading.enumerate())
    app = start(Script("order", "done"), watch=True)
    for key in "abc":
        app.send(key=key)

    new = [each.name for each in set(threading.enumerate()) - before]
    assert new.count("intentrouter-watch") == 1


@on_sqlite
def test_an_async_host_awaits_cancel(start):
    async def host(durable):
        await durable.cancel(id)

    app = start(Script("order", "done"))
    id = app.durable.start("order", key="k")

    asyncio.run(host(AsyncDurable(app.durable)))

    assert app.durable.get(id).status == "cancelled"
