"""Async agents behind a plain router."""

import asyncio
import functools
import threading
from contextvars import ContextVar

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    ErrorInfo,
    IntentEnvelope,
    RegistrationError,
    Router,
    TokenUsage,
    agent,
    aio,
    hookimpl,
)
from intentrouter.testing import Harness


def hanging(intent="go", **fields):
    @aio.agent(intent, name="hanging", **fields)
    async def hang(env, context):
        hang.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            context.add_usage(TokenUsage(output_tokens=7))
            hang.cancelled.set()

    hang.started, hang.cancelled = threading.Event(), threading.Event()
    return hang


@aio.agent("echo")
async def echo(env):
    """Says it back."""
    return env.payload


def test_an_async_function_answers_as_a_plain_one_does(make_router):
    @aio.agent("add", input=list[int], output=int)
    @aio.agent("refuse")
    async def adder(env, context):
        return sum(env.payload) if env.intent == "add" else context.error("No.", code="NO")

    router = make_router(adder, echo)

    assert router.send("add", [1, 2]).payload == 3
    assert router.send("add", ["x"]).error.code == "VALIDATION_ERROR"
    assert router.send("refuse").error.code == "NO"
    assert router.agents["echo"].definition.description == "Says it back."
    assert asyncio.run(echo(IntentEnvelope.create("echo", 1))) == 1


def test_all_calls_and_hooks_run_on_one_loop_with_the_callers_variables():
    user, loops = ContextVar("user"), {}

    class Keeper(aio.BaseAgent):
        definition = AgentDefinition("keeper", ["go"])

        async def on_start(self):
            loops["start"] = asyncio.get_running_loop()

        async def handle_intent(self, env):
            loops[user.get()] = asyncio.get_running_loop()
            raise KeyError

        async def on_error(self, error, env):
            loops[type(error).__name__] = asyncio.get_running_loop()

        def on_stop(self, reason):
            loops["stop"] = asyncio.get_running_loop()

    with Router([Keeper()]) as router:
        for name, strategy in [("ada", "direct"), ("bob", "gather")]:
            user.set(name)
            assert router.send("go", strategy=strategy).error.code == "INTERNAL_AGENT_ERROR"

    assert list(loops) == ["start", "ada", "KeyError", "bob", "stop"]
    assert len(set(loops.values())) == 1
    assert loops["stop"].is_closed()


async def test_a_plain_router_works_under_a_loop_that_is_not_its_own(make_router):
    assert make_router(echo).send("echo", "as in a notebook").payload == "as in a notebook"


@pytest.mark.parametrize("strategy", ["direct", "gather"])
def test_a_timeout_cancels_the_coroutine_and_its_tokens_are_reported(make_router, strategy):
    late, reported = [], threading.Event()

    class Late:
        @hookimpl
        def intentrouter_late_outcome(self, response):
            late.append(response.error.code)
            reported.set()

    slow = hanging(timeout=0.5)

    response = make_router(slow, plugins=[Late()]).send("go", strategy=strategy)

    assert response.error.code == "AGENT_TIMEOUT"
    assert slow.cancelled.wait(20)
    assert reported.wait(20)
    assert late == ["CANCELLED"]


def test_a_timeout_holds_against_a_coroutine_that_blocks_or_an_on_error_that_hangs(make_router):
    release = threading.Event()

    class Stuck(aio.BaseAgent):
        definition = AgentDefinition("stuck", ["go"], timeout=0.05)

        async def handle_intent(self, env):
            raise KeyError(env.payload == "block" and release.wait(20))

        async def on_error(self, error, env):
            await asyncio.Event().wait()

    router = make_router(Stuck())

    assert router.send("go").error.code == "AGENT_TIMEOUT"
    assert router.send("go", "block").error.code == "AGENT_TIMEOUT"
    release.set()


def test_a_lost_race_cancels_the_coroutine(make_router):
    slow = hanging(effects="none")
    quick = agent("go", name="quick", effects="none")(lambda env: slow.started.wait(20))

    assert make_router(slow, quick).send("go", strategy="parallel").payload is True
    assert slow.cancelled.wait(20)


def test_a_deadline_alone_cancels_nothing(make_router):
    @aio.agent("go", effects="once")
    async def patient(env, context):
        await asyncio.sleep(context.time_left() + 0.05)
        return context.is_stopping()

    assert make_router(patient).send("go", deadline=0.5).payload is True


def test_gathered_emits_run_at_once_and_need_no_worker(make_router):
    barrier = asyncio.Barrier(40)

    @aio.agent("meet", timeout=20)
    async def meet(env):
        await barrier.wait()

    @aio.agent("go", timeout=20)
    async def fan(env, context):
        emits = [context.emit_intent("meet", strategy=how) for how in ["direct", "gather"] * 20]
        return [each.ok for each in await asyncio.gather(*emits)]

    response = make_router(fan, meet, max_workers=1).send("go")

    assert response.payload == [True] * 40
    assert len(response.follow_ups) == 40


def test_only_the_handlers_own_task_gives_follow_ups_a_position(make_router):
    positions = {}

    class Positions:
        @hookimpl
        def intentrouter_before_admit(self, request, is_root):
            if not is_root:
                positions[request.envelope.payload] = request.position

    @aio.agent("go")
    async def emitter(env, context):
        await context.emit_intent("echo", "first")
        await asyncio.gather(context.emit_intent("echo", "a"), context.emit_intent("echo", "b"))
        await aio.AsyncRouter(router).send("echo", "second")
        await context.route(IntentEnvelope.create("echo", "third"))

    router = make_router(emitter, echo, plugins=[Positions()])
    router.send("go").unwrap()

    assert positions == {"first": 0, "a": None, "b": None, "second": 1, "third": 2}


def test_cancelling_an_emit_gives_up_that_follow_up_alone(make_router):
    slow = hanging("slow")

    @aio.agent("go")
    async def impatient(env, context):
        task = asyncio.create_task(context.emit_intent("slow"))
        await asyncio.to_thread(slow.started.wait, 20)
        task.cancel()
        return await asyncio.to_thread(slow.cancelled.wait, 20)

    response = make_router(impatient, slow).send("go")

    assert response.payload is True
    assert response.follow_ups[0].error.code == "CANCELLED"


def test_an_abort_from_below_ends_an_emitter_that_catches_everything(make_router):
    class Abort:
        @hookimpl
        def intentrouter_admit(self, request, is_root):
            if not is_root:
                request.abort(ErrorInfo("STOP", "Stop."))

    @aio.agent("go")
    async def stubborn(env, context):
        while True:
            await asyncio.gather(context.emit_intent("echo"), return_exceptions=True)

    assert make_router(stubborn, echo, plugins=[Abort()]).send("go").error.code == "STOP"


def test_a_coroutine_that_only_publishes_can_be_timed_out(make_router):
    @aio.agent("go", timeout=0.05)
    async def endless(env, context):
        while True:
            await context.publish("x")

    router = make_router(endless, echo)

    assert router.send("go").error.code == "AGENT_TIMEOUT"
    assert router.send("echo", timeout=20).ok


def test_an_exit_reaches_the_caller_and_leaves_the_loop_running(make_router):
    async def leave():
        raise SystemExit(3)

    @aio.agent("go")
    async def leaving(env):
        await asyncio.create_task(leave())

    router = make_router(leaving, echo)

    with pytest.raises(SystemExit):
        router.send("go")
    assert router.send("echo").ok


def test_an_agents_own_cancelled_task_is_its_fault(make_router):
    @aio.agent("go")
    async def careless(env):
        task = asyncio.create_task(asyncio.sleep(20))
        task.cancel()
        await task

    assert make_router(careless).send("go").error.code == "INTERNAL_AGENT_ERROR"


def test_an_async_on_start_registers_children_and_an_agent_knows_its_config():
    class Parent(aio.BaseAgent):
        definition = AgentDefinition("parent", ["go"])

        async def on_start(self):
            await self.context.register(Child())

        async def handle_intent(self, env):
            return await self.emit_intent("child")

    class Child(aio.BaseAgent):
        definition = AgentDefinition("child", ["child"])

        async def on_start(self):
            await self.context.checkpoint({"calls": 1})

        async def handle_intent(self, env):
            return AgentResponse.success([self.context.parent_id, self.definition.timeout])

    parent = Parent()
    with Router([parent], strict=True, config={"agents": {"child": {"timeout": 30}}}) as router:
        assert router.send("go").payload == [parent.id, 30]
        assert router.checkpoints.load("child") == {"calls": 1}
        assert parent.state == "ready"
        with pytest.raises(RegistrationError, match="given to a router before"):
            Router([parent])


def test_the_harness_takes_an_async_agent():
    @aio.agent("go")
    async def chat(env, context):
        await context.publish((await context.emit_intent("search")).unwrap())
        raise KeyError("mine")

    with Harness(chat) as harness:
        harness.stub("search", "facts")
        with pytest.raises(KeyError, match="mine"):
            harness.send("go")

    assert [event.data for event in harness.published] == ["facts"]


def test_a_plain_decorator_may_stand_in_front_of_an_async_function(make_router):
    def passing(function):
        return functools.wraps(function)(lambda *args: function(*args))

    @aio.agent("go")
    @passing
    async def decorated(env, context):
        return context.is_stopping()

    assert make_router(decorated).send("go").payload is False


async def waits(env):
    return None


async def yields(env):
    yield 1


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: agent("go")(waits), "@aio.agent"),
        (lambda: agent("go")(yields), r"@aio.agent.*context.publish"),
        (lambda: aio.agent("go")(yields), "await context.publish"),
        (lambda: aio.agent("go")(lambda env: 1), "intentrouter.agent"),
        (lambda: type("A", (BaseAgent,), {"on_start": waits}), "aio.BaseAgent"),
        (lambda: type("A", (aio.BaseAgent,), {"handle_intent": print}), "intentrouter.BaseAgent"),
        (lambda: Router([aio.BaseAgent(AgentDefinition("a", ["a"]))]), "async def handle_intent"),
        (lambda: aio.AsyncRouter([echo]), "Router"),
    ],
)
def test_the_wrong_kind_of_function_is_refused_with_the_remedy(make, remedy):
    with pytest.raises(TypeError, match=remedy):
        make()
