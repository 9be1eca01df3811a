"""Attempts that were cut off, and `recover`."""

import attrs
import pytest
from durable_kit import CutOff, Gate, Script, code, crash, die, emits
from durable_stores import eventually, let_leases_end

from intentrouter import AgentResponse, ErrorInfo, IntentContext, agent, hookimpl
from intentrouter_durable import Durable, DurableError

ORDER = Script("order", emits("pay", strategy="fallback"))


def until_stopping(gate):
    def outcome(context):
        gate.reached.set()
        eventually(context.is_stopping)
        return "half"

    return outcome


def test_an_attempt_that_was_cut_off_is_next_whatever_the_ranks(start):
    began, better = Script("pay", CutOff, "by b", name="b"), Script("pay", "by a", name="a")
    start(ORDER, began).send_and_be_cut_off()

    assert (start(ORDER, began, better).send().payload, better.calls) == (["by b"], 0)


class Refuse:
    @hookimpl
    def intentrouter_admit(self, envelope):
        return ErrorInfo("RATE_LIMITED", "Later.") if envelope.intent.name == "pay" else None


class Breaker:
    @hookimpl
    def intentrouter_admit_attempt(self, definition):
        return ErrorInfo("CIRCUIT_OPEN", "Later.") if definition.name == "a" else None


UNREACHABLE = AgentResponse.failure(ErrorInfo("TRANSPORT_ERROR", "No.", details={"sent": False}))


@pytest.mark.parametrize(
    ("agents", "plugins"),
    [
        ([], []),
        ([Script("other", "x", name="a")], []),
        ([Script("pay", "x", name="a", feature="locked")], []),
        ([Script("pay", UNREACHABLE, name="a")], []),
        ([Script("pay", "x", name="a")], [Breaker()]),
        ([Script("pay", "x", name="a")], [Refuse()]),
    ],
    ids=["gone", "serves no more", "locked", "unreachable", "circuit open", "step refused"],
)
def test_if_it_cannot_run_the_request_stops_with_no_fallback(start, agents, plugins):
    def order(context):
        return context.emit_intent("pay", strategy="fallback").payload or "took another way"

    began, backup = Script("pay", CutOff, "by a", name="a"), Script("pay", "by b", name="b")
    start(Script("order", order), began, backup).send_and_be_cut_off()
    app = start(Script("order", order), *agents, backup, plugins=plugins, max_runs=2)

    for _ in range(3):
        error = app.send().error
        assert (error.code, error.retryable, backup.calls) == ("REQUEST_INTERRUPTED", True, 0)
    assert start(Script("order", order), began, backup).send().payload == "by a"


def test_a_success_whose_step_was_cut_off_is_kept_whatever_the_ranks(start):
    class CutOffAfter:
        @hookimpl(wrapper=True)
        def intentrouter_route(self):
            yield
            raise CutOff

    paid, better = Script("pay", "by b", name="b"), Script("pay", "by a", name="a")
    start(ORDER, paid, plugins=[CutOffAfter()]).send_and_be_cut_off()

    assert start(ORDER, paid, better).send().payload == ["by b"]
    assert (paid.calls, better.calls) == (1, 0)


def test_an_agent_that_wraps_up_for_close_is_not_finished_and_is_recovered(start, meanwhile):
    ship, gate = Script("ship", "sent"), Gate()
    agents = (
        Script("order", emits("pay", "ship")),
        Script("pay", until_stopping(gate), "whole"),
        ship,
    )
    app = start(*agents)
    running = meanwhile(app.send)
    gate.wait()
    app.router.close()

    assert (code(running.result()), ship.calls) == ("REQUEST_INTERRUPTED", 0)
    assert [each.payload for each in start(*agents).durable.recover()] == [["whole", "sent"]]


def test_close_lets_a_request_finish_that_does_not_look_up(start, meanwhile):
    app = start(ORDER, Script("pay", gate := Gate("paid")))
    running = meanwhile(app.send)
    gate.wait()
    closing = meanwhile(app.router.close)
    eventually(lambda: app.router.closed)
    gate.open()
    closing.result()

    assert running.result().payload == start().send().payload == ["paid"]


def test_what_close_gave_up_on_runs_no_further_step_and_is_recovered(start, meanwhile):
    pay, ship = Script("pay", gate := Gate("paid")), Script("ship", "sent")
    agents = Script("order", emits("pay", "ship")), pay, ship
    app = start(*agents)
    running = meanwhile(app.send)
    gate.wait()
    app.router.close(timeout=0)
    gate.open()

    assert (code(running.result()), ship.calls) == ("REQUEST_INTERRUPTED", 0)
    assert [each.payload for each in start(*agents).durable.recover()] == [["paid", "sent"]]
    assert pay.calls == 1


def test_a_wait_for_a_retry_that_close_ends_is_no_failure(start, meanwhile):
    class Patient:
        @hookimpl
        def intentrouter_retry(self):
            gate.reached.set()
            return 60

    order = Script("order", lambda context: context.emit_intent("pay").payload or "gave up")
    pay, gate = Script("pay", "DOWN", "paid"), Gate()
    app = start(order, pay, plugins=[Patient()])
    running = meanwhile(app.send)
    gate.wait()
    app.router.close()

    assert code(running.result()) == "REQUEST_INTERRUPTED"
    assert [each.payload for each in start(order, pay).durable.recover()] == ["paid"]


def test_an_agent_that_wraps_up_for_a_deadline_is_not_finished(start):
    app = start(ORDER, pay := Script("pay", until_stopping(Gate()), "whole"))

    # On a busy machine the deadline can pass before the agent has begun.
    eventually(lambda: not app.send(deadline=0.5).ok and pay.calls)
    assert app.durable.recover() == []
    assert eventually(lambda: app.send().payload) == ["whole"]


def test_an_agent_that_wraps_up_for_a_timeout_above_does_not_stop_the_fallback(start):
    def spin(context):
        while not context.is_stopping():
            pass
        return "half"

    a = Script("pay", emits("spin"), name="a", timeout=0.1, effects="repeatable")
    b = Script("pay", "by b", name="b")

    assert start(ORDER, a, b, Script("spin", spin, effects="none")).send().payload == ["by b"]


def test_the_success_of_an_agent_that_says_once_stands_after_is_stopping(start, meanwhile):
    pay = Script("pay", until_stopping(gate := Gate()), effects="once")
    agents = Script("order", emits("pay", "ship")), pay, Script("ship", "sent")
    app = start(*agents)
    running = meanwhile(app.send)
    gate.wait()
    app.router.close()
    running.result()

    assert (start(*agents).send().payload, pay.calls) == (["half", "sent"], 1)


def test_an_emitter_that_catches_a_propagated_exception_cannot_go_on(start):
    def order(context):
        try:
            return context.emit_intent("pay").payload
        except OSError:
            return context.emit_intent("other").payload

    other = Script("other", "paid again")
    app = start(
        Script("order", order),
        Script("pay", OSError, "paid"),
        other,
        router={"propagate": [OSError]},
    )

    assert (code(app.send()), other.calls) == ("REQUEST_INTERRUPTED", 0)
    assert app.send().payload == "paid"


def test_recover_takes_what_crashed_and_leaves_what_ended_or_waits(start, store):
    app = start(Script("done", "x"), Script("fails", "DOWN"), Script("asks", emits("human.ask")))
    for intent in ("done", "fails", "asks"):
        app.send(intent, key=intent)
    crash(store, lambda: start(Script("order", die)).send())
    later = start(Script("*", "recovered", name="order"))

    assert [each.metadata.intent.name for each in later.durable.recover()] == ["order"]
    assert later.durable.recover() == []
    assert later.send().metadata.extra["replayed"]


def test_recover_runs_under_the_stored_context_and_only_follow_ups_are_admitted(start):
    class SignIn:
        @hookimpl
        def intentrouter_admit(self, envelope, is_root):
            admitted.append(envelope.intent.name)
            if is_root and envelope.context.baggage.get("token") != "s3cret":
                return ErrorInfo("UNAUTHORIZED", "Sign in.")
            return attrs.evolve(envelope, context=attrs.evolve(envelope.context, tenant_id="acme"))

    @agent("order")
    def order(env, context):
        context.emit_intent("pay")
        return env.context.tenant_id, dict(env.context.baggage), context.service("db")

    admitted, context = [], IntentContext(baggage={"token": "s3cret", "plan": "pro"})
    scope = lambda envelope: envelope.context.baggage["token"]  # noqa: E731
    app = start(order, Script("pay", CutOff, "paid"), plugins=[SignIn()], scope=scope)
    app.send_and_be_cut_off(context=context)
    [response] = app.durable.recover(services={"db": "new"})

    assert response.payload == ["acme", {"plan": "pro"}, "new"]
    assert admitted == ["order", "pay", "pay"]


def test_a_run_that_has_lost_its_lease_starts_nothing_more(start, store, meanwhile):
    pay, ship = Script("pay", gate := Gate("paid")), Script("ship", "sent")
    app = start(Script("order", emits("pay", "ship")), pay, ship)
    running = meanwhile(app.send)
    gate.wait()
    let_leases_end(store)
    gate.open()

    assert (code(running.result()), ship.calls) == ("REQUEST_INTERRUPTED", 0)
    assert [each.payload for each in app.durable.recover()] == [["paid", "sent"]]
    assert pay.calls == 1


def test_a_run_that_was_taken_over_writes_nothing(start, store, meanwhile):
    running = meanwhile(start(ORDER, Script("pay", gate := Gate("stale"))).send)
    gate.wait()
    let_leases_end(store)
    successor = start(ORDER, Script("pay", "fresh"))
    successor.send()
    gate.open()

    assert code(running.result()) == "REQUEST_INTERRUPTED"
    assert successor.send().payload == ["fresh"]


def test_recover_and_answer_need_an_open_router(start, store):
    closed = start()
    closed.router.close()

    for durable in (Durable(store), closed.durable):
        with pytest.raises(DurableError, match="needs an open router"):
            durable.recover()
        with pytest.raises(DurableError, match="needs an open router"):
            durable.answer("id", True)


def test_a_stale_run_stops_though_its_successor_holds_a_live_lease(start, store, meanwhile):
    order, ship = Script("order", emits("pay", "ship")), Script("ship", "sent")
    stale = meanwhile(start(order, Script("pay", old := Gate()), ship).send)
    old.wait()
    let_leases_end(store)
    successor = meanwhile(start(order, Script("pay", new := Gate("paid")), ship).send)
    new.wait()
    old.open()
    outcome = code(stale.result()), ship.calls
    new.open()

    assert outcome == ("REQUEST_INTERRUPTED", 0)
    assert successor.result().payload == ["paid", "sent"]


def test_a_failure_while_the_router_closes_goes_to_no_fallback(start, meanwhile):
    gate = Gate(AgentResponse.failure(ErrorInfo("BROKEN_OFF", "The connection was closed.")))
    a, b = Script("pay", gate, "by a", name="a"), Script("pay", "by b", name="b")
    app = start(ORDER, a, b)
    running = meanwhile(app.send)
    gate.wait()
    meanwhile(app.router.close)
    eventually(lambda: app.router.closed)
    gate.open()

    assert (code(running.result()), b.calls) == ("REQUEST_INTERRUPTED", 0)
    assert [each.payload for each in start(ORDER, a, b).durable.recover()] == [["by a"]]


def test_an_agent_that_outlives_close_cannot_go_on_without_its_follow_ups(start, meanwhile):
    def order(context):
        gate(context)
        return context.emit_intent("pay").payload or "gave up"

    gate = Gate()
    agents = Script("order", order), Script("pay", "paid")
    app = start(*agents)
    running = meanwhile(app.send)
    gate.wait()
    app.router.close(timeout=0)
    gate.open()

    assert code(running.result()) == "REQUEST_INTERRUPTED"
    assert [each.payload for each in start(*agents).durable.recover()] == ["paid"]


def test_recover_leaves_a_request_that_another_process_has_ended_meanwhile(start):
    second = Script("second", CutOff, "REFUSED")
    elsewhere = start(second)
    first = Script("first", CutOff, lambda context: code(elsewhere.send("second", key="2")))
    app = start(first, second)
    app.send_and_be_cut_off("first", key="1")
    app.send_and_be_cut_off("second", key="2")

    assert ([each.payload for each in app.durable.recover()], second.calls) == (["REFUSED"], 2)
