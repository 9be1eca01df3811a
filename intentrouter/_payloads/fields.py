"""The fields of every sort of class, in one form and with their annotations resolved."""

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import attrs

from .._values.errors import RegistrationError
from . import hints
from .aliases import read_path
from .faults import wrong_type

ABSENT: Any = object()


@attrs.frozen
class Field:
    name: str
    type_: Any
    required: bool
    alias: str  # what the constructor calls it
    default: Any = ABSENT


def fields_of(type_: Any) -> list[Field]:
    """The fields that the class is built from."""
    cls = hints.class_of(type_)
    if hints.is_pydantic_class(cls):
        return [
            Field(name, info.annotation, info.is_required(), str(read_path(cls, name)[0]))
            for name, info in hints.pydantic_fields(cls).items()
        ]
    arguments_of = dict(_bases_with_arguments(type_))
    return [_resolved(field, cls, arguments_of) for field in _declared(cls)]


@lru_cache(maxsize=512)
def field_types(type_: Any) -> Mapping[str, Any]:
    with suppress(RegistrationError):  # the values say enough when annotations do not resolve
        return {field.name: field.type_ for field in fields_of(type_)}
    return {}


def field_names(cls: Any) -> list[str]:
    """The fields that an instance holds, those that it computes included."""
    if hints.is_model(cls):
        return list(cls.model_fields)
    if hints.is_typed_dict(cls):
        return list(cls.__annotations__)
    return [field.name for field in (attrs.fields if attrs.has(cls) else dataclasses.fields)(cls)]


def as_mapping(value: Any) -> Mapping[Any, Any]:
    """A mapping as it is, and an instance by its fields."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if not hints.has_fields(type(value)):
        raise wrong_type("an object", value)
    return {name: getattr(value, name) for name in field_names(type(value)) if hasattr(value, name)}


def _declared(cls: Any) -> Iterator[Field]:
    if attrs.has(cls):
        for one in attrs.fields(cls):
            if one.init:
                required = one.default is attrs.NOTHING
                yield Field(one.name, one.type or Any, required, one.alias, one.default)
    elif dataclasses.is_dataclass(cls):
        # Unlike `dataclasses.fields`, this has the InitVars, but also the ClassVars.
        stored, parameters = field_names(cls), _parameters(cls)
        for name, other in cls.__dataclass_fields__.items():
            if other.init and (name in stored or name in parameters):
                required = other.default is other.default_factory is dataclasses.MISSING
                yield Field(name, other.type, required, name, other.default)
    elif hints.is_typed_dict(cls):
        for name, annotation in cls.__annotations__.items():
            yield Field(name, annotation, name in cls.__required_keys__, name)
    else:
        for name in cls._fields:
            annotation = getattr(cls, "__annotations__", {}).get(name, Any)
            default = cls._field_defaults.get(name, ABSENT)
            yield Field(name, annotation, default is ABSENT, name, default)


def _parameters(cls: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(cls.__init__).parameters


def _bases_with_arguments(type_: Any) -> Iterator[tuple[type, dict[Any, Any]]]:
    """The class and its bases, each with the arguments that its type variables stand for."""
    cls = hints.class_of(type_)
    if isinstance(cls, type):
        arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(type_), strict=False))
        yield cls, arguments
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            if hints.has_fields(base):
                yield from _bases_with_arguments(hints.with_arguments(base, arguments))
            else:
                yield from _bases_with_arguments(hints.class_of(base))


def _resolved(field: Field, cls: type, arguments_of: Mapping[type, Mapping[Any, Any]]) -> Field:
    # A TypedDict copies the annotations of its bases, so there the earliest base declared it.
    bases = reversed(list(arguments_of)) if hints.is_typed_dict(cls) else cls.__mro__
    owner = next((base for base in bases if field.name in inspect.get_annotations(base)), cls)
    try:
        type_ = _evaluated(field.type_, owner)
    except Exception as error:
        raise RegistrationError(
            f"The annotation of {cls.__name__}.{field.name} cannot be resolved ({error}). Define "
            f"or import what it names at the top of {owner.__module__}, outside TYPE_CHECKING."
        ) from error
    # With postponed annotations, `__required_keys__` takes no notice of these two.
    layer, required = type_, field.required
    while get_origin(layer) is Annotated or hints.qualifier(layer):
        if hints.qualifier(layer) in ("Required", "NotRequired"):
            required = hints.qualifier(layer) == "Required"
        layer = hints.unwrapped(layer)
    type_ = hints.with_arguments(hints.made_hashable(type_), arguments_of.get(owner, {}))
    return attrs.evolve(field, type_=type_, required=required)


def _evaluated(annotation: Any, owner: type) -> Any:
    """One at a time, so that a ClassVar or computed field that cannot be resolved does no harm."""
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    local_names = {name: value for name, value in vars(owner).items() if isinstance(value, type)}
    local_names |= {one.__name__: one for one in (owner, *getattr(owner, "__type_params__", ()))}
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    type_ = get_type_hints(holder, module, local_names, include_extras=True)["it"]
    if isinstance(type_, dataclasses.InitVar):
        return _evaluated(type_.type, owner)
    return type_
