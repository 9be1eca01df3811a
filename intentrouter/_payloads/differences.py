"""Finding where a value that was built again differs from the one that was sent."""

from collections import abc
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Any, get_args

import attrs

from .._values.text import type_name
from . import hints
from .faults import payload_error
from .fields import ABSENT, field_names, field_types
from .scalars import plain_scalar

_ANY_SEQUENCE = (abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_OTHER_VALUE = (
    "This would arrive with another value, since its class does not read back what it writes. "
    "Look for a secret, a serialiser, a validator, or a field that is excluded or computed."
)
_OTHER_TYPE = (
    "This {} would arrive as {}. Convert it, or declare its exact type: in input=, in output= or "
    "in a field that is not excluded, and in no union with a type that looks the same in JSON."
)


def require_equal(sent: Any, built: Any, type_: Any = None, *keys: object) -> None:
    """Raises `PayloadError` at the first difference.

    A tuple may arrive as a list where `type_` takes both alike, or is not known.
    """
    # The package's own values leave their secrets behind on purpose.
    if sent is built or type(sent).__module__.startswith("intentrouter."):
        return
    if (parts := _matching_parts(sent, built, type_)) is not None:
        for key, ours, theirs, declared in parts:
            require_equal(ours, theirs, declared, *keys, key)
    elif not _is_equal(plain_scalar(sent), built):
        if type(sent) is type(built) or hasattr(sent, "get_secret_value"):
            raise payload_error(_OTHER_VALUE, *keys)
        raise payload_error(_OTHER_TYPE.format(type_name(sent), type_name(built)), *keys)


def _matching_parts(sent: Any, built: Any, type_: Any) -> list[tuple[Any, Any, Any, Any]] | None:
    """For two values of one shape: each key, the two parts there, and the nearest annotation."""
    if hints.has_fields(type(sent)) and _origin(type(sent)) is _origin(type(built)):
        ours, theirs = _contents(sent), _contents(built)
        types = {} if type_ is None else field_types(built.__class__)
        return [(name, ours.get(name), theirs.get(name), types.get(name)) for name in ours | theirs]
    if isinstance(sent, Mapping) and isinstance(built, Mapping) and sent.keys() == built.keys():
        return [(key, item, built[key], type_) for key, item in sent.items()]
    is_alike = type(sent) is type(built) or (
        type(sent) in hints.ORDERED and _takes_any_sequence(type_)
    )
    if is_alike and isinstance(built, hints.ORDERED) and len(sent) == len(built):
        return [(index, item, built[index], type_) for index, item in enumerate(sent)]
    return None


def _takes_any_sequence(type_: Any) -> bool:
    if type_ is None or hints.class_of(type_) in _ANY_SEQUENCE:
        return True
    return any(_takes_any_sequence(part) for part in get_args(type_) if part is not None)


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
