"""An unknown key one slip from an absent field is refused, and other unknown keys are ignored."""

from dataclasses import dataclass
from decimal import Decimal

import attrs
import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from intentrouter import Router, agent


@dataclass
class Plain:
    amount: int | None = None


@attrs.frozen
class Attrs:
    amount: int | None = None


class Typed(TypedDict, total=False):
    amount: int


class Model(BaseModel):
    amount: int | None = None


@pydantic.dataclasses.dataclass
class Checked:
    amount: int | None = None


RECORDS = [Plain, Attrs, Typed, Model, Checked]
PYDANTIC_BUILDS = [Plain, Typed, Model, Checked]
SHAPES = {
    "$": (lambda cls: cls, lambda data: data),
    "$[1]": (lambda cls: list[cls | None], lambda data: [None, data]),
    "$.a[0]": (lambda cls: dict[str, tuple[cls, int]], lambda data: {"a": [data, 1]}),
}


def faults(type_, payload):
    with Router([agent("a", name="a", input=type_)(lambda env: None)]) as router:
        error = router.send("a", payload).error
    return {each["path"]: each["message"] for each in error.details["errors"]} if error else {}


def slip(meant):
    return f"is not a known key. Did you mean {meant!r}?"


@pytest.mark.parametrize("key", ["ammount", "amont", "amuont", "amoumt", "Amount", "AMOUNT_"])
@pytest.mark.parametrize("cls", RECORDS)
def test_each_kind_of_slip_is_refused_with_the_key_that_was_meant(cls, key):
    assert faults(cls, {key: 5}) == {f"$.{key}": slip("amount")}


@pytest.mark.parametrize("path", SHAPES)
@pytest.mark.parametrize("cls", RECORDS)
def test_a_slip_is_found_at_any_depth(cls, path):
    shape, fill = SHAPES[path]
    assert faults(shape(cls), fill({"ammount": 5})) == {f"{path}.ammount": slip("amount")}


@pytest.mark.parametrize("path", SHAPES)
@pytest.mark.parametrize("cls", PYDANTIC_BUILDS)
def test_a_slip_is_found_at_any_depth_of_a_model(cls, path):
    shape, fill = SHAPES[path]
    outer = create_model("Outer", it=(shape(cls), Field(alias="It")))
    assert faults(pydantic.RootModel[list[outer]], [{"It": fill({"ammount": 5})}]) == {
        f"$[0].It{path[1:]}.ammount": slip("amount")
    }


@pytest.mark.parametrize(
    "payload", [{"amount": 5, "amounts": [5]}, {"count": 5}, {"amount2": 5}, {1: 5}, {}]
)
@pytest.mark.parametrize("cls", [Plain, Attrs, Typed, Model])
def test_other_unknown_keys_are_ignored(cls, payload):
    assert faults(cls, payload) == {}


@pytest.mark.parametrize(("field", "key"), [("id", "ip"), ("url", "uri"), ("line1", "line2")])
def test_a_short_or_numbered_name_is_not_taken_for_its_neighbour(field, key):
    assert faults(create_model("Model", **{field: (str, "")}), {key: "x"}) == {}


@pytest.mark.parametrize("cls", RECORDS)
def test_a_key_that_was_harmless_beside_its_field_is_a_slip_without_it(cls):
    with Router([agent("a", name="a", input=cls)(lambda env: None)]) as router:
        assert router.send("a", {"amount": 1, "amounts": 2, "other": 3}).ok
        assert not router.send("a", {"amounts": 2, "other": 3}).ok


def test_a_model_is_judged_by_the_keys_that_it_reads():
    class Query(BaseModel):
        limit: int = Field(10, validation_alias=AliasChoices("size", "rows"))

    assert faults(Query, {"rows": 5, "limit": 5, "sizes": 1}) == {}
    assert faults(Query, {"limit": 5}) == {"$.limit": slip("size")}
    assert faults(Query, {"rowz": 5}) == {"$.rowz": slip("size")}


def test_a_model_reads_the_defaults_that_it_wrote_under_another_key():
    query = create_model("Query", min_price=(Decimal, Field(Decimal(1), validation_alias="from")))
    assert faults(query, query().model_dump(mode="json")) == {}
    assert faults(query, {"min_price": "2"}) == {"$.min_price": slip("from")}


def test_a_spelling_that_a_model_takes_is_no_slip():
    @dataclass
    class Paging:
        page_size: int = 10

    class Query(BaseModel, alias_generator=to_camel, populate_by_name=True):
        sort_by: str = ""
        color: str = ""
        paging: Paging | None = None

        @pydantic.model_validator(mode="before")
        @classmethod
        def british(cls, data):
            return {"color": data["colour"], **data}

    assert faults(Query, {"sort_by": "a", "colour": "red", "paging": {"pageSize": 10}}) == {}
