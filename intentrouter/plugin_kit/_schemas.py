"""The schemas of a tool's arguments and result."""

from collections.abc import Iterable
from types import GenericAlias
from typing import Any, Union

from cattrs import Converter

from .._logs import router_log
from .._payloads import json_schema

Schema = dict[str, Any]


def tool_schema(
    subject: str, types: Iterable[Any], wrapper: str, converter: Converter, **options: Any
) -> tuple[Schema, bool]:
    """A tool needs an object at the root. Anything else goes under `wrapper`, as the flag says.

    `subject` is what a warning calls the schema, and `options` are those of `json_schema`.
    """
    schema = _schema(subject, Union[tuple(types)], converter, **options)  # noqa: UP007
    if schema.get("type") == "object":
        return schema, False
    defs = _take_defs(schema)
    return _wrapped(wrapper, schema) | defs, True


def either_schema(
    subject: str, types: Iterable[Any], wrapper: str, converter: Converter, **options: Any
) -> tuple[Schema, bool]:
    """As `tool_schema`, but objects become one, since assistants refuse an `anyOf` at the root."""
    # In a tuple they share their `$defs`, and the converter need not be able to tell them apart.
    row = _schema(subject, GenericAlias(tuple, tuple(types)), converter, **options)
    defs, choices = _take_defs(row), row["prefixItems"]
    objects = [
        defs["$defs"][one["$ref"].removeprefix("#/$defs/")] if "$ref" in one else one
        for one in choices
    ]
    if any(one.get("type") != "object" for one in objects):
        return _wrapped(wrapper, _any_of(choices)) | defs, True
    keys = dict.fromkeys(key for one in objects for key in one["properties"])
    properties = {
        key: _any_of([one["properties"][key] for one in objects if key in one["properties"]])
        for key in keys
    }
    required = [key for key in keys if all(key in one.get("required", ()) for one in objects)]
    return {"type": "object", "properties": properties, "required": required, **defs}, False


def _schema(subject: str, type_: Any, converter: Converter, **options: Any) -> Schema:
    def left_open(unknown: Any) -> Schema:
        message = "%s: the schema allows anything for %r: its JSON form is unknown"
        router_log.warning(message, subject, unknown)
        return {}

    return json_schema(type_, converter=converter, fallback=left_open, **options)


def _take_defs(schema: Schema) -> Schema:
    return {"$defs": schema.pop("$defs")} if "$defs" in schema else {}


def _wrapped(key: str, schema: Schema) -> Schema:
    return {"type": "object", "properties": {key: schema}, "required": [key]}


def _any_of(schemas: list[Schema]) -> Schema:
    distinct = [schema for at, schema in enumerate(schemas) if schema not in schemas[:at]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
