"""Reading type hints. A `type_` is anything that can be one: a class, `list[int]`, a union."""

import collections
import dataclasses
import re
import typing
from collections import abc
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import attrs

from .._values.errors import RegistrationError
from .._values.text import type_name
from .markers import is_field_info, markers_of

# What is built for each annotation.
ARRAYS: Mapping[Any, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    collections.deque: collections.deque,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Collection: list,
    abc.Iterable: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}
MAPPINGS: Mapping[Any, type] = {
    dict: dict,
    collections.OrderedDict: collections.OrderedDict,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}
ORDERED = (list, tuple, collections.deque)
JSON_TYPES = frozenset({NoneType, bool, int, float, str, list, dict})

_QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")


def class_of(type_: Any) -> Any:
    return get_origin(type_) or type_


def name_of(type_: Any) -> str:
    if type_ is NoneType:
        return "None"
    return (
        type_.__name__ if isinstance(type_, type) else re.sub(r"[\w.<>]+\.(?=\w)", "", repr(type_))
    )


def is_any(type_: Any) -> bool:
    return type_ is Any or type_ is object


def is_union(type_: Any) -> bool:
    return get_origin(type_) in (typing.Union, UnionType)


def is_literal(type_: Any) -> bool:
    return get_origin(type_) is Literal


def is_typed_dict(type_: Any) -> bool:
    # `typing.is_typeddict` does not know those of typing_extensions.
    return _is_subclass(type_, dict) and hasattr(class_of(type_), "__required_keys__")


def is_named_tuple(type_: Any) -> bool:
    return _is_subclass(type_, tuple) and hasattr(class_of(type_), "_fields")


def is_model(type_: Any) -> bool:
    """Whether it is a pydantic model, found without importing pydantic."""
    return isinstance(type_, type) and hasattr(type_, "model_validate")


def is_pydantic_class(type_: Any) -> bool:
    """Whether it is a model or a pydantic dataclass. A plain dataclass may extend the latter."""
    cls = class_of(type_)
    return is_model(type_) or (is_record(cls) and "__pydantic_fields__" in vars(cls))


def is_pydantic_alias(type_: Any) -> bool:
    """Such as `JsonValue`, whose parts only pydantic can resolve."""
    return is_alias(type_) and type_.__module__.partition(".")[0] == "pydantic"


def is_alias(type_: Any) -> bool:
    return type(class_of(type_)).__name__ == "TypeAliasType"


def pydantic_fields(cls: Any) -> Mapping[str, Any]:
    fields: Mapping[str, Any] = cls.model_fields if is_model(cls) else cls.__pydantic_fields__
    return fields


def pydantic_config(cls: Any) -> Mapping[str, Any]:
    return getattr(cls, "model_config" if is_model(cls) else "__pydantic_config__", {})


def is_record(type_: Any) -> bool:
    """Whether it is an attrs class or a dataclass."""
    cls = class_of(type_)
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def is_row(type_: Any) -> bool:
    """Whether SQLAlchemy maps it. It may be a dataclass too, but reading a field can be a query."""
    return isinstance(type_, type) and hasattr(type_, "__mapper__")


def has_fields(type_: Any) -> bool:
    return is_record(type_) or is_typed_dict(type_) or is_model(type_)


def _is_subclass(type_: Any, base: type) -> bool:
    return isinstance(class_of(type_), type) and issubclass(class_of(type_), base)


def instance_class(type_: Any) -> type | None:
    """The class to give `isinstance`, where there is one."""
    cls = class_of(type_)
    if is_typed_dict(type_):
        return dict
    if is_any(type_) or is_union(type_) or cls is Annotated or getattr(cls, "_is_protocol", False):
        return None
    return cls if isinstance(cls, type) else None


def always_valid_class(type_: Any) -> type | None:
    """The type, if any value of just that class fits it. A float may be NaN."""
    return type_ if type_ in (str, int, bool) else None


def is_generic(type_: Any) -> bool:
    """Whether it is a class with arguments."""
    return instance_class(type_) is get_origin(type_) is not None


def qualifier(type_: Any) -> str | None:
    name = getattr(get_origin(type_), "_name", None)
    return name if name in _QUALIFIERS else None


def unwrapped(type_: Any) -> Any:
    """Take off one layer, such as `Annotated` or an alias, or return `type_` itself."""
    if type_ is None:
        return NoneType
    if get_origin(type_) is Annotated or qualifier(type_):
        return get_args(type_)[0]
    if isinstance(type_, typing.NewType):
        return type_.__supertype__
    if isinstance(type_, TypeVar):
        return type_.__bound__ or typing.Union[type_.__constraints__ or (Any,)]  # noqa: UP007
    if is_alias(type_) and not is_pydantic_alias(type_):
        alias = class_of(type_)
        return with_arguments(
            alias.__value__, dict(zip(alias.__type_params__, get_args(type_), strict=False))
        )
    return type_


def without_wrappers(type_: Any) -> Any:
    while (inner := unwrapped(type_)) is not type_:
        type_ = inner
    return type_


def with_arguments(type_: Any, arguments: Mapping[Any, Any]) -> Any:
    """Put the arguments of a generic class in place of its type variables."""
    if isinstance(type_, TypeVar):
        return arguments.get(type_, type_)
    if arguments and get_origin(type_) and (variables := getattr(type_, "__parameters__", ())):
        return type_[tuple(arguments.get(variable, variable) for variable in variables)]
    return type_


def union_members(type_: Any) -> list[Any]:
    """The members, with those of nested unions. Anything else is its own one member.

    So is a union with a constraint of its own, which its members would lose.
    """
    if is_union(type_):
        return [inner for member in get_args(type_) for inner in union_members(member)]
    is_constrained = not all(map(is_field_info, markers_of(type_)))
    if is_constrained or not is_union(without_wrappers(type_)):
        return [type_]
    return union_members(unwrapped(type_))


def made_hashable(type_: Any) -> Any:
    """cattrs looks hooks up by hash, and `Annotated` may hold anything. Mere notes are dropped."""
    if _is_hashable(type_) or not get_args(type_):
        return type_
    if get_origin(type_) is Annotated:
        inner, *metadata = get_args(type_)
        for marker in metadata:
            if not _is_hashable(marker) and markers_of(Annotated[Any, marker]):
                raise RegistrationError(
                    f"{type_name(marker)} in Annotated is not hashable, so it would not be "
                    "enforced. Freeze it, or put it on a field of a pydantic model."
                )
        kept = [marker for marker in metadata if _is_hashable(marker)]
        return Annotated[made_hashable(inner), *kept] if kept else made_hashable(inner)
    generic = typing.Union if is_union(type_) else get_origin(type_)
    first, *others = map(made_hashable, get_args(type_))
    return generic[first, *others] if others else generic[first]


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def fixed_items(type_: Any) -> tuple[Any, ...] | None:
    """The item types of a tuple of fixed length, or None for any other array."""
    items = getattr(type_, "__args__", None)  # `tuple[()]` has them, and a bare tuple has not
    return items if get_origin(type_) is tuple and items is not None and ... not in items else None


def item_type(type_: Any) -> Any:
    return (*get_args(type_), Any)[0]


def key_and_value_types(type_: Any) -> tuple[Any, Any]:
    key, value = get_args(type_) or (Any, Any)
    return key, value


def hook_advice(type_: Any) -> str:
    return (
        f"Call register_structure_hook({name_of(class_of(type_))}, ...) on the result of "
        "make_converter(), and pass that to the router as converter=."
    )
