"""Keeping one attempt's edits to the payload, and its reading, from the others."""

import copy
import dataclasses
import inspect
from array import array
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import AsyncIterator, Iterator
from functools import lru_cache
from io import IOBase
from types import MappingProxyType, SimpleNamespace
from typing import Any

import attrs

_SCALARS = frozenset({str, int, float, bool, type(None)})
_KEYED = (dict, list, deque, OrderedDict, UserDict, UserList, ChainMap)
_PLAIN_SETTERS = tuple(cls.__setitem__ for cls in _KEYED)
_OTHER_CONTAINERS = (set, bytearray, array, SimpleNamespace)
_PYDANTIC_PARTS = ("__pydantic_extra__", "__pydantic_private__")
_DEEPEST_TUPLE = 50  # a tuple is built from its items, and so takes a frame of the stack

Copies = dict[int, tuple[Any, Any]]  # each original is kept with its copy, lest its id be reused


def copy_containers(payload: Any) -> Any:
    """Copy the standard containers, at any depth and with any cycles, and the records around them.

    Other objects are shared.
    """
    return _copy(payload, {})


def readable_once(payload: Any) -> str | None:
    """The type of a file or an iterator in the payload, which one reader uses up, if it has one."""
    copies: Copies = {}
    _copy(payload, copies)
    for value, _ in copies.values():
        if isinstance(value, IOBase) and not (value.closed or value.readable()):
            continue
        if isinstance(value, Iterator | AsyncIterator) or _is_file_like(value):
            return type(value).__name__
    return None


def _is_file_like(value: Any) -> bool:
    """As the uploads of web frameworks are, and not a client that has a method `read`."""
    return hasattr(type(value), "read") and hasattr(type(value), "seek")


def _copy(payload: Any, copies: Copies) -> Any:
    unfilled: list[Any] = []
    top = _shallow(payload, copies, unfilled)
    while unfilled:
        each = unfilled.pop()
        if isinstance(each, (dict, list, deque)):
            for key, item in each.items() if isinstance(each, dict) else enumerate(each):
                if type(item) not in _SCALARS:
                    each[key] = _shallow(item, copies, unfilled)
            continue
        cls: type = type(each)
        for name in {*_field_names(cls), *getattr(each, "__dict__", ())}:
            if hasattr(each, name):
                object.__setattr__(each, name, _shallow(getattr(each, name), copies, unfilled))
    return top


def _shallow(value: Any, copies: Copies, unfilled: list[Any], depth: int = 0) -> Any:
    cls = type(value)
    if id(value) in copies:
        return copies[id(value)][1]
    if (cls is tuple or _is_named_tuple(value)) and depth < _DEEPEST_TUPLE:
        twin: Any = tuple.__new__(
            cls, [_shallow(item, copies, unfilled, depth + 1) for item in value]
        )
    elif cls is MappingProxyType:  # read-only itself, but its values are not
        unfilled.append(contents := dict(value))
        twin = MappingProxyType(contents)
    else:
        twin = value.copy() if cls is dict or cls is list else _copy_if_possible(value)
        if twin is not value:
            unfilled.append(twin)
    copies[id(value)] = value, twin
    return twin


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _copy_if_possible(value: Any) -> Any:
    cls: type = type(value)
    try:
        if isinstance(value, _KEYED):
            # A subclass that is read-only, or has several values for a key, cannot be refilled.
            return copy.copy(value) if type(value).__setitem__ in _PLAIN_SETTERS else value
        is_copied = isinstance(value, _OTHER_CONTAINERS) or _field_names(cls)
        return copy.copy(value) if is_copied else value
    except Exception:  # its class does not want copies
        return value


@lru_cache(maxsize=1024)
def _field_names(cls: Any) -> tuple[str, ...]:
    """The fields of a class of plain data. None for one whose instances are more than that.

    An ORM's row is known by its identity and watches its fields, so edits to a copy would be lost.
    """
    names = _declared_fields(cls)
    slots = (inspect.getattr_static(cls, name, None) for name in names)
    watched = any(
        hasattr(each, "__set__") and not inspect.ismemberdescriptor(each) for each in slots
    )
    return () if watched or cls.__eq__ is object.__eq__ else names


def _declared_fields(cls: Any) -> tuple[str, ...]:
    if cls.__module__.startswith("intentrouter."):  # our own are frozen
        return ()
    if attrs.has(cls):
        return tuple(field.name for field in attrs.fields(cls))
    if hasattr(cls, "__dataclass_fields__"):
        return tuple(field.name for field in dataclasses.fields(cls))
    if hasattr(cls, "__pydantic_fields__"):
        return (*cls.__pydantic_fields__, *_PYDANTIC_PARTS)
    return ()
