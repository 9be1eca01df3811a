"""JSON Schemas of payload types. One may allow more than the converter, which checks anyway."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePath
from types import NoneType
from typing import Any, get_args
from uuid import UUID

import attrs
from cattrs import Converter

from .._values.errors import RegistrationError
from . import hints
from .constraints import limits_of
from .faults import PayloadError
from .fields import Field, field_names, fields_of
from .hooks import HostHook, hook_for, is_built_by_pydantic
from .instances import checker
from .json_forms import is_written_by_host
from .markers import description_of
from .portable_schemas import Schema, any_of, made_portable
from .pydantic_types import adapter_for

_SCALARS: Mapping[type, Schema] = {  # a subclass stands before its base
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    Decimal: {"type": ["string", "number"]},
    datetime: {"type": "string", "format": "date-time"},
    time: {"type": "string", "format": "time"},
    date: {"type": "string", "format": "date"},
    UUID: {"type": "string", "format": "uuid"},
    PurePath: {"type": "string"},
}
_BOUNDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_COUNTED: Mapping[type, str] = {str: "Length", Mapping: "Properties", object: "Items"}
_DEFS = "#/$defs/"


@attrs.define
class SchemaWriter:
    """Writes one schema. Classes and aliases go under `$defs`, since they may hold themselves."""

    converter: Converter
    forbid_extra: bool
    is_output: bool
    fallback: Callable[[Any], Schema]
    _names: dict[Any, str] = attrs.field(init=False, factory=dict)
    _defs: dict[str, Schema] = attrs.field(init=False, factory=dict)
    _uses: Counter[str] = attrs.field(init=False, factory=Counter)

    def write(self, type_: Any) -> Schema:
        root = self._schema(hints.made_hashable(type_))
        # Tool definitions want to see an object at the root, and not a reference to one.
        while (name := root.get("$ref", "").removeprefix(_DEFS)) in self._defs:
            beside = {keyword: value for keyword, value in root.items() if keyword != "$ref"}
            root = (self._defs.pop(name) if self._uses[name] == 1 else self._defs[name]) | beside
        root = root | ({"$defs": self._defs} if self._defs else {})
        portable: Schema = made_portable(root, is_output=self.is_output)
        return portable

    def _schema(self, type_: Any) -> Schema:
        if hints.is_any(type_):
            return {}
        if self._is_hosts(type_):
            return self.fallback(type_)
        try:
            return self._by_rules(type_)
        except RegistrationError:  # what a host's hook builds may have parts that we cannot
            return self._unknown(type_)

    def _by_rules(self, type_: Any) -> Schema:
        if is_built_by_pydantic(self.converter, type_):
            return (
                self._named(type_, self._pydantic)
                if hints.has_fields(type_)
                else self._pydantic(type_)
            )
        if hints.is_alias(type_):
            return self._named(type_, self._wrapper)
        if hints.unwrapped(type_) is not type_:
            return self._wrapper(type_)
        if hints.is_union(type_):
            return any_of(self._schema(member) for member in get_args(type_))
        if hints.is_literal(type_):
            return self._choice(get_args(type_))
        if hints.has_fields(type_) or hints.is_named_tuple(type_):
            return self._named(type_, self._record)
        if hints.class_of(type_) in hints.MAPPINGS:
            _, item = hints.key_and_value_types(type_)
            return {"type": "object", "additionalProperties": self._schema(item)}
        if (items := hints.fixed_items(type_)) is not None:
            return _row([self._schema(item) for item in items], len(items))
        if hints.class_of(type_) in hints.ARRAYS:
            return {"type": "array", "items": self._schema(hints.item_type(type_))}
        return self._scalar(type_)

    def _is_hosts(self, type_: Any) -> bool:
        if self.is_output:
            return is_written_by_host(self.converter, type_)
        # A wrapper takes on the hook of the type inside, which is the one to ask `fallback` for.
        hook, inner = hook_for(self.converter, type_), hints.unwrapped(type_)
        is_inherited = inner is not type_ and isinstance(hook_for(self.converter, inner), HostHook)
        return isinstance(hook, HostHook) and not is_inherited

    def _unknown(self, type_: Any) -> Schema:
        hook_for(self.converter, type_)  # raises if it is no payload type at all
        return self.fallback(type_)

    def _scalar(self, type_: Any) -> Schema:
        cls = hints.instance_class(type_) or object
        if issubclass(cls, Enum):
            return {"type": "integer"} if issubclass(cls, Flag) else self._choice(cls)
        schemas = (schema for base, schema in _SCALARS.items() if issubclass(cls, base))
        return next(schemas, None) or self._unknown(type_)

    def _choice(self, choices: Iterable[Any]) -> Schema:
        values = self.converter.unstructure(list(choices))
        if all(isinstance(value, str) for value in values):
            return {"type": "string", "enum": values}
        return {"enum": [value for value in values if type(value) in hints.JSON_TYPES]}

    def _wrapper(self, type_: Any) -> Schema:
        inner = hints.unwrapped(type_)
        schema = self._schema(inner)
        if description := description_of(type_):
            schema = schema | {"description": description}
        return schema | _limit_keywords(type_) if schema.keys() - {"description"} else schema

    def _named(self, type_: Any, define: Callable[[Any], Schema]) -> Schema:
        if type_ not in self._names:
            name = self._names[type_] = self._free_name(hints.class_of(type_).__name__)
            self._defs[name] = {}  # holds the name while its parts are written
            self._defs[name] = define(type_)
        self._uses[self._names[type_]] += 1
        return {"$ref": _DEFS + self._names[type_]}

    def _free_name(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        return name if name not in self._defs else self._free_name(f"{name}{len(self._defs)}")

    def _record(self, type_: Any) -> Schema:
        fields = fields_of(type_)
        if hints.is_named_tuple(type_):
            return _row(list(map(self._field, fields)), sum(field.required for field in fields))
        computed: dict[str, Schema] = {}
        if self.is_output:  # an InitVar is only read, and a computed field only written
            held = field_names(hints.class_of(type_))
            fields = [field for field in fields if field.name in held]
            computed = {name: {} for name in held}
        properties = computed | {field.name: self._field(field) for field in fields}
        required = [field.name for field in fields if field.required]
        return self._closed({"type": "object", "properties": properties, "required": required})

    def _field(self, field: Field) -> Schema:
        schema, default = self._schema(field.type_), field.default
        if type(default) not in (str, int, bool, NoneType):
            return schema
        if not self.is_output:
            return schema if default is None else schema | {"default": default}
        try:
            checker(field.type_)(default)
        except PayloadError:  # a field may hold its own default, as in `count: int = None`
            return any_of([schema, _SCALARS[NoneType] if default is None else {"const": default}])
        return schema

    def _pydantic(self, type_: Any) -> Schema:
        prefix = self._names.get(type_) or f"Part{len(self._defs)}"
        write = type_.model_json_schema if hints.is_model(type_) else adapter_for(type_).json_schema
        try:
            schema = write(
                mode="serialization" if self.is_output else "validation",
                ref_template=f"{_DEFS}{prefix}.{{model}}",
            )
        except (TypeError, RuntimeError):  # how pydantic says that a part has no JSON form
            return self._unknown(type_)
        for name, definition in schema.pop("$defs", {}).items():
            self._defs[f"{prefix}.{name}"] = self._closed(definition)
        return self._closed(schema)

    def _closed(self, schema: Schema) -> Schema:
        is_closed = self.forbid_extra and "properties" in schema
        return schema | {"additionalProperties": False} if is_closed else schema


def _row(items: list[Schema], least: int) -> Schema:
    first = {"prefixItems": items} if items else {}
    return {"type": "array", **first, "minItems": least, "maxItems": len(items)}


def _limit_keywords(type_: Any) -> Schema:
    """JSON Schema has none for a bound that is no number, such as a date."""
    members = hints.union_members(hints.without_wrappers(type_))
    classes = [hints.instance_class(hints.without_wrappers(member)) for member in members]
    keywords = {}
    for name, limit in limits_of(type_):
        if name in _BOUNDS and isinstance(limit, int | float | Decimal):
            keywords[_BOUNDS[name]] = limit if isinstance(limit, int) else float(limit)
        elif name not in _BOUNDS:
            for cls in (cls for cls in classes if cls and cls is not NoneType):
                counted = next(word for base, word in _COUNTED.items() if issubclass(cls, base))
                keywords[name.removesuffix("_length") + counted] = limit
    return keywords
