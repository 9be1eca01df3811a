import asyncio
import gc
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

import anyio
import pytest

from intentrouter import (
    AgentContext,
    ErrorCode,
    ErrorInfo,
    Intent,
    IntentContext,
    IntentEnvelope,
    IntentError,
    LifecycleError,
    RegistrationError,
    RequestAborted,
    agent,
    aio,
    current_context,
    hookimpl,
    per_request,
)

HANG_GUARD = 60


class Db: ...


class Cache: ...


@dataclass
class User:
    name: str


@dataclass(frozen=True)
class Refused(Exception):
    why: str = "no"


class Declined(Exception):
    def __len__(self):  # so that it is falsy
        return 0


OUTER = Intent[None, object]("outer", raises=[Declined, Refused])
INNER = Intent[None, Db]("inner", effects="none")


@INNER.handler(name="inner")
def inner(db: Db) -> Db:
    return db


@INNER.handler(name="inner")
async def inner_later(db: Db) -> Db:
    return db


class Kind:
    """The same service and agents, plain or async."""

    def __init__(self, is_async, ledger):
        self.is_async = is_async
        self.service = ledger.awaited if is_async else ledger.plain
        self.inner = inner_later if is_async else inner

    def outer(self, work, **fields):
        def plain(db: Db) -> object:
            return work()

        async def later(db: Db) -> object:
            return work()

        return OUTER.handler(name="outer", **fields)(later if self.is_async else plain)

    def pair(self, **routing):
        """Answers with its own service and its follow-up's."""

        def plain(db: Db, context: AgentContext) -> object:
            return db, context.call(INNER, **routing)

        async def later(db: Db, context: aio.AgentContext) -> object:
            return db, await context.call(INNER, **routing)

        return OUTER.handler(name="outer")(later if self.is_async else plain)


@pytest.fixture(params=[False, True], ids=["plain", "async"])
def kind(request, ledger):
    return Kind(request.param, ledger)


def throw(exception):
    def work():
        raise exception

    return work


def test_a_service_is_entered_at_its_first_use_and_shared_by_a_request(make_host, kind, ledger):
    services = {Db: kind.service(Db), Cache: kind.service(Cache)}
    host = make_host(kind.pair(), kind.inner, services=services)
    first, second = host.call(OUTER), host.call(OUTER)
    assert first[0] is first[1] is not second[0]
    assert (ledger.opened, ledger.left) == ([first[0], second[0]], ["commit", "commit"])


@pytest.mark.parametrize("routing", [{"timeout": HANG_GUARD}, {"strategy": "gather"}])
def test_an_attempt_that_may_linger_gets_its_own(make_router, kind, ledger, routing):
    router = make_router(kind.pair(**routing), kind.inner, services={Db: kind.service(Db)})
    outers, inners = router.call(OUTER)
    assert outers is not inners
    assert ledger.left == ["commit", "commit"]


def test_on_a_worker_it_is_entered_used_and_left_there(make_router, ledger):
    threads = []

    @contextmanager
    def open_db():
        threads.append(threading.get_ident())
        yield Db()
        threads.append(threading.get_ident())

    outer = Kind(False, ledger).outer(threading.get_ident, timeout=HANG_GUARD)
    worker = make_router(outer, services={Db: per_request(open_db)}).call(OUTER)
    assert threads == [worker, worker]
    assert worker != threading.get_ident()


def test_two_services_from_one_function_are_two(make_router):
    def open_db():
        return nullcontext(Db())

    both = agent("both")(lambda env, context: context.service("a") is context.service("b"))
    router = make_router(both, services={"a": per_request(open_db), "b": per_request(open_db)})
    assert router.call("both") is False


@pytest.mark.parametrize("exception", [ZeroDivisionError(), Declined()], ids=["bug", "listed"])
def test_it_is_left_with_the_agents_exception(make_host, kind, ledger, exception):
    host = make_host(kind.outer(throw(exception)), services={Db: kind.service(Db)})
    assert not host.send(OUTER).ok
    assert ledger.left == [exception]


def test_a_frozen_exception_leaves_it_too_and_is_no_fault(make_router, kind, ledger, caplog):
    router = make_router(kind.outer(throw(Refused())), services={Db: kind.service(Db)})
    assert router.send(OUTER).error.code == ErrorCode.REJECTED
    assert (ledger.left, caplog.records) == ([Refused()], [])


@pytest.mark.parametrize(
    ("work", "code"),
    [
        (lambda: ErrorInfo("NO", "No."), "NO"),
        (throw(RequestAborted(ErrorInfo("STOP", "Stop."))), "STOP"),
    ],
)
def test_it_is_left_with_an_intent_error_after_any_other_failure(
    make_host, kind, ledger, work, code
):
    make_host(kind.outer(work), services={Db: kind.service(Db)}).send(OUTER)
    assert [each.response.error.code for each in ledger.left] == [code]


def test_an_answer_that_breaks_the_callers_contract_is_not_committed(make_router, kind, ledger):
    router = make_router(kind.outer(lambda: "text"), services={Db: kind.service(Db)})
    assert not router.send(Intent[None, int]("outer")).ok
    assert [type(each) for each in ledger.left] == [IntentError]


def test_ctrl_c_leaves_it_and_goes_on(make_router, kind, ledger):
    router = make_router(kind.outer(throw(KeyboardInterrupt())), services={Db: kind.service(Db)})
    with pytest.raises(KeyboardInterrupt):
        router.call(OUTER)
    assert [type(each) for each in ledger.left] == [KeyboardInterrupt]


def failing_to_leave(exception, is_async=False):
    @contextmanager
    def plain():
        try:
            yield Db()
        finally:
            raise exception

    @asynccontextmanager
    async def later():
        with plain() as db:
            yield db

    return per_request(later if is_async else plain)


@pytest.mark.parametrize("timeout", [None, HANG_GUARD])
def test_if_leaving_raises_the_request_fails(make_host, kind, timeout):
    full = OSError("The disk is full.")
    services = {Db: failing_to_leave(full, kind.is_async)}
    with pytest.raises(IntentError) as caught:
        make_host(kind.outer(lambda: 1, timeout=timeout), services=services).call(OUTER)
    error = caught.value.response.error
    assert (error.code, error.may_have_run) == (ErrorCode.SERVICE_ERROR, True)
    assert caught.value.__cause__ is full


@agent("two")
def uses_two(env, context):
    context.service(Db), context.service(Cache)
    return env.payload


def test_the_newest_is_left_first_and_the_others_hear_of_its_failure(make_router, ledger):
    full = OSError()
    services = {Db: ledger.plain(Db), Cache: failing_to_leave(full)}
    assert not make_router(uses_two, services=services).send("two").ok
    assert ledger.left == [full]


def test_ctrl_c_while_leaving_is_not_lost_behind_another_failure(make_router):
    services = {Db: failing_to_leave(KeyboardInterrupt()), Cache: failing_to_leave(OSError())}
    with pytest.raises(KeyboardInterrupt):
        make_router(uses_two, services=services).send("two")


def test_a_service_that_swallows_the_failure_makes_nothing_succeed(make_router, ledger):
    class Swallowing(nullcontext):
        def __exit__(self, *exception):
            return True

    services = {Db: ledger.plain(Db), Cache: per_request(Swallowing)}
    assert not make_router(uses_two, services=services).send("two", ErrorInfo("NO", "No.")).ok
    assert [type(each) for each in ledger.left] == [IntentError]


def test_a_late_answer_is_not_committed(make_router, ledger):
    go_on = threading.Event()
    outer = Kind(False, ledger).outer(lambda: go_on.wait(HANG_GUARD), timeout=0.3)
    router = make_router(outer, services={Db: ledger.plain(Db)})
    assert not router.send(OUTER).ok
    assert ledger.left == []  # it is still in use
    go_on.set()
    assert ledger.has_left.wait(HANG_GUARD)
    assert [type(each) for each in ledger.left] == [IntentError]


def test_a_commit_that_outlasts_the_timeout_is_no_success(make_router, ledger):
    go_on = threading.Event()

    @contextmanager
    def slow():
        yield Db()
        go_on.wait(HANG_GUARD)

    outer = Kind(False, ledger).outer(lambda: 1, timeout=0.3)
    response = make_router(outer, services={Db: per_request(slow)}).send(OUTER)
    go_on.set()
    assert response.error.may_have_run


def test_if_a_service_is_missing_nothing_runs_and_nothing_is_opened(make_host, ledger):
    @OUTER.handler()
    def outer(db: Db, user: User) -> object:
        raise AssertionError

    error = make_host(outer, services={Db: ledger.plain(Db)}).send(OUTER).error
    assert (error.code, error.may_have_run, ledger.opened) == (ErrorCode.SERVICE_ERROR, False, [])
    assert "needs the service User" in error.message


@pytest.mark.parametrize("opener", [throw(OSError()), Db], ids=["raises", "no manager"])
def test_if_opening_fails_the_handler_is_not_called(make_host, kind, opener):
    outer = kind.outer(throw(AssertionError()))
    error = make_host(outer, services={Db: per_request(opener)}).send(OUTER).error
    assert (error.code, error.may_have_run) == (ErrorCode.SERVICE_ERROR, False)


def test_a_second_try_opens_again_what_failed_to_open(make_router, kind):
    openers = [lambda: nullcontext(Db()), throw(OSError())]

    class Retry:
        @hookimpl
        def intentrouter_retry(self, attempt):
            return 0 if attempt.number == 1 else None

    services = {Db: per_request(lambda: openers.pop()())}
    assert make_router(kind.inner, services=services, plugins=[Retry()]).send(INNER).ok


def test_the_mistakes_in_giving_a_service_name_their_remedy(make_router, ledger):
    def undecorated():
        yield Db()

    def message(service):
        return make_router(inner, services={Db: service}).send(INNER).error.message

    assert "@contextlib.contextmanager" in message(per_request(undecorated))
    assert "only an async agent" in message(ledger.awaited(Db))
    with pytest.raises(TypeError):
        per_request(nullcontext(Db()))


def test_check_reports_a_parameter_that_no_service_fills_unless_requests_bring_it(
    make_router, kind
):
    assert [each.kind for each in make_router(kind.inner).check()] == ["missing_service"]
    router, db = make_router(kind.inner, services={Db: per_request()}), Db()
    assert router.check() == []
    assert router.call(INNER, services={Db: db}) is db
    assert router.send(INNER).error.code == ErrorCode.SERVICE_ERROR


def test_a_plugin_provides_a_service_and_a_key_is_given_once(make_router):
    router, db = make_router(inner), Db()
    router.provide(Db, db)
    assert router.call(INNER) is db
    with pytest.raises(RegistrationError, match="already"):
        router.provide(Db, Db())


def test_a_plugin_provides_for_one_attempt_and_its_follow_ups(make_router, kind):
    db, seen = Db(), []

    class Provider:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt, request):
            seen.append((attempt.is_async, dict(request.services)))
            if attempt.definition.name == "outer":
                attempt.provide(Db, db)

    router = make_router(kind.pair(), kind.inner, plugins=[Provider()])
    assert router.call(OUTER, services={"a": 1}) == (db, db)
    assert seen == [(kind.is_async, {"a": 1})] * 2


def test_a_plugin_can_give_each_attempt_services_of_its_own(make_router, kind, ledger):
    class Separating:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt):
            attempt.separate_services()

        @hookimpl
        def intentrouter_attempted(self):
            ledger.left.append("counted")

    services = {Db: kind.service(Db)}
    make_router(kind.pair(), kind.inner, services=services, plugins=[Separating()]).call(OUTER)
    assert ledger.left == ["commit", "counted"] * 2


@pytest.mark.parametrize("timeout", [None, HANG_GUARD])
def test_an_undo_has_the_service_of_its_step_and_runs_before_that_is_left(
    make_router, ledger, timeout
):
    hold, release = Intent[None, int]("hold"), Intent[int, None]("release")

    @hold.handler()
    def holder(db: Db) -> int:
        return id(db)

    @release.handler()
    def releaser(held: int, db: Db) -> None:
        ledger.left.append(held == id(db))

    @OUTER.handler(timeout=timeout)
    def outer(context: AgentContext) -> object:
        context.call(hold, undo=release)
        raise declined

    declined = Declined()
    make_router(outer, holder, releaser, services={Db: ledger.plain(Db)}).send(OUTER)
    assert ledger.left == [True, declined]


def test_nothing_is_opened_for_a_call_that_has_ended(make_router, ledger):
    keeper = agent("keep")(lambda env, context: [context])
    (context,) = make_router(keeper, services={Db: ledger.plain(Db)}).call("keep")
    with pytest.raises(LifecycleError, match="after"):
        context.service(Db)
    assert ledger.opened == []


def test_nothing_is_opened_for_an_async_call_that_has_ended(make_router, ledger):
    @aio.agent("late")
    async def late(env, context):
        if env.payload:
            await env.payload[0].open_service(Db)
        return [context]

    router = make_router(late, services={Db: ledger.awaited(Db)})
    error = router.send("late", router.call("late")).error
    assert (type(error.exception), ledger.opened) == (LifecycleError, [])


def test_what_a_stray_thread_opens_as_the_request_ends_is_left(make_router, ledger):
    entering, ended = threading.Event(), threading.Event()

    @contextmanager
    def slow():
        entering.set()
        ended.wait(HANG_GUARD)
        with ledger.plain(Db).open() as db:
            yield db

    @agent("stray")
    def stray(env, context):
        opening = pool.submit(context.service, Db)
        entering.wait(HANG_GUARD)
        return [opening]

    with ThreadPoolExecutor() as pool:
        (opening,) = make_router(stray, services={Db: per_request(slow)}).call("stray")
        ended.set()
    assert [type(each) for each in (opening.exception(), *ledger.left)] == [LifecycleError] * 2


def test_hundreds_of_threads_each_keep_their_own_service_and_user(make_router, ledger):
    count = 200
    all_inside = threading.Barrier(count)

    @OUTER.handler()
    def outer(db: Db, user: User, env: IntentEnvelope, context: AgentContext) -> object:
        all_inside.wait(HANG_GUARD)
        return db, context.call(INNER), user.name, env.context.user_id

    router = make_router(outer, inner, services={Db: ledger.plain(Db), User: per_request()})

    def ask(name):
        return router.call(OUTER, services={User: User(name)}, context=IntentContext(user_id=name))

    names = [f"user{number}" for number in range(count)]
    with ThreadPoolExecutor(count) as pool:
        answers = list(pool.map(ask, names))
    assert [each[2:] for each in answers] == [(name, name) for name in names]
    assert all(each[0] is each[1] for each in answers)
    assert len({each[0] for each in answers}) == ledger.left.count("commit") == count


def in_async_host(router, work):
    """The result, once it is plain that no task is left on the host's loop."""

    async def main():
        async with aio.AsyncRouter(router) as host:
            before = asyncio.all_tasks()
            result = await work(host)
            async with asyncio.timeout(HANG_GUARD):
                while asyncio.all_tasks() - before:
                    await asyncio.sleep(0.01)
            return result

    return asyncio.run(main())


def test_concurrent_tasks_share_one_service_in_a_request_and_none_between(make_router, ledger):
    @OUTER.handler()
    async def outer(user: User, context: aio.AgentContext) -> object:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(context.call(INNER)) for _ in range(3)]
        return user.name, {context.service(Db), *(each.result() for each in tasks)}

    def work(host):
        return asyncio.gather(*(host.call(OUTER, services={User: User(n)}) for n in range(30)))

    router = make_router(outer, inner_later, services={Db: ledger.awaited(Db)})
    answers = in_async_host(router, work)
    assert [(name, len(dbs)) for name, dbs in answers] == [(n, 1) for n in range(30)]
    assert len(ledger.opened) == ledger.left.count("commit") == 30


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
@pytest.mark.parametrize("stuck_in", ["opening", "handler"])
def test_an_async_call_that_is_cut_off_leaves_its_service_and_no_task(
    make_router, ending, stuck_in
):
    stuck, left = asyncio.Event(), []

    async def hang(place):
        if place == stuck_in:
            stuck.set()
            await asyncio.Event().wait()

    @asynccontextmanager
    async def open_db():
        try:
            async with anyio.create_task_group():  # it must be left by the task that entered it
                await hang("opening")
                yield Db()
        except BaseException:
            left.append("rollback")
            raise

    @OUTER.handler()
    async def outer(db: Db) -> object:
        await hang("handler")

    async def work(host):
        if ending == "timeout":
            return (await host.send(OUTER, timeout=0.3)).ok
        call = asyncio.ensure_future(host.call(OUTER))
        await stuck.wait()
        call.cancel()
        await asyncio.wait([call])
        return not call.cancelled()

    assert not in_async_host(make_router(outer, services={Db: per_request(open_db)}), work)
    assert left == ["rollback"]


def test_an_async_agent_is_told_to_await_a_service_that_is_not_yet_open(make_router, ledger):
    @aio.agent("early")
    async def early(env, context):
        with pytest.raises(LifecycleError, match="open_service"):
            context.service(Db)
        return await context.open_service(Db) is context.service(Db)

    assert make_router(early, services={Db: ledger.awaited(Db)}).call("early") is True


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="A free-threaded build may leave what another thread has let go to the collector.",
)
def test_a_request_with_a_service_leaves_nothing_for_the_collector(make_router, kind):
    router = make_router(kind.pair(), kind.inner, services={Db: kind.service(Db)})
    router.call(OUTER)
    gc.collect()
    gc.disable()
    try:
        router.call(OUTER)
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_service_is_left_before_the_one_that_it_was_built_on(make_router, is_async):
    left = []

    @contextmanager
    def open_db():
        yield Db()
        left.append("db")

    @contextmanager
    def open_cache():
        current_context().service(Db)
        yield Cache()
        left.append("cache")

    @asynccontextmanager
    async def open_cache_later():
        await aio.current_context().open_service(Db)
        yield Cache()
        left.append("cache")

    def plain(cache: Cache) -> object: ...
    async def later(cache: Cache) -> object: ...

    handler, cache = (later, open_cache_later) if is_async else (plain, open_cache)
    services = {Db: per_request(open_db), Cache: per_request(cache)}
    make_router(OUTER.handler()(handler), services=services).call(OUTER)

    assert left == ["cache", "db"]


@pytest.mark.parametrize("function", [lambda: Db(), per_request])
def test_a_function_in_place_of_its_service_is_refused(make_router, function):
    remedy = r"service Db is a function.*per_request\(function\)"
    with pytest.raises(TypeError, match=remedy):
        make_router(inner, services={Db: function})
    with pytest.raises(TypeError, match=remedy):
        make_router(inner).call(INNER, services={Db: function})
    with pytest.raises(TypeError, match=remedy):
        make_router(inner).provide(Db, function)


def test_a_function_may_be_the_service_of_a_callable_type(make_router):
    class Clock(Protocol):
        def __call__(self) -> int: ...

    @agent("now")
    def now(env, context):
        return context.service(Clock)() + context.service("offset")()

    assert make_router(now, services={Clock: lambda: 7, "offset": lambda: 1}).call("now") == 8
