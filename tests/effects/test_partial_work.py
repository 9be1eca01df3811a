"""Work that was cut short, or never waited for, is no success."""

import asyncio
import threading
import traceback

import pytest

from intentrouter import (
    IntentError,
    LifecycleError,
    RoutingOptions,
    TokenUsage,
    agent,
    aio,
    hookimpl,
)


def test_a_response_is_true_only_if_it_is_ok(cast, make_router):
    router = make_router(cast("card", ends="declines"), agent("zero", name="zero")(lambda env: 0))

    assert [bool(router.send(each)) for each in ("pay", "nothing", "zero")] == [False, False, True]


def test_unwrap_shows_the_handlers_frame(cast, make_router):
    with pytest.raises(IntentError) as raised:
        make_router(cast("card", ends="raises")).send("pay").unwrap()

    assert isinstance(raised.value.__cause__, ConnectionError)
    assert "raise ConnectionError" in "".join(traceback.format_exception(raised.value))


def test_a_final_refusal_below_ends_the_emitters_fallback(cast, make_router):
    router = make_router(
        cast("card", sends=["fraud"], unwraps=True, effects="repeatable"),
        cast("invoice"),
        cast("checker", "fraud", ends="refuses"),
    )

    assert router.send("pay", strategy="fallback").error.final
    assert cast.calls == ["card", "checker"]


@pytest.mark.parametrize("limit", [{"max_hops": 3}, {"max_depth": 1}])
def test_work_lost_to_the_routers_limit_fails_every_emitter_above(cast, make_router, limit):
    router = make_router(
        cast("top", "top", sends=["batch"]),
        cast("batch", "batch", sends=["pay"] * 3),
        cast("card"),
        **limit,
    )
    response = router.send("top")

    assert response.error.code == response.follow_ups[0].error.code == "HOP_LIMIT_EXCEEDED"
    assert next(iter(limit)) in response.error.message


def test_an_emitter_may_go_on_past_a_lower_limit_of_a_policy(cast, make_router):
    agents = cast("top", "top", sends=["batch"]), cast("batch", "batch", sends=["pay"] * 3)
    router = make_router(*agents, cast("card"), routes={"batch": RoutingOptions(max_hops=2)})
    response = router.send("top")

    assert response.ok
    assert [each.error.code for each in response.failures] == ["HOP_LIMIT_EXCEEDED"] * 2


@pytest.mark.parametrize("effects", [None, "none", "repeatable", "once"])
@pytest.mark.parametrize("code", ["DEADLINE_EXCEEDED", "CANCELLED"])
def test_a_success_after_is_stopping_fails_unless_it_may_be_a_receipt(
    cast, make_router, effects, code
):
    closing = threading.Thread(target=lambda: router.close())

    def plain(env, context):
        if code == "CANCELLED":
            closing.start()
        while not context.is_stopping():
            cast.over.wait(0.005)
        return "a part"

    async def coroutine(env, context):
        return await asyncio.to_thread(plain, env, context)

    decorator, handler = (aio.agent, coroutine) if cast.is_async else (agent, plain)
    router = make_router(decorator("job", effects=effects)(handler))
    response = router.send("job", deadline=60 if code == "CANCELLED" else 0.25)
    if code == "CANCELLED":
        closing.join()

    if effects == "once":
        assert response.payload == "a part"
    else:
        assert (response.error.code, response.error.may_have_run) == (code, effects is None)
        assert "returned after is_stopping() was true" in response.error.message
        assert 'effects="once"' in response.error.message


@pytest.mark.parametrize("as_task", [False, True])
def test_an_emit_that_is_not_awaited_fails_the_emitter(cast, make_router, as_task):
    tasks = []

    @aio.agent("checkout")
    async def web(env, context):
        payment = context.emit_intent("pay")
        if as_task:
            tasks.append(asyncio.create_task(payment))
        return "paid"

    error = make_router(web, cast("card", ends="hangs")).send("checkout").error

    assert (error.code, error.final) == ("INVALID_RESPONSE", True)
    assert "follow-up 'pay'. Put `await` before emit_intent()" in error.message


def test_an_emit_from_a_call_that_has_returned_raises(cast, make_router):
    keeper = agent("keep", name="keeper")(lambda env, context: context)
    context = make_router(keeper, cast("card")).send("keep").payload

    with pytest.raises(LifecycleError, match=r"has returned.*router\.send\(\)"):
        context.emit_intent("pay")
    assert cast.calls == []


def test_a_late_outcome_has_the_tokens_that_a_slow_unwinding_counts(make_router):
    late, reported, answered = [], threading.Event(), threading.Event()

    class Late:
        @hookimpl
        def intentrouter_late_outcome(self, response):
            late.append(response.usage)
            reported.set()

    @aio.agent("chat", timeout=0.25)
    async def chat(env, context):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.to_thread(answered.wait, 60)
            context.add_usage(TokenUsage(output_tokens=7))

    assert make_router(chat, plugins=[Late()]).send("chat").error.code == "AGENT_TIMEOUT"
    answered.set()

    assert reported.wait(60)
    assert late == [TokenUsage(output_tokens=7)]
