"""What a plugin that records and resumes requests relies on."""

import threading

import attrs
import pytest

from intentrouter import AgentResponse, ErrorInfo, RoutingOptions, agent, hookimpl

PATIENCE = 60


def payer(name, **definition):
    return agent("pay", name=name, **definition)(lambda env, context: context.error("No."))


def test_several_pinned_agents_go_in_the_order_of_the_calls(make_router):
    class Pins:
        @hookimpl
        def intentrouter_before_admit(self, request):
            request.pin("c")
            request.pin("b")

    router = make_router(*map(payer, "abc"), plugins=[Pins()])

    assert router.send("pay", strategy="fallback").metadata.decision_path == ("c", "b", "a")


def test_skip_admit_spares_one_request_and_not_its_follow_ups(make_router):
    class Skips:
        @hookimpl
        def intentrouter_before_admit(self, request, is_root):
            if is_root:
                request.skip_admit()

        @hookimpl
        def intentrouter_admit(self):
            return ErrorInfo("UNAUTHORIZED", "No.")

    order = agent("order", name="order")(lambda env, context: context.emit_intent("pay").error.code)

    assert make_router(order, plugins=[Skips()]).send("order").payload == "UNAUTHORIZED"


def test_an_attempt_knows_its_policys_strategy_and_whether_its_handler_ran(make_router):
    class Notes:
        @hookimpl
        def intentrouter_attempted(self, request, attempt):
            seen.append((request.strategy.value, attempt.ran))

    seen, routes = [], {"pay": RoutingOptions(strategy="fallback")}
    make_router(payer("a", feature="x"), payer("b"), plugins=[Notes()], routes=routes).send("pay")

    assert seen == [("fallback", False), ("fallback", True)]


@pytest.mark.parametrize(("limit", "abandoned"), [("timeout", True), ("deadline", False)])
def test_a_follow_up_is_abandoned_once_a_timeout_above_has_passed(make_router, limit, abandoned):
    class Notes:
        @hookimpl
        def intentrouter_routed(self, request, is_root):
            if not is_root:
                seen.append(request.abandoned)
                noted.set()

    @agent("order")
    def order(env, context):
        while context.time_left():
            pass
        context.emit_intent("pay")

    seen, noted = [], threading.Event()
    make_router(order, plugins=[Notes()]).send("order", **{limit: 0.3})

    assert noted.wait(PATIENCE)
    assert seen == [abandoned]


def test_an_abort_from_a_routed_hook_is_the_answer_for_later_hooks_and_the_caller(make_router):
    class Records:
        @hookimpl
        def intentrouter_routed(self, request):
            request.abort(ErrorInfo("NOT_RECORDED", "The disk is full."))

    class Observes:
        @hookimpl
        def intentrouter_routed(self, response):
            seen.append(response)

    seen = []
    router = make_router(agent("pay", name="a")(lambda env: 1), plugins=[Observes(), Records()])
    response = router.send("pay")

    assert (response.error.code, seen) == ("NOT_RECORDED", [response])


def test_asking_is_stopping_after_the_answer_does_not_count_as_having_seen_it(make_router):
    class Notes:
        @hookimpl
        def intentrouter_attempted(self, attempt):
            seen.extend([contexts[0].is_stopping(), attempt.saw_stopping])

    seen, contexts = [], []
    keeper = agent("pay", name="a")(lambda env, context: contexts.append(context))
    make_router(keeper, plugins=[Notes()]).send("pay")

    assert seen == [True, False]


def test_a_router_is_closed_while_close_still_waits_for_a_request(make_router):
    @agent("pay", effects="once")
    def pay(env, context):
        before = router.closed
        closing.start()
        while not context.is_stopping():
            pass
        return before, router.closed

    router = make_router(pay)
    closing = threading.Thread(target=router.close)

    assert router.send("pay").payload == (False, True)
    closing.join()


@pytest.mark.parametrize("hook", ["route", "handle"])
def test_a_hook_that_restores_and_returns_nothing_does_not_run_the_agent(make_router, hook):
    recorded = AgentResponse.success("Paid before.")

    class RestoresRequest:
        @hookimpl
        def intentrouter_route(self, request):
            request.restore(recorded)

    class RestoresAttempt:
        @hookimpl
        def intentrouter_handle(self, attempt):
            attempt.restore(recorded)

    paid = []
    plugin = RestoresRequest() if hook == "route" else RestoresAttempt()
    router = make_router(agent("pay", name="bank")(lambda env: paid.append(env)), plugins=[plugin])

    assert router.send("pay").payload == "Paid before."
    assert paid == []


def test_a_restored_attempt_is_built_by_its_output_type_though_no_agent_is_named(make_router):
    @attrs.frozen
    class Receipt:
        cents: int

    class Restores:
        @hookimpl
        def intentrouter_admit_attempt(self, attempt, envelope):
            attempt.restore(AgentResponse.success(envelope.payload))

    router = make_router(payer("bank", output=Receipt), plugins=[Restores()])

    assert router.send("pay", {"cents": 5}).payload == Receipt(5)
    assert router.send("pay", {"cents": "five"}).error.code == "INVALID_RESPONSE"


def test_a_follow_up_of_an_abandoned_attempt_meets_the_routed_hook_alone(make_router):
    class Notes:
        @hookimpl
        def intentrouter_before_admit(self):
            met.append("before_admit")

        @hookimpl
        def intentrouter_routed(self):
            met.append("routed")

    @agent("order", effects="none")
    def loser(env, context):
        contexts.append(context)
        entered.set()
        over.wait(PATIENCE)

    met, contexts, entered, over = [], [], threading.Event(), threading.Event()
    winner = agent("order", name="winner", effects="none")(lambda env: entered.wait(PATIENCE))
    make_router(loser, winner, plugins=[Notes()]).send("order", strategy="parallel")
    over.set()
    met.clear()

    assert contexts[0].emit_intent("pay").error.code == "CANCELLED"
    assert met == ["routed"]
