"""Unstructuring: each value in the JSON form that the structure hooks read back.

Collections and instances go by the class they have, and annotations are followed only so that
the host's hooks for a NewType, an Annotated or a union apply. What has no JSON form is left as
it is, for the wire format to report with its path.
"""

import json
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import chain, repeat
from pathlib import PurePath
from types import NoneType
from typing import Any, get_args
from uuid import UUID

from cattrs import Converter

from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .._values.mappings import without_secrets
from .._values.request import IntentContext, IntentMetadata
from .._values.response import ResponseMetadata
from . import hints
from .fields import as_mapping, field_types
from .hooks import is_built_by_pydantic, is_built_in
from .pydantic_types import adapter_for
from .scalars import plain_scalar

Dump = Callable[[Any], Any]

_STAYS_BEHIND = ("exception", "_text", "_output")


def json_form_hook(type_: Any, converter: Converter) -> Dump:
    dump = partial(dump_as, converter)
    if hints.is_model(type_):
        return lambda model: model.model_dump(mode="json", by_alias=True)
    # A secret's own JSON form is a row of stars, which nobody should take for its value.
    if is_built_by_pydantic(converter, type_) and not hasattr(type_, "get_secret_value"):
        return lambda value: adapter_for(type_).dump_python(value, mode="json", by_alias=True)
    if (inner := hints.unwrapped(type_)) is not type_:
        return partial(dump, inner)
    if hints.is_union(type_):
        present = [member for member in get_args(type_) if member is not NoneType]
        return lambda value: dump(
            present[0] if len(present) == 1 and value is not None else Any, value
        )
    cls = hints.instance_class(type_)
    if cls is None:
        return lambda value: value if type(value) is object else dump(Any, value)
    if hints.is_generic(type_) and is_written_by_host(converter, cls):
        return converter.get_unstructure_hook(cls)
    if issubclass(cls, Enum):
        return lambda member: dump(Any, member.value)
    if issubclass(cls, date | time):
        return lambda value: value.isoformat()
    if issubclass(cls, UUID | Decimal | PurePath):
        return lambda value: str(value)
    if hints.has_fields(type_):
        return _record_hook(type_, converter)
    if issubclass(cls, Mapping):
        return _mapping_hook(type_, converter)
    if cls in hints.ARRAYS or issubclass(cls, (*hints.ORDERED, Set)):
        return _array_hook(type_, converter)
    return plain_scalar


def plain_string(text: str) -> Any:
    return text.value if isinstance(text, Enum) else text


def is_written_by_host(converter: Converter, type_: Any) -> bool:
    hook = converter.get_unstructure_hook(type_)
    return not is_built_in(hook.func if isinstance(hook, partial) else hook)


def dump_as(converter: Converter, type_: Any, value: Any) -> Any:
    cls = hints.instance_class(type_)
    is_class = type_ is Any or type_ is cls
    # A value that does not fit its annotation keeps its own form: "abc" is not made three letters.
    if is_class or (cls and (not isinstance(value, cls) or isinstance(value, str | bytes))):
        return converter.unstructure(value)
    return converter.unstructure(value, type_)


def _record_hook(type_: Any, converter: Converter) -> Dump:
    declared = field_types(type_)
    return lambda value: {
        name: dump_as(converter, declared.get(name, Any), item)
        for name, item in fields_to_write(value).items()
    }


def fields_to_write(value: Any) -> Mapping[str, Any]:
    """The package's own values keep their secrets inside a user's class too."""
    fields = as_mapping(value)
    if isinstance(value, IntentContext):
        return {**fields, "baggage": without_secrets(value.baggage)}
    if isinstance(value, IntentMetadata):
        return {**fields, "headers": without_secrets(value.headers)}
    if isinstance(value, ErrorInfo | IntentRef | ResponseMetadata):
        return {name: item for name, item in fields.items() if name not in _STAYS_BEHIND}
    return fields


def _mapping_hook(type_: Any, converter: Converter) -> Dump:
    is_known = hints.class_of(type_) in hints.MAPPINGS
    key_type, item_type = hints.key_and_value_types(type_ if is_known else dict)

    def dump_key(key: Any) -> Any:
        form = dump_as(converter, key_type, key)
        if isinstance(form, str):
            return form
        # Only a declared type could bring it back from text.
        return key if hints.is_any(key_type) else json.dumps(form)

    return lambda value: {
        dump_key(key): dump_as(converter, item_type, item) for key, item in value.items()
    }


def _array_hook(type_: Any, converter: Converter) -> Dump:
    fixed = hints.fixed_items(type_) or ()
    rest = hints.item_type(type_) if not fixed and hints.class_of(type_) in hints.ARRAYS else Any

    def dump(value: Any) -> list[Any]:
        pairs = zip(chain(fixed, repeat(rest)), value, strict=False)
        items = [dump_as(converter, item_type, item) for item_type, item in pairs]
        if isinstance(value, Set):  # the same set gives the same text in every process
            with suppress(TypeError):
                items.sort()
        return items

    return dump
