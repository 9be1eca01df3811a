"""Finding where a value that was built again differs from the one that was sent."""

from collections import abc
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar, get_args

import attrs

from .._values.errors import RegistrationError
from .._values.text import type_name
from . import hints
from .containers import ORDERED
from .faults import Fault
from .fields import ABSENT, field_names, fields_of
from .scalars import plain_scalar

# These take a list and a tuple alike, so either may arrive for the other.
_ANY_SEQUENCE = (abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_UNTYPED = (Any, object)
_OTHER_VALUE = (
    "This would arrive with another value, since its class does not read back what it writes. "
    "Look for a secret, a serialiser, a validator, or a field that is excluded or computed."
)


def first_difference(
    sent: Any, built: Any, type_: Any, *, any_is_json: bool = False
) -> Fault | None:
    """With `any_is_json`, what is declared `Any` may arrive as JSON data, like untyped payloads."""
    # The package's own values leave their secrets behind on purpose.
    if sent is built or type(sent).__module__.startswith("intentrouter."):
        return None
    if (parts := _matching_parts(sent, built, type_, any_is_json)) is not None:
        for key, *part in parts:
            if fault := first_difference(*part, any_is_json=any_is_json):
                return (key, *fault[0]), fault[1]
        return None
    if _is_equal(plain_scalar(sent), built):
        return None
    if type(sent) is type(built) or hasattr(sent, "get_secret_value"):
        return (), _OTHER_VALUE
    if any_is_json and built is not None and _mentions(type_, _UNTYPED):
        return None
    is_number = isinstance(sent, float) and isinstance(built, Decimal)
    if any_is_json and is_number and _is_stand_in(sent, type_) and float(built) == sent:
        return None
    return (), _other_type(sent, built)


def _is_stand_in(sent: Any, type_: Any) -> bool:
    """Like a tuple where a list is declared. It loses nothing by arriving as the declared type."""
    return type(sent) in (list, tuple, float) and not _mentions(type_, (type(sent),))


def _other_type(sent: Any, built: Any) -> str:
    return (
        f"This {type_name(sent)} would arrive as {type_name(built)}. Declare its exact type, "
        "outside any union with a type that looks the same in JSON, and do not exclude it."
    )


def _matching_parts(
    sent: Any, built: Any, type_: Any, any_is_json: bool
) -> list[tuple[Any, Any, Any, Any]] | None:
    """For two values of one shape: each key, the two parts there, and the nearest annotation."""
    if hints.has_fields(type(sent)) and _origin(type(sent)) is _origin(type(built)):
        cls: type = type(built)
        types, ours, theirs = _field_types(cls), _contents(sent), _contents(built)
        return [
            (name, ours.get(name), theirs.get(name), types.get(name, Any)) for name in ours | theirs
        ]
    if isinstance(sent, Mapping) and isinstance(built, Mapping) and sent.keys() == built.keys():
        return [(key, item, built[key], type_) for key, item in sent.items()]
    if not (isinstance(sent, ORDERED) and isinstance(built, ORDERED) and len(sent) == len(built)):
        return None
    is_stand_in = any_is_json and _is_stand_in(sent, type_)
    if type(sent) is not type(built) and not (is_stand_in or _mentions(type_, _ANY_SEQUENCE)):
        return None
    return [(index, item, built[index], type_) for index, item in enumerate(sent)]


def _origin(cls: type) -> type:
    """Pydantic makes a class of each `Page[int]`, whose instances equal those of `Page`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _contents(instance: Any) -> dict[str, Any]:
    """The fields that count in its class's own comparison."""
    cls = type(instance)
    if attrs.has(cls):
        ignored = {field.name for field in attrs.fields(cls) if not field.eq}
    else:
        fields = getattr(cls, "__dataclass_fields__", {})
        ignored = {name for name, field in fields.items() if not field.compare}
    contents = {
        name: getattr(instance, name, ABSENT) for name in field_names(cls) if name not in ignored
    }
    for more in ("__pydantic_extra__", "__pydantic_private__"):
        contents |= getattr(instance, more, None) or {}
    return contents


@lru_cache(maxsize=512)
def _field_types(cls: type) -> Mapping[str, Any]:
    with suppress(RegistrationError):
        return {field.name: field.type_ for field in fields_of(cls)}
    return {}


def _mentions(type_: Any, wanted: tuple[Any, ...]) -> bool:
    if isinstance(type_, TypeVar):
        type_ = hints.unwrapped(type_)
    if type_ in (*hints.ARRAYS, *hints.MAPPINGS):  # with no arguments, it holds anything
        return type_ in wanted or Any in wanted
    return hints.class_of(type_) in wanted or any(
        _mentions(each, wanted) for each in get_args(type_)
    )


def _is_equal(sent: Any, built: Any) -> bool:
    if isinstance(sent, datetime) and isinstance(built, datetime):
        # `==` fails between two zones in the hour that repeats when the clocks go back.
        return sent == built or sent.isoformat() == built.isoformat()
    cls: Any = type(sent)
    if cls.__eq__ is not object.__eq__ or isinstance(sent, Enum):
        with suppress(ValueError):
            return bool(sent == built)
    # A class without a plain `==`, such as an array's, is taken at its hooks' word.
    return cls is type(built)
