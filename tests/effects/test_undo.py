"""A step with `undo=` is undone whenever its answer is not used."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    Intent,
    IntentContext,
    IntentEnvelope,
    Listener,
    RoutingOptions,
    agent,
    aio,
    hookimpl,
    per_request,
    wire,
)
from intentrouter.testing import Harness

NO = ErrorInfo("DECLINED", "No.")
PATIENCE = 30


class Airline:
    """Holds and releases seats, and writes both down."""

    def __init__(self, name="airline", **fields):
        self.log, self.released = [], threading.Event()
        self.before_hold = lambda: None

        @agent("hold", "release", name=name, **fields)
        def serve(env, context):
            if env.intent == "hold":
                self.before_hold()
            self.log.append(f"{env.intent} {env.payload}")
            if env.intent == "release":
                self.released.set()
            return env.payload

        self.agent = serve


@pytest.fixture
def airline():
    return Airline()


def booker(*seats, then=lambda context: NO, intent="book", **fields):
    @agent(intent, **{"name": intent, "effects": "repeatable", **fields})
    def book(env, context):
        for seat in seats:
            context.call("hold", seat, undo="release")
        return then(context)

    return book


class AsksToRetry:
    @hookimpl
    def intentrouter_retry(self, attempt):
        attempt.allow_repeat()
        return 0 if attempt.number < 3 else None


@pytest.mark.parametrize("then", [lambda context: NO, lambda context: 1 / 0])
def test_a_failure_undoes_the_newest_first_before_anyone_sees_it(make_router, airline, then):
    class Watcher:
        @hookimpl(wrapper=True)
        def intentrouter_handle(self, envelope):
            response = yield
            airline.log += ["seen"] * (envelope.intent == "book")
            return response

    router = make_router(airline.agent, booker(1, 2, then=then), plugins=[Watcher()])
    response = router.send("book")

    assert airline.log == ["hold 1", "hold 2", "release 2", "release 1", "seen"]
    assert (response.error.may_have_run, response.error.details["standing"]) == (False, [])
    first, second, *undos = (each.metadata for each in response.follow_ups)
    assert [each.undoes for each in undos] == [
        f"{one.request_id}:airline" for one in (second, first)
    ]
    assert wire.load_response(wire.dump_response(response)) == response


def test_a_success_undoes_nothing(make_router, airline):
    assert make_router(airline.agent, booker(1, then=lambda context: 1)).send("book").ok
    assert airline.log == ["hold 1"]


def test_an_async_emitter_is_undone_alike(make_router, airline):
    @aio.agent("book")
    async def book(env, context):
        await asyncio.gather(*(context.call("hold", seat, undo="release") for seat in (1, 2)))
        return NO

    assert make_router(airline.agent, book).send("book").error.details["standing"] == []
    assert sorted(airline.log) == ["hold 1", "hold 2", "release 1", "release 2"]


def test_a_failure_further_up_undoes_each_step_once(make_router, airline):
    def then(context):
        context.call("fine")
        context.emit_intent("failing")
        return NO

    inner = booker(2, then=lambda context: 1, intent="fine"), booker(3, intent="failing")
    make_router(airline.agent, booker(1, then=then), *inner).send("book")

    assert airline.log == ["hold 1", "hold 2", "hold 3", "release 3", "release 2", "release 1"]


def test_a_steps_undo_replaces_those_beneath_it(make_router, airline):
    cancel = agent("cancel", name="cancel")(lambda env: airline.log.append(f"cancel {env.payload}"))
    trip = booker(1, 2, then=lambda context: "trip-7", intent="trip")
    top = booker(then=lambda context: context.call("trip", undo="cancel") and NO)

    error = make_router(airline.agent, cancel, trip, top).send("book").error

    assert (airline.log, error.may_have_run) == (["hold 1", "hold 2", "cancel trip-7"], False)


def test_an_emitter_that_sends_the_undo_itself_has_settled_it(make_router, airline):
    router = make_router(airline.agent, booker(1, 2, then=lambda c: c.call("release", 1) and NO))

    assert not router.send("book").error.may_have_run
    assert airline.log == ["hold 1", "hold 2", "release 1", "release 2"]


def test_the_undo_goes_to_the_agent_that_did_the_step(make_router):
    first, second = Airline("first", node_priority=1), Airline("second")
    book = booker(then=lambda c: c.call("hold", 1, target_agent="second", undo="release") and NO)

    make_router(first.agent, second.agent, book).send("book")

    assert (first.log, second.log) == ([], ["hold 1", "release 1"])


def test_the_undo_gets_the_answer_as_it_was_given(make_router, airline):
    def then(context):
        context.call("hold", [1], undo="release").clear()
        return NO

    make_router(airline.agent, booker(then=then)).send("book")

    assert airline.log == ["hold [1]", "release [1]"]


@pytest.mark.parametrize(
    ("fields", "undo", "code"),
    [({}, "relaese", "CAPABILITY_NOT_FOUND"), ({"emits": ["hold"]}, "release", "UNAUTHORIZED")],
)
def test_an_undo_that_could_not_be_sent_refuses_the_step(make_router, airline, fields, undo, code):
    book = booker(then=lambda context: context.emit_intent("hold", 1, undo=undo), **fields)

    error = make_router(airline.agent, book).send("book").error

    assert (error.code, undo in error.message, airline.log) == (code, True, [])


def test_only_a_follow_up_can_have_an_undo(make_router, airline):
    routing = RoutingOptions(undo="release")
    response = make_router(airline.agent).route(IntentEnvelope.create("hold", 1, routing=routing))

    assert (response.error.code, airline.log) == ("ROUTING_ERROR", [])
    with pytest.raises(ValueError, match="has an undo"):
        make_router(routes={"hold": routing})


def test_an_undo_that_fails_stops_no_other_and_the_error_lists_what_stands(make_router, caplog):
    released = []
    hold = agent("hold", name="holder")(lambda env: env.payload)
    release = agent("release", name="r")(lambda env: NO if env.payload == 2 else released.append(1))
    book = booker(1, 2, then=lambda context: context.call("pay") and NO)
    pay = agent("pay", name="card")(lambda env: "paid")
    top = booker(then=lambda context: context.call("book"), intent="top")

    response = make_router(hold, release, pay, book, top).send("top")

    error = response.follow_ups[0].error
    assert (released, error.may_have_run, response.error.may_have_run) == ([1], True, True)
    assert error.details["standing"] == [
        {"intent": "hold", "agent": "holder"},
        {"intent": "pay", "agent": "card"},
    ]
    assert caplog.text.count("The undo 'release' failed, so 'hold' stands") == 1


def test_a_fallback_goes_on_after_undone_work_but_the_attempt_is_not_tried_again(
    make_router, airline
):
    busy = booker(1, then=lambda context: ErrorInfo("BUSY", "Later.", retryable=True))
    other = booker(2, then=lambda context: "booked", name="other", node_priority=200)
    router = make_router(airline.agent, busy, other, plugins=[AsksToRetry()])

    assert router.send("book", strategy="fallback").payload == "booked"
    assert airline.log == ["hold 1", "release 1", "hold 2"]
    error = router.send("book").error
    assert ("were undone" in error.message, error.retryable) == (True, False)


def test_undoing_is_spared_by_the_deadline(make_router, airline):
    def dawdle(context):
        while not context.is_stopping():
            threading.Event().wait(0.01)

    response = make_router(airline.agent, booker(1, then=dawdle)).send("book", deadline=0.5)

    assert (response.error.code, airline.log) == ("DEADLINE_EXCEEDED", ["hold 1", "release 1"])


def test_undoing_is_spared_by_the_hop_budget(make_router, airline):
    response = make_router(airline.agent, booker(1, 2, 3), max_hops=3).send("book")

    assert response.error.code == "HOP_LIMIT_EXCEEDED"
    assert airline.log == ["hold 1", "hold 2", "release 2", "release 1"]


@pytest.mark.parametrize("then", [lambda context: context.call("hold", 2), lambda context: "ok"])
def test_undoing_is_spared_by_a_cancellation(make_router, airline, then):
    listener = Listener()
    router = make_router(airline.agent, booker(1, then=lambda c: listener.cancel() or then(c)))

    response = router.route(IntentEnvelope.create("book"), listener=listener)

    assert (response.error.code, airline.log) == ("CANCELLED", ["hold 1", "release 1"])
    assert not response.error.may_have_run


def test_undoing_has_a_time_limit_of_its_own_and_is_not_told_to_stop_by_a_close(make_router):
    seen = []
    hold = agent("hold", name="hold")(lambda env: 1)
    release = agent("release", name="r")(
        lambda env, c: seen.extend([c.time_left(), c.is_stopping()])
    )

    def close_meanwhile(context):
        closer.start()
        while not context.is_stopping():
            threading.Event().wait(0.001)
        return NO

    router = make_router(hold, release, booker(1, then=close_meanwhile), undo_timeout=500)
    closer = threading.Thread(target=router.close)
    router.send("book", deadline=100)
    closer.join()

    assert (400 < seen[0] <= 500, seen[1]) == (True, False)


def test_an_undo_waits_for_an_agent_that_is_busy(make_router):
    airline, entered, refused = Airline(max_concurrency=1), threading.Event(), threading.Event()

    class Watcher:
        @hookimpl
        def intentrouter_attempted(self, response):
            if response.error and response.error.code == "AGENT_BUSY":
                refused.set()

    def occupy(context):
        airline.before_hold = lambda: (entered.set(), refused.wait(PATIENCE))
        pool.submit(router.send, "hold", 9)
        entered.wait(PATIENCE)
        return NO

    router = make_router(airline.agent, booker(1, then=occupy), plugins=[Watcher()])
    with ThreadPoolExecutor(1) as pool:
        router.send("book")

    assert airline.log == ["hold 1", "hold 9", "release 1"]


def test_undos_that_undo_each_other_come_to_an_end(make_router):
    hold = agent("hold", name="hold")(lambda env: 1)
    router = make_router(hold, booker(1, intent="release"), booker(1), max_depth=5)

    assert len(list(router.send("book").walk())) < 20


def test_a_step_that_answers_late_is_undone_then(make_router):
    airline, answered = Airline(), threading.Event()
    airline.before_hold = lambda: answered.wait(PATIENCE)
    book = booker(then=lambda c: c.emit_intent("hold", 1, timeout=0.2, undo="release").error.code)

    assert make_router(airline.agent, book).send("book").payload == "AGENT_TIMEOUT"
    answered.set()

    assert airline.released.wait(PATIENCE)
    assert airline.log == ["hold 1", "release 1"]


def test_the_steps_of_an_emitter_that_hangs_are_undone_at_its_timeout_and_once(
    make_router, airline
):
    over, ended = threading.Event(), threading.Event()

    class Watcher:
        @hookimpl
        def intentrouter_late_outcome(self):
            ended.set()

    book = booker(1, then=lambda context: over.wait(PATIENCE), timeout=0.5)
    router = make_router(airline.agent, book, plugins=[Watcher()])
    error = router.send("book").error

    assert (error.code, error.may_have_run) == ("AGENT_TIMEOUT", False)
    assert airline.log == ["hold 1", "release 1"]
    over.set()
    assert ended.wait(PATIENCE)
    router.close()
    assert airline.log == ["hold 1", "release 1"]


@pytest.mark.parametrize("nested", [False, True], ids=["the steps race", "their emitters race"])
def test_the_loser_of_a_race_is_undone(make_router, nested):
    airlines, both = [Airline("a"), Airline("b")], threading.Barrier(2, timeout=PATIENCE)
    for each in airlines:
        each.before_hold = both.wait

    def through(name):
        hold = lambda c: c.call("hold", 1, target_agent=name, undo="release")  # noqa: E731
        return booker(then=hold, intent="offer", name=f"offer-{name}")

    def race(context):
        if nested:
            return context.call("offer", strategy="parallel")
        return context.call("hold", 1, strategy="parallel", undo="release")

    racers = [each.agent for each in airlines]
    router = make_router(*racers, through("a"), through("b"), booker(then=race))
    assert router.send("book").ok

    for _ in range(PATIENCE * 100):
        if any(each.released.wait(0.005) for each in airlines):
            break
    router.close()
    assert sorted(each.log for each in airlines) == [["hold 1"], ["hold 1", "release 1"]]


@pytest.mark.parametrize("hook", ["intentrouter_route", "intentrouter_handle"])
@pytest.mark.parametrize("intent", ["book", "hold"])
def test_a_success_that_a_wrapper_fails_is_undone(make_router, airline, hook, intent):
    class Veto:
        @hookimpl(wrapper=True, specname=hook)
        def intentrouter_veto(self, envelope):
            response = yield
            return AgentResponse.failure(NO) if envelope.intent == intent else response

    router = make_router(airline.agent, booker(1, then=lambda context: "ok"), plugins=[Veto()])

    assert not router.send("book").error.may_have_run
    assert airline.log == ["hold 1", "release 1"]


def test_one_subscribers_failure_does_not_undo_anothers_work(make_router, airline):
    fine, failing = booker(1, then=lambda context: "ok", name="a"), booker(2, name="b")

    assert not make_router(airline.agent, fine, failing).send("book", strategy="broadcast").ok
    assert airline.log == ["hold 1", "hold 2", "release 2"]


def test_a_crash_undoes_nothing_but_a_propagated_exception_does(make_router, airline):
    def raising(error):
        def then(context):
            raise error

        return make_router(airline.agent, booker(1, then=then), propagate=[KeyError])

    with pytest.raises(KeyboardInterrupt):
        raising(KeyboardInterrupt).send("book")
    with pytest.raises(KeyError):
        raising(KeyError).send("book")

    assert airline.log == ["hold 1", "hold 1", "release 1"]


def test_a_plugin_can_put_undoing_off_and_do_it_later(make_router, airline):
    class Later:
        @hookimpl
        def intentrouter_before_undo(self):
            return True

        @hookimpl(wrapper=True)
        def intentrouter_handle(self, attempt, envelope):
            response = yield
            if envelope.intent != "book":
                return response
            airline.log.append(f"may have run: {response.error.may_have_run}")
            return attempt.undo()

    error = make_router(airline.agent, booker(1), plugins=[Later()]).send("book").error

    assert (airline.log, error.may_have_run) == (
        ["hold 1", "may have run: True", "release 1"],
        False,
    )


def test_a_restored_step_takes_the_undo_that_it_is_given_now(make_router, airline):
    recorded = make_router(airline.agent).send("hold", 1)

    class Resume:
        @hookimpl
        def intentrouter_before_admit(self, request, envelope):
            if envelope.intent == "hold":
                request.restore(wire.load_response(wire.dump_response(recorded)))

    make_router(airline.agent, booker(1), plugins=[Resume()]).send("book")

    assert airline.log == ["hold 1", "release 1"]


def test_an_undo_has_its_steps_context_and_a_stable_key_of_its_own(make_router):
    seen = []

    @agent("hold", "release")
    def airline(env):
        seen.append((env.context.tenant_id, env.metadata.headers["Idempotency-Key"]))
        return 1

    router = make_router(airline, booker(1, 2))
    for _ in range(2):
        router.send("book", context=IntentContext(tenant_id="t"), headers={"Idempotency-Key": "k"})

    assert seen[:4] == seen[4:]
    assert ({tenant for tenant, _ in seen}, len(set(seen))) == ({"t"}, 4)


@pytest.mark.parametrize("fields", [{}, {"timeout": PATIENCE}])
def test_an_undo_runs_before_the_services_are_left(make_router, fields):
    log = []

    @contextmanager
    def session():
        try:
            yield log
        finally:
            log.append("left")

    airline = agent("hold", "release", name="a")(lambda env, c: c.service("db").append(env.intent))
    make_router(airline, booker(1, **fields), services={"db": per_request(session)}).send("book")

    assert log == ["hold", "release", "left"]


def test_hundreds_of_threads_each_undo_their_own(make_router, airline):
    book = agent("book", name="book")(
        lambda env, c: c.call("hold", env.payload, undo="release") and NO
    )
    router = make_router(airline.agent, book)

    with ThreadPoolExecutor(200) as pool:
        list(pool.map(lambda seat: router.send("book", seat), range(1, 401)))

    assert sorted(airline.log) == sorted(
        f"{verb} {n}" for verb in ("hold", "release") for n in range(1, 401)
    )


def test_a_finished_request_leaves_no_cycle(make_router, airline):
    class Marker: ...

    router, marker = make_router(airline.agent, booker(1)), Marker()
    gone = weakref.ref(marker)
    gc.disable()
    try:
        router.send("book", services={"marker": marker})
        del marker
        assert gone() is None
    finally:
        gc.enable()


def test_the_harness_shows_the_undo_of_a_stubbed_step():
    hold, release = Intent[int, str]("hold"), Intent[str, None]("release")
    book = booker(then=lambda context: context.call(hold, 1, undo=release) and NO)

    with Harness(book) as harness:
        harness.stub(hold, "seat-1")
        harness.stub(release)
        harness.send("book")

    assert [(each.intent, each.payload) for each in harness.emitted] == [
        (hold, 1),
        (release, "seat-1"),
    ]


def through_a_trip(name, priority, then):
    """An agent of a fallback, whose step has no undo itself but has one beneath it."""

    @agent("book", name=name, effects="repeatable", node_priority=priority)
    def book(env, context):
        context.call("trip")
        return then

    return book


def test_the_next_agent_does_not_get_the_key_of_a_step_that_was_undone_further_down(make_router):
    keys = []
    hold = agent("hold", name="hold")(lambda env: keys.append(dict(env.metadata.headers)))
    release = agent("release", name="release")(lambda env: None)
    trip = booker(1, then=lambda context: "held", intent="trip")
    agents = through_a_trip("a", 1, NO), through_a_trip("b", 2, "booked"), trip, hold, release

    keyed = {"Idempotency-Key": "trip-1"}
    assert make_router(*agents).send("book", strategy="fallback", headers=keyed).ok

    assert len(keys) == 2
    assert keys[0] != keys[1]


@pytest.mark.parametrize("how", ["by a later agent", "by an emitter above"])
def test_no_error_invites_a_resend_of_steps_that_were_undone(make_router, airline, how):
    busy = ErrorInfo("BUSY", "Later.", retryable=True)
    backup = agent("book", name="backup", node_priority=200)(lambda env: busy)

    @agent("plan", effects="repeatable")
    def plan(env, context):
        context.emit_intent("book")
        return busy

    router = make_router(airline.agent, booker(1), backup, plan)
    intent = "book" if how == "by a later agent" else "plan"
    error = router.send(intent, strategy="fallback").error

    assert airline.log == ["hold 1", "release 1"]
    assert (error.code, error.retryable, error.may_have_run) == ("BUSY", False, False)


def race_against(make_router, slow, has_begun, nested=False):
    """The airline 'fast' wins once `slow` has begun. Returns when the booking has answered."""
    fast = Airline("fast")
    fast.before_hold = lambda: has_begun.wait(PATIENCE)

    def through(name):
        hold = lambda c: c.call("hold", 1, target_agent=name, undo="release")  # noqa: E731
        return booker(then=hold, intent="offer", name=f"offer-{name}")

    def race(context):
        if nested:
            return context.call("offer", strategy="parallel")
        return context.call("hold", 1, strategy="parallel", undo="release")

    router = make_router(fast.agent, slow, through("fast"), through("slow"), booker(then=race))
    assert router.send("book").ok
    return router


@pytest.mark.parametrize("nested", [False, True], ids=["the steps race", "their emitters race"])
def test_an_async_loser_runs_to_its_end_and_is_undone(make_router, nested):
    has_begun, is_lost, released = threading.Event(), threading.Event(), threading.Event()

    @aio.agent("hold", "release")
    async def slow(env, context):
        if env.intent == "release":
            return released.set()
        has_begun.set()
        await asyncio.to_thread(is_lost.wait, PATIENCE)
        assert context.is_stopping()  # having seen that, it still gives its receipt
        return env.payload

    race_against(make_router, slow, has_begun, nested)
    is_lost.set()

    assert released.wait(PATIENCE)


def test_an_async_loser_that_runs_on_is_cancelled_at_its_timeout(make_router):
    has_begun, has_ended = threading.Event(), threading.Event()

    @aio.agent("hold", timeout=0.5)
    async def slow(env):
        has_begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            has_ended.set()

    race_against(make_router, slow, has_begun)

    assert has_ended.wait(PATIENCE)


@pytest.mark.parametrize("nested", [False, True], ids=["the steps race", "their emitters race"])
def test_a_closing_router_waits_to_undo_a_loser(make_router, nested):
    slow, has_begun, is_closing = Airline("slow"), threading.Event(), threading.Event()
    slow.before_hold = lambda: (has_begun.set(), is_closing.wait(PATIENCE))
    router = race_against(make_router, slow.agent, has_begun, nested)

    (timer := threading.Timer(0.2, is_closing.set)).start()
    router.close()
    timer.join()

    assert slow.log == ["hold 1", "release 1"]


def test_a_step_is_refused_if_its_undo_could_not_take_its_answer(make_router):
    take, put_back, taken = Intent[str, None]("take"), Intent[str, None]("put_back"), []

    @take.handler()
    def taker(item: str) -> None:
        taken.append(item)

    @put_back.handler()
    def putter(item: str) -> None:
        taken.remove(item)

    @agent("order")
    def order(env, context):
        context.call(take, "tea", undo=put_back)

    error = make_router(taker, putter, order).send("order").error

    assert "it gives None and its undo 'put_back' takes str" in error.message
    assert taken == []
