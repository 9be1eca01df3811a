"""What each annotation takes and refuses, and how a refusal is reported."""

import collections
import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, Any, Final, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentrouter import RegistrationError, Router, agent, make_converter

SECRET = "s3cret"
ID = UUID("12345678-1234-5678-1234-567812345678")
UserId = NewType("UserId", int)
Colour = StrEnum("Colour", ["RED", "BLUE"])
Level = IntEnum("Level", ["LOW", "HIGH"])
Access = Flag("Access", ["READ", "WRITE"])
Size = Enum("Size", {"SMALL": 1, "PAPER": (210, 297)})


class Sku(str):
    pass


class Point(NamedTuple):
    x: int
    y: int = 0


@attrs.frozen
class Item:
    sku: str
    qty: int = 1


@dataclass
class Options:
    fast: bool = False


@dataclass
class Cat:
    kind: Literal["cat"]
    lives: int = 9


@dataclass
class Dog:
    kind: Literal["dog"]
    lives: int = 1


class Email(TypedDict):
    address: str


@dataclass
class Phone:
    number: str


def holder(kind):
    return make_dataclass("Holder", [("it", kind)])


def send(kind, payload):
    echo = agent("x", name="echo", input=kind)(lambda env: env.payload)
    with Router([echo]) as router:
        return router.send("x", payload)


def faults(response):
    assert response.error.code == "VALIDATION_ERROR"
    return {error["path"]: error["message"] for error in response.error.details["errors"]}


FITS = [
    (str, "a", "a"),
    (Sku, "a", Sku("a")),
    (int, 3, 3),
    (int, 3.0, 3),
    (float, 3, 3.0),
    (bool, False, False),
    (None, None, None),
    (Decimal, "1.10", Decimal("1.10")),
    (Decimal, 0.1, Decimal("0.1")),
    (datetime, "2024-05-01T10:00:00Z", datetime(2024, 5, 1, 10, tzinfo=UTC)),
    (date, "2024-05-01", date(2024, 5, 1)),
    (time, "10:30", time(10, 30)),
    (UUID, str(ID), ID),
    (UUID, ID.hex, ID),
    (Path, "a/b", Path("a/b")),
    (Colour, "red", Colour.RED),
    (Level, 2, Level.HIGH),
    (Access, 3, Access.READ | Access.WRITE),
    (Size, [210, 297], Size.PAPER),
    (Literal[1, True], True, True),
    (Literal[Colour.RED], "red", Colour.RED),
    (UserId, 3.0, 3),
    (Final[int], 3, 3),
    (Annotated[float, "metres"], 3, 3.0),
    (list[Annotated[float, ["unhashable"]]], [3], [3.0]),
    (Any, {"a": [None]}, {"a": [None]}),
    (list, [1, "a"], [1, "a"]),
    (list[Item], [{"sku": "a"}], [Item("a")]),
    (Sequence[float], (1, 2), [1.0, 2.0]),
    (tuple[int, ...], [1, 2], (1, 2)),
    (tuple[int, date], [1, "2024-05-01"], (1, date(2024, 5, 1))),
    (tuple[()], [], ()),
    (Point, [1], Point(1, 0)),
    (set[Item], [{"sku": "a"}], {Item("a")}),
    (Set[int], [1], frozenset({1})),
    (collections.deque[int], [1], collections.deque([1])),
    (dict, {"a": 1}, {"a": 1}),
    (Mapping[UUID, Item], {str(ID): {"sku": "a"}}, {ID: Item("a")}),
    (dict[int, str], {"7": "a", 8: "b"}, {7: "a", 8: "b"}),
    (dict[Level, bool], {"1": True}, {Level.LOW: True}),
    (int | None, None, None),
    (UserId | None, 3, 3),
    (Item | None, {"sku": "a"}, Item("a")),
    (float | int, 3, 3),
    (int | float, 3.0, 3.0),
    (int | bool, True, True),
    (int | str | None, "3", "3"),
    (date | str, "2024-05-01", "2024-05-01"),
    (datetime | date, "2024-05-01", date(2024, 5, 1)),
    (str | list[str], ["a"], ["a"]),
    (list[int] | list[str], ["a"], ["a"]),
    (Cat | Dog, {"kind": "dog"}, Dog("dog")),
    (Cat | Dog | Options, {"kind": "cat", "fast": True}, Cat("cat")),
    (Email | Phone | str, {"number": "1"}, Phone("1")),
    (Email | Phone | str, {"address": "a"}, {"address": "a"}),
    (Item | Options, {}, Options()),
]

MISFITS = [
    *[(str, value) for value in (None, 3, True, b"a", ["a"])],
    *[(int, value) for value in ("3", 3.7, True, None, float("nan"), float("inf"), 1e300)],
    *[(float, value) for value in ("3", True, float("nan"), float("-inf"), 10**400)],
    *[(bool, value) for value in ("false", 0, 1, None)],
    *[(Decimal, value) for value in ("NaN", " 1", "1_0", True, float("inf"), [0, [1], 0])],
    *[(datetime, value) for value in ("2024-05-01", "2024-13-01T10:00", 0, date(2024, 5, 1))],
    *[(date, value) for value in ("2024-05-01T10:00", datetime(2024, 5, 1))],
    *[(list[str], value) for value in ("abc", {"a": 1}, {"a"}, None)],
    *[(tuple[str, str], value) for value in ("ab", ["a"], ["a", "b", "c"])],
    *[(Options, value) for value in ([], "", None, 0)],
    (bytes, 3),
    (None, 0),
    (time, "12"),
    (UUID, 3),
    (Colour, "RED"),
    (Level, True),
    (Level, "1"),
    (Size, True),
    (Literal[1], True),
    (Literal[False], 0),
    (UserId, "3"),
    (Annotated[int, "count"], "3"),
    (Point, []),
    (set[str], "abc"),
    (set[Any], [[]]),
    (dict[str, int], [["a", 1]]),
    (Email, []),
    (int | None, "3"),
    (int | str, True),
    (str | list[str], {}),
    (Cat | Dog, "cat"),
]


@pytest.mark.parametrize(("kind", "value", "built"), FITS)
def test_a_value_is_built_from_its_json_form(kind, value, built):
    assert repr(send(holder(kind), {"it": value}).unwrap().it) == repr(built)


@pytest.mark.parametrize(("kind", "value", "built"), FITS)
def test_a_value_that_is_already_built_is_kept(kind, value, built):
    cls = holder(kind)
    assert send(cls, {"it": built}).unwrap() == cls(built)
    assert send(cls, cls(built)).unwrap() == cls(built)


@pytest.mark.parametrize(("kind", "value", "built"), FITS)
def test_what_is_unstructured_is_json_and_structures_again(kind, value, built):
    converter, cls = make_converter(), holder(kind)
    form = converter.unstructure(cls(built))
    assert repr(json.loads(json.dumps(form))) == repr(form)
    assert converter.structure(form, cls) == cls(built)


@pytest.mark.parametrize(("kind", "value"), MISFITS)
def test_nothing_is_coerced(kind, value):
    assert list(faults(send(holder(kind), {"it": value}))) == ["$.it"]


@pytest.mark.parametrize(
    ("kind", "value", "path", "message"),
    [
        (Item, {}, ".sku", "is required"),
        (list[Item], [{"sku": "a"}, {"sku": 1}], "[1].sku", "expected a string, got int"),
        (dict[str, int], {"a b": SECRET}, "['a b']", "expected an integer, got str"),
        (dict[str, int], {1: 1}, "[1]", "as a key, expected a string, got int"),
        (dict[int, int], {" 1": 1}, "[' 1']", "as a key, expected an integer, got str"),
        (dict[int, int], {1: 1, "1": 2}, "['1']", "is another spelling of an earlier key"),
        (dict[int, int], {10**5000: "a"}, "[int]", "expected an integer, got str"),
        (Colour, SECRET, "", "expected one of 'red', 'blue'"),
        (UUID, SECRET, "", "expected a UUID"),
        (Item | None, {"sku": 1}, ".sku", "expected a string, got int"),
        (int | float | None, SECRET, "", "does not fit int or float or None"),
        (str | list[str], ["a", 1], "[1]", "expected a string, got int"),
        (str | dict[str, str], {"a": 1}, ".a", "expected a string, got int"),
        (Cat | Dog, {"kind": SECRET}, ".kind", "expected one of 'cat', 'dog'"),
        (Cat | Dog, {}, ".kind", "expected one of 'cat', 'dog'"),
        (Cat | Dog, {"kind": "dog", "lives": SECRET}, ".lives", "expected an integer, got str"),
        (Email | Phone, {}, "", "does not have the keys of Email or Phone"),
        (Email | Phone, {"address": "a", "number": "1"}, "", "could be Email or Phone"),
    ],
)
def test_a_fault_says_where_and_what_was_expected(kind, value, path, message):
    assert faults(send(holder(kind), {"it": value})) == {f"$.it{path}": message}


@pytest.mark.parametrize(
    ("kind", "value", "path"),
    [
        (int, "3", ""),
        (int, True, ""),
        (float, float("nan"), ""),
        (Decimal, Decimal("NaN"), ""),
        (date, "2024-05-01", ""),
        (Literal[1], True, ""),
        (Sequence[str], "abc", ""),
        (tuple[int, int], (1,), ""),
        (tuple[int, int], (1, "a"), "[1]"),
        (Item, {"sku": "a"}, ""),
        (Item | None, 3, ""),
        (list[Item] | None, [Item("a"), Item(None)], "[1].sku"),
        (dict[str, int], {"a": "b"}, ".a"),
        (Email, {}, ".address"),
        (Point, Point("a"), ".x"),
    ],
)
def test_an_instance_that_belies_its_annotations_is_reported(kind, value, path):
    cls = holder(kind)
    assert list(faults(send(cls, cls(value)))) == [f"$.it{path}"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (complex, r"Holder\.it: complex .* register_structure_hook\(complex"),
        (dict[str, list[complex | None]], "complex is not a type that can be built"),
        (int | str | complex, "complex is not a type that can be built"),
        ("Nowhere", r"Holder\.it cannot be resolved .*Nowhere.*TYPE_CHECKING"),
        (set[Options], "Options is not hashable"),
        (dict[list[int], int], "not hashable"),
        (Options | make_dataclass("Empty", []), "Options cannot be told from Empty.*Literal"),
        (Item | dict[str, int], "Item cannot be told from dict"),
        (list[Cat] | list[Dog], "Move the union inside"),
        (collections.Counter[str], r"register_structure_hook\(Counter, "),
        (dict[int], "cannot be built"),
    ],
)
def test_a_type_that_cannot_be_built_is_refused_at_registration(kind, words):
    for _ in range(2):  # nothing half made is left for the second try
        with pytest.raises(RegistrationError, match=words):
            Router([agent("x", name="echo", input=holder(kind))(lambda env: None)])


def test_the_name_of_a_class_is_not_taken_for_the_class():
    with pytest.raises(RegistrationError, match="Give the class itself"):
        Router([agent("x", name="echo", input="Item")(lambda env: None)])


def test_the_list_of_errors_is_bounded():
    response = send(holder(list[list[int]]), {"it": [["a"] * 1000] * 1000})
    *listed, last = response.error.details["errors"]
    assert len(listed) == 100
    assert last == {"path": "$", "message": "has more than these 100 faults"}


def test_unstructuring_leaves_what_has_no_json_form_and_sorts_sets():
    unstructure = make_converter().unstructure
    assert unstructure({(1, 2): 1j, "set": {"b", "c", "a"}}) == {(1, 2): 1j, "set": ["a", "b", "c"]}
    assert unstructure(holder(list[str])("abc")) == {"it": "abc"}
    assert unstructure(holder("Nowhere")(ID)) == {"it": str(ID)}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["kind", "sku", "1"]), inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from([kind for kind, _, _ in FITS]), JSON)
def test_any_json_is_built_or_refused_in_our_own_words(kind, value):
    response = send(holder(kind), {"it": value})
    assert response.ok or not any("refused with" in text for text in faults(response).values())
