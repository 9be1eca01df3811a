"""A typed value in an envelope arrives as it was sent, or is not written."""

import json
import pickle
from collections import deque
from collections.abc import Sequence
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NewType
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, create_model
from pydantic.alias_generators import to_camel

from intentrouter import (
    IntentContext,
    IntentEnvelope,
    Router,
    WireError,
    agent,
    make_converter,
    wire,
)

Size = Enum("Size", ["S", "L"])
DAY = date(2024, 5, 1)
NOON = datetime(2024, 5, 1, 12)


def model(type_, default, **options):
    return create_model("Model", it=(type_, Field(default, **options)))


def holder(type_):
    return make_dataclass("Holder", [("it", type_)])


def written(payload, exact=True, **options):
    text = wire.dump_envelope(IntentEnvelope.create("a", payload), exact=exact, **options)
    return json.loads(text)["payload"]


def answered(value, type_, converter=None):
    failing = agent("a", name="failing", effects="none", node_priority=1)(lambda env: 1 / 0)
    answering = agent("a", name="answering", output=type_)(lambda env: value)
    with Router([failing, answering], converter=converter) as router:
        return router.send("a", strategy="fallback")


def arrived(payload, type_, **options):
    return make_converter().structure(written(payload, **options), type_)


class Closed(BaseModel, extra="forbid"):
    page_size: int = Field(10, validation_alias="pageSize")

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.page_size


class Camel(BaseModel, alias_generator=pydantic.AliasGenerator(validation_alias=to_camel)):
    page_size: int = 10


class Swapped(BaseModel):
    a: int = Field(0, validation_alias="b")
    b: int = Field(0, validation_alias="a")


@pydantic.dataclasses.dataclass
class Query:
    page_size: int = Field(10, validation_alias="pageSize")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Base(BaseModel):
    name: str = ""


class Derived(Base):
    age: int = 0


class Noted(BaseModel):
    _note: str = ""

    def noted(self):
        self._note = "s3cret"
        return self


@attrs.frozen
class Price:
    cents: int = attrs.field(converter=lambda euros: euros * 100)


@dataclass
class Numbered:
    id: UUID = field(init=False, default_factory=uuid4)


ARRIVING = [
    model(int, 0, validation_alias="x")(x=5),
    model(int, ..., validation_alias="x")(x=5),
    model(int, 0, serialization_alias="x")(it=5),
    model(int, 0, validation_alias=AliasChoices(AliasPath("x", 1, "y"), "z"))(z=5),
    model(list[Camel], [])(it=[Camel(pageSize=5)]),
    pydantic.RootModel[dict[int, Closed]]({1: Closed(pageSize=5)}),
    holder(tuple[Query, Closed | None])((Query(pageSize=5), Closed(pageSize=5))),
    Swapped(a=1, b=2),
    holder(tuple[Cat | Dog, Camel])((Dog(), Camel(pageSize=5))),
    model(str, "", exclude=True)(),
    holder(Annotated[bytes, pydantic.EncodedBytes(encoder=pydantic.Base64Encoder)])(b"\xff"),
]
CHANGING = [
    (model(pydantic.SecretStr, ...)(it="s3cret"), "$.payload.it"),
    (model(str, "", exclude=True)(it="s3cret"), "$.payload.it"),
    (model(Annotated[str, pydantic.PlainSerializer(str.upper)], "")(it="s3cret"), "$.payload.it"),
    (model(list[Base], [])(it=[Base(), Derived(age=5)]), "$.payload.it[1]"),
    (Noted().noted(), "$.payload._note"),
    (holder(date | str)(DAY), "$.payload.it"),
    (holder(list[int] | set[int])({1}), "$.payload.it"),
    (Price(5), "$.payload.cents"),
    (model(Size, Size.S, exclude=True)(it=Size.L), "$.payload.it"),
    (model(datetime, NOON, exclude=True)(it=NOON.replace(tzinfo=UTC)), "$.payload.it"),
    (Numbered(), "$.payload.id"),
]


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("value", ARRIVING, ids=repr)
def test_a_value_is_written_as_its_class_reads_it(value, is_declared):
    assert arrived(value, type(value), input=type(value) if is_declared else None) == value


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("value", "path"), CHANGING)
def test_a_value_that_would_change_is_refused_with_its_path(value, path, is_declared):
    with pytest.raises(WireError, match="would arrive") as caught:
        written(value, input=type(value) if is_declared else None)
    assert (caught.value.path, "s3cret" in str(caught.value).lower()) == (path, False)


@pytest.mark.parametrize(("value", "path"), CHANGING)
def test_an_answer_that_would_change_is_refused_only_if_it_is_to_be_built(value, path):
    response = answered(value, type(value))
    assert json.loads(wire.dump_response(response))["status"] == "success"
    with pytest.raises(WireError) as caught:
        wire.dump_response(response, exact=True)
    assert caught.value.path == path


@pytest.mark.parametrize("value", [value for value, _ in CHANGING])
def test_an_envelope_is_written_in_its_usual_form_unless_it_is_asked_to_be_exact(value):
    assert written(value, exact=False) == wire.to_dict(value)


def test_the_usual_form_builds_nothing():
    built = []
    cls = make_dataclass("Counted", [], namespace={"__post_init__": lambda self: built.append(1)})
    assert (written(cls(), exact=False), built) == ({}, [1])


@pytest.mark.parametrize(("type_", "value"), [(list[int], (1, 2)), (tuple[int, ...], [1, 2])])
def test_a_list_and_a_tuple_may_stand_for_each_other(type_, value):
    assert written(holder(type_)(value)) == {"it": [1, 2]}


def test_a_tuple_does_not_become_a_list_where_the_receiver_would_have_kept_it():
    cls = holder(list[int] | tuple[int, ...])
    with pytest.raises(WireError, match="tuple would arrive as list"):
        written(cls((1,)), input=cls)


@pytest.mark.parametrize("container", [list, tuple, deque])
def test_to_dict_writes_for_show_unless_it_is_asked_to_be_exact(container):
    payload = {"logins": container([model(pydantic.SecretStr, ...)(it="s3cret")])}
    assert wire.to_dict(payload) == {"logins": [{"it": "**********"}]}
    with pytest.raises(WireError, match=r"\$\.logins\[0\]\.it"):
        wire.to_dict(payload, exact=True)


def test_a_receiver_of_unknown_type_still_finds_the_usual_keys():
    assert written(model(int, 0, serialization_alias="x")(it=5)) == {"x": 5, "it": 5}
    assert written(model(int, 0, alias="x")(x=5)) == {"x": 5}


UNDECLARED = [Decimal(15), DAY, NOON, UUID(int=1), Path("a"), Size.S]


@pytest.mark.parametrize("value", UNDECLARED, ids=repr)
@pytest.mark.parametrize("type_", [None, Any, dict, dict[str, Any]])
def test_a_value_that_no_type_declares_is_refused_and_not_made_a_string(value, type_):
    says = rf"\$\.payload\.it\[0\]: This \w*{type(value).__name__} would arrive as"
    with pytest.raises(WireError, match=says):
        written({"it": [value]}, input=type_)
    with pytest.raises(WireError, match=says):
        written(holder(list[Any])([value]))
    with pytest.raises(WireError, match=says):
        wire.dump_response(answered({"it": [value]}, type_), exact=True)
    with pytest.raises(WireError, match="would arrive as"):
        wire.to_dict(value, exact=True)


@pytest.mark.parametrize("value", UNDECLARED, ids=repr)
def test_a_declared_value_keeps_its_type(value):
    cls = holder(type(value))
    assert arrived(cls(value), cls) == arrived({"it": value}, cls, input=cls) == cls(value)


def test_a_value_that_the_receivers_type_refuses_is_not_made_a_string_that_it_takes():
    with pytest.raises(WireError, match="would arrive as str"):
        written({"it": Decimal(15)}, exact=False, input=holder(str))


def test_baggage_does_not_change_its_type_either():
    envelope = IntentEnvelope.create("a", context=IntentContext(baggage={"day": DAY}))
    with pytest.raises(WireError, match=r"\$\.context\.baggage\.day"):
        wire.dump_envelope(envelope, exact=True)


def test_a_secret_in_a_field_of_any_type_is_refused():
    with pytest.raises(WireError, match="secret"):
        written(model(Any, None)(it=pydantic.SecretStr("a")))


def test_a_field_that_holds_its_own_default_arrives_whatever_its_type():
    cls = make_dataclass("Page", [("size", int, None)])
    assert arrived(cls(), cls, input=cls) == cls()


def test_a_class_that_cannot_be_built_from_its_form_is_sent_as_data_or_refused_if_declared():
    @dataclass
    class Line:
        tax: InitVar[int]
        net: int = 1

    assert written(Line(2)) == {"net": 1}
    with pytest.raises(WireError, match=r"\$\.payload\.tax.*is required"):
        written(Line(2), input=Line)


def test_harmless_differences_are_no_faults():
    @dataclass
    class Visit:
        tags: Sequence[str]
        at: datetime
        cache: UUID = field(init=False, compare=False, default_factory=uuid4)

    twice = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    visit = arrived(Visit(("a",), twice), Visit, input=Visit)
    assert (visit.tags, visit.at.timestamp()) == (["a"], twice.timestamp())


def test_unset_fields_stay_unset_for_a_declared_type():
    patch = create_model(
        "Patch",
        a=(int, None),
        b=(list, Field(default_factory=list)),
        c=(UUID, Field(default_factory=uuid4)),
        d=(int, 0),
    )
    sent = patch(d=0)
    built = arrived(sent, patch, input=patch)
    assert (built, built.model_fields_set) == (sent, {"c", "d"})


def test_data_that_is_not_built_yet_is_validated_once():
    cls = attrs.make_class(
        "Order", {"price": attrs.field(type=Price), "day": attrs.field(type=date)}
    )
    assert arrived({"price": {"cents": 5}, "day": DAY}, cls, input=cls) == cls(Price(5), DAY)


def test_a_declared_type_gives_sets_keys_and_hooks_their_form():
    assert written({1: {2}}, input=dict[int, set[int]]) == {"1": [2]}
    cents, converter = NewType("Cents", int), make_converter()
    converter.register_structure_hook(cents, lambda value, _: int(value.replace(".", "")))
    converter.register_unstructure_hook(cents, lambda value: f"{value / 100:.2f}")
    text = wire.dump_response(answered("1.50", cents, converter), converter=converter, exact=True)
    assert json.loads(text)["payload"] == "1.50"


def test_a_declared_output_gives_every_writer_the_form_of_its_sets_and_keys():
    response = answered({1: {2}}, dict[int, set[int]])
    forms = [
        wire.to_dict(response),
        wire.to_answer(response),
        json.loads(wire.dump_response(response)),
    ]
    assert [form["payload"] for form in forms] == [{"1": [2]}] * 3


def test_a_response_is_pickled_whatever_its_output_type():
    response = answered(1, Annotated[int, lambda: None])
    assert pickle.loads(pickle.dumps(response)) == response
