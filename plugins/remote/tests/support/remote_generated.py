"""Payload classes made from a seed, so that a host and its child have the same ones.

Set TYPED_SEED and TYPED_CLASSES for other and larger runs.
"""

import dataclasses
import operator
import os
import pickle
import random
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import attrs
import pydantic

from intentrouter import Capability, agent

SEED = int(os.environ.get("TYPED_SEED", 1))
COUNT = int(os.environ.get("TYPED_CLASSES", 120))


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Shape(NamedTuple):
    """A type and how to draw a value of it. Every value of a `sound` one must get through."""

    type_: Any
    draw: Callable[[random.Random], Any]
    sound: bool = True
    has_attrs: bool = False  # which pydantic cannot hold


def one_of(*values):
    return lambda rng: rng.choice(values)


NOON = datetime(2024, 5, 1, 12)
KEYS = [
    Shape(int, lambda rng: rng.randint(-(2**70), 2**70)),
    Shape(str, one_of("", "7", "null", "Zoë\n", "2024-05-01")),
    Shape(UUID, lambda rng: UUID(int=rng.getrandbits(128))),
    Shape(date, lambda rng: date.fromordinal(rng.randint(1, 10**6))),
]
LEAVES = [
    *KEYS,
    Shape(bool, one_of(True, False)),
    Shape(float, lambda rng: rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20)),
    Shape(Decimal, one_of(Decimal("1.10"), Decimal("-1E+3"))),
    Shape(datetime, one_of(NOON, NOON.replace(microsecond=1, tzinfo=UTC))),
    Shape(Colour, one_of(*Colour)),
    Shape(Literal["a", 1], one_of("a", 1)),
    Shape(int | str, one_of(1, "1")),
    Shape(pydantic.JsonValue, one_of(None, [1.5], {"a": {}})),
    Shape(date | str, one_of(NOON.date(), "text"), sound=False),
    Shape(list[int] | tuple[int, ...], one_of([1], (1,)), sound=False),
    Shape(Any, one_of(1, [1], (1,), NOON, {1: 2}, {3}, timedelta(1), float("inf")), sound=False),
    Shape(pydantic.SecretStr, one_of(pydantic.SecretStr("s3cret")), sound=False),
    Shape(Annotated[int, pydantic.AfterValidator(operator.neg)], one_of(0, 1), sound=False),
    Shape(Annotated[str, pydantic.PlainSerializer(str.upper)], one_of("a", "A"), sound=False),
]


def any_shape(rng, classes, depth=0):
    if depth > 1 or rng.random() < 0.6:
        return rng.choice(classes if classes and rng.random() < 0.25 else LEAVES)
    item, key = any_shape(rng, classes, depth + 1), rng.choice(KEYS)

    def several(rng, shape):
        return [shape.draw(rng) for _ in range(rng.randint(0, 2))]

    type_, draw = rng.choice(
        [
            (list[item.type_], lambda rng: several(rng, item)),
            (tuple[key.type_, item.type_], lambda rng: (key.draw(rng), item.draw(rng))),
            (
                dict[key.type_, item.type_],
                lambda rng: {k: item.draw(rng) for k in several(rng, key)},
            ),
            (
                tuple[set[key.type_], item.type_],
                lambda rng: (set(several(rng, key)), item.draw(rng)),
            ),
            (item.type_ | None, lambda rng: rng.choice([None, item.draw(rng)])),
        ]
    )
    return item._replace(type_=type_, draw=draw)


def pydantic_options(rng, name):
    return rng.choice(
        [
            {},
            {"alias": name.upper()},
            {"validation_alias": name.upper()},
            {"serialization_alias": name.upper()},
            {"validation_alias": pydantic.AliasPath("nested", name, 1)},
            {"validation_alias": pydantic.AliasChoices(name.upper(), "other")},
            {"exclude": True},
        ]
    )


def any_class(rng, name, earlier):
    library = rng.choice(["attrs", "dataclass", "model", "pydantic dataclass"])
    is_pydantic = library in ("model", "pydantic dataclass")
    usable = [each for each in earlier if not (is_pydantic and each.has_attrs)]
    shapes = {f"f{index}": any_shape(rng, usable) for index in range(rng.randint(1, 3))}
    defaults = {key: shape.draw(rng) for key, shape in shapes.items() if rng.random() < 0.5}
    options = {key: pydantic_options(rng, key) if is_pydantic else {} for key in shapes}
    namespace = {
        "__module__": __name__,
        "__annotations__": {key: shape.type_ for key, shape in shapes.items()},
    }
    field = {"attrs": attrs.field, "dataclass": dataclasses.field}.get(library, pydantic.Field)
    for key in shapes:
        factory = "factory" if library == "attrs" else "default_factory"
        default = {factory: lambda key=key: defaults[key]} if key in defaults else {}
        namespace[key] = field(**default, **options[key])
    decorate = {
        "attrs": attrs.define(kw_only=True),
        "dataclass": dataclasses.dataclass(kw_only=True),
        "pydantic dataclass": pydantic.dataclasses.dataclass(kw_only=True),
    }.get(library, lambda cls: cls)
    cls = globals()[name] = decorate(
        type(name, (pydantic.BaseModel,) * (library == "model"), namespace)
    )
    adapter = pydantic.TypeAdapter(cls) if is_pydantic else None

    def draw(rng):
        given = {
            key: shape.draw(rng)
            for key, shape in shapes.items()
            if key not in defaults or rng.random() < 0.7
        }
        return (
            adapter.validate_python(given, by_alias=False, by_name=True)
            if adapter
            else cls(**given)
        )

    sound = all(shapes[key].sound and "exclude" not in options[key] for key in shapes)
    return Shape(
        cls, draw, sound, library == "attrs" or any(each.has_attrs for each in shapes.values())
    )


CLASSES = []
_rng = random.Random(SEED)
for _index in range(COUNT):
    CLASSES.append(any_class(_rng, f"Class{_index}", CLASSES))


@agent(*(Capability(each.type_.__name__, input=each.type_, output=each.type_) for each in CLASSES))
def witness(env, context):
    """Reports what it saw by a way that owes nothing to the converter."""
    context.add_metadata("saw", pickle.dumps(env.payload).hex())
    return env.payload
