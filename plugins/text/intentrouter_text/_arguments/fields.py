"""The fields of a payload's type, and what kind of thing a person would type for each."""

from collections.abc import Iterator, Mapping
from datetime import time
from decimal import Decimal
from typing import Any, Literal, get_args, get_origin, get_type_hints

import attrs
from cattrs import Converter

from intentrouter import RegistrationError, json_schema

Kind = Literal[
    "text", "integer", "number", "date", "time", "datetime", "choice", "boolean", "other"
]
Schema = Mapping[str, Any]

# Of a union, the first that it has.
_KINDS: Mapping[str, Kind] = {
    "string": "text",
    "number": "number",
    "integer": "integer",
    "boolean": "boolean",
}


@attrs.frozen
class Field:
    """`choices` are the values of an enum or a `Literal`. The kind "other" cannot be typed in."""

    kind: Kind
    required: bool = False
    choices: tuple[Any, ...] = ()
    _is_list: bool = attrs.field(default=False, repr=False)
    _is_decimal: bool = attrs.field(default=False, repr=False)

    def _holding(self, value: Any) -> Any:
        """The value as this field takes it."""
        if self.kind == "number" and not self._is_decimal:
            value = float(value)
        return [value] if self._is_list else value


def fields_of(input_type: Any, converter: Converter) -> dict[str, Field] | None:
    """None for a type that names no fields, such as `dict`."""
    try:
        whole = json_schema(input_type, converter=converter)
    except RegistrationError:  # such as an ORM's class, which no dict can stand for
        return {}
    record = next(iter(_alternatives(whole, whole)), {})
    if "properties" not in record:
        return None
    hints, required = _hints(input_type), record.get("required", ())
    return {
        name: _field(schema, whole, hints.get(name), name in required)
        for name, schema in record["properties"].items()
    }


def _field(schema: Schema, whole: Schema, hint: Any, required: bool) -> Field:
    options = list(_alternatives(schema, whole))
    is_list = len(options) == 1 and isinstance(options[0].get("items"), Mapping)
    if is_list:
        options = list(_alternatives(options[0]["items"], whole))
    listed = [each.get("enum", [each["const"]] if "const" in each else []) for each in options]
    choices = tuple(value for values in listed for value in values if value is not None)
    classes = list(_classes_in(hint))
    kind = "choice" if listed and all(listed) else _kind(options, classes)
    return Field(kind, required, choices, is_list, Decimal in classes)


def _kind(options: list[Schema], classes: list[type]) -> Kind:
    if any(each.get("type") in ("object", "array") for each in options):
        return "other"
    # A schema has no sure sign of these three. The name covers pydantic's `AwareDatetime` too.
    if any(each.__name__.lower().endswith("datetime") for each in classes):
        return "datetime"
    if time in classes:
        return "time"
    if Decimal in classes:
        return "number"
    if any(each.get("format") == "date" for each in options):
        return "date"
    types = {str(each.get("type", "string")) for each in options}
    return next((kind for name, kind in _KINDS.items() if name in types), "other")


def _alternatives(schema: Schema, whole: Schema) -> Iterator[Schema]:
    """What a value may be, other than null."""
    if reference := schema.get("$ref"):
        yield from _alternatives(whole.get("$defs", {}).get(reference.split("/")[-1], whole), whole)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _alternatives(option, whole)
    elif schema.get("type") != "null":
        yield schema


def _hints(input_type: Any) -> dict[str, Any]:
    """By the keys that a payload has for them."""
    cls = next(_classes_in(input_type), None)
    if cls is None:
        return {}
    if hasattr(cls, "model_fields"):  # pydantic's
        return {each.alias or name: each.annotation for name, each in cls.model_fields.items()}
    return {name.lstrip("_"): hint for name, hint in get_type_hints(cls).items()}


def _classes_in(hint: Any) -> Iterator[type]:
    if isinstance(hint, type):
        yield hint
    elif inner := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        yield from _classes_in(inner)  # a `NewType`, or a `type` statement
    elif get_origin(hint) is not Literal:
        for each in get_args(hint):
            yield from _classes_in(each)
