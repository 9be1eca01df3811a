"""Reading annotations. A "kind" is anything that can be one: a class, `list[int]`, a union."""

import collections
import dataclasses
import re
import typing
from collections import abc
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import attrs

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
JSON_TYPES = frozenset({NoneType, bool, int, float, str, list, dict})

_QUALIFIERS = ("Final", "Required", "NotRequired", "ReadOnly")


def class_of(kind: Any) -> Any:
    return get_origin(kind) or kind


def kind_name(kind: Any) -> str:
    if kind is NoneType:
        return "None"
    return kind.__name__ if isinstance(kind, type) else re.sub(r"[\w.<>]+\.(?=\w)", "", repr(kind))


def is_any(kind: Any) -> bool:
    return kind is Any or kind is object


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (typing.Union, UnionType)


def is_literal(kind: Any) -> bool:
    return get_origin(kind) is Literal


def is_typed_dict(kind: Any) -> bool:
    # `typing.is_typeddict` does not know those of typing_extensions.
    return _is_subclass(kind, dict) and hasattr(class_of(kind), "__required_keys__")


def is_named_tuple(kind: Any) -> bool:
    return _is_subclass(kind, tuple) and hasattr(class_of(kind), "_fields")


def is_model(kind: Any) -> bool:
    """Whether it is a pydantic model, found without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def is_record(kind: Any) -> bool:
    """Whether it is an attrs class or a dataclass."""
    cls = class_of(kind)
    return isinstance(cls, type) and (attrs.has(cls) or dataclasses.is_dataclass(cls))


def has_keys(kind: Any) -> bool:
    return is_record(kind) or is_typed_dict(kind) or is_model(kind)


def _is_subclass(kind: Any, base: type) -> bool:
    return isinstance(class_of(kind), type) and issubclass(class_of(kind), base)


def instance_class(kind: Any) -> type | None:
    """The class to give `isinstance`, where there is one."""
    cls = class_of(kind)
    if is_typed_dict(kind):
        return dict
    if is_any(kind) or is_union(kind) or getattr(cls, "_is_protocol", False):
        return None
    return cls if isinstance(cls, type) else None


def is_generic(kind: Any) -> bool:
    """Whether it is a class with arguments."""
    return instance_class(kind) is get_origin(kind) is not None


def qualifier(kind: Any) -> str | None:
    name = getattr(get_origin(kind), "_name", None)
    return name if name in _QUALIFIERS else None


def unwrapped(kind: Any) -> Any:
    """Take off one layer that does not change what fits, or return `kind` itself."""
    if kind is None:
        return NoneType
    if get_origin(kind) is Annotated or qualifier(kind):
        return get_args(kind)[0]
    if isinstance(kind, typing.NewType):
        return kind.__supertype__
    if isinstance(kind, TypeVar):
        return kind.__bound__ or typing.Union[kind.__constraints__ or (Any,)]  # noqa: UP007
    if type(alias := class_of(kind)).__name__ == "TypeAliasType":
        return bound(
            alias.__value__, dict(zip(alias.__type_params__, get_args(kind), strict=False))
        )
    return kind


def bare(kind: Any) -> Any:
    while (inner := unwrapped(kind)) is not kind:
        kind = inner
    return kind


def bound(kind: Any, arguments: Mapping[Any, Any]) -> Any:
    """Put the arguments of a generic class in place of its type variables."""
    if isinstance(kind, TypeVar):
        return arguments.get(kind, kind)
    if arguments and get_origin(kind) and (variables := getattr(kind, "__parameters__", ())):
        return kind[tuple(arguments.get(variable, variable) for variable in variables)]
    return kind


def union_members(kind: Any) -> list[Any]:
    """The members, with those of nested unions. Anything else is its own one member."""
    if not is_union(bare(kind)):
        return [kind]
    return [inner for member in get_args(bare(kind)) for inner in union_members(member)]


def fixed_items(kind: Any) -> tuple[Any, ...] | None:
    """The item kinds of a tuple of fixed length, or None for any other array."""
    items = getattr(kind, "__args__", None)  # `tuple[()]` has them, and a bare tuple has not
    return items if get_origin(kind) is tuple and items is not None and ... not in items else None


def item_kind(kind: Any) -> Any:
    return (*get_args(kind), Any)[0]


def key_and_value_kinds(kind: Any) -> tuple[Any, Any]:
    key, value = get_args(kind) or (Any, Any)
    return key, value


def hook_advice(kind: Any) -> str:
    return (
        f"Call register_structure_hook({kind_name(class_of(kind))}, ...) on the result of "
        "make_converter(), and pass that to the router as converter=."
    )
