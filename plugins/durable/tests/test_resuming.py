"""A resumed agent sees what it saw."""

import asyncio
import dataclasses
import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Barrier, Event

import attrs
import pydantic
import pytest
from durable_kit import KEY, CutOff, Script, code, emits, on_sqlite
from durable_stores import PATIENCE, eventually, sql

from intentrouter import IntentEnvelope, Listener, agent, aio

pytestmark = on_sqlite

NAMES = "abcd"


def last_first():
    """An agent for which d is the quickest and a the slowest, and what its emitter must call."""
    heard = {name: Event() for name in NAMES}

    def quote(env):
        for name in NAMES[NAMES.index(env.payload) + 1 :]:
            assert heard[name].wait(PATIENCE)
        return env.payload

    return agent("quote", effects="none")(quote), lambda name: heard[name].set()


def test_answers_come_in_the_order_in_which_they_first_came(start):
    @aio.agent("order")
    async def order(env, context):
        quotes = [asyncio.ensure_future(context.emit_intent("quote", name)) for name in NAMES]
        orders.append([])
        for each in asyncio.as_completed(quotes):
            orders[-1].append(name := (await each).unwrap())
            hear(name)
        for _ in range(3):
            await context.emit_intent("human.ask")

    (quote, hear), orders = last_first(), []
    app = start(order, quote)
    app.send()

    assert [code(app.answer(True)) for _ in range(3)] == ["REQUEST_WAITING"] * 2 + [None]
    assert orders == [[*"dcba"]] * 4


def numbers():
    counter = itertools.count(1)
    return Script("number", lambda context: next(counter))


def test_equal_steps_stay_with_the_thread_that_sent_them(start):
    def order(context):
        # All have their quotes before any draws, and on a resume they draw the other way round.
        turns = NAMES[::-1] if drawn else NAMES
        quoted, done = Barrier(4), {name: Event() for name in NAMES}

        def bill(name):
            context.emit_intent("quote", name)
            quoted.wait(PATIENCE)
            if name != turns[0]:
                done[turns[turns.index(name) - 1]].wait(0.05 if drawn else PATIENCE)
            number = context.emit_intent("number").unwrap()
            done[name].set()
            return name, number

        with ThreadPoolExecutor(4) as pool:
            drawn.append(dict(pool.map(bill, NAMES)))
        context.emit_intent("human.ask")

    drawn = []
    app = start(Script("order", order), Script("quote", 1), numbers())
    app.send()

    assert (app.answer(True).ok, drawn) == (True, [{"a": 1, "b": 2, "c": 3, "d": 4}] * 2)


@pytest.mark.parametrize("drawn_before_the_cut", [1, 4])
def test_equal_steps_stay_with_the_task_that_sent_them(start, drawn_before_the_cut):
    @aio.agent("order")
    async def order(env, context):
        async def bill(name):
            await context.emit_intent("quote", name)
            await quoted.wait()
            if is_resumed:  # now the others are the first to draw
                await asyncio.sleep(0.02 * NAMES[::-1].index(name))
            elif NAMES.index(name) >= drawn_before_the_cut:
                return None
            async with in_turn if not is_resumed else nullcontext():
                return (await context.emit_intent("number")).unwrap()

        is_resumed, quoted, in_turn = bool(drawn), asyncio.Barrier(4), asyncio.Lock()
        drawn.append(await asyncio.gather(*map(bill, NAMES)))
        await context.emit_intent("human.ask")

    drawn, number = [], numbers()
    app = start(order, Script("quote", 1), number)
    app.send()

    assert (app.answer(True).ok, number.calls) == (True, 4)
    assert drawn[1][:drawn_before_the_cut] == drawn[0][:drawn_before_the_cut]


def test_an_agent_that_limits_its_calls_with_a_semaphore_is_resumed(start):
    @aio.agent("order")
    async def order(env, context):
        async def one(name):
            document = (await context.emit_intent("quote", name)).unwrap()
            async with place:
                hear(name)
                return (await context.emit_intent("file", document)).unwrap()

        place = asyncio.Semaphore(1)
        return await asyncio.gather(*map(one, NAMES))

    def hang_up(context):
        listener.cancel()
        return "filed"

    (quote, hear), listener = last_first(), Listener()
    file = Script("file", "filed", hang_up, "filed")
    app = start(order, quote, file)
    app.router.route(IntentEnvelope.create("order", headers={KEY: "k"}), listener=listener)
    for name in NAMES:
        hear(name)

    assert [each.payload for each in eventually(app.durable.recover)] == [["filed"] * 4]
    assert sorted(file.payloads) == [*NAMES]


def approved(start, before, after, *agents):
    """Ask with one release of the agent, and answer with another."""
    assert code(start(Script("order", before), *agents).send()) == "REQUEST_WAITING"
    return start(Script("order", after), *agents).answer(True)


def steps(*sent):
    return lambda context: [context.emit_intent(*each).unwrap() for each in sent]


ASK = ("human.ask", "Go on?")


class Model(pydantic.BaseModel):
    amount: int
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    tags: list[str] = pydantic.Field(default_factory=list)


@dataclasses.dataclass
class Data:
    amount: int
    id: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)
    tags: list[str] = dataclasses.field(default_factory=list)


@attrs.define
class Attrs:
    amount: int
    id: uuid.UUID = attrs.Factory(uuid.uuid4)
    tags: list[str] = attrs.Factory(list)


@attrs.frozen
class Plain:
    amount: int


@attrs.frozen
class Noted:
    amount: int
    note: str | None = None


class Roles(pydantic.BaseModel):
    names: set[int]


def on_a_thread(outcome):
    def threaded(context):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(outcome, context).result()

    return threaded


@pytest.mark.parametrize(
    ("before", "after", "where"),
    [
        *((cls(amount=5), cls(amount=5), lambda it: it) for cls in (Model, Data, Attrs)),
        *((cls(amount=5), cls(amount=5), on_a_thread) for cls in (Model, Data)),
        ({"in": [Model(amount=5)]}, {"in": [Model(amount=5)]}, lambda it: it),
        (Plain(5), Noted(5), lambda it: it),
        (Noted(5), Plain(5), on_a_thread),
        (Roles(names=[0, 8]), Roles(names=[8, 0]), lambda it: it),
    ],
)
def test_a_generated_default_a_new_optional_field_or_a_sets_order_is_no_difference(
    start, before, after, where
):
    pay = Script("pay", "paid")
    releases = (where(steps(("pay", each), ASK)) for each in (before, after))

    assert (approved(start, *releases, pay).payload, pay.calls) == (["paid", True], 1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *((cls(amount=5), cls(amount=6)) for cls in (Model, Data, Attrs)),
        *((cls(amount=5, tags=["a"]), cls(amount=5)) for cls in (Model, Data, Attrs)),
        (Model(amount=5), Model(amount=5, id=uuid.uuid4())),
        (Plain(5), Noted(5, "more")),
        (Noted(5, "more"), Plain(5)),
        ({"amount": 5}, {"amount": 5, "note": None}),
        ([1, 2], [2, 1]),
        (1, True),
    ],
)
def test_any_other_difference_in_a_once_step_diverges(start, before, after):
    pay = Script("pay", "paid")
    response = approved(start, steps(("pay", before), ASK), steps(("pay", after), ASK), pay)

    assert (code(response), pay.calls) == ("REQUEST_DIVERGED", 1)


@pytest.mark.parametrize("beneath", ["pay", "human.ask"])
def test_a_step_must_match_if_one_beneath_it_must(start, beneath):
    agents = Script("plan", emits(beneath), effects="repeatable"), Script("pay", "paid")
    response = approved(start, steps(("plan", 1), ASK), steps(("plan", 2), ASK), *agents)

    assert code(response) == "REQUEST_DIVERGED"


@pytest.mark.parametrize("where", [lambda it: it, on_a_thread], ids=["own thread", "another"])
def test_a_changed_step_that_changes_nothing_runs_again(start, where):
    look = Script("look", "then", "now", effects="none")
    releases = (where(steps(("look", each), ASK)) for each in (1, 2))

    assert approved(start, *releases, look).payload == ["now", True]


def test_a_step_that_changes_nothing_may_be_added_or_left_out(start):
    look, pay = Script("look", "seen", effects="none"), Script("pay", "paid")
    before, after = steps(("look",), ("pay",), ASK), steps(("pay",), ("look",), ASK)

    assert (approved(start, before, after, look, pay).payload, pay.calls) == (
        ["paid", "seen", True],
        1,
    )


def test_a_changed_repeatable_step_keeps_its_answer_if_one_that_must_match_came_after(start):
    draft = Script("draft", "the one approved", "another", effects="repeatable")
    response = approved(start, steps(("draft", 1), ASK), steps(("draft", 2), ASK), draft)

    assert (response.payload, draft.calls) == (["the one approved", True], 1)


def test_a_changed_repeatable_step_runs_again_if_nothing_was_built_on_it(start):
    def first(context):
        context.emit_intent("draft", 1)
        raise CutOff

    draft = Script("draft", "first", "second", effects="repeatable")
    app = start(Script("order", first, steps(("draft", 2))), draft)
    app.send_and_be_cut_off()

    assert app.send().payload == ["second"]


def test_a_once_step_cannot_take_the_place_of_a_harmless_one_before_its_record(start):
    look, pay = Script("look", "seen", effects="none"), Script("pay", "paid")
    response = approved(start, steps(("look",), ("pay", 1), ASK), steps(("pay", 2), ASK), look, pay)

    assert (code(response), pay.calls) == ("REQUEST_DIVERGED", 1)


def test_an_answer_does_not_count_for_a_question_that_a_new_look_has_changed(start):
    def order(day):
        return lambda it: it.emit_intent("human.ask", it.emit_intent("price", day).payload).payload

    price = Script("price", 10, 99, effects="none")

    assert code(approved(start, order(1), order(2), price)) == "REQUEST_DIVERGED"


def test_an_agents_edit_of_its_payload_reaches_no_sender(start):
    @agent("edit")
    def edit(env):
        env.payload.append("edited")

    def order(context):
        context.emit_intent("edit", own := [])
        return context.emit_intent("human.ask", own).payload

    app, payload = start(Script("order", order), edit), []
    app.send()

    assert app.answer("yes").payload == "yes"
    assert [app.send("edit", payload, key="root").ok for _ in range(2)] == [True, True]


def test_an_answer_is_stored_by_its_own_step_alone_and_the_tree_comes_back_whole(start, store):
    def shape(response):
        ids = response.metadata
        assert all(each.metadata.causation_id == ids.request_id for each in response.follow_ups)
        return ids.agent, response.payload, [shape(each) for each in response.follow_ups]

    def quietly(*intents):
        return lambda context: len([context.emit_intent(each) for each in intents])

    order, middle = (
        Script("order", quietly("middle", "human.ask")),
        Script("middle", quietly(*"ab")),
    )
    app = start(order, middle, Script("a", "a needle"), Script("b", "REFUSED"))
    app.send()
    tree = (
        "order",
        2,
        [("middle", 2, [("a", "a needle", []), ("b", None, [])]), ("durable-ask", 1, [])],
    )

    assert [shape(app.answer(1)), shape(app.send())] == [tree, tree]
    assert str(sql(store, "SELECT answer FROM durable_steps")).count("a needle") == 1


def test_a_step_that_may_be_repeated_needs_no_commit_before_it_starts(start, store):
    def started(context):
        return [agent for (agent,) in sql(store, "SELECT agent FROM durable_attempts")]

    app = start(Script("order", emits("look")), Script("look", started, effects="repeatable"))

    assert app.send().payload == [["order"]]
