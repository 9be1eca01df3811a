"""Making a schema mean the same to other languages' validators and to models' tool APIs.

A client refuses a result that fails its schema, after the call has run. So a keyword that it
could read more narrowly than Python does is put into words instead.
"""

import re
from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]

_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contentSchema", "not")
_SCHEMA_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")
_SCHEMA_MAPS = ("properties", "$defs")

_EXACT_FORMATS = ("date", "uuid")
# The first two formats demand a time zone, and the third has no fractions or sign.
_FORMAT_WORDS = {
    "date-time": "An ISO 8601 date and time",
    "time": "An ISO 8601 time",
    "duration": "An ISO 8601 duration",
}

# What Python, Rust and JavaScript's Unicode mode read alike. `\d` and `\w` are ASCII in the last.
_ESCAPE = r"\\[$^\\.*+?()\[\]{}|/nrt]"
_CLASS = rf"\[\^?(?:{_ESCAPE}|\\-|(?!--|&&|~~|\|\|)[^\\\[\]])+\]"
_REPEAT = r"(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??"
_ATOM = rf"(?:{_ESCAPE}|{_CLASS}|[^\\\[\]{{}}(*+?^$|])(?:{_REPEAT})?"
_PORTABLE_PATTERN = re.compile(rf"(?:{_ATOM}|\((?:\?:)?|[$^|])*+")


def any_of(schemas: Iterable[Schema]) -> Schema:
    given = list(schemas)
    distinct = [schema for index, schema in enumerate(given) if schema not in given[:index]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def made_portable(given: Any, *, is_output: bool) -> Any:
    """A copy of the schema that shares no subschema with it."""
    if not isinstance(given, dict):  # true and false are schemas too
        return given
    schema = dict(given)
    _reword_narrow_keywords(schema, is_output)
    if schema.get("type") == "object":
        schema.setdefault("properties", {})
    if schema.get("type") == "array" and "items" not in schema:
        # Drafts before 2020-12 know no `prefixItems`, and hold every item to `items`.
        is_row = len(schema.get("prefixItems", ())) == schema.get("maxItems") != 0
        schema["items"] = any_of(schema["prefixItems"]) if is_row else {}
    for keyword, value in schema.items():
        if keyword in _ONE_SCHEMA:
            schema[keyword] = made_portable(value, is_output=is_output)
        elif keyword in _SCHEMA_LISTS:
            schema[keyword] = [made_portable(each, is_output=is_output) for each in value]
        elif keyword in _SCHEMA_MAPS:
            schema[keyword] = {
                name: made_portable(each, is_output=is_output) for name, each in value.items()
            }
        elif isinstance(value, list):
            schema[keyword] = list(value)
    return schema


def _reword_narrow_keywords(schema: Schema, is_output: bool) -> None:
    notes = []
    if schema.get("format") not in (None, *_EXACT_FORMATS):
        name = schema.pop("format")
        notes.append(_FORMAT_WORDS.get(name, f"In the format {name}"))
    # A pattern's flags never reach the schema, so no result can be held to one.
    if "pattern" in schema and (is_output or not _PORTABLE_PATTERN.fullmatch(schema["pattern"])):
        notes.append(f"Matches the regular expression {schema.pop('pattern')}")
    if by_pattern := schema.pop("patternProperties", None):
        notes.append(f"Each key matches the regular expression {' or '.join(by_pattern)}")
        schema["additionalProperties"] = any_of(by_pattern.values())
    if schema.get("multipleOf", 1) % 1:  # in floating point, 0.3 is no multiple of 0.1
        notes.append(f"A multiple of {schema.pop('multipleOf')}")
    if notes:
        before = [schema["description"].removesuffix(".")] if "description" in schema else []
        schema["description"] = ". ".join([*before, *notes])
