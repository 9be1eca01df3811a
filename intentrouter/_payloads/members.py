"""One step into a typed payload, as its JSON form would have it, with the rest left alone."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cattrs import Converter

from . import hints
from .aliases import written_key
from .fields import field_types
from .json_forms import dump_as, fields_to_write, is_written_by_host


def json_members(converter: Converter, value: Any, keys: Mapping[str, object]) -> Any:
    """The JSON form of `value`. Of an instance it holds only `keys`, perhaps yet unconverted."""
    cls = type(value)
    if not is_written_by_host(converter, cls):
        if hints.is_model(cls) and not _is_written_whole(cls):
            return _model_members(value, keys)
        if hints.is_record(cls) and not hints.is_pydantic_class(cls):
            return _record_members(converter, value, keys)
    return converter.unstructure(value)


def _record_members(converter: Converter, record: Any, keys: Mapping[str, object]) -> Any:
    cls: Any = type(record)
    members = {}
    for name, held in fields_to_write(record).items():
        if name in keys:
            type_ = field_types(cls).get(name, Any)
            can_wait = _has_members(_first_of(held)) and not is_written_by_host(converter, type_)
            members[name] = held if can_wait else dump_as(converter, type_, held)
    return members


def _model_members(model: Any, keys: Mapping[str, object]) -> Any:
    cls: Any = type(model)
    members, to_dump = {}, set()
    for key in keys:
        name = _names_by_key(cls).get(key, key)
        field = cls.model_fields.get(name)
        is_plain = field and not (field.metadata or field.exclude) and written_key(cls, name) == key
        if is_plain and not cls.__pydantic_decorators__.field_serializers:
            held = getattr(model, name, None)
            if hints.is_model(type(_first_of(held))):
                members[key] = held
                continue
        to_dump.add(name)
    return model.model_dump(mode="json", by_alias=True, include=to_dump) | members


def _is_written_whole(model: Any) -> bool:
    return bool(model.__pydantic_root_model__ or model.__pydantic_decorators__.model_serializers)


def _first_of(value: Any) -> Any:
    return value[0] if type(value) in (list, tuple) and value else value


def _has_members(value: Any) -> bool:
    if type(value) is dict:  # other keys need their declared type to become text
        return type(next(iter(value), "")) is str
    return hints.has_fields(type(value))


@lru_cache(maxsize=256)
def _names_by_key(model: Any) -> Mapping[str, str]:
    computed = {field.alias or name: name for name, field in model.model_computed_fields.items()}
    return computed | {written_key(model, name): name for name in model.model_fields}
