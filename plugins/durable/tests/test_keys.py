"""What the same key gives the second time."""

import json
import os
from datetime import date
from pathlib import Path

import attrs
import pytest
from durable_kit import KEY, CutOff, Gate, Script, code, crash, die, emits, on_every_store
from durable_stores import sql

from intentrouter import ErrorInfo, IntentContext, IntentEnvelope, TokenUsage, hookimpl, wire
from intentrouter_durable import DurableError

pytestmark = on_every_store

EVENTS = Path(os.environ.get("SAMPLE_DATA", ""), "github-events.jsonl")


@attrs.frozen
class Refund:
    amount: int
    on: date = date(2030, 1, 31)


def test_a_success_is_replayed_with_its_tree_and_nothing_runs(start):
    def spend(context):
        context.add_usage(TokenUsage(input_tokens=3))
        return "paid"

    order, pay = Script("order", emits("pay")), Script("pay", spend)
    first, again = start(order, pay).send(), start(order, pay).send()

    assert (again.payload, order.calls, pay.calls) == (["paid"], 1, 1)
    assert [each.metadata.agent for each in again.walk()] == ["order", "pay"]
    assert again.total_usage.input_tokens == 3
    assert (dict(first.metadata.extra), dict(again.metadata.extra)) == ({}, {"replayed": True})


def test_a_request_without_a_key_is_untouched(start):
    order = Script("order", {1, 2})
    router = start(order).router

    assert [router.send("order").payload for _ in range(2)] == [{1, 2}] * 2
    assert order.keys == [None, None]


@pytest.mark.parametrize(
    ("intent", "payload"),
    [("other", {"n": 1}), ("order@2.0", {"n": 1}), ("order", {"n": 2}), ("order", {"n": True})],
)
@pytest.mark.parametrize("outcome", ["paid", "DOWN"])
def test_a_key_with_another_intent_or_payload_is_a_conflict(start, intent, payload, outcome):
    anything = Script("*", outcome, name="anything")
    app = start(anything)
    app.send("order", {"n": 1})

    assert code(app.send(intent, payload)) == "KEY_CONFLICT"
    assert anything.calls == 1
    assert code(app.send("order", {"n": 1})) in (None, "DOWN")


def test_the_same_payload_in_another_form_is_no_conflict(start):
    app = start(Script("order", "paid", input=Refund))
    app.send(payload=Refund(5))

    assert app.send(payload={"on": "2030-01-31", "amount": 5}).metadata.extra["replayed"]


@pytest.mark.parametrize("header", ["idempotency-key", "IDEMPOTENCY_KEY"])
def test_the_header_is_read_in_any_spelling(start, header):
    order = Script("order", "paid")
    app = start(order)
    app.router.send("order", headers={header: " k "})

    assert app.send().metadata.extra["replayed"]
    assert order.keys[0] not in (None, "k")


def test_keys_are_scoped_by_tenant_project_user_and_the_hosts_function(start):
    order = Script("order", "paid")
    app = start(order, scope=lambda envelope: envelope.context.baggage.get("user"))
    contexts = [
        IntentContext(),
        IntentContext(tenant_id="a"),
        IntentContext(project_id="a"),
        IntentContext(user_id="a"),
        IntentContext(tenant_id="a\0\ud800"),
        IntentContext(baggage={"user": "a"}),
    ]
    for context in contexts * 2:
        assert app.send(context=context).ok

    assert order.calls == len(set(order.keys)) == len(contexts)


def test_the_scope_is_what_the_admit_hooks_settled_on_and_a_resend_passes_them(start):
    class SignIn:
        @hookimpl
        def intentrouter_admit(self, envelope):
            if (user := envelope.context.baggage.get("user")) is None:
                return ErrorInfo("UNAUTHORIZED", "Sign in.")
            return attrs.evolve(envelope, context=IntentContext(tenant_id=user))

    app = start(Script("order", "ann's", "bob's"), plugins=[SignIn()])

    def send(**baggage):
        return app.send(context=IntentContext(tenant_id="ann", baggage=baggage))

    assert [send(user=user).payload for user in ("ann", "bob", "ann")] == [
        "ann's",
        "bob's",
        "ann's",
    ]
    assert code(send()) == "UNAUTHORIZED"


def test_a_running_request_is_in_progress_for_every_process(start, meanwhile):
    order = Script("order", gate := Gate("paid"))
    here, elsewhere = start(order), start(order)
    first = meanwhile(here.send)
    gate.wait()
    errors, recovered = [here.send().error, elsewhere.send().error], elsewhere.durable.recover()
    gate.open()

    assert [(each.code, each.retryable) for each in errors] == [("REQUEST_IN_PROGRESS", True)] * 2
    assert errors[1].details["request_id"] == first.result().metadata.request_id
    assert (first.result().payload, recovered, order.calls) == ("paid", [], 1)


def test_a_failed_request_is_resumed_under_the_same_attempt_key(start):
    order = Script("order", "DOWN", ValueError, "paid")
    app = start(order)

    assert [code(app.send()) for _ in range(3)] == ["DOWN", "INTERNAL_AGENT_ERROR", None]
    assert len(set(order.keys)) == 1


@pytest.mark.parametrize(
    ("intent", "options", "error"),
    [
        ("order", {"payload": {"amount": "ten"}}, "VALIDATION_ERROR"),
        ("ordre", {}, "CAPABILITY_NOT_FOUND"),
        ("order", {"target_agent": "nobody"}, "ROUTING_ERROR"),
    ],
)
def test_a_key_is_free_again_if_nothing_ran(start, intent, options, error):
    app = start(Script("order", "paid", input=Refund))

    assert code(app.send(intent, **options)) == error
    assert app.send(payload={"amount": 10}).payload == "paid"


def test_a_later_run_in_which_nothing_ran_does_not_free_the_key(start):
    start(Script("order", "DOWN")).send(payload=1)

    assert code(start().send(payload=1)) == "CAPABILITY_NOT_FOUND"
    assert code(start().send(payload=2)) == "KEY_CONFLICT"


def test_a_crashed_request_is_resumed_once_its_lease_has_ended(start, store):
    pay = Script("pay", "paid")
    crash(
        store, lambda: start(Script("order", emits("pay", "ship")), pay, Script("ship", die)).send()
    )

    response = start(Script("order", emits("pay", "ship")), pay, Script("ship", "sent")).send()

    assert (response.payload, pay.calls) == (["paid", "sent"], 0)  # it paid in the dead process


def test_after_max_runs_crashes_a_request_is_left_for_a_person(start, store):
    for _ in range(2):
        crash(store, lambda: start(Script("order", die), max_runs=2).send())
    order = Script("order", "paid")
    app = start(order, max_runs=2)
    error = app.send().error

    assert (error.code, error.final, error.retryable) == ("REQUEST_GIVEN_UP", True, False)
    assert app.durable.get(error.details["request_id"]).status == "given-up"
    assert (app.durable.recover(), order.calls) == ([], 0)
    assert start(order, max_runs=3).send().payload == "paid"


def test_failures_do_not_count_as_crashes(start):
    app = start(Script("order", "DOWN", "DOWN", "DOWN", "paid"), max_runs=2)

    assert [app.send().ok for _ in range(4)] == [False, False, False, True]


def test_a_cancelled_request_never_runs_again(start):
    order = Script("order", CutOff)
    app = start(order)
    envelope = IntentEnvelope.create("order", headers={KEY: "k"})
    with pytest.raises(CutOff):
        app.router.route(envelope)
    app.durable.cancel(envelope.metadata.request_id)
    error = app.send().error

    assert (error.code, error.final, error.retryable) == ("REQUEST_CANCELLED", True, False)
    assert (app.durable.recover(), order.calls) == ([], 1)


def test_cancelling_stops_a_running_request_before_its_next_step(start, meanwhile):
    ship = Script("ship", "sent")
    app = start(Script("order", emits("pay", "ship")), Script("pay", gate := Gate()), ship)
    envelope = IntentEnvelope.create("order", headers={KEY: "k"})
    running = meanwhile(app.router.route, envelope)
    gate.wait()
    start().durable.cancel(envelope.metadata.request_id)
    gate.open()

    assert (code(running.result()), code(app.send()), ship.calls) == (*["REQUEST_CANCELLED"] * 2, 0)


def test_an_unknown_or_successful_request_cannot_be_cancelled(start):
    app = start(Script("order", "paid"))

    with pytest.raises(DurableError, match="has succeeded"):
        app.durable.cancel(app.send().metadata.request_id)
    with pytest.raises(DurableError, match="No durable request has the id"):
        app.durable.cancel("\0")
    assert app.send().payload == "paid"


def test_two_keys_may_come_with_one_request_id(start):
    app = start(Script("order", 1, 2))
    ids = IntentEnvelope.create("order").metadata

    def send(key):
        metadata = attrs.evolve(ids, headers={KEY: key})
        return app.router.route(IntentEnvelope(intent="order", payload={}, metadata=metadata))

    assert [send(key).payload for key in "abab"] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("headers", "payload", "reason"),
    [
        ({KEY: ""}, {}, "is empty"),
        ({KEY: "  "}, {}, "is empty"),
        ({KEY: "k" * 256}, {}, "longer than 255"),
        ({KEY: "a\0b"}, {}, "cannot be printed"),
        ({KEY: "a", "idempotency_key": "b"}, {}, "several"),
        ({KEY: "k"}, {"at": object()}, "$.at: JSON cannot hold"),
        ({KEY: "k"}, {"n": float("nan")}, "NaN"),
    ],
)
def test_a_bad_key_or_payload_is_refused_and_nothing_runs(start, headers, payload, reason):
    order = Script("order", "paid")
    app = start(order)
    error = app.router.send("order", payload, headers=headers).error

    assert (error.code, order.calls) == ("VALIDATION_ERROR", 0)
    assert reason in error.message
    assert app.send().ok


@pytest.mark.parametrize("include_secrets", [False, True])
def test_secrets_are_stored_only_if_asked_for_and_services_never(start, store, include_secrets):
    context = IntentContext(baggage={"api_key": "s3cret", "user": {"plan": "pro", "jwt": "s3cret"}})
    app = start(Script("order", "paid"), include_secrets=include_secrets)
    app.send(payload={"password": "whole"}, context=context, services={"db": "c0nnection"})
    stored = str(sql(store, "SELECT * FROM durable_requests"))

    assert [each in stored for each in ("pro", "whole", "c0nnection")] == [True, True, False]
    assert stored.count("s3cret") == (2 if include_secrets else 0)


@pytest.mark.skipif(not EVENTS.exists(), reason="Set SAMPLE_DATA, as docs/architecture.md says.")
def test_each_github_event_that_is_delivered_twice_runs_once(start):
    hook = Script("*", "handled", name="hook")
    app = start(hook)
    events = [wire.load_envelope(line) for line in EVENTS.read_text("utf-8").splitlines()]
    for number, event in [*enumerate(events)] * 2:
        assert app.send(event.intent, json.loads(json.dumps(event.payload)), key=f"d-{number}").ok

    assert hook.payloads == [event.payload for event in events]
    assert hook.calls == 250
