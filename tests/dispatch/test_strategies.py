import collections
import dataclasses

import attrs
import pydantic
import pytest

from intentrouter import ErrorInfo, IntentEnvelope, RoutingOptions, agent

SOFT, FINAL = ErrorInfo("SOFT", "try another"), ErrorInfo("HARD", "stop", final=True)


def agents(**answers):
    return [
        agent("x", name=name, effects="none")(lambda env, each=each: each)
        for name, each in answers.items()
    ]


def tried(response):
    assert response.metadata.decision_path == tuple(a.metadata.agent for a in response.attempts)
    return "".join(response.metadata.decision_path)


@pytest.mark.parametrize(
    ("answers", "options", "path", "answerer"),
    [
        ({"a": SOFT, "b": 2}, {}, "a", "a"),
        ({"a": 1, "b": 2}, {"target_agent": "b"}, "b", "b"),
        ({"a": SOFT, "b": 2, "c": 3}, {"strategy": "fallback"}, "ab", "b"),
        ({"a": SOFT, "b": SOFT}, {"strategy": "fallback"}, "ab", "b"),
        ({"a": FINAL, "b": 2}, {"strategy": "fallback"}, "a", "a"),
        ({"a": SOFT, "b": 2, "c": SOFT}, {"strategy": "fallback", "target_agent": "c"}, "cab", "b"),
        ({"a": SOFT, "b": 2, "c": SOFT}, {"fallback_agents": ["c", "a", "c"]}, "ac", "c"),
        ({"a": 1, "b": SOFT, "c": 3}, {"target_agent": "b", "fallback_agents": ["c"]}, "bc", "c"),
        ({"a": 1, "b": 2}, {"strategy": "broadcast"}, "ab", "a"),
        ({"a": 1, "b": FINAL, "c": SOFT, "d": 4}, {"strategy": "broadcast"}, "abcd", "b"),
    ],
)
def test_who_runs_and_who_answers(make_router, answers, options, path, answerer):
    response = make_router(*agents(**answers)).send("x", **options)

    assert (tried(response), response.metadata.agent) == (path, answerer)
    assert (response.error or response.payload) == answers[answerer]
    assert len(response.failures) == sum(isinstance(answers[name], ErrorInfo) for name in path)


def test_a_target_that_does_not_serve_gets_the_nearest_one(make_router):
    response = make_router(*agents(primary=1)).send("x", target_agent="primery")

    assert (response.error.code, response.attempts) == ("ROUTING_ERROR", ())
    assert "Did you mean 'primary'?" in response.error.message


def test_in_a_chain_an_agent_that_does_not_serve_is_one_failed_attempt(make_router):
    response = make_router(*agents(a=SOFT, b=2)).send("x", fallback_agents=["q", "b"])

    assert (tried(response), response.payload) == ("aqb", 2)
    assert response.attempts[1].error.code == "ROUTING_ERROR"
    starts = [each.metadata.started_at for each in response.attempts]
    assert starts == sorted(starts)


@pytest.mark.parametrize("strategy", ["direct", "fallback", "broadcast", "gather", "parallel"])
def test_with_nobody_to_serve_every_strategy_says_so(make_router, strategy):
    assert make_router().send("x", strategy=strategy).error.code == "CAPABILITY_NOT_FOUND"


def test_an_agent_sees_who_had_the_envelope_before_it(make_router):
    last = agent("x", name="b")(lambda env: env.routing_metadata.decision_path)
    router = make_router(*agents(a=SOFT), last, routes={"x": RoutingOptions(strategy="fallback")})

    assert router.send("x").payload == ("a", "b")


@pytest.mark.parametrize("strategy", ["fallback", "broadcast", "gather"])
def test_a_failed_attempts_edits_reach_neither_the_next_agent_nor_the_caller(make_router, strategy):
    @agent("x", effects="none")
    def a_vandal(env):
        env.payload["items"][0]["qty"] = 0
        env.payload["pair"][1].clear()
        env.payload.pop("note")
        raise RuntimeError

    def fresh():
        return {"items": [{"qty": 1}], "pair": (1, [2]), "note": "n"}

    payload = fresh()
    router = make_router(a_vandal, agent("x", name="reader")(lambda env: env.payload))

    response = router.send("x", payload, strategy=strategy)

    assert isinstance(response.attempts[0].error.exception, RuntimeError)
    assert response.attempts[1].payload == payload == fresh()


def test_a_payload_is_copied_at_any_depth_and_its_other_objects_are_shared(make_router):
    deep, connection = [], object()
    for _ in range(5000):
        deep = [deep]
    payload = {"deep": deep, "connection": connection}
    payload["self"] = payload
    router = make_router(agent("x", name="reader")(lambda env: env.payload))

    seen = router.send("x", payload, strategy="broadcast").payload

    assert seen["self"] is seen
    assert seen["deep"][0] is not deep[0]
    assert seen["connection"] is connection
    assert router.send("x", connection, strategy="broadcast").payload is connection


@dataclasses.dataclass(frozen=True)
class Order:
    items: list


@attrs.frozen
class Cart:
    items: list


class Basket(pydantic.BaseModel):
    items: list


class Bag(dict):
    pass


@pytest.mark.parametrize(
    "kind",
    [Order, Cart, Basket, Bag, collections.OrderedDict, collections.namedtuple("Pair", "items")],
)
def test_lists_inside_records_and_dict_subclasses_are_copied_too(make_router, kind):
    def items(payload):
        return payload["items"] if isinstance(payload, dict) else payload.items

    vandal = agent("x", name="a")(lambda env: items(env.payload).append(9) or SOFT)
    router = make_router(vandal, agent("x", name="b")(lambda env: env.payload))
    payload = kind(items=[1])

    seen = router.send("x", payload, strategy="fallback").payload

    assert type(seen) is kind
    assert items(seen) == items(payload) == [1]


def test_what_cannot_be_copied_is_shared(make_router):
    class ReadOnly(dict):
        def __setitem__(self, key, value):
            raise TypeError

    @dataclasses.dataclass
    class Unique:
        items: list
        __copy__ = ReadOnly.__setitem__

    tuples = ()
    for _ in range(3000):
        tuples = (tuples,)
    payload = [ReadOnly(a=[]), Unique([]), IntentEnvelope.create("a"), tuples]
    router = make_router(agent("x", name="reader")(lambda env: env.payload))

    seen = router.send("x", payload, strategy="fallback").payload

    assert [own is given for own, given in zip(seen, payload, strict=True)] == [True] * 3 + [False]


def test_an_object_with_an_identity_or_watched_fields_is_shared_as_an_orm_row_must_be(make_router):
    @dataclasses.dataclass(eq=False)
    class Session:
        pending: list

    @dataclasses.dataclass
    class Row:
        status: str

    class Mapped(Row):
        status = property(lambda self: "new", lambda self, value: None)

    payload = [Session([]), Mapped("new")]
    router = make_router(agent("x", name="reader")(lambda env: env.payload))

    session, row = router.send("x", payload, strategy="fallback").payload

    assert session is payload[0]
    assert row is payload[1]


def test_a_tuple_that_appears_twice_is_copied_once(make_router):
    payload = ([],)
    for _ in range(40):
        payload = (payload, payload)
    router = make_router(agent("x", name="same")(lambda env: env.payload[0] is env.payload[1]))

    assert router.send("x", payload, strategy="fallback").payload is True
