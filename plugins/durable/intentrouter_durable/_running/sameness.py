"""Is a payload the one on record? A set's order and a class's defaults are no difference."""

import dataclasses
import json
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import attrs

_NO_DEFAULT: Any = object()
_CONTAINERS = (list, dict, set, frozenset, tuple)


class _Field(NamedTuple):
    value: Any
    is_default: bool
    is_generated: bool


def is_same(recorded: Any, data: Any, value: Any, *, guess: bool) -> bool:
    """`data` is `value` as JSON data, and `recorded` an earlier payload's.

    Only a pydantic model knows which of its fields were given. With `guess`, a plain value in
    another class counts as generated if its field has a default factory.
    """
    if isinstance(recorded, dict) and isinstance(data, dict):
        fields = _fields(value, guess)
        return all(
            _is_same_entry(name, recorded, data, fields, value, guess)
            for name in recorded.keys() | data.keys()
        )
    if isinstance(recorded, list) and isinstance(data, list):
        if len(recorded) != len(data):
            return False
        if isinstance(value, Set):
            return sorted(map(_text, recorded)) == sorted(map(_text, data))
        is_in_step = isinstance(value, list | tuple) and len(value) == len(data)
        items = value if is_in_step else data
        return all(is_same(*each, guess=guess) for each in zip(recorded, data, items, strict=True))
    return type(recorded) is type(data) and bool(recorded == data)


def _is_same_entry(
    name: str,
    recorded: dict[str, Any],
    data: dict[str, Any],
    fields: dict[str, _Field],
    value: Any,
    guess: bool,
) -> bool:
    if name not in data:  # an optional field that a rollback has taken away again
        return bool(fields) and recorded[name] is None
    if (field := fields.get(name)) is None:
        part = value.get(name) if isinstance(value, Mapping) else None
        return name in recorded and is_same(recorded[name], data[name], part, guess=guess)
    if name not in recorded:
        return field.is_default or field.is_generated
    return field.is_generated or is_same(recorded[name], data[name], field.value, guess=guess)


def _fields(instance: Any, guess: bool) -> dict[str, _Field]:
    """By each name that a field may have in JSON."""
    cls = type(instance)
    fields: dict[str, _Field] = {}
    if hasattr(instance, "model_fields_set"):
        for name, info in cls.model_fields.items():
            default = _NO_DEFAULT if info.is_required() else info.default
            was_left_out = name not in instance.model_fields_set
            field = _field(getattr(instance, name), default, info.default_factory, was_left_out)
            fields |= dict.fromkeys([name, info.alias, info.serialization_alias], field)
    elif dataclasses.is_dataclass(cls):
        for each in dataclasses.fields(cls):
            factory = None if each.default_factory is dataclasses.MISSING else each.default_factory
            value = getattr(instance, each.name, None)
            fields[each.name] = _field(value, each.default, factory, guess)
    elif attrs.has(cls):
        for attribute in attrs.fields(cls):
            value = getattr(instance, attribute.name, None)
            factory = getattr(attribute.default, "factory", None)
            fields[attribute.name] = _field(value, attribute.default, factory, guess)
    return fields


def _field(value: Any, default: Any, factory: Any, was_left_out: bool) -> _Field:
    if factory is None:
        return _Field(value, type(value) is type(default) and value == default, False)
    if isinstance(value, _CONTAINERS):  # it is filled afterwards, so what is in it counts
        return _Field(value, not value, False)
    has_parts = dataclasses.is_dataclass(value) or attrs.has(type(value))
    if has_parts or hasattr(value, "model_fields_set"):
        return _Field(value, was_left_out, False)
    return _Field(value, was_left_out, was_left_out)


def _text(data: Any) -> str:
    return json.dumps(data, sort_keys=True)
