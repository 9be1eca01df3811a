"""The fields of every sort of class, in one form and with their annotations resolved."""

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import attrs

from .._values.errors import RegistrationError
from . import kinds
from .faults import expected

ABSENT: Any = object()


@attrs.frozen
class Field:
    name: str
    kind: Any
    required: bool
    alias: str  # what the constructor calls it
    default: Any = ABSENT


def fields_of(kind: Any) -> list[Field]:
    """The fields that the class is built from."""
    cls = kinds.class_of(kind)
    if kinds.is_model(cls):
        return [
            Field(name, info.annotation, info.is_required(), _model_key(name, info))
            for name, info in cls.model_fields.items()
        ]
    lineage = dict(_lineage(kind))
    return [_resolved(field, cls, lineage) for field in _declared(cls)]


def field_names(cls: Any) -> list[str]:
    """The fields that an instance holds, those that it computes included."""
    if kinds.is_model(cls):
        return list(cls.model_fields)
    if kinds.is_typed_dict(cls):
        return list(cls.__annotations__)
    return [field.name for field in (attrs.fields if attrs.has(cls) else dataclasses.fields)(cls)]


def as_mapping(value: Any) -> Mapping[Any, Any]:
    """A mapping as it is, and an instance by its fields."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if not kinds.has_keys(type(value)):
        raise expected("an object", value)
    return {name: getattr(value, name) for name in field_names(type(value)) if hasattr(value, name)}


def _model_key(name: str, info: Any) -> str:
    return info.validation_alias if isinstance(info.validation_alias, str) else name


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
    elif kinds.is_typed_dict(cls):
        for name, annotation in cls.__annotations__.items():
            yield Field(name, annotation, name in cls.__required_keys__, name)
    else:
        for name in cls._fields:
            annotation = getattr(cls, "__annotations__", {}).get(name, Any)
            yield Field(name, annotation, name not in cls._field_defaults, name)


def _parameters(cls: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(cls.__init__).parameters


def _lineage(kind: Any) -> Iterator[tuple[type, dict[Any, Any]]]:
    """The class and its bases, each with the arguments that its type variables stand for."""
    cls = kinds.class_of(kind)
    if isinstance(cls, type):
        arguments = dict(zip(getattr(cls, "__parameters__", ()), get_args(kind), strict=False))
        yield cls, arguments
        for base in vars(cls).get("__orig_bases__", cls.__bases__):
            if kinds.has_keys(base):
                yield from _lineage(kinds.bound(base, arguments))
            else:
                yield from _lineage(kinds.class_of(base))


def _resolved(field: Field, cls: type, lineage: Mapping[type, Mapping[Any, Any]]) -> Field:
    # A TypedDict copies the annotations of its bases, so there the eldest is the author.
    bases = reversed(list(lineage)) if kinds.is_typed_dict(cls) else cls.__mro__
    author = next((base for base in bases if field.name in inspect.get_annotations(base)), cls)
    try:
        kind = _evaluated(field.kind, author)
    except Exception as error:
        raise RegistrationError(
            f"The annotation of {cls.__name__}.{field.name} cannot be resolved ({error}). Define "
            f"or import what it names at the top of {author.__module__}, outside TYPE_CHECKING."
        ) from error
    # With postponed annotations, `__required_keys__` takes no notice of these two.
    layer, required = kind, field.required
    while get_origin(layer) is Annotated or kinds.qualifier(layer):
        if kinds.qualifier(layer) in ("Required", "NotRequired"):
            required = kinds.qualifier(layer) == "Required"
        layer = kinds.unwrapped(layer)
    if not _is_hashable(kind):  # cattrs looks hooks up by hash; `Annotated` may hold anything
        kind = _evaluated(field.kind, author, metadata=False)
    return attrs.evolve(field, kind=kinds.bound(kind, lineage.get(author, {})), required=required)


def _evaluated(annotation: Any, author: type, *, metadata: bool = True) -> Any:
    """One at a time, so that a ClassVar or computed field that cannot be resolved does no harm."""
    module = getattr(sys.modules.get(author.__module__), "__dict__", {})
    nearby = {name: value for name, value in vars(author).items() if isinstance(value, type)}
    nearby |= {one.__name__: one for one in (author, *getattr(author, "__type_params__", ()))}
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    kind = get_type_hints(holder, module, nearby, include_extras=metadata)["it"]
    if isinstance(kind, dataclasses.InitVar):
        return _evaluated(kind.type, author, metadata=metadata)
    return kind


def _is_hashable(kind: Any) -> bool:
    try:
        hash(kind)
    except TypeError:
        return False
    return True
