"""What a later run keeps of a failure, and what it tries again."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from durable_kit import CutOff, Gate, Script, code, emits
from durable_stores import PATIENCE, eventually, let_leases_end, sql

from intentrouter import AgentResponse, ErrorInfo, hookimpl

CANNOT_TELL = AgentResponse.failure(ErrorInfo("UNKNOWN", "No answer came.", final=True))


class Retry:
    def __init__(self, agent, tries=2, before=lambda: None):
        self.agent, self.tries, self.before = agent, tries, before

    @hookimpl
    def intentrouter_retry(self, attempt):
        if attempt.definition.name == self.agent and attempt.number < self.tries:
            self.before()
            attempt.allow_repeat()
            return 0
        return None


class Refuse:
    def __init__(self, intent):
        self.intent = intent

    @hookimpl
    def intentrouter_admit(self, envelope):
        return ErrorInfo("RATE_LIMITED", "Later.") if envelope.intent.name == self.intent else None


def card_or_invoice(context):
    paid = context.emit_intent("card")
    return [
        paid.payload if paid.ok else context.emit_intent("invoice").unwrap(),
        *emits("ship")(context),
    ]


def lost(sent):
    """What a proxy answers."""
    error = ErrorInfo("TRANSPORT_ERROR", "No answer.", may_have_run=sent, details={"sent": sent})
    return AgentResponse.failure(error)


def has_late_answer(store):
    return sql(store, "SELECT 1 FROM durable_attempts WHERE late_answer IS NOT NULL")


def settled(app, **options):
    """The response, once an abandoned attempt has let go of the lease."""
    return eventually(lambda: code(it := app.send(**options)) != "REQUEST_IN_PROGRESS" and [it])[0]


@pytest.mark.parametrize("setback", [CutOff, "DOWN"])
def test_a_failure_that_the_agent_got_over_stays_so_that_it_takes_the_same_branch(start, setback):
    card, invoice = Script("card", "DOWN", "by card"), Script("invoice", "by invoice")
    app = start(Script("order", card_or_invoice), card, invoice, Script("ship", setback, "sent"))
    app.send_and_be_cut_off() if setback is CutOff else app.send()

    assert app.send().payload == ["by invoice", "sent"]
    assert (card.calls, invoice.calls) == (1, 1)


def test_a_refusal_is_recorded_like_a_failure(start):
    card = Script("card", "by card")
    agents = Script("order", card_or_invoice), card, Script("invoice", "by invoice")
    start(*agents, Script("ship", CutOff), plugins=[Refuse("card")]).send_and_be_cut_off()

    assert start(*agents, Script("ship", "sent")).send().payload == ["by invoice", "sent"]
    assert card.calls == 0


def test_failures_after_the_last_success_are_forgotten_when_their_emitter_fails(start):
    card, invoice = Script("card", "DOWN", "by card"), Script("invoice", "DOWN")
    app = start(Script("order", card_or_invoice), card, invoice, Script("ship", "sent"))

    assert not app.send().ok
    assert app.send().payload == ["by card", "sent"]


def test_a_success_beneath_a_failed_step_keeps_the_failures_before_it(start):
    card, book = Script("card", "DOWN", "by card"), Script("book", "booked")
    invoice, mail = Script("invoice", emits("book", "mail")), Script("mail", "DOWN", "mailed")
    app = start(Script("order", card_or_invoice), card, invoice, book, mail, Script("ship", "sent"))
    app.send()

    assert app.send().payload == [["booked", "mailed"], "sent"]
    assert (card.calls, book.calls) == (1, 1)


def test_a_run_that_is_cut_off_forgets_nothing(start):
    def order(context):
        failure = context.emit_intent("card").error
        if first_run:
            raise CutOff
        return failure.code

    card, first_run = Script("card", "DOWN", "by card"), True
    app = start(Script("order", order), card)
    app.send_and_be_cut_off()
    first_run = False

    assert (app.send().payload, card.calls) == ("DOWN", 1)


def test_a_failure_beside_a_success_on_another_thread_is_tried_again(start):
    def order(context):
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(context.emit_intent, "card")
            assert card_began.wait(PATIENCE)
            second = pool.submit(context.emit_intent, "ship")
        return [first.result().unwrap(), second.result().unwrap()]

    def card(context):
        card_began.set()
        assert ship_began.wait(PATIENCE)
        return context.error("Down.")

    card_began, ship_began = threading.Event(), threading.Event()
    ship = Script("ship", lambda context: ship_began.set())
    app = start(Script("order", order), Script("card", card, "by card"), ship)

    assert [app.send().payload, app.send().payload, ship.calls] == [None, ["by card", None], 1]


@pytest.mark.parametrize("strategy", ["broadcast", "gather"])
@pytest.mark.parametrize("at_the_root", [False, True])
def test_a_broadcast_runs_only_its_failed_attempts_again(start, strategy, at_the_root):
    a, b = Script("tell", "DOWN", "a", name="a"), Script("tell", "b", name="b")
    c = Script("tell", "DOWN", "DOWN", "c", name="c")
    app = start(Script("order", emits("tell", strategy=strategy)), a, b, c)

    def send():
        return app.send("tell", strategy=strategy) if at_the_root else app.send()

    assert [send().ok for _ in range(3)] == [False, False, True]
    assert [a.calls, b.calls, c.calls] == [2, 1, 3]


def test_a_fallback_does_not_go_back_after_a_crash(start):
    a, b = Script("pay", "DOWN", "by a", name="a"), Script("pay", CutOff, "by b", name="b")
    app = start(a, b, plugins=[Retry("a", tries=1)])
    app.send_and_be_cut_off("pay", strategy="fallback")
    response = start(a, b, plugins=[Retry("a")]).send("pay", strategy="fallback")

    assert (response.payload, response.metadata.decision_path, a.calls) == ("by b", ("a", "b"), 1)


def test_a_failed_fallback_starts_over_if_nothing_was_done(start):
    app = start(Script("pay", "DOWN", "by a", name="a"), Script("pay", "DOWN", name="b"))

    assert [app.send("pay", strategy="fallback").payload for _ in range(2)] == [None, "by a"]


def test_a_failed_fallback_does_not_go_back_behind_work_that_was_done(start):
    a, b = Script("pay", "DOWN", "by a", name="a"), Script("pay", emits("book", "mail"), name="b")
    app = start(a, b, Script("book", "booked"), Script("mail", "DOWN", "DOWN", "mailed"))
    app.send("pay", strategy="fallback")
    app.send("pay", strategy="fallback")

    assert (app.send("pay", strategy="fallback").payload, a.calls) == (["booked", "mailed"], 1)


def test_an_agent_with_work_beneath_it_keeps_its_failed_request(start):
    book, mail = Script("book", "booked"), Script("mail", "DOWN", "mailed")
    old, new = Script("order", emits("book", "mail")), Script("order", "anew", name="a")
    start(old, book, mail).send()

    assert start(old, new, book, mail).send().payload == ["booked", "mailed"]


def test_a_retried_agent_does_not_repeat_its_finished_steps(start):
    pay, ship = Script("pay", "paid", effects="repeatable"), Script("ship", "DOWN", "sent")
    order = Script("order", emits("pay", "ship"), effects="repeatable")
    response = start(order, pay, ship, plugins=[Retry("order")]).send()

    assert (response.payload, pay.calls, ship.calls) == (["paid", "sent"], 1, 2)
    assert order.keys[0] == order.keys[1]


def test_after_a_once_step_only_a_resend_runs_its_emitter_again(start):
    pay, ship = Script("pay", "paid"), Script("ship", "DOWN", "sent")
    app = start(Script("order", emits("pay", "ship")), pay, ship, plugins=[Retry("order")])

    assert (app.send().error.may_have_run, ship.calls) == (True, 1)
    assert (app.send().payload, pay.calls) == (["paid", "sent"], 1)


@pytest.mark.parametrize("first", [CutOff, ConnectionError, CANNOT_TELL])
@pytest.mark.parametrize("then", ["down", "paused"])
def test_a_request_stays_with_an_agent_that_may_have_run(start, first, then):
    a, b = Script("pay", first, "DOWN", name="a"), Script("pay", "by b", name="b")
    app = start(a, b)
    with suppress(CutOff):
        app.send("pay", strategy="fallback")
    if then == "paused":
        app.router.pause("a")

    assert [app.send("pay", strategy="fallback").ok for _ in range(2)] == [False, False]
    assert b.calls == 0


def test_no_fallback_follows_an_emitter_that_fails_before_it_is_back_at_its_work(start):
    a = Script("order", emits("pay", "ship"), "DOWN", name="a", effects="repeatable")
    b = Script("order", emits("pay"), name="b", effects="repeatable")
    app = start(a, b, pay := Script("pay", "paid"), Script("ship", CutOff))
    app.send_and_be_cut_off(strategy="fallback")

    assert (app.send(strategy="fallback").ok, b.calls, pay.calls) == (False, 0, 1)


def test_a_retry_that_a_crash_cut_short_is_made_up_for(start):
    def cut_off():
        raise CutOff

    pay = Script("pay", "DOWN", "paid")
    start(pay, plugins=[Retry("pay", before=cut_off)]).send_and_be_cut_off("pay")

    assert start(pay).send("pay").payload == "paid"


def test_a_late_success_is_recorded_and_a_resend_does_not_repeat_it(start):
    pay = Script("pay", gate := Gate(), timeout=0.2)
    app = start(Script("order", emits("pay")), pay)

    assert app.send().error.cause.code == "AGENT_TIMEOUT"
    assert code(start(pay).send()) == "REQUEST_IN_PROGRESS"
    gate.open()
    assert (settled(app).payload, pay.calls) == (["late"], 1)


def test_a_late_success_beneath_an_abandoned_attempt_is_recorded(start):
    pay, ship = Script("pay", gate := Gate()), Script("ship", "sent")

    def order(context):
        return [context.emit_intent(each).payload for each in ("pay", "ship")]

    assert code(start(Script("order", order, timeout=0.5), pay, ship).send()) == "AGENT_TIMEOUT"
    gate.open()
    assert settled(start(Script("order", order), pay, ship)).payload == ["late", "sent"]
    assert (pay.calls, ship.calls) == (1, 1)


def test_a_retry_does_not_start_an_attempt_that_still_runs(start):
    pay = Script("pay", gate := Gate(), timeout=0.2)
    error = start(pay, plugins=[Retry("pay")]).send("pay").error
    gate.wait()
    gate.open()

    assert (error.code, error.may_have_run, pay.calls) == ("AGENT_BUSY", True, 1)


def test_a_retry_takes_the_late_success_of_the_try_before(start, store):
    def let_it_finish():
        gate.open()
        eventually(lambda: has_late_answer(store))

    pay = Script("pay", gate := Gate(), timeout=0.2)
    app = start(pay, plugins=[Retry("pay", before=let_it_finish)])

    assert (app.send("pay").payload, pay.calls) == ("late", 1)


def test_a_late_success_does_not_turn_a_fallback_back(start, store):
    a = Script("pay", gate := Gate(), name="a", timeout=0.2, effects="repeatable")
    app = start(a, Script("pay", CutOff, "by b", name="b"))
    app.send_and_be_cut_off("pay", strategy="fallback")
    gate.open()
    eventually(lambda: has_late_answer(store))

    assert settled(app, intent="pay", strategy="fallback").payload == "by b"


def test_a_step_that_may_have_run_keeps_the_failures_before_it(start, store):
    card, invoice = (
        Script("card", "DOWN", "by card"),
        Script("invoice", gate := Gate(), timeout=0.2),
    )
    agents = Script("order", card_or_invoice), card, Script("ship", "sent")
    start(*agents, invoice).send()
    let_leases_end(store)
    response = start(*agents, Script("invoice", "by invoice")).send()
    gate.open()

    assert (response.payload, card.calls) == (["by invoice", "sent"], 1)


def test_a_late_answer_from_an_agent_that_saw_is_stopping_is_not_its_success(start):
    def half(context):
        eventually(context.is_stopping)
        return "half"

    assert code(start(Script("order", half, timeout=0.2)).send()) == "AGENT_TIMEOUT"
    assert settled(start(Script("order", "whole"))).payload == "whole"


def test_an_abandoned_attempt_holds_the_lease_for_one_more_term_at_most(start):
    hung = Script("order", gate := Gate(), timeout=0.1)
    start(hung, lease=1).send()
    response = settled(start(Script("order", "anew")))
    gate.open()

    assert response.payload == "anew"


def test_a_broadcast_that_is_cut_off_keeps_its_failures(start):
    a = Script("tell", "DOWN", "a", name="a")
    app = start(a, Script("tell", CutOff, "b", name="b"))
    app.send_and_be_cut_off("tell", strategy="broadcast")

    assert (app.send("tell", strategy="broadcast").error.cause.code, a.calls) == ("DOWN", 1)


def test_a_call_that_may_have_run_is_in_doubt_until_its_agent_answers(start):
    card = Script("card", "DOWN", "by card")
    invoice = Script("invoice", lost(True), lost(False), "REFUSED")
    app = start(Script("order", card_or_invoice), card, invoice, Script("ship", "sent"))

    assert [app.send().ok for _ in range(3)] == [False] * 3
    assert (card.calls, app.send().payload) == (1, ["by card", "sent"])


def test_a_late_failure_ends_the_doubt(start):
    gate = Gate(AgentResponse.failure(ErrorInfo("REFUSED", "No.")))
    card, invoice = Script("card", "DOWN", "by card"), Script("invoice", gate, timeout=0.2)
    app = start(Script("order", card_or_invoice), card, invoice, Script("ship", "sent"))
    app.send()
    gate.wait()
    gate.open()

    assert settled(app).payload == ["by card", "sent"]


def test_a_step_that_was_abandoned_far_below_a_timeout_is_not_taken_for_failed(start):
    middle, pay = Script("middle", emits("pay")), Script("pay", gate := Gate())
    start(Script("order", emits("middle"), timeout=0.5), middle, pay).send()
    gate.open()

    assert settled(start(Script("order", emits("middle")), middle, pay)).payload == [["late"]]
    assert pay.calls == 1


@pytest.mark.parametrize("outage", [ConnectionError, "DOWN"])
@pytest.mark.parametrize("first", [CutOff, lost(True)], ids=["cut off", "lost"])
def test_an_outage_does_not_end_the_doubt_about_an_earlier_try(start, first, outage):
    card, invoice = Script("card", "DOWN", "by card"), Script("invoice", first, outage, "invoiced")
    app = start(Script("order", card_or_invoice), card, invoice, Script("ship", "sent"))
    app.send_and_be_cut_off() if first is CutOff else app.send()

    assert not app.send().ok
    assert (app.send().payload, card.calls) == (["invoiced", "sent"], 1)


def test_a_late_outage_does_not_end_the_doubt_about_an_earlier_try(start):
    gate = Gate(AgentResponse.failure(ErrorInfo("DOWN", "No.", retryable=True)))
    order, card = Script("order", card_or_invoice), Script("card", "DOWN", "by card")
    start(order, card, Script("invoice", CutOff)).send_and_be_cut_off()
    start(order, card, Script("invoice", gate, timeout=0.2)).send()
    gate.wait()
    gate.open()

    app = start(order, card, Script("invoice", "invoiced"), Script("ship", "sent"))
    assert settled(app).payload == ["invoiced", "sent"]
