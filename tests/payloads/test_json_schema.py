"""`json_schema` says what the converter takes and writes, in terms that other validators share."""

import json
import re
from collections import OrderedDict
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import cattrs
import pydantic
import pytest
from annotated_types import Ge, Len, MultipleOf
from jsonschema import Draft7Validator, Draft202012Validator
from typing_extensions import TypeAliasType

from intentrouter import RegistrationError, Router, agent, json_schema, make_converter

T = TypeVar("T")
Colour = Enum("Colour", {"RED": "red"})
Access = Flag("Access", ["READ", "WRITE"])
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


@attrs.frozen
class Dog:
    _name: str
    size: Literal["big", "small"] = "big"


@dataclass
class Tree:
    children: list["Tree"]


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class IntBox(Box[int]):
    pass


@dataclass
class Computed:
    seed: InitVar[int]
    limit: int = None
    least: Annotated[int, Ge(1)] = 0
    double: int = field(init=False)

    def __post_init__(self, seed):
        self.double = seed + seed


class Options(TypedDict):
    colour: Colour
    tags: NotRequired[frozenset[str]]


class Point(NamedTuple):
    x: float
    label: str = ""


class User(pydantic.BaseModel):
    user_id: int = pydantic.Field(validation_alias="userId", serialization_alias="id", gt=0)
    friend: "User | None" = None


class Stamped(pydantic.BaseModel):
    at: datetime
    after: timedelta = timedelta(seconds=1.5)
    place: tuple[float, str] = (0, "")
    code: str = pydantic.Field("é", pattern=r"^\w$")
    counts: dict[Annotated[str, pydantic.Field(pattern="(?i)^a")], int] = {}


@pydantic.dataclasses.dataclass
class Query:
    page_size: int = pydantic.Field(alias="pageSize")


CASES = [
    (int | None, None, True),
    (float, 3, "3"),
    (Decimal, "1.10", None),
    (datetime, "2024-05-01T10:00:00", 0),
    (time, "10:30", 0),
    (date, "2024-05-01", "May"),
    (Path, "a/b", 1),
    (Access, 3, "READ"),
    (Dog, {"_name": "Rex"}, {"_name": "Rex", "size": "huge"}),
    (Tree, {"children": [{"children": []}], "more": 1}, {"children": [{}]}),
    (IntBox, {"item": 3}, {"item": "3"}),
    (tuple[Box[int], Box[str]], [{"item": 1}, {"item": "a"}], [{"item": 1}, {"item": 1}]),
    (Computed, {"seed": 2}, {"double": 4}),
    (Options, {"colour": "red", "tags": ["a", "a"]}, {"colour": "RED"}),
    (Point, [1], [1, "a", 3]),
    (Pair[int], [1, 2], [1, "2"]),
    (tuple[()], [], [1]),
    (OrderedDict[int, bool], {"7": True}, {"7": 1}),
    (list[Any], [1, "a"], {}),
    (User, {"userId": 1, "friend": {"userId": 2}}, {"userId": 1, "friend": {"userId": 0}}),
    (Box[Stamped], {"item": {"at": "2024-05-01T10:00:00"}}, {"item": {}}),
    (Box[Query], {"item": {"pageSize": 1}}, {"item": {"page_size": 1}}),
    (list[pydantic.JsonValue], [{"a": [1]}], 1),
    (Box[pydantic.HttpUrl], {"item": "https://example.com/"}, {"item": 1}),
    (Annotated[int, pydantic.Field(gt=0, le=5)], 5, 0),
    (Annotated[int | None, MultipleOf(5)], None, 7),
    (Annotated[float, MultipleOf(0.1)], 0.3, "a"),
    (Annotated[str, Len(1, 2)], "ab", "abc"),
    (Annotated[list[Dog] | None, Len(1)], [{"_name": "Rex"}], []),
    (Annotated[dict[str, int], Len(0, 1)], {"a": 1}, {"a": 1, "b": 2}),
    (Annotated[str, pydantic.Field(pattern="^[a-z]+(-[0-9]{2,})?$")], "a-12", "a-1"),
]


def send(type_, payload, **options):
    with Router(
        [agent("x", name="echo", input=type_, **options)(lambda env: env.payload)]
    ) as router:
        return router.send("x", payload)


def fits(schema, value, draft=Draft202012Validator):
    draft.check_schema(schema)
    return draft(schema, format_checker=draft.FORMAT_CHECKER).is_valid(value)


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from subschemas(part)


@pytest.mark.parametrize(("type_", "good", "bad"), CASES)
def test_a_schema_agrees_with_the_router(type_, good, bad):
    holder = make_dataclass("Holder", [("it", type_)])
    for value, verdict in ((good, True), (bad, False)):
        assert send(holder, {"it": value}).ok is verdict
        assert fits(json_schema(holder), {"it": value}) is verdict
        assert fits(json_schema(type_), value) is verdict


@pytest.mark.parametrize("draft", [Draft7Validator, Draft202012Validator])
@pytest.mark.parametrize(("type_", "good", "bad"), CASES)
def test_what_is_written_fits_the_output_schema(type_, good, bad, draft):
    converter = make_converter()
    written = converter.unstructure(converter.structure(good, type_), type_)
    assert fits(json_schema(type_, output=True, forbid_extra=True), written, draft)


@pytest.mark.parametrize("output", [False, True])
@pytest.mark.parametrize("type_", [case[0] for case in CASES])
def test_a_schema_has_what_strict_clients_need_and_nothing_that_they_misread(type_, output):
    for schema in subschemas(json.loads(json.dumps(json_schema(type_, output=output)))):
        assert schema.get("type") != "array" or "items" in schema
        assert schema.get("type") != "object" or "properties" in schema
        assert schema.get("format") in (None, "date", "uuid")
        assert "patternProperties" not in schema
        assert not (output and "pattern" in schema)


@pytest.mark.parametrize(
    "pattern", [r"(?P<a>x)", "(?i)a", r"\Aa\Z", r"^\w+$", r"\d", r"a\-b", "a++", "a{,2}", "[]a]"]
)
def test_a_pattern_that_javascript_reads_otherwise_becomes_a_description(pattern):
    type_ = Annotated[str, pydantic.Field(pattern=re.compile(pattern), description="A code.")]
    words = f"A code. Matches the regular expression {pattern}"
    assert json_schema(type_) == {"type": "string", "description": words}


def test_a_field_named_like_a_keyword_is_left_alone():
    model = pydantic.create_model("Search", pattern=str, format=(dict, {"format": "x"}))
    properties = json_schema(model, output=True)["properties"]
    assert (list(properties), properties["format"]["default"]) == (
        ["pattern", "format"],
        {"format": "x"},
    )


@pytest.mark.parametrize("type_", [Dog, Tree, User, Query, Annotated[Dog, "a dog"]])
def test_a_class_is_an_object_at_the_root(type_):
    assert json_schema(type_)["type"] == "object"


def test_classes_of_one_name_keep_their_own_definitions():
    twins = [make_dataclass("Twin", [("it", type_)]) for type_ in (int, str, bool)]
    assert fits(json_schema(tuple[*twins]), [{"it": 1}, {"it": "a"}, {"it": True}])


def test_forbid_extra_closes_every_level():
    schema = json_schema(Box[User], forbid_extra=True)
    assert fits(schema, {"item": {"userId": 1}})
    assert not fits(schema, {"item": {"userId": 1}, "more": 1})
    assert not fits(schema, {"item": {"userId": 1, "more": 1}})


@pytest.mark.parametrize("output", [False, True])
def test_the_fallback_describes_what_only_the_host_knows(output):
    converter = make_converter()
    converter.register_structure_hook(timedelta, lambda value, _: timedelta(seconds=value))
    converter.register_unstructure_hook(timedelta, timedelta.total_seconds)
    type_ = tuple[Annotated[timedelta, "wait"], bytes, Path]
    options = {"converter": converter, "output": output}

    assert json_schema(type_, **options)["prefixItems"] == [{}, {}, {"type": "string"}]
    named = json_schema(type_, **options, fallback=lambda type_: {"title": type_.__name__})
    assert named["prefixItems"][:2] == [{"title": "timedelta"}, {"title": "bytes"}]


@pytest.mark.parametrize("output", [False, True])
@pytest.mark.parametrize("type_", [complex, Box[complex], "Dog"])
def test_a_type_that_cannot_be_built_is_refused(type_, output):
    with pytest.raises(RegistrationError, match=r"register_structure_hook|Give the class"):
        json_schema(type_, output=output)


def test_a_plain_converter_is_refused():
    with pytest.raises(TypeError, match="make_converter"):
        json_schema(int, converter=cattrs.Converter())


def test_editing_a_schema_changes_no_other():
    json_schema(Decimal)["type"].clear()
    json_schema(Dog)["properties"]["_name"].clear()
    assert json_schema(Decimal) == {"type": ["string", "number"]}
    assert json_schema(str) == {"type": "string"}
