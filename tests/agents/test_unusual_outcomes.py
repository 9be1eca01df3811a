"""Exception groups, cancelled tasks, and answers whose code has not run."""

import asyncio

import pytest

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    AgentState,
    BaseAgent,
    Capability,
    Router,
    UnrecoverableError,
    agent,
    current_context,
    hookimpl,
)


class SoftLimit(Exception):
    pass


READS = Capability("x", effects="none")
backup = agent("x", name="backup", node_priority=900)(lambda env: "backup")


def throw(error):
    raise error


def grouped(*errors):
    return BaseExceptionGroup("outer", [BaseExceptionGroup("inner", errors)])


def send(handler, *, timeout=None, **options):
    first = agent("x", name="first", effects="none", timeout=timeout)(handler)
    with Router([first, backup], **options) as router:
        return router.send("x", strategy="fallback"), router.agents["first"].state


def await_a_cancelled_task(*_):
    async def steps():
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    asyncio.run(steps())


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("beside", [ValueError(), asyncio.CancelledError()])
def test_a_propagate_type_in_a_group_reaches_the_hosts_plain_except(timeout, beside):
    with pytest.raises(SoftLimit):
        send(
            lambda env: throw(grouped(beside, SoftLimit())), timeout=timeout, propagate=[SoftLimit]
        )


def test_a_propagate_type_in_a_group_passes_from_hooks_and_guards_too():
    class Plugin:
        @hookimpl
        def intentrouter_admit(self):
            raise grouped(SoftLimit())

    class Starter(BaseAgent):
        definition = AgentDefinition("starter", ["x"])

        def on_start(self):
            raise grouped(SoftLimit())

        def handle_intent(self, env): ...

    gated = agent("x", name="gated", feature="pro")(lambda env: 1)
    for agents, options in (
        ([backup], {"plugins": [Plugin()]}),
        ([gated], {"has_feature": lambda *_: throw(grouped(SoftLimit()))}),
        ([Starter()], {}),
    ):
        with pytest.raises(SoftLimit), Router(agents, propagate=[SoftLimit], **options) as router:
            router.send("x")


def test_an_unrecoverable_error_in_a_group_fails_the_agent():
    response, state = send(lambda env: throw(grouped(ValueError(), UnrecoverableError())))
    assert (response.payload, state) == ("backup", AgentState.FAILED)


@pytest.mark.parametrize(
    ("beside", "code"), [((), "FOLLOW_UP_FAILED"), ((ValueError(),), "INTERNAL_AGENT_ERROR")]
)
def test_an_unwrap_in_a_group_is_a_failed_follow_up_unless_it_would_hide_a_bug(beside, code):
    def emit(env):
        try:
            current_context().emit_intent("nobody.serves").unwrap()
        except Exception as error:
            raise grouped(error, error, *beside) from None

    assert send(emit)[0].attempts[0].error.code == code


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize(
    "handler", [await_a_cancelled_task, lambda env: throw(grouped(asyncio.CancelledError()))]
)
def test_an_agents_own_cancellation_fails_only_its_attempt(handler, timeout):
    response, state = send(handler, timeout=timeout)
    assert (response.payload, response.attempts[0].error.code) == ("backup", "INTERNAL_AGENT_ERROR")
    assert state is not AgentState.FAILED


@pytest.mark.parametrize("hook", ["on_start", "on_error", "on_pause", "on_stop"])
def test_a_cancellation_in_an_agents_hook_does_not_reach_the_host(hook):
    members = {"handle_intent": lambda self, env: 1 / 0, hook: await_a_cancelled_task}
    fragile = type("Fragile", (BaseAgent,), members)(AgentDefinition("fragile", [READS]))
    with Router([fragile, backup], strict=False) as router:
        assert router.send("x", strategy="fallback").payload == "backup"


def test_a_cancellation_passes_if_the_host_asks_and_an_interrupt_always():
    with pytest.raises(asyncio.CancelledError):
        send(await_a_cancelled_task, propagate=[asyncio.CancelledError])
    with pytest.raises(BaseExceptionGroup):
        send(lambda env: throw(grouped(asyncio.CancelledError(), KeyboardInterrupt())))


async def tokens():
    yield "a"


@pytest.mark.parametrize("wrap", [lambda work: work, AgentResponse.success])
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: (yield), "context.publish"),
        (lambda: (1 / n for n in [0]), "context.publish"),
        (tokens, "aio.agent"),
        (lambda: asyncio.sleep(0), "aio.agent"),
    ],
)
def test_an_answer_that_has_not_run_fails_with_the_remedy(make, remedy, wrap):
    class Lazy(BaseAgent):
        def handle_intent(self, env):
            return wrap(make())

    for lazy in (
        Lazy(AgentDefinition("lazy", [READS])),
        agent(READS, name="lazy")(lambda env: wrap(make())),
    ):
        with Router([lazy, backup]) as router:
            response = router.send("x", strategy="fallback")
        error = response.attempts[0].error
        assert (response.payload, error.code, remedy in error.message) == (
            "backup",
            "INVALID_RESPONSE",
            True,
        )
