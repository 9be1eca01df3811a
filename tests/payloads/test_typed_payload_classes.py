"""Classes as payloads, written with postponed annotations, and the host's own converter."""

from __future__ import annotations

import abc
import subprocess
import sys
from collections import Counter
from dataclasses import InitVar, dataclass, field
from datetime import date, timedelta
from typing import (
    TYPE_CHECKING,
    Annotated,
    ClassVar,
    Generic,
    NewType,
    NotRequired,
    Required,
    TypedDict,
    TypeVar,
)

import attrs
import pytest
from cattrs.gen import make_dict_structure_fn, override
from typing_extensions import TypeAliasType

from intentrouter import Capability, RegistrationError, Router, agent, make_converter

if TYPE_CHECKING:
    from fractions import Fraction

SECRET = "s3cret"
DAY = date(2024, 5, 1)
T = TypeVar("T")
Cents = NewType("Cents", int)


@attrs.frozen
class Item:
    sku: str
    qty: int = 1


@dataclass
class Order:
    customer: str
    items: list[Item] = field(default_factory=list)


@dataclass
class Node:
    left: Node | None = None
    right: Node | list[Node] | int = 0


@dataclass
class Page(Generic[T]):
    first: T
    rest: list[T]


@dataclass
class Diary(Page[date]):
    pass


class Boxed(TypedDict, Generic[T]):
    it: T


class Filter(Boxed[date], total=False):
    text: Annotated[Required[str], "what to find"]
    limit: int


class Search(TypedDict):
    text: str
    limit: NotRequired[int]


@dataclass
class Job:
    wait: timedelta
    price: Cents = Cents(0)


def send(kind, payload, *, forbid_extra=False, converter=None):
    capability = Capability("x", input=kind, forbid_extra=forbid_extra)
    echo = agent(capability, name="echo")(lambda env: env.payload)
    with Router([echo], converter=converter) as router:
        return router.send("x", payload)


def returning(kind, value, converter=None):
    constant = agent("x", name="constant", output=kind)(lambda env: value)
    with Router([constant], converter=converter) as router:
        return router.send("x")


def faults(response, code="VALIDATION_ERROR"):
    assert response.error.code == code
    assert SECRET not in repr(response.error)
    return {error["path"]: error["message"] for error in response.error.details["errors"]}


@pytest.fixture
def converter():
    converter = make_converter()
    converter.register_structure_hook(timedelta, lambda value, _: timedelta(seconds=int(value)))
    converter.register_unstructure_hook(timedelta, timedelta.total_seconds)
    converter.register_structure_hook(Cents, lambda value, _: int(value.replace(".", "")))
    converter.register_unstructure_hook(Cents, lambda cents: f"{cents / 100:.2f}")
    return converter


def test_three_faults_give_three_paths_and_no_values_and_the_agent_never_runs():
    calls = []
    payload = {"customer": [SECRET], "items": [{"sku": "a"}, {}, {"sku": "c", "qty": SECRET}]}
    with Router([agent("x", name="order", input=Order)(lambda env: calls.append(env))]) as router:
        response = router.send("x", payload)
    assert list(faults(response)) == ["$.customer", "$.items[1].sku", "$.items[2].qty"]
    assert calls == []


def test_unknown_keys_are_ignored_unless_forbidden():
    payload = {"customer": "a", "note": SECRET, "items": [{"sku": "a", "colour": SECRET}]}
    assert set(faults(send(Order, payload, forbid_extra=True))) == {"$.note", "$.items[0].colour"}
    assert send(Order, payload).unwrap() == Order("a", [Item("a")])


def test_typed_dicts_know_which_keys_are_required():
    assert send(Search, {"text": "a", "other": 1}).unwrap() == {"text": "a"}
    assert send(Filter, {"text": "a", "it": "2024-05-01"}).unwrap() == {"text": "a", "it": DAY}
    assert set(faults(send(Filter, {}))) == {"$.it", "$.text"}
    assert list(faults(send(Search, {"text": "a", "other": 1}, forbid_extra=True))) == ["$.other"]


def test_generic_classes_and_aliases_use_their_arguments():
    payload = {"first": "2024-05-01", "rest": ["2024-05-01"]}
    assert send(Page[date], payload).unwrap() == Page(DAY, [DAY])
    assert send(Diary, payload).unwrap() == Diary(DAY, [DAY])
    assert send(Page, payload).unwrap() == Page(**payload)
    assert list(faults(send(Page[int], payload))) == ["$.first", "$.rest[0]"]
    pages = TypeAliasType("pages", list[Page[T]], type_params=(T,))
    assert send(pages[date], [payload]).unwrap() == [Page(DAY, [DAY])]


def test_a_class_may_name_itself_and_its_inner_classes_even_in_a_function():
    @attrs.define
    class Folder:
        @attrs.define
        class Owner:
            name: str

        owner: Owner
        children: list[Folder] = attrs.Factory(list)

    child = {"owner": {"name": "b"}}
    built = send(Folder, {"owner": {"name": "a"}, "children": [child]}).unwrap()
    assert built == Folder(Folder.Owner("a"), [Folder(Folder.Owner("b"))])


def nested(depth):
    payload = {}
    for _ in range(depth):
        payload = {"left": payload}
    return payload


def test_a_payload_as_deep_as_the_wire_allows_is_built():
    assert send(Node, nested(200)).ok


def test_a_cyclic_or_too_deep_payload_is_refused():
    mapping, instance = {}, Node()
    mapping["right"] = [mapping, mapping]
    instance.left = instance.right = instance
    for payload in (mapping, instance, nested(5000)):
        assert faults(send(Node, payload)) == {"$": "is nested too deeply, or contains itself"}


def test_only_what_the_constructor_takes_is_read():
    @dataclass
    class Line:
        RATE: ClassVar[Fraction]
        net: int
        tax: InitVar[int]
        gross: Fraction = field(init=False)

        def __post_init__(self, tax):
            self.gross = self.net + tax

    @attrs.define
    class Account:
        _pin: int
        tries: int = attrs.field(init=False, default=0)

    line = send(Line, {"net": 10, "tax": 2, "gross": 0}, forbid_extra=True).unwrap()
    assert make_converter().unstructure(line) == {"net": 10, "gross": 12}
    assert send(Line, line).unwrap() is line
    assert send(Account, {"_pin": 1, "tries": 5}).unwrap() == Account(pin=1)


def test_a_class_that_its_fields_cannot_make_is_refused_at_registration():
    @dataclass
    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

    @dataclass(init=False)
    class Square:
        side: int

        def __init__(self, area): ...

    for kind in (Shape, Square):
        with pytest.raises(RegistrationError, match="cannot be built from its fields"):
            send(kind, {})


def test_every_attrs_validator_and_converter_is_reported_at_its_field():
    @attrs.define
    class Booking:
        seats: int
        room: str = attrs.field(validator=attrs.validators.in_(["a"]))
        floor: str = attrs.field(converter=int)
        guests: int = attrs.field(converter=attrs.Converter(abs))
        adults: int = attrs.field()

        @adults.validator
        def _fit(self, _, adults):
            assert adults <= self.seats

    payload = {"seats": 1, "room": SECRET, "floor": SECRET, "guests": 1, "adults": 2}
    assert set(faults(send(Booking, payload))) == {"$.room", "$.floor", "$.adults"}
    assert set(faults(send(Booking, payload | {"seats": "1"}))) == {"$.seats", "$.room", "$.floor"}


def test_a_post_init_that_raises_is_reported_at_its_object():
    @dataclass
    class Name:
        text: str

        def __post_init__(self):
            raise ValueError(self.text)

    assert faults(send(list[Name], [{"text": SECRET}])) == {"$[0]": "was refused with ValueError"}


def test_output_is_built_like_input():
    assert returning(Order, {"customer": "a"}).unwrap() == Order("a")
    assert list(faults(returning(Order, {"customer": 1}), "INVALID_RESPONSE")) == ["$.customer"]


def test_a_returned_instance_is_checked_and_kept():
    order = Order("a", [Item("a")])
    assert returning(Order, order).unwrap() is order
    wrong = returning(Order, Order("a", [Item("a", SECRET)]))
    assert faults(wrong, "INVALID_RESPONSE") == {"$.items[0].qty": "expected int, got str"}


def test_a_field_may_hold_its_default_whatever_the_annotation():
    @dataclass
    class Loose:
        count: int = None

    assert returning(Loose, Loose()).ok


@pytest.mark.parametrize("forbid_extra", [False, True])
def test_the_hosts_hooks_apply(converter, forbid_extra):
    def built(kind, payload):
        return send(kind, payload, converter=converter, forbid_extra=forbid_extra).unwrap()

    converter.register_structure_hook(Item | dict, lambda value, _: Item(value["id"]))
    job = Job(timedelta(seconds=5), 150)
    assert built(Job, {"wait": 5, "price": "1.50"}) == job
    assert built(list[Item | dict], [{"id": "a"}]) == [Item("a")]
    assert built(list[Annotated[timedelta, "wait"] | Item], [5]) == [job.wait]
    assert converter.unstructure(job) == {"wait": 5, "price": "1.50"}


def test_the_hosts_hooks_are_not_given_their_own_results(converter):
    job = Job(timedelta(seconds=5), 150)
    assert returning(Job, job, converter).unwrap() is job
    assert returning(Job, {"wait": job.wait}, converter).unwrap() == Job(job.wait)


def test_a_hosts_hook_serves_a_class_whose_annotations_do_not_resolve(converter):
    @dataclass
    class Share:
        part: Fraction

    converter.register_structure_hook(Share, lambda value, _: Share(value))
    assert send(list[Share], [1, Share(2)], converter=converter).unwrap() == [Share(1), Share(2)]


def test_a_hosts_hook_for_a_generic_class_serves_all_its_forms(converter):
    converter.register_structure_hook(Counter, lambda value, _: Counter(value))
    assert send(list[Counter[str]], [["a", "a"]], converter=converter).unwrap() == [{"a": 2}]
    converter.register_unstructure_hook(Page, lambda page: [page.first, *page.rest])
    assert converter.unstructure([Page(1, [2])], list[Page[int]]) == [[1, 2]]


def test_a_hosts_hook_that_raises_is_reported_without_its_text(converter):
    response = send(Job, {"wait": SECRET}, converter=converter)
    assert faults(response) == {"$.wait": "was refused with ValueError"}


def test_a_hook_generated_by_cattrs_keeps_its_paths(converter):
    hook = make_dict_structure_fn(
        Order, converter, _cattrs_forbid_extra_keys=True, customer=override(rename="who")
    )
    converter.register_structure_hook(Order, hook)
    assert send(Order, {"who": "a"}, converter=converter).unwrap() == Order("a")
    assert faults(send(Order, {"items": [{"sku": 1}], "x": SECRET}, converter=converter)) == {
        "$.customer": "is required",
        "$.items[0].sku": "expected a string, got int",
        "$.x": "is not a known key",
    }


def test_hooks_stay_on_the_converter_that_was_given_them(converter):
    for other in (None, make_converter()):
        with pytest.raises(RegistrationError, match="timedelta"):
            send(Job, {}, converter=other)


def test_a_converter_used_directly_raises_a_value_error_with_the_paths():
    with pytest.raises(ValueError, match=r"^\$\.sku: is required; \$\.qty: expected an integer"):
        make_converter().structure({"qty": "1"}, Item)


def test_pydantic_is_not_imported_until_one_of_its_types_is_met():
    script = (
        "import sys, intentrouter; "
        "intentrouter.make_converter(); assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
