"""The schemas of a tool's arguments and result."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Union

from intentrouter import json_schema

if TYPE_CHECKING:
    from cattrs import Converter

Schema = dict[str, Any]

log = logging.getLogger("intentrouter.mcp")


def tool_schema(
    subject: str, types: Iterable[Any], wrapper: str, converter: "Converter", **options: Any
) -> tuple[Schema, bool]:
    """MCP wants an object at the root. Anything else goes under `wrapper`, and the flag says so.

    `subject` is what a warning calls the schema, and `options` are those of `json_schema`.
    """

    def left_open(type_: Any) -> Schema:
        log.warning(
            "%s: the schema allows anything for %r: its JSON form is unknown", subject, type_
        )
        return {}

    either: Any = Union[tuple(types)]  # noqa: UP007
    schema = json_schema(either, converter=converter, fallback=left_open, **options)
    if schema.get("type") == "object":
        return schema, False
    defs = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {wrapper: schema}, "required": [wrapper], **defs}, True
