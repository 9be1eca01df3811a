"""A typed value arrives as it was sent, or the call fails."""

import pickle
import random
from collections import Counter

import pydantic
import pytest
import remote_generated as generated
import remote_typed as typed
from remote_rigs import HttpRig

from intentrouter import Router
from intentrouter_remote import ProcessAgent

VALUES_PER_CLASS = 8


def seen(response):
    return pickle.loads(bytes.fromhex(response.metadata.extra["saw"]))


def test_generated_values_are_seen_alike_in_a_child_or_fail_before_it_runs(record_property):
    rng, outcomes = random.Random(generated.SEED), Counter()
    with (
        Router([generated.witness]) as here,
        Router([ProcessAgent("remote_generated:witness")]) as far,
    ):
        for shape in generated.CLASSES * VALUES_PER_CLASS:
            value, intent = shape.draw(rng), shape.type_.__name__
            local, remote = here.send(intent, value), far.send(intent, value)
            assert seen(local) == value
            if remote.ok:
                assert seen(remote) == remote.payload == value
            else:
                assert not shape.sound, (value, remote.error.message)
                assert (remote.error.code, remote.error.details) == (
                    "TRANSPORT_ERROR",
                    {"sent": False},
                )
            outcomes[remote.ok] += 1
    record_property("outcomes", dict(outcomes))
    assert set(outcomes) == {True, False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with HttpRig(tmp_path_factory.mktemp("typed"), ("--app", "remote_typed:router")) as rig:
        yield rig


@pytest.fixture(scope="module", params=["process", "definitions"])
def knowing(request, server):
    """A router whose proxy has the agent's types."""
    if request.param == "process":
        proxies = [ProcessAgent("remote_typed:shop")]
    else:
        proxies = server.connect(definitions=[typed.shop.definition])
    with Router(proxies) as router:
        yield router


@pytest.fixture(scope="module")
def unknowing(server):
    with Router(server.agents("shop")) as router:
        yield router


def test_an_aliased_field_keeps_its_value_there_and_back(knowing, unknowing):
    query = typed.Query(pageSize=50)
    assert knowing.send("query", query).unwrap() == query
    assert unknowing.send("query", query).unwrap() == {"pageSize": 50}


def test_a_declared_output_with_sets_and_numeric_keys_comes_back(knowing, unknowing):
    assert knowing.send("tally").unwrap() == {1: {"one"}}
    assert unknowing.send("tally").unwrap() == {"1": ["one"]}


def test_a_child_reads_a_follow_ups_declared_output():
    relay = ProcessAgent("remote_typed:relay")
    with Router([relay, typed.shop]) as router:
        assert router.send("relay").unwrap() == {"1": ["one"]}


def test_a_masked_secret_is_never_built_into_a_value(knowing, unknowing):
    for router in (knowing, unknowing):
        refused = router.send("login", typed.Login(password="s3cret")).error
        assert (refused.details, "$.payload.password" in refused.message) == (
            {"sent": False},
            True,
        )
        lost = router.send("login", {"password": "s3cret"}).error
        assert (lost.code, lost.details, lost.may_have_run) == (
            "TRANSPORT_ERROR",
            {"sent": True},
            True,
        )


def test_an_untyped_child_gets_a_models_fields_unless_one_would_be_lost():
    class User(pydantic.BaseModel):
        name: str
        password: str = pydantic.Field("", exclude=True)

    with Router([ProcessAgent("remote_typed:echo")]) as router:
        assert router.send("echo", User(name="Ada")).unwrap() == {"name": "Ada"}
        assert (
            "$.payload.password" in router.send("echo", User(name="A", password="p")).error.message
        )
        assert router.send("echo", "*" * 10).unwrap() == "*" * 10
        assert "$.payload.password" in router.send("echo", typed.Login(password="p")).error.message


def test_unset_fields_stay_unset_and_the_agent_sees_no_header_of_ours(knowing):
    assert knowing.send("inspect", typed.Query()).unwrap() == {"set": [], "headers": []}
