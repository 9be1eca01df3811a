"""The HTTP header `Idempotency-Key`, at the application that `intentrouter serve` runs."""

import json

import pytest
from durable_kit import KEY, Gate, Script, on_sqlite
from werkzeug.test import Client

from intentrouter_remote import wsgi_app

pytestmark = on_sqlite

TOKEN = "only-for-these-tests"


def post(app, *keys, payload=None, in_envelope=None, accept="application/json"):
    envelope = {"intent": "order", "payload": payload}
    if in_envelope:
        envelope["metadata"] = {"headers": {KEY: in_envelope}}
    headers = [("Authorization", f"Bearer {TOKEN}"), ("Accept", accept), *((KEY, k) for k in keys)]
    client = Client(wsgi_app(app.router, token=TOKEN))
    reply = client.post("/execute", json=envelope, headers=headers)
    body = json.loads(reply.text)
    error = body["error"]
    return reply.status_code, error["code"] if isinstance(error, dict) else error or body["payload"]


@pytest.mark.parametrize(("bare", "quoted"), [("r-17", '"r-17"'), (r"a\b", r'"a\\b"')])
def test_a_retried_post_runs_once_with_the_key_quoted_or_not(start, bare, quoted):
    app = start(Script("order", 1, 2))
    replies = [
        post(app, bare),
        post(app, quoted),
        post(app, in_envelope=bare),
        post(app, quoted, in_envelope=bare),
        post(app, bare, accept="application/x-ndjson"),
    ]

    assert replies == [(200, 1)] * 5


def test_the_status_says_that_the_key_is_in_use_or_anothers(start, meanwhile):
    app = start(Script("order", gate := Gate("paid")))
    first = meanwhile(post, app, "k")
    gate.wait()
    replies = [post(app, "k"), post(app, "k", payload=2), post(app, in_envelope="k")]
    gate.open()

    assert replies == [
        (409, "REQUEST_IN_PROGRESS"),
        (422, "KEY_CONFLICT"),
        (200, "REQUEST_IN_PROGRESS"),  # as another router expects
    ]
    assert first.result() == (200, "paid")


def test_an_agents_own_error_is_an_answer_whatever_its_code(start):
    assert post(start(Script("order", "KEY_CONFLICT")), "k") == (200, "KEY_CONFLICT")


@pytest.mark.parametrize(
    ("keys", "in_envelope"),
    [
        ([""], None),
        (['""'], None),
        (['"open'], None),
        (["é"], None),
        (["k" * 256], None),
        (["a", "b"], None),
        (['"a"', '"b"'], None),
        (["a"], "b"),
    ],
)
def test_a_header_that_names_no_one_key_is_refused_and_nothing_runs(start, keys, in_envelope):
    status, reason = post(start(order := Script("order", 1)), *keys, in_envelope=in_envelope)

    assert (status, KEY in reason, order.calls) == (400, True, 0)
