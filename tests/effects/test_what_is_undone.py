"""Which attempts are undone, in what order, by whom, and what the error then says."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    ErrorInfo,
    agent,
    aio,
    hookimpl,
)

NO = ErrorInfo("DECLINED", "No.")
PATIENCE = 30
BOOK = AgentDefinition(name="book", capabilities=["book"])


@pytest.fixture
def released():
    return []


@pytest.fixture
def release(released):
    return agent("release", name="release")(lambda env: released.append(env.payload))


@agent("hold")
def hold(env):
    return env.payload


def booker(steps):
    return agent("book", name="book", effects="repeatable")(lambda env, context: steps(context))


def declines_after(*steps, **options):
    """It holds seat 1, and sends those steps."""

    @agent("book", effects="repeatable")
    def book(env, context):
        context.emit_intent("hold", 1, undo="release", **options)
        for step in steps:
            context.emit_intent(step, 1)
        return NO

    return book


@aio.agent("book")
async def async_function(env, context):
    await context.emit_intent("hold", 1, undo="release")
    return NO


class PlainClass(BaseAgent):
    definition = BOOK

    def handle_intent(self, env):
        self.emit_intent("hold", 1, undo="release")
        return AgentResponse.failure(NO)


class AsyncClass(aio.BaseAgent):
    definition = BOOK

    async def handle_intent(self, env):
        await self.emit_intent("hold", 1, undo="release")
        return AgentResponse.failure(NO)


@pytest.mark.parametrize("make", [lambda: async_function, PlainClass, AsyncClass])
def test_every_kind_of_agent_can_give_emit_intent_an_undo(make_router, release, released, make):
    assert make_router(make(), hold, release).send("book").error.code == "DECLINED"
    assert released == [1]


@pytest.mark.parametrize("strategy", ["broadcast", "gather"])
def test_each_attempt_that_succeeded_is_undone_and_no_other(
    make_router, release, released, strategy
):
    answers = {"a": "1A", "b": NO, "c": "9F"}
    airlines = [agent("hold", name=name)(lambda env, it=it: it) for name, it in answers.items()]

    make_router(declines_after(strategy=strategy), *airlines, release).send("book")

    assert sorted(released, key=str) == ["1A", "9F"]


def test_a_loser_that_finished_with_the_winner_is_undone_at_once(make_router, release, released):
    class Referee:
        """Lets the loser's answer come in while the router is taking the winner's."""

        @hookimpl
        def intentrouter_attempted(self, attempt):
            if attempt.definition.name == "quick":
                has_won.set()
                assert has_lost.wait(PATIENCE)
                threading.Event().wait(0.2)

    def slow(env):
        has_won.wait(PATIENCE)
        has_lost.set()
        return "9F"

    def race(context):
        return [context.call("hold", strategy="parallel", undo="release"), *released]

    has_won, has_lost = threading.Event(), threading.Event()
    airlines = agent("hold", name="quick")(lambda env: "1A"), agent("hold", name="slow")(slow)
    router = make_router(booker(race), *airlines, release, plugins=[Referee()])

    assert router.call("book")[0] == "1A"
    router.close()
    assert released == ["9F"]


def test_the_step_that_ended_last_is_undone_first(make_router, release, released):
    has_begun, may_end = threading.Event(), threading.Event()

    @agent("hold")
    def airline(env):
        if env.payload == "slow":
            has_begun.set()
            may_end.wait(PATIENCE)
        return env.payload

    def steps(context):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(context.call, "hold", "slow", undo="release")
            has_begun.wait(PATIENCE)
            context.call("hold", "quick", undo="release")
            may_end.set()
        return NO

    make_router(booker(steps), airline, release).send("book")

    assert released == ["slow", "quick"]


def test_an_undo_goes_to_its_own_agent_and_not_to_a_catch_all_that_did_the_step(
    make_router, release, released
):
    anything = agent("*", name="anything")(lambda env: env.payload)

    make_router(declines_after(), anything, release).send("book")

    assert released == [1]


def test_another_step_that_is_sent_the_answer_does_not_settle_the_undo(
    make_router, release, released
):
    mail = agent("mail", name="mail")(lambda env: None)

    make_router(declines_after("mail"), hold, mail, release).send("book")

    assert released == [1]


def test_an_undo_can_emit_however_deep_its_step_was(make_router, release, released):
    @agent("cancel")
    def cancel(env, context):
        context.call("release", env.payload)

    book = booker(lambda context: context.call("hold", 1, undo="cancel") and NO)
    plan = agent("plan", name="plan")(lambda env, context: context.emit_intent("book"))

    make_router(plan, book, hold, cancel, release, max_depth=2).send("plan")

    assert released == [1]


def test_an_undo_has_its_time_limit_at_the_agent_that_did_the_step(make_router):
    times = []
    airline = agent("hold", "release", name="a")(lambda env, it: times.append(it.time_left()))

    make_router(declines_after(), airline, undo_timeout=500).send("book")

    assert times == [None, pytest.approx(500, abs=100)]


def test_an_undo_that_hangs_is_left_at_its_agents_timeout_and_the_others_run(
    make_router, release, released
):
    over = threading.Event()
    hangs = agent("hang", name="hang", timeout=0.05)(lambda env: over.wait(PATIENCE))

    def steps(context):
        context.call("hold", 1, undo="release")
        context.call("hold", 2, undo="hang")
        return NO

    error = make_router(booker(steps), hold, release, hangs).send("book").error
    over.set()

    assert (released, error.may_have_run) == ([1], True)


def test_the_error_lists_the_once_steps_that_may_stand_and_no_others(make_router, release):
    others = [
        agent("paid", name="paid")(lambda env: "paid"),
        agent("unsure", name="unsure")(lambda env: 1 / 0),
        agent("refused", name="refused")(lambda env: NO),
        agent("saved", name="saved", effects="repeatable")(lambda env: "saved"),
    ]
    book = declines_after("paid", "unsure", "refused", "saved")

    error = make_router(book, hold, release, *others).send("book").error

    assert [each["agent"] for each in error.details["standing"]] == ["paid", "unsure"]


def test_a_retryable_failure_is_not_retryable_once_its_steps_are_undone(make_router, release):
    busy = ErrorInfo("BUSY", "Later.", retryable=True)
    book = booker(lambda context: context.call("hold", 1, undo="release") and busy)
    repeatable_hold = agent("hold", name="hold", effects="repeatable")(lambda env: 1)

    error = make_router(book, repeatable_hold, release).send("book").error

    assert (error.code, error.retryable) == ("BUSY", False)
