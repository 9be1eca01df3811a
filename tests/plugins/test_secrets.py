"""One rule says what is secret, for scopes and the wire alike."""

import dataclasses
import json
from collections import deque
from typing import NamedTuple

import attrs
import pydantic
import pytest

from intentrouter import (
    ContextScope,
    IntentContext,
    IntentEnvelope,
    IntentMetadata,
    Router,
    agent,
    wire,
)
from intentrouter.plugin_kit import HARMLESS_NAMES, SENSITIVE_WORDS, is_sensitive

SECRET = "s3cret"
HEADERS = {"Authorization": SECRET, "Cookie": SECRET, "Via": "web"}
NESTED = {"db": {"host": "a", "logins": [{"user": "ada", "passwd": SECRET}], 7: ({"jwt": SECRET},)}}


def seen_by(scope, **arguments):
    with Router([agent("look", name="look", context_scope=scope)(lambda env: [env])]) as router:
        return router.send("look", **arguments).unwrap()[0]


def baggage_seen(baggage):
    return seen_by("standard", context=IntentContext(baggage=baggage)).context.baggage


@pytest.mark.parametrize("word", SENSITIVE_WORDS)
@pytest.mark.parametrize("form", ["{}", "my{}s", "X-{}-2", "author_{}", "max_tokens_{}"])
def test_a_sensitive_word_counts_anywhere_in_a_name_and_in_any_case(word, form):
    assert all(is_sensitive(form.format(each)) for each in (word, word.upper(), word.title()))


@pytest.mark.parametrize(
    "name",
    ["Authorization", "authorisation", "oauth", "pass_word", "APIKEYs", "authorized_keys", "ToKeN"],
)
def test_an_unusual_spelling_is_still_a_secret(name):
    assert is_sensitive(name)


@pytest.mark.parametrize(
    "name",
    [*HARMLESS_NAMES, "maxTokens", "commit_author", "AUTHOR_ID", "keyboardLayout", "cv_version"],
)
def test_a_harmless_name_reaches_the_agent(name):
    assert baggage_seen({name: 50}) == {name: 50}


@pytest.mark.parametrize("scope", ContextScope)
def test_only_the_full_scope_sees_secret_headers(scope):
    harmless = {"Via": "web"}
    expected = HEADERS if scope is ContextScope.FULL else harmless

    assert seen_by(scope, headers=HEADERS).metadata.headers == expected


def test_a_secret_is_cut_at_any_depth_and_the_callers_data_stays_whole():
    assert baggage_seen(NESTED) == {"db": {"host": "a", "logins": [{"user": "ada"}], 7: ({},)}}
    assert NESTED["db"]["logins"][0]["passwd"] == SECRET


def test_baggage_without_a_secret_is_not_copied():
    cart = {"items": [{"sku": 1}]}

    assert baggage_seen({"cart": cart, "token": SECRET})["cart"] is cart


class Model(pydantic.BaseModel, extra="allow"):
    user: str = "ada"


class Pair(NamedTuple):
    token: str


@pytest.mark.parametrize(
    "holder",
    [
        dataclasses.make_dataclass("Login", ["password"])(SECRET),
        attrs.make_class("Login", ["options"])({"password": SECRET}),
        Model(api_key=SECRET),
        Pair(SECRET),
        deque([{"cvv": SECRET}]),
    ],
    ids=lambda holder: type(holder).__name__,
)
def test_an_instance_that_holds_a_secret_is_left_out_whole(holder):
    baggage = {"one": holder, "more": [holder], "harmless": Model()}

    assert baggage_seen(baggage) == {"more": [], "harmless": Model()}
    assert SECRET not in wire.dump_context(IntentContext(baggage=baggage))


def test_a_cycle_or_great_depth_hides_no_secret():
    ring, deep = {"name": "a", "password": SECRET}, {"password": SECRET}
    ring["self"] = ring
    for _ in range(2000):
        deep = [deep]

    seen = baggage_seen({"ring": ring, "deep": deep})

    assert seen["ring"] == {"name": "a"}
    assert SECRET not in repr(seen)


@pytest.mark.parametrize("way", ["emit", "route"])
@pytest.mark.parametrize("scope", ["none", "standard"])
def test_a_follow_up_inherits_what_its_emitter_cannot_see(way, scope):
    @agent("outer", context_scope=scope)
    def outer(env, context):
        if way == "emit":
            return context.emit_intent("inner").unwrap()
        return context.route(attrs.evolve(env, intent="inner")).unwrap()

    @agent("inner", context_scope="full")
    def inner(env):
        return env.metadata.headers["Authorization"], dict(env.context.baggage)

    with Router([outer, inner]) as router:
        response = router.send("outer", context=IntentContext(baggage=NESTED), headers=HEADERS)

    assert response.unwrap() == (SECRET, NESTED)


def test_the_wire_and_repr_leave_out_nested_secrets_unless_asked():
    envelope = IntentEnvelope(
        intent="a",
        payload={},
        context=IntentContext(baggage={"db": {"host": "a", "auth": SECRET}, "max_tokens": 5}),
        metadata=IntentMetadata(headers={"X-Auth": SECRET}),
    )
    text = wire.dump_envelope(envelope)

    assert json.loads(text)["context"]["baggage"] == {"db": {"host": "a"}, "max_tokens": 5}
    assert SECRET not in text + repr(envelope)
    assert wire.dump_envelope(envelope, include_secrets=True).count(SECRET) == 2
