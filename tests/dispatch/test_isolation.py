"""One attempt's edits to the payload reach neither the next attempt nor the caller."""

import collections
import dataclasses
from array import array
from types import MappingProxyType, SimpleNamespace

import pydantic
import pytest

from intentrouter import agent


class Event(pydantic.BaseModel, extra="allow"):
    _seen: list = pydantic.PrivateAttr(default_factory=lambda: [1])


@dataclasses.dataclass
class Indexed:
    name: str

    def __post_init__(self):
        self.index = [1]


# How to make a payload, and how to reach the part of it that an attempt empties.
CASES = {
    "set": (lambda: {1}, lambda it: it),
    "bytearray": (lambda: bytearray(b"a"), lambda it: it),
    "array": (lambda: array("i", [1]), lambda it: it),
    "deque": (lambda: collections.deque([1]), lambda it: it),
    "in a deque": (lambda: collections.deque([[1]], maxlen=2), lambda it: it[0]),
    "Counter": (lambda: collections.Counter("a"), lambda it: it),
    "in a defaultdict": (lambda: collections.defaultdict(list, a=[1]), lambda it: it["a"]),
    "in a UserDict": (lambda: collections.UserDict(a=[1]), lambda it: it["a"]),
    "in a UserList": (lambda: collections.UserList([{1}]), lambda it: it[0]),
    "in a ChainMap": (lambda: collections.ChainMap({}, {"a": [1]}), lambda it: it["a"]),
    "in a read-only view": (lambda: MappingProxyType({"a": [1]}), lambda it: it["a"]),
    "in a namespace": (lambda: SimpleNamespace(a=[1]), lambda it: it.a),
    "extra field": (lambda: Event(labels=[1]), lambda it: it.labels),
    "extra fields": (lambda: Event(labels=[1]), lambda it: it.model_extra),
    "private attribute": (Event, lambda it: it._seen),
    "derived attribute": (lambda: Indexed("a"), lambda it: it.index),
}


@pytest.mark.parametrize(("make", "part"), CASES.values(), ids=CASES)
def test_an_edit_in_any_standard_container_stays_with_its_attempt(make_router, make, part):
    @agent("x", effects="none")
    def a_vandal(env):
        edited = part(env.payload["it"])
        edited.popitem() if isinstance(edited, dict) else edited.pop()
        raise RuntimeError

    payload = {"it": make()}
    router = make_router(a_vandal, agent("x", name="reader")(lambda env: env.payload["it"]))

    response = router.send("x", payload, strategy="fallback")

    assert type(response.attempts[0].error.exception) is RuntimeError
    assert type(response.payload) is type(make())
    assert part(response.payload) == part(payload["it"]) == part(make())


def test_many_records_each_keep_their_own_contents(make_router):
    payload = [each for n in range(200) for each in (Event(n=[n]), collections.UserDict(n=[n]))]
    router = make_router(agent("x", name="reader")(lambda env: env.payload))

    assert router.send("x", payload, strategy="broadcast").payload == payload
