"""Pydantic models as payloads."""

from __future__ import annotations

from dataclasses import dataclass, make_dataclass
from datetime import date
from typing import (
    TYPE_CHECKING,
    Literal,
)

import attrs
import pydantic
import pytest
from pydantic_core import PydanticCustomError

from intentrouter import Capability, RegistrationError, Router, agent, make_converter

if TYPE_CHECKING:
    from fractions import Fraction

SECRET = "s3cret"
DAY = date(2024, 5, 1)


@attrs.frozen
class Item:
    sku: str
    qty: int = 1


class User(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName")
    age: int = pydantic.Field(default=1, gt=0)
    born: date | None = None
    codes: list[int] | bool = False

    @pydantic.field_validator("name")
    @classmethod
    def _is_not_secret(cls, name):
        if name == SECRET:
            raise ValueError(f"{name} is taken")
        if name == "crash":
            raise RuntimeError(SECRET)
        return name


@dataclass
class Team:
    users: list[User]


class PetCat(pydantic.BaseModel):
    kind: Literal["cat"]


class PetDog(pydantic.BaseModel):
    kind: Literal["dog"]


def send(kind, payload, *, forbid_extra=False, converter=None):
    capability = Capability("x", input=kind, forbid_extra=forbid_extra)
    echo = agent(capability, name="echo")(lambda env: env.payload)
    with Router([echo], converter=converter) as router:
        return router.send("x", payload)


def faults(response, code="VALIDATION_ERROR"):
    assert response.error.code == code
    assert SECRET not in repr(response.error)
    return {error["path"]: error["message"] for error in response.error.details["errors"]}


def test_an_instance_of_another_class_is_converted_by_its_fields():
    @attrs.frozen
    class Person:
        name: str
        age: int

    assert send(Person, User(userName="a")).unwrap() == Person("a", 1)
    assert send(User, Person("a", 2)).unwrap() == User(userName="a", age=2)
    assert list(faults(send(User, Person("a", 0)))) == ["$.age"]
    assert list(faults(send(Item, Person("a", 2)))) == ["$.sku"]


def test_a_pydantic_model_validates_by_its_own_rules():
    user = User(userName="a", age=3, born=DAY)
    assert send(User, {"userName": "a", "age": "3", "born": "2024-05-01"}).unwrap() == user
    assert send(User, user).unwrap() is user
    form = {"userName": "a", "age": 3, "born": "2024-05-01", "codes": False}
    assert make_converter().unstructure(Team([user])) == {"users": [form]}


def test_pydantic_faults_have_their_paths_and_no_values():
    users = [{"userName": SECRET, "age": 0}, {"codes": [SECRET]}, {"userName": "crash"}]
    assert faults(send(Team, {"users": users})) == {
        "$.users[0].userName": "was refused with value_error",
        "$.users[0].age": "Input should be greater than 0",
        "$.users[1].userName": "is required",
        "$.users[1].codes[0]": (
            "Input should be a valid integer, unable to parse string as an integer"
        ),
        "$.users[1].codes": "Input should be a valid boolean",
        "$.users[2]": "was refused with RuntimeError",
    }


def test_pydantic_messages_that_would_quote_the_value_are_replaced():
    class Home(pydantic.BaseModel):
        pet: PetCat | PetDog = pydantic.Field(discriminator="kind")
        code: str

        @pydantic.field_validator("code")
        @classmethod
        def _refuse(cls, code):
            raise PydanticCustomError("bad_code", f"{code} is wrong")

    assert set(faults(send(Home, {"pet": {"kind": SECRET}, "code": SECRET}))) == {"$.pet", "$.code"}


def test_a_pydantic_dataclass_reports_its_faults_at_their_fields():
    @pydantic.dataclasses.dataclass
    class Seats:
        count: int = pydantic.Field(gt=0)

    assert faults(send(Seats, {"count": 0})) == {"$.count": "Input should be greater than 0"}


def test_pydantic_models_are_told_apart_in_a_union():
    assert send(PetCat | PetDog, {"kind": "dog"}).unwrap() == PetDog(kind="dog")
    assert list(faults(send(PetCat | PetDog, {"kind": SECRET}))) == ["$.kind"]


def test_a_strict_pydantic_model_takes_its_json_form():
    class Event(pydantic.BaseModel, strict=True):
        day: date

    assert send(Event, {"day": "2024-05-01"}).unwrap() == send(Event, {"day": DAY}).unwrap()


def test_forbid_extra_reaches_pydantic_models():
    payload = {"users": [{"userName": "a", "note": SECRET}]}
    response = send(Team, payload, forbid_extra=True)
    assert faults(response) == {"$.users[0].note": "is not a known key"}


def test_forbid_extra_is_refused_where_pydantic_cannot_honour_it():
    class Old(pydantic.BaseModel):
        @classmethod
        def model_validate(cls, obj): ...

    with pytest.raises(RegistrationError, match=r"pydantic 2\.12"):
        send(Old, {}, forbid_extra=True)


def test_an_unfinished_pydantic_model_is_refused_at_registration():
    class Share(pydantic.BaseModel):
        part: Fraction

    with pytest.raises(RegistrationError, match=r"Fraction.*model_rebuild"):
        send(Share, {})


def test_an_instance_with_no_field_in_common_is_no_all_defaults_instance():
    options = make_dataclass("Options", [("verbose", bool, False)])

    assert list(faults(send(options, Item("a", 2)))) == ["$"]
