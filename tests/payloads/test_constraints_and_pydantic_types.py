"""Constraints in `Annotated`, and pydantic's types outside a model."""

from collections import namedtuple
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple, NewType, TypedDict

import attrs
import msgspec
import pydantic
import pytest
from annotated_types import Ge, Interval, Len, Lt, MultipleOf, Predicate, Timezone
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import core_schema

from intentrouter import RegistrationError, Router, agent, make_converter

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@attrs.frozen
class Item:
    sku: str


class Sku(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(
            cls, core_schema.str_schema(min_length=2)
        )


class Stamp(pydantic.BaseModel, strict=True):
    at: datetime


@pydantic.dataclasses.dataclass
class Query:
    page_size: int = Field(10, validation_alias=pydantic.AliasChoices("pageSize", "limit"))


def holder(type_):
    return make_dataclass("Holder", [("it", type_)])


def send(type_, payload, converter=None, **options):
    echo = agent("x", name="echo", input=type_, **options)(lambda env: env.payload)
    with Router([echo], converter=converter) as router:
        return router.send("x", payload)


def faults(response):
    return {error["path"]: error["message"] for error in response.error.details["errors"]}


LIMITS = [
    (Annotated[int, Field(ge=1)], 1, 0, "at least 1"),
    (pydantic.PositiveInt, 1, 0, "more than 0"),
    (pydantic.conint(le=5), 5, 6, "at most 5"),
    (Annotated[float, Interval(gt=0, lt=1)], 0.5, 1.0, "less than 1"),
    (Annotated[int, msgspec.Meta(ge=1)], 1, 0, "at least 1"),
    (Annotated[float, MultipleOf(0.1)], 0.3, 0.35, "a multiple of 0.1"),
    (Annotated[Decimal, MultipleOf(5)], Decimal(10), Decimal("1e99999999"), "a multiple of 5"),
    (Annotated[date, Lt(date(2025, 1, 1))], NOON.date(), date.max, "less than 2025-01-01"),
    (Annotated[datetime, Ge(NOON)], NOON, datetime(2030, 1, 1), f"at least {NOON}"),
    (Annotated[str, Field(max_length=2)], "ab", "abc", "a length of at most 2"),
    (Annotated[list[Item], Len(1)], [Item("a")], [], "a length of at least 1"),
    (Annotated[int | None, Ge(1)], None, 0, "at least 1"),
    (Annotated[int, Ge(1)] | None, None, 0, "at least 1"),
    (Annotated[int, ["unhashable"], Ge(1)], 1, 0, "at least 1"),
    (NewType("Count", Annotated[int, Ge(1)]), 1, 0, "at least 1"),
]


@pytest.mark.parametrize(("type_", "good", "bad", "words"), LIMITS)
def test_a_bound_or_length_holds_for_data_and_for_an_instance(type_, good, bad, words):
    cls = holder(type_)
    assert send(cls, {"it": good}).unwrap() == send(cls, cls(good)).unwrap() == cls(good)
    assert faults(send(cls, {"it": bad})) == {"$.it": f"expected {words}"}
    assert list(faults(send(cls, cls(bad)))) == ["$.it"]


def test_a_bound_holds_in_every_sort_of_class_and_container():
    count = Annotated[int, Ge(1)]
    classes = (
        TypedDict("Row", {"n": count}),
        attrs.make_class("Row", {"n": attrs.field(type=count)}),
    )
    for type_ in (*classes, dict[str, count]):
        assert list(faults(send(type_, {"n": 0}))) == ["$.n"]
    for type_ in (
        NamedTuple("Row", [("n", count)]),
        list[count],
        list[Annotated[int | float, Ge(1)] | str],
    ):
        assert list(faults(send(type_, [0]))) == ["$[0]"]


def test_a_bound_holds_for_a_key_and_at_the_top():
    counts = dict[Annotated[int, ["unhashable"], Ge(1)], int]
    assert faults(send(counts, {"0": 1})) == {"$['0']": "as a key, expected at least 1"}


def test_a_bound_does_not_make_its_type_lax():
    assert not send(Annotated[int, Field(ge=1)], "3").ok


def test_a_bound_holds_for_what_a_hosts_hook_builds():
    converter = make_converter()
    converter.register_structure_hook(timedelta, lambda value, _: timedelta(seconds=value))
    wait = Annotated[timedelta, Ge(timedelta(seconds=5))]
    verdicts = [send(wait, value, converter).ok for value in (5, 4, timedelta(seconds=4))]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(
    ("type_", "good", "built", "bad"),
    [
        (Query, {"limit": "5"}, Query(pageSize=5), {"pageSize": "many"}),
        (pydantic.JsonValue, {"a": [1]}, {"a": [1]}, NOON),
        (pydantic.JsonValue | None, [1], [1], {1}),
        (pydantic.AwareDatetime, "2024-05-01T12:00:00Z", NOON, "2024-05-01T12:00:00"),
        (pydantic.HttpUrl, "https://example.com", pydantic.HttpUrl("https://example.com"), "x"),
        (pydantic.SecretStr, "a", pydantic.SecretStr("a"), 1),
        (pydantic.Base64Str, "YQ==", "a", "Y"),
        (pydantic.Json[list[int]], "[1]", [1], "[a]"),
        (Sku, "ab", Sku("ab"), "a"),
        (Annotated[str, Field(pattern="^a")], "ab", "ab", "b"),
        (Annotated[str, pydantic.StringConstraints(to_upper=True, min_length=1)], "a", "A", ""),
        (Annotated[int, AfterValidator(lambda n: n * 2), Lt(5)], 2, 4, 3),
        (Annotated[list[str], BeforeValidator(str.split)], "a b", ["a", "b"], 1),
        (Annotated[datetime, pydantic.Strict()], "2024-05-01T12:00:00Z", NOON, 0),
    ],
)
def test_pydantics_rules_hold_for_its_types_in_a_plain_class(type_, good, built, bad):
    cls = holder(type_)
    made = send(cls, {"it": good}).unwrap().it
    assert (made, type(made)) == (built, type(built))
    assert send(cls, cls(built)).unwrap() == cls(built)
    assert all(path.startswith("$.it") for path in faults(send(cls, {"it": bad})))


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        (Annotated[str, Field(pattern="^a")], "b"),
        (pydantic.AwareDatetime, datetime(2024, 5, 1)),
        (pydantic.SecretStr, "not wrapped"),
    ],
)
def test_an_instance_is_held_to_pydantics_rules_too(type_, value):
    cls = holder(type_)
    assert list(faults(send(cls, cls(value)))) == ["$.it"]


@pytest.mark.parametrize(
    "type_",
    [
        pydantic.create_model("Event", it=list[Stamp]),
        pydantic.create_model("Event", it=list[Stamp] | list[dict]),
        pydantic.dataclasses.dataclass(make_dataclass("Event", [("it", list[Stamp])])),
    ],
)
def test_what_is_strict_takes_its_json_form_inside_what_is_lax(type_):
    for at in ("2024-05-01T12:00:00Z", NOON):
        assert send(type_, {"it": [{"at": at}]}).unwrap().it == [Stamp(at=NOON)]


def test_a_strict_part_leaves_the_rest_of_a_lax_model_as_it_was_sent():
    event = pydantic.create_model("Event", stamp=(Stamp | None, None), data=dict)
    assert send(event, {"data": {1: (2,)}}).unwrap().data == {1: (2,)}


def test_forbid_extra_reaches_a_pydantic_dataclass():
    assert faults(send(Query, {"more": 1}, forbid_extra=True)) == {"$.more": "is not a known key"}


def test_another_classs_fields_reach_a_model_through_any_alias():
    @dataclass
    class Plain:
        page_size: int

    nested = pydantic.create_model(
        "Nested", page_size=(int, Field(10, validation_alias=pydantic.AliasPath("page", 1)))
    )
    assert [send(type_, Plain(50)).unwrap().page_size for type_ in (Query, nested)] == [50, 50]


@dataclass
class Unhashable:
    def __get_pydantic_core_schema__(self, source, handler):
        return core_schema.str_schema(min_length=2)


def problems(**types):
    return Router([agent("x", name="echo", **types)(lambda env: None)]).check()


@pytest.mark.parametrize(
    ("type_", "words"),
    [
        (list[Annotated[str, Predicate(str.islower)]] | None, "Holder.it: Predicate"),
        (Annotated[datetime, Timezone(None)], "A time zone"),
        (Annotated[str, msgspec.Meta(pattern="^a")], "A pattern"),
        (Annotated[Item, AfterValidator(print)], "AfterValidator"),
        (Annotated[int, Field(alias="It", ge=1)], "an alias"),
        (make_dataclass("Line", [("qty", int, Field(ge=1))]), r"Line.qty: .* as a default"),
        (namedtuple("Line", ["qty"], defaults=[Field(ge=1)]), "as a default"),
        (Annotated[str, Unhashable()], "not hashable"),
    ],
)
@pytest.mark.parametrize("role", ["input", "output"])
def test_a_constraint_that_nobody_would_enforce_is_refused_at_registration(type_, words, role):
    with pytest.raises(RegistrationError, match=f"{words}.*pydantic model"):
        problems(**{role: holder(type_)})


@dataclass
class Tree:
    children: list["Tree"]
    note: Annotated[str, "for people", Field(description="A note", pattern="^a")]
    pair: tuple[Query, ...]


def test_what_is_enforced_or_no_constraint_is_accepted():
    for type_ in (Tree, pydantic.JsonValue, *(holder(case[0]) for case in LIMITS)):
        assert problems(input=type_) == []
