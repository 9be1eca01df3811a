"""How a later run knows its steps, and the form in which it gets their answers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any

import attrs
import pytest
from durable_kit import CutOff, Script, code, emits
from durable_stores import PATIENCE, eventually, sql

from intentrouter import (
    AgentResponse,
    ErrorInfo,
    IntentContext,
    IntentEnvelope,
    agent,
    hookimpl,
)

DAY = date(2030, 1, 31)


@attrs.frozen
class Receipt:
    on: date
    more: Any = None


def then_cut_off(work):
    def outcome(context):
        work(context)
        raise CutOff

    return outcome


def on_threads(*amounts, workers=1):
    def outcome(context):
        with ThreadPoolExecutor(workers) as pool:
            return [
                each.unwrap() for each in pool.map(lambda n: context.emit_intent("pay", n), amounts)
            ]

    return outcome


def test_a_start_is_committed_before_it_runs_and_an_answer_before_its_emitter_has_it(start, store):
    def look(context):
        return sql(store, "SELECT agent, state FROM durable_attempts ORDER BY started")

    def order(context):
        attempts = context.emit_intent("pay").unwrap()
        return attempts, sql(store, "SELECT intent FROM durable_steps WHERE answer IS NOT NULL")

    attempts, answered = start(Script("order", order), Script("pay", look)).send().payload

    assert (attempts, answered) == ([["order", "started"], ["pay", "started"]], [["pay"]])


def test_finished_steps_at_any_depth_answer_before_any_admit_hook_sees_them(start):
    class Watch:
        @hookimpl
        def intentrouter_admit(self, envelope):
            admitted.append(envelope.intent.name)

    order, middle = Script("order", emits("middle")), Script("middle", emits("pay", "ship"))
    pay, ship, admitted = Script("pay", "paid"), Script("ship", CutOff, "sent"), []
    start(order, middle, pay, ship).send_and_be_cut_off()

    assert start(order, middle, pay, ship, plugins=[Watch()]).send().payload == [["paid", "sent"]]
    assert admitted == ["order", "middle", "ship"]
    assert [each.calls for each in (order, middle, pay, ship)] == [2, 2, 1, 2]


def test_each_attempt_has_a_key_of_its_own_that_is_the_same_on_every_run(start):
    order = Script("order", emits("pay", "pay", strategy="fallback"))
    first, second = Script("pay", "DOWN", name="a"), Script("pay", 1, CutOff, 2, name="b")
    app = start(order, first, second)
    app.send_and_be_cut_off()
    app.send()

    assert (order.keys[0], second.keys[1]) == (order.keys[1], second.keys[2])
    assert len({"k", *order.keys, *first.keys, *second.keys}) == 6
    app.send(key="another")
    assert len({"k", *order.keys, *first.keys, *second.keys}) == 11


def as_tenant(**ids):
    envelope = IntentEnvelope.create("pay", 10, context=IntentContext(**ids))
    return lambda context: context.route(envelope)


@pytest.mark.parametrize(
    "changed",
    [
        emits("ship", payload=10),
        emits("pay", payload=99),
        emits("pay", payload=10, strategy="broadcast"),
        emits("pay", payload=10, target_agent="pay"),
        emits("pay", payload=10, fallback_agents=["pay"]),
        emits("pay", payload={99}),
        as_tenant(tenant_id="other"),
        as_tenant(project_id="other"),
        emits(),
    ],
)
def test_a_changed_step_diverges_runs_nothing_and_is_left_for_the_old_code(start, changed):
    old, pay, ship = emits("pay", payload=10), Script("pay", "paid"), Script("ship", "sent")
    start(Script("order", then_cut_off(old)), pay).send_and_be_cut_off()
    error = start(Script("order", changed), pay, ship).send().error

    assert (error.code, error.final) == ("REQUEST_DIVERGED", True)
    [finished] = start(Script("order", old), pay).durable.recover()
    assert (finished.payload, pay.calls, ship.calls) == (["paid"], 1, 0)


def test_a_step_may_change_its_time_limits(start):
    pay = Script("pay", "paid")
    app = start(
        Script("order", then_cut_off(emits("pay")), emits("pay", timeout=9, deadline=9)), pay
    )
    app.send_and_be_cut_off()

    assert (app.send().payload, pay.calls) == (["paid"], 1)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_steps_from_threads_that_come_in_another_order_are_known_by_content(start):
    pay = Script("pay", "the 1", "the 2", "the 3")
    order = Script("order", then_cut_off(on_threads(1, 2)), on_threads(2, 1, 3))
    start(order, pay).send_and_be_cut_off()
    app = start(order, pay, lease=1.5)  # for which it waits for the order on record

    assert eventually(lambda: app.send().payload) == ["the 2", "the 1", "the 3"]
    assert pay.payloads == [1, 2, 3]


def test_an_unknown_step_from_a_thread_waits_for_the_recorded_ones(start):
    class Order:
        @hookimpl(tryfirst=True)
        def intentrouter_before_admit(self, envelope):
            if envelope.payload == 2:
                unknown_is_sent.set()
            elif envelope.payload == 1:
                assert unknown_is_sent.wait(PATIENCE)

    pay, unknown_is_sent = Script("pay", "one", "two"), threading.Event()
    order = Script("order", then_cut_off(on_threads(1)), on_threads(2, 1, workers=2))
    start(order, pay).send_and_be_cut_off()

    assert start(order, pay, plugins=[Order()]).send().payload == ["two", "one"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (on_threads(10), on_threads(99)),
        (on_threads(10), emits("pay", payload=10)),
        (emits("pay", payload=10), on_threads(10)),
    ],
    ids=["changed", "moved off a thread", "moved to a thread"],
)
@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_an_unknown_step_diverges_if_the_recorded_one_never_comes(start, before, after):
    pay = Script("pay", "paid")
    start(Script("order", then_cut_off(before)), pay).send_and_be_cut_off()
    app = start(Script("order", after), pay, lease=0.5)

    eventually(lambda: code(app.send()) == "REQUEST_DIVERGED")  # a busy machine may lose the lease
    assert pay.calls == 1


def test_the_steps_of_an_agent_that_is_called_directly_are_recorded_too(start):
    def order(context):
        return app.router.agents["middle"].handle(IntentEnvelope.create("middle")).unwrap()

    pay = Script("pay", "paid")
    app = start(Script("order", then_cut_off(order), order), Script("middle", emits("pay")), pay)
    app.send_and_be_cut_off()

    assert (app.send().payload, pay.calls) == (["paid"], 1)


class Answering:
    @hookimpl
    def intentrouter_route(self, envelope):
        return AgentResponse.success((1,)) if envelope.intent.name == "cached" else None


@pytest.mark.parametrize(
    ("step", "form"),
    [
        (Script("pay", (1, Receipt(DAY))), [1, {"on": "2030-01-31", "more": None}]),
        (Script("pay", Receipt(DAY, (1,)), output=Receipt), Receipt(DAY, [1])),
        (Script("pay", emits("cached")), [[1]]),
    ],
)
def test_an_answer_has_the_same_form_on_every_run(start, step, form):
    def note(context):
        response = context.emit_intent("pay")
        seen.extend([response.payload, response.attempts[0].payload])
        seen.append(context.emit_intent("cached").payload)

    seen = []
    app = start(Script("order", then_cut_off(note), note), step, plugins=[Answering()])
    app.send_and_be_cut_off()
    app.send()

    assert seen == [form, form, [1]] * 2


@pytest.mark.parametrize(
    "step", [Script("pay", {"on": DAY}), Script("pay", Receipt(DAY, DAY), output=Receipt)]
)
def test_an_answer_with_a_date_that_no_type_declares_fails_and_is_not_made_a_string(start, step):
    error = start(Script("order", emits("pay")), step).send().failures[-1].error

    assert "date would arrive as str" in error.message


def test_the_sender_too_gets_one_form(start):
    app = start(Script("order", {"on": "2030-01-31"}, output=Receipt))

    assert [app.send().payload, app.send().payload] == [Receipt(DAY)] * 2


def test_an_error_has_the_same_form_on_every_run(start):
    def note(context):
        error = context.emit_intent("pay").error
        seen.append((dict(error.details), error.exception))

    failure, seen = ErrorInfo("DOWN", "No.", details={"on": (DAY,)}, exception=OSError()), []
    app = start(
        Script("order", then_cut_off(note), note), Script("pay", AgentResponse.failure(failure))
    )
    app.send_and_be_cut_off()
    app.send()

    assert seen == [({"on": ["2030-01-31"]}, None)] * 2


def test_a_record_that_no_longer_fits_its_output_type_diverges(start):
    other_way = Script("other", "paid again")
    order = Script(
        "order",
        then_cut_off(emits("pay")),
        lambda context: context.emit_intent("pay").ok or context.emit_intent("other").payload,
    )
    start(order, Script("pay", "paid")).send_and_be_cut_off()
    response = start(order, Script("pay", "paid", output=Receipt), other_way).send()

    assert (code(response), other_way.calls) == ("REQUEST_DIVERGED", 0)


def deep(levels):
    return [deep(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    "answer",
    [object(), deep(199), lambda context: context.add_metadata("lock", threading.Lock())],
    ids=["object", "deep", "metadata"],
)
def test_an_answer_that_cannot_be_stored_is_a_final_error_for_good(start, answer):
    pay, backup = Script("pay", answer, name="a"), Script("pay", "paid again", name="b")
    app = start(Script("order", emits("pay", strategy="fallback")), pay, backup)

    for _ in range(3):
        error = app.send().error.cause
        assert (error.code, error.final) == ("INVALID_RESPONSE", True)
    assert (pay.calls, backup.calls) == (1, 0)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_step_over_the_limit_is_refused_and_an_answer_over_it_is_an_error(start):
    bulky = "x" * (16 * 1024 * 1024 + 1)

    @agent("order")
    def order(env, context):
        return [str(context.emit_intent("pay", payload).error) for payload in (bulky, {1}, 1)]

    pay = Script("pay", bulky)
    app = start(order, pay)
    too_large, no_json, answer = app.send().payload

    assert too_large.startswith("VALIDATION_ERROR")
    assert "over 16,777,216 bytes" in too_large
    assert "A set has no order" in no_json
    assert answer.startswith("INVALID_RESPONSE")
    assert pay.payloads == [1]
    assert code(app.send(payload=bulky, key="other")) == "VALIDATION_ERROR"


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_the_limit_is_on_each_answer_and_not_on_their_sum(start):
    app = start(
        Script("order", lambda context: len(emits("read", "read")(context))),
        Script("read", "x" * 9_000_000),
    )

    assert [app.send().payload, app.send().payload] == [2, 2]


def test_any_text_survives_the_store(start):
    text = "\0\ud800 ? %s clock() é😀"
    app = start(Script("order", emits("pay", payload=text)), Script("pay", text))

    assert [app.send(payload=text, key="é ?%s").payload for _ in range(2)] == [[text]] * 2


def test_restored_steps_cost_their_hops_again(start):
    def order(context):
        context.emit_intent("pay")
        left.append(context.hops_left())

    left = []
    app = start(Script("order", then_cut_off(order), order), Script("pay", "paid"))
    app.send_and_be_cut_off()
    app.send()

    assert left == [998, 998]


def test_a_broadcasts_success_that_no_longer_fits_its_output_type_diverges(start):
    b = Script("tell", "DOWN", name="b")
    start(Script("tell", "told", name="a"), b).send("tell", strategy="broadcast")
    app = start(Script("tell", "told", name="a", output=Receipt), b)

    assert code(app.send("tell", strategy="broadcast")) == "REQUEST_DIVERGED"


@pytest.mark.parametrize("strategy", ["broadcast", "gather"])
def test_a_broadcast_that_is_tried_again_answers_in_its_first_order(start, strategy):
    app = start(Script("quote", "DOWN", 10, name="a"), Script("quote", 99, name="b"))
    app.send("quote", strategy=strategy)
    response = app.send("quote", strategy=strategy)

    assert (response.payload, [each.payload for each in response.attempts]) == (10, [10, 99])


def test_a_broadcast_goes_on_without_an_agent_that_did_nothing_and_is_gone(start):
    b = Script("quote", 99, name="b")
    start(Script("quote", "DOWN", name="a"), b).send("quote", strategy="broadcast")

    assert (start(b).send("quote", strategy="broadcast").payload, b.calls) == (99, 1)
