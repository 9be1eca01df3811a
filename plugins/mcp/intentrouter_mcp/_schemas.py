"""JSON Schemas of payload types: what the router's converter takes, and what it gives back.

A schema may allow more than the converter does, since the router checks the payload anyway.
"""

import dataclasses
import inspect
import logging
import re
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args, get_origin
from uuid import UUID

import attrs

from intentrouter import make_converter, wire

if TYPE_CHECKING:
    from cattrs import Converter

Schema = dict[str, Any]

log = logging.getLogger("intentrouter.mcp")

_SCALARS: Mapping[type, Schema] = {  # a subclass stands before its base
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    Decimal: {"type": ["string", "number"]},
    # The formats `date-time` and `time` demand a time zone, and the converter does not.
    datetime: {"type": "string", "description": "An ISO 8601 date and time"},
    time: {"type": "string", "description": "An ISO 8601 time"},
    date: {"type": "string", "format": "date"},
    UUID: {"type": "string", "format": "uuid"},
    PurePath: {"type": "string"},
}
_WRAPPERS = ("Annotated", "Final", "Required", "NotRequired", "ReadOnly")
_DEFS = "#/$defs/"


@attrs.define
class Describer:
    """Writes one schema. `subject` is what a warning calls it."""

    subject: str
    converter: "Converter"
    is_output: bool = False
    forbid_extra: bool = False
    _names: dict[Any, str] = attrs.field(init=False, factory=dict)
    _defs: dict[str, Schema] = attrs.field(init=False, factory=dict)
    _uses: Counter[str] = attrs.field(init=False, factory=Counter)
    _stock: "Converter" = attrs.field(init=False, factory=make_converter)

    def describe(self, kinds: Iterable[Any], wrapper: str) -> tuple[Schema, bool]:
        """MCP wants an object at the root. Anything else goes under `wrapper`, and says so."""
        root = _any_of([self._schema(kind) for kind in kinds])
        name = root.get("$ref", "").removeprefix(_DEFS)
        if self._defs.get(name, {}).get("type") == "object":
            root = self._defs[name] if self._uses[name] > 1 else self._defs.pop(name)
        is_wrapped = root.get("type") != "object"
        if is_wrapped:
            root = {"type": "object", "properties": {wrapper: root}, "required": [wrapper]}
        return root | ({"$defs": self._defs} if self._defs else {}), is_wrapped

    def _schema(self, kind: Any) -> Schema:
        try:
            if self._has_own_hook(kind):
                raise TypeError("the converter has a hook for it")
            return self._by_kind(NoneType if kind is None else kind)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            log.warning("%s: the schema allows anything for %r: %s", self.subject, kind, reason)
            return {}

    def _has_own_hook(self, kind: Any) -> bool:
        if not self.is_output:
            hook = self.converter.get_structure_hook(kind, cache_result=False)
            return not str(getattr(hook, "__module__", "")).startswith("intentrouter.")
        hooks = (each.get_unstructure_hook(kind) for each in (self.converter, self._stock))
        own, stock = (getattr(hook, "__code__", getattr(hook, "func", hook)) for hook in hooks)
        return own is not stock

    def _by_kind(self, kind: Any) -> Schema:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if kind is Any or kind is object:
            return {}
        if origin is Annotated or (args and getattr(origin, "_name", None) in _WRAPPERS):
            return self._schema(args[0])
        if isinstance(kind, typing.NewType):
            return self._schema(kind.__supertype__)
        if isinstance(kind, TypeVar):
            return self._schema(kind.__bound__ or Any)
        if origin in (typing.Union, UnionType):
            return _any_of([self._schema(member) for member in args])
        if origin is Literal:
            return self._choice(args)
        if type(origin).__name__ == "TypeAliasType" or _has_fields(origin):
            return self._reference(kind, origin)
        if issubclass(origin, Enum):
            return {"type": "integer"} if issubclass(origin, Flag) else self._choice(origin)
        for scalar, schema in _SCALARS.items():
            if issubclass(origin, scalar):
                return schema
        if issubclass(origin, Mapping):
            return {
                "type": "object",
                "additionalProperties": self._schema(args[1] if args else Any),
            }
        if origin is tuple and args and ... not in args:
            return _row([self._schema(item) for item in args], len(args))
        if issubclass(origin, Iterable) and not issubclass(origin, bytes):
            return {"type": "array", "items": self._schema(args[0] if args else Any)}
        raise TypeError("it has no JSON form")

    def _choice(self, choices: Iterable[Any]) -> Schema:
        values = wire.to_dict(list(choices), converter=self.converter)
        is_text = all(isinstance(value, str) for value in values)
        return {"type": "string", "enum": values} if is_text else {"enum": values}

    def _reference(self, kind: Any, origin: Any) -> Schema:
        if kind not in self._names:
            name = stem = re.sub(r"\W", "_", origin.__name__, flags=re.ASCII)
            while name in self._names.values():
                name = f"{stem}{len(self._names)}" if name == stem else f"{name}_"
            self._names[kind] = name
            self._defs[name] = {}  # it stays so if the definition cannot be written
            self._defs[name] = self._definition(kind, origin, name)
        self._uses[self._names[kind]] += 1
        return {"$ref": _DEFS + self._names[kind]}

    def _definition(self, kind: Any, origin: Any, name: str) -> Schema:
        if hasattr(origin, "model_json_schema"):
            return self._model(origin, name)
        arguments = dict(zip(getattr(origin, "__parameters__", ()), get_args(kind), strict=False))
        if not isinstance(origin, type):
            return self._schema(_bound(origin.__value__, arguments))
        properties, required = {}, []
        for key, annotation, is_required, default in _fields(origin, self.is_output):
            schema = self._schema(_bound(annotation, arguments))
            if type(default) in (str, int, bool, NoneType):
                # A field may hold its own default whatever its type, as in `count: int = None`.
                if self.is_output and default is None and NoneType not in get_args(annotation):
                    schema = _any_of([schema, _SCALARS[NoneType]])
                elif not self.is_output and default is not None:
                    schema = schema | {"default": default}
            properties[key] = schema
            required += [key] * is_required
        if issubclass(origin, tuple):
            return _row(list(properties.values()), len(required))
        return self._closed({"type": "object", "properties": properties, "required": required})

    def _model(self, model: Any, name: str) -> Schema:
        mode = "serialization" if self.is_output else "validation"
        schema = model.model_json_schema(mode=mode, ref_template=f"{_DEFS}{name}.{{model}}")
        for inner, definition in schema.pop("$defs", {}).items():
            self._defs[f"{name}.{inner}"] = self._closed(definition)
        if "$ref" in schema:  # a recursive model
            return self._defs[schema["$ref"].removeprefix(_DEFS)]
        return self._closed(schema)

    def _closed(self, schema: Schema) -> Schema:
        is_closed = self.forbid_extra and "properties" in schema
        return schema | {"additionalProperties": False} if is_closed else schema


def _any_of(schemas: list[Schema]) -> Schema:
    distinct = [schema for at, schema in enumerate(schemas) if schema not in schemas[:at]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _row(items: list[Schema], least: int) -> Schema:
    return {"type": "array", "prefixItems": items, "minItems": least, "maxItems": len(items)}


def _bound(kind: Any, arguments: Mapping[Any, Any]) -> Any:
    if isinstance(kind, TypeVar):
        return arguments.get(kind, kind)
    if get_origin(kind) and (variables := getattr(kind, "__parameters__", ())):
        return kind[tuple(arguments.get(variable, variable) for variable in variables)]
    return kind


def _has_fields(cls: Any) -> bool:
    marks = ("__required_keys__", "_fields", "model_json_schema")
    return attrs.has(cls) or dataclasses.is_dataclass(cls) or any(hasattr(cls, m) for m in marks)


def _fields(cls: Any, is_output: bool) -> Iterator[tuple[str, Any, bool, Any]]:
    """Each field's key and type, whether it is required, and its default."""
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    if hasattr(cls, "__required_keys__"):
        for key, kind in hints.items():
            # With postponed annotations, `__required_keys__` takes no notice of these marks.
            inner = get_args(kind)[0] if get_origin(kind) is Annotated else kind
            marks = {typing.Required: True, typing.NotRequired: False}
            is_required = marks.get(get_origin(inner), key in cls.__required_keys__)
            yield key, kind, is_required, ...
        return
    renamed = {field.alias: field for field in attrs.fields(cls)} if attrs.has(cls) else {}
    for key, parameter in inspect.signature(cls).parameters.items():
        field = renamed.get(key)
        kind = hints.get(field.name, field.type or Any) if field else hints.get(key, Any)
        if isinstance(kind, dataclasses.InitVar):
            if is_output:
                continue
            kind = kind.type
        is_required = parameter.default is parameter.empty
        yield field.name if field else key, kind, is_required, parameter.default
