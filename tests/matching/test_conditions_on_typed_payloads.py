import dataclasses
import enum
from datetime import UTC, date, datetime
from types import MappingProxyType
from typing import Any, NewType

import attrs
import pydantic
import pytest

from intentrouter import Router, agent, make_converter, wire


class Colour(enum.Enum):
    RED = "red"


class Text(str):
    pass


Cents = NewType("Cents", int)


@dataclasses.dataclass
class Label:
    colour: Colour
    other: Any = None


@attrs.frozen
class Issue:
    labels: list[Label]
    price: Cents = Cents(250)
    counts: dict[int, str] = attrs.Factory(lambda: {7: "seven"})


class User(pydantic.BaseModel):
    user_name: str = pydantic.Field("ada", alias="userName")
    seen: datetime = datetime(2030, 1, 31, tzinfo=UTC)
    hidden: str = pydantic.Field("x", exclude=True)
    other: Any = None

    @pydantic.computed_field(alias="isAda")
    def is_ada(self) -> bool:
        return self.user_name == "ada"


class Team(pydantic.BaseModel):
    members: list[User] = pydantic.Field([User()], serialization_alias="people")


class Shouted(pydantic.BaseModel):
    user: User = User()

    @pydantic.field_serializer("user")
    def shout(self, user):
        return user.user_name.upper()


class Opaque:
    pass


class Broken:
    pass


CONVERTER = make_converter()
CONVERTER.register_unstructure_hook(Cents, lambda cents: cents / 100)
CONVERTER.register_unstructure_hook(Opaque, lambda _: {"sort": "opaque"})
CONVERTER.register_unstructure_hook(Broken, lambda _: 1 / 0)


def matches(when, payload):
    with Router([agent("event", name="it", when=when)(lambda env: 1)], converter=CONVERTER) as it:
        response = it.send("event", payload)
    assert response.ok or response.error.code == "CAPABILITY_NOT_FOUND"
    return response.ok


@pytest.mark.parametrize(
    ("payload", "path", "value", "expected"),
    [
        (Issue([Label(Colour.RED)]), "labels.colour", "red", True),
        (Issue([Label(Colour.RED)]), "labels.colour", "RED", False),
        (Issue([]), "price", 2.5, True),
        (Issue([]), "counts.7", "seven", True),
        (Issue([]), "__class__.__name__", "Issue", False),
        (Team(), "people.userName", "ada", True),
        (Team(), "members.userName", "ada", False),
        (Team(), "people.user_name", "ada", False),
        (Team(), "people.isAda", True, True),
        (Team(), "people.hidden", "x", False),
        (Team(), "people.seen", "2030-01-31T00:00:00Z", True),
        (Shouted(), "user", "ADA", True),
        (pydantic.RootModel[dict[str, int]]({"a": 1}), "a", 1, True),
        ({"day": date(2030, 1, 31)}, "day", "2030-01-31", True),
        ({"it": Opaque()}, "it.sort", "opaque", True),
        (MappingProxyType({"a": (Text("x"),)}), "a", "x", True),
    ],
)
def test_a_typed_payload_matches_as_its_json_form_does(payload, path, value, expected):
    assert matches({path: value}, payload) is expected
    assert matches({path: value}, wire.to_dict(payload, converter=CONVERTER)) is expected


def test_what_is_off_the_path_is_not_converted():
    assert matches({"labels.colour": "red"}, Issue([Label(Colour.RED, other=Broken())]))
    assert matches({"people.userName": "ada"}, Team(members=[User(other=object())]))


@pytest.mark.parametrize("value", [object(), Broken(), b"x", float("nan")])
def test_a_value_with_no_json_form_matches_nothing(value):
    assert not matches({"a": ["x", None]}, {"a": value})
