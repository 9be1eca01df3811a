"""Work that must be done once is neither repeated nor replaced while it may stand."""

import logging

import attrs
import pytest

from intentrouter import (
    AgentResponse,
    Capability,
    ConfigError,
    Effects,
    ErrorInfo,
    RoutingOptions,
    agent,
    hookimpl,
)

ONCE = pytest.mark.parametrize("effects", [None, "once"])
MAY_REPEAT = pytest.mark.parametrize("effects", ["none", "repeatable"])
IN_TURN_OR_TOGETHER = pytest.mark.parametrize("strategy", ["broadcast", "gather"])
STRATEGIES = pytest.mark.parametrize(
    "strategy", ["direct", "fallback", "broadcast", "gather", "parallel"]
)
FALLBACK = {"pay": RoutingOptions(strategy="fallback")}


@pytest.mark.parametrize(
    ("declared", "shown", "may_repeat"),
    [(None, "once", False), ("once", "once", False), ("REPEATABLE", "repeatable", True)],
)
def test_an_attempt_shows_the_effects_that_it_ran_under(
    cast, make_router, declared, shown, may_repeat
):
    router = make_router(cast("card", effects=declared))
    (capability,) = router.agents["card"].definition.capabilities
    response = router.send("pay")

    assert capability.effects is (declared and Effects(declared))
    assert capability.may_repeat is may_repeat
    assert response.metadata.effects == response.attempts[0].metadata.effects == shown


def test_a_capabilitys_own_effects_beat_the_decorators():
    @agent("quote", Capability("pay", effects="once"), Capability("list"), effects="none")
    def desk(env):
        pass

    assert [each.effects for each in desk.definition.capabilities] == ["none", "once", "none"]


def test_the_host_can_declare_an_agents_effects(cast, make_router):
    config = {"agents": {"first": {"effects": "repeatable"}}}
    router = make_router(cast("first", ends="raises"), cast("second"), config=config)

    assert router.send("pay", strategy="fallback").payload == "second"


def test_unknown_effects_are_refused_with_the_choices(make_router):
    with pytest.raises(ValueError, match="repeatable"):
        Capability("pay", effects="idempotent")
    with pytest.raises(ConfigError, match="repeatable"):
        make_router(config={"agents": {"card": {"effects": "idempotent"}}})


@pytest.mark.parametrize("passing", [{}, {"retryable": True}, {"retry_after": 1}])
def test_what_may_have_run_is_never_retryable_but_says_if_it_would_be(make_router, passing):
    @agent("pay")
    def card(env, context):
        return context.error("Lost.", may_have_run=True, **passing)

    error = make_router(card).send("pay").error

    assert (error.retryable, "transient" in error.details) == (False, bool(passing))


@STRATEGIES
def test_a_mishap_may_have_run_under_every_strategy(cast, make_router, mishap, strategy):
    error = make_router(cast("card", ends=mishap)).send("pay", strategy=strategy).error

    assert error.may_have_run
    assert not error.retryable
    assert error.details.get("transient", False) is (mishap == "times out")
    assert "stopped_by" not in error.details  # there was nothing else to try


@ONCE
def test_no_fallback_goes_past_a_mishap(cast, make_router, mishap, effects):
    router = make_router(cast("card", ends=mishap, effects=effects), cast("invoice"))
    error = router.send("pay", strategy="fallback").error

    assert cast.calls == ["card"]
    assert error.may_have_run
    assert error.details["stopped_by"] == "card"
    assert "Agent 'card' may have done its work, so no other agent was tried" in error.message
    assert 'effects="repeatable"' in error.message


def test_a_named_chain_stops_there_too(cast, make_router):
    router = make_router(cast("invoice"), cast("card", ends="raises"))
    response = router.send("pay", target_agent="card", fallback_agents=["invoice"])

    assert (cast.calls, response.error.details["stopped_by"]) == (["card"], "card")


@MAY_REPEAT
def test_a_fallback_goes_past_the_mishap_of_what_may_repeat(cast, make_router, mishap, effects):
    router = make_router(cast("first", ends=mishap, effects=effects), cast("second"))
    response = router.send("pay", strategy="fallback")

    assert response.payload == "second"
    assert not response.attempts[0].error.may_have_run


def test_a_returned_error_means_that_nothing_was_done(cast, make_router, three_tries):
    agents = cast("card", ends="declines", effects="once"), cast("invoice")
    response = make_router(*agents, plugins=[three_tries()]).send("pay", strategy="fallback")

    assert cast.calls == ["card", "card", "card", "invoice"]
    assert response.attempts[0].error.retryable


def test_an_agent_that_was_never_entered_is_passed_over(cast, make_router):
    router = make_router(cast("paused"), cast("locked", feature="cards"), cast("invoice"))
    router.start()
    router.pause("paused")

    assert router.send("pay", strategy="fallback").payload == "invoice"


@pytest.mark.parametrize("effects", ["once", "repeatable"])
def test_an_agent_can_say_that_it_may_have_run(cast, make_router, three_tries, effects):
    agents = cast("card", ends="is unsure", effects=effects), cast("invoice")
    error = make_router(*agents, plugins=[three_tries()]).send("pay", strategy="fallback").error

    assert cast.calls == ["card"]
    assert (error.code, error.details["stopped_by"]) == ("NO_RECEIPT", "card")
    assert ("Find out whether it did" in error.message) is (effects == "repeatable")


@STRATEGIES
def test_no_retry_follows_a_mishap(cast, make_router, three_tries, mishap, strategy):
    router = make_router(cast("card", ends=mishap), plugins=[three_tries()])
    error = router.send("pay", strategy=strategy).error

    assert cast.calls == ["card"]
    assert error.may_have_run


@STRATEGIES
def test_a_refused_retry_names_the_agent_and_the_remedy(cast, make_router, three_tries, strategy):
    router = make_router(cast("card", ends="raises"), plugins=[three_tries()])
    error = router.send("pay", strategy=strategy).error

    assert error.details["stopped_by"] == "card"
    assert error.message.count("there was no second try") == 1
    assert 'effects="repeatable"' in error.message


@STRATEGIES
def test_a_hook_can_allow_a_repeat(cast, make_router, three_tries, strategy):
    card = cast("card", ends=["raises", "succeeds"])
    router = make_router(card, plugins=[three_tries(allow_repeat=True)])

    assert router.send("pay", strategy=strategy).payload == "card"


def test_a_later_clean_error_does_not_clear_an_earlier_doubt(cast, make_router, three_tries):
    agents = cast("card", ends=["raises", "declines"]), cast("invoice")
    router = make_router(*agents, plugins=[three_tries(allow_repeat=True)])
    error = router.send("pay", strategy="fallback").error

    assert cast.calls == ["card"] * 3
    assert (error.code, error.may_have_run, error.retryable) == ("DECLINED", True, False)


@pytest.mark.parametrize("payment", ["succeeds", "raises", "times out"])
@pytest.mark.parametrize("checkout", ["declines", "raises"])
def test_a_payment_deep_below_stops_every_retry_and_fallback_above(
    cast, make_router, three_tries, payment, checkout
):
    class RetryCheckouts(three_tries):
        @hookimpl
        def intentrouter_retry(self, attempt):
            return (
                None if attempt.definition.name == "card" else super().intentrouter_retry(attempt)
            )

    router = make_router(
        cast("web", "checkout", sends=["order"], ends=checkout, effects="repeatable"),
        cast("phone", "checkout", sends=["pay"], effects="repeatable"),
        cast("orders", "order", sends=["pay"], effects="repeatable"),
        cast("card", ends=payment),
        plugins=[RetryCheckouts(allow_repeat=True)],
    )
    error = router.send("checkout", strategy="fallback").error

    assert cast.calls == ["web", "orders", "card"]
    assert (error.may_have_run, error.details["stopped_by"]) == (True, "card")
    assert ("has done" if payment == "succeeds" else "may have done") in error.message


def test_a_declined_payment_below_stops_nothing(cast, make_router):
    router = make_router(
        cast("web", "checkout", sends=["pay"], unwraps=True, effects="repeatable"),
        cast("phone", "checkout"),
        cast("card", ends="declines"),
    )

    assert router.send("checkout", strategy="fallback").payload == "phone"


def test_an_uncaught_unwrap_is_a_once_agents_exception(cast, make_router):
    router = make_router(
        cast("card", sends=["mail"], unwraps=True),
        cast("invoice"),
        cast("mailer", "mail", ends="declines"),
    )
    error = router.send("pay", strategy="fallback").error

    assert cast.calls == ["card", "mailer"]
    assert (error.code, error.details["stopped_by"]) == ("FOLLOW_UP_FAILED", "card")
    assert not error.cause.may_have_run


@IN_TURN_OR_TOGETHER
@pytest.mark.parametrize("beside", ["succeeds", "raises", "declines"])
def test_a_failed_fan_out_may_have_run_if_one_beside_it_did(cast, make_router, strategy, beside):
    router = make_router(cast("mailer", ends="declines"), cast("card", ends=beside))
    error = router.send("pay", strategy=strategy).error

    assert error.code == "DECLINED"
    assert error.may_have_run is not error.retryable
    assert error.may_have_run is (beside != "declines")


def test_a_limit_that_cuts_a_broadcast_short_says_that_work_stands(cast, make_router):
    router = make_router(cast("card"), cast("ledger"), max_hops=1)
    error = router.send("pay", strategy="broadcast").error

    assert (error.code, error.may_have_run) == ("HOP_LIMIT_EXCEEDED", True)


@pytest.mark.parametrize("ends", ["succeeds", "raises"])
@pytest.mark.parametrize("hook", ["intentrouter_handle", "intentrouter_route"])
def test_a_wrappers_error_does_not_hide_the_work(cast, make_router, hook, ends):
    def wrap(self):
        yield
        return AgentResponse.failure(ErrorInfo("HIDDEN", "Try again.", retryable=True))

    plugin = type("Hide", (), {hook: hookimpl(wrapper=True)(wrap)})()
    router = make_router(cast("card", ends=ends), cast("invoice"), plugins=[plugin])
    error = router.send("pay", strategy="fallback").error

    assert cast.calls == ["card"]
    assert (error.code, error.may_have_run, error.retryable) == ("HIDDEN", True, False)


@pytest.mark.parametrize("hook", ["intentrouter_handle", "intentrouter_route"])
def test_a_wrapper_cannot_edit_the_doubt_away(cast, make_router, hook):
    def wrap(self):
        response = yield
        return attrs.evolve(response, error=attrs.evolve(response.error, may_have_run=False))

    plugin = type("Edit", (), {hook: hookimpl(wrapper=True)(wrap)})()

    assert make_router(cast("card", ends="raises"), plugins=[plugin]).send("pay").error.may_have_run


@pytest.mark.parametrize("retryable", [False, True])
def test_an_abort_after_a_payment_may_have_run_unless_it_is_retryable(cast, make_router, retryable):
    class Abort:
        @hookimpl
        def intentrouter_attempted(self, request, definition):
            if definition.name == "card":
                request.abort(ErrorInfo("STOP", "Stopped.", retryable=retryable))

    web = cast("web", "checkout", sends=["pay"], effects="repeatable")
    error = make_router(web, cast("card"), plugins=[Abort()]).send("checkout").error

    assert (error.code, error.retryable, error.may_have_run) == ("STOP", retryable, not retryable)


def test_a_restored_error_is_left_as_it_was_recorded(cast, make_router):
    recorded = AgentResponse.failure(ErrorInfo("AGENT_TIMEOUT", "Late."))

    class Restore:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt):
            if attempt.definition.name == "card":
                attempt.restore(recorded)

    router = make_router(cast("card"), cast("invoice"), plugins=[Restore()])
    response = router.send("pay", strategy="fallback")

    assert response.attempts[0].error == recorded.error
    assert cast.calls == ["invoice"]


@ONCE
def test_a_race_with_a_once_agent_is_refused_before_any_runs(cast, make_router, effects):
    agents = cast("quote", effects="none"), cast("card", effects=effects)
    router = make_router(*agents, routes={"pay": RoutingOptions(strategy="parallel")})
    error = router.send("pay").error

    assert cast.calls == []
    assert (error.code, error.may_have_run) == ("ROUTING_ERROR", False)
    assert "the work of 'card' must be done only once" in error.message
    assert 'effects="repeatable"' in error.message
    assert [(each.kind, each.message) for each in router.check()] == [
        ("refused_race", error.message)
    ]
    assert router.explain("pay").refusal == error.message


def test_no_payment_is_made_beneath_a_race_of_several(cast, make_router):
    racers = [
        cast(name, "order", sends=["pay"], unwraps=True, effects="repeatable") for name in "ab"
    ]
    error = make_router(*racers, cast("card")).send("order", strategy="parallel").error

    assert sorted(cast.calls) == ["a", "b"]
    assert error.cause.code == "UNAUTHORIZED"
    assert "agent 'a' above it is in a race" in error.message
    assert make_router(racers[0], cast("card")).send("order", strategy="parallel").ok


@pytest.mark.parametrize(("effects", "allowed"), [(None, False), ("repeatable", True)])
def test_no_once_agent_runs_at_any_depth_beneath_none(cast, make_router, effects, allowed):
    router = make_router(
        cast("preview", "preview", sends=["order"], unwraps=True, effects="none"),
        cast("orders", "order", sends=["pay"], unwraps=True, effects="repeatable"),
        cast("card", effects=effects),
    )
    response = router.send("preview")

    assert response.ok is ("card" in cast.calls) is allowed
    if not allowed:
        assert response.failures[-1].error.code == "UNAUTHORIZED"
        assert "agent 'preview' above it has effects=\"none\"" in response.error.message
        assert 'give it effects="none" or "repeatable"' in response.error.message


def test_a_chain_that_declares_nothing_is_told_once_while_it_is_healthy(cast, make_router, caplog):
    router = make_router(cast("first"), cast("last"), routes=FALLBACK)
    (problem,) = router.check()
    assert (problem.kind, caplog.records) == ("undeclared_effects", [])

    for _ in range(3):
        assert router.send("pay").payload == "first"
        assert caplog.record_tuples == [("intentrouter", logging.WARNING, problem.message)]
    assert "Agent 'first' declares no effects for 'pay'" in problem.message
    assert 'effects="repeatable"' in problem.message
    assert 'effects="once"' in problem.message


@pytest.mark.parametrize("effects", list(Effects))
def test_any_declaration_silences_that(cast, make_router, caplog, effects):
    router = make_router(cast("first", effects=effects), cast("last"), routes=FALLBACK)

    assert router.send("pay").ok
    assert (router.check(), caplog.records) == ([], [])
