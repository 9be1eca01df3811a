"""Keeping one attempt's edits to the payload from the others."""

import copy
import inspect
from collections import OrderedDict
from functools import lru_cache
from typing import Any

import attrs

_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN_SETTERS = (dict.__setitem__, list.__setitem__, OrderedDict.__setitem__)
_DEEPEST_TUPLE = 50  # a tuple is built from its items, and so takes a frame of the stack


def copy_containers(payload: Any) -> Any:
    """Copy the dicts and lists, at any depth and with any cycles, and the records that hold them.

    Other objects are shared.
    """
    copies: dict[int, Any] = {}
    unfilled: list[Any] = []
    top = _shallow(payload, copies, unfilled)
    while unfilled:
        each = unfilled.pop()
        if isinstance(each, (dict, list)):
            for key, item in each.items() if isinstance(each, dict) else enumerate(each):
                if type(item) not in _SCALARS:
                    each[key] = _shallow(item, copies, unfilled)
            continue
        kind: type = type(each)
        for name in _field_names(kind):
            if hasattr(each, name):
                object.__setattr__(each, name, _shallow(getattr(each, name), copies, unfilled))
    return top


def _shallow(value: Any, copies: dict[int, Any], unfilled: list[Any], depth: int = 0) -> Any:
    kind = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if (kind is tuple or _is_named_tuple(value)) and depth < _DEEPEST_TUPLE:
        items = [_shallow(item, copies, unfilled, depth + 1) for item in value]
        return copies.setdefault(id(value), tuple.__new__(kind, items))
    if kind is dict or kind is list:
        twin = value.copy()
    elif (twin := _copy_if_possible(value)) is value:
        return value
    copies[id(value)] = twin
    unfilled.append(twin)
    return twin


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _copy_if_possible(value: Any) -> Any:
    try:
        if isinstance(value, dict | list):
            # A subclass that is read-only, or has several values for a key, cannot be refilled.
            return copy.copy(value) if type(value).__setitem__ in _PLAIN_SETTERS else value
        kind: type = type(value)
        return copy.copy(value) if _field_names(kind) else value
    except Exception:  # its class does not want copies
        return value


@lru_cache(maxsize=1024)
def _field_names(kind: Any) -> tuple[str, ...]:
    """The fields of a class of plain data. None for one whose instances are more than that.

    An ORM's row is known by its identity and watches its fields, so edits to a copy would be lost.
    """
    names = _declared_fields(kind)
    slots = (inspect.getattr_static(kind, name, None) for name in names)
    watched = any(
        hasattr(each, "__set__") and not inspect.ismemberdescriptor(each) for each in slots
    )
    return () if watched or kind.__eq__ is object.__eq__ else names


def _declared_fields(kind: Any) -> tuple[str, ...]:
    """Not the converter's `field_names`, whose import a host without typed payloads is spared."""
    if kind.__module__.startswith("intentrouter."):  # our own are frozen
        return ()
    if attrs.has(kind):
        return tuple(field.name for field in attrs.fields(kind))
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses  # loaded already, by whoever made the class

        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(getattr(kind, "__pydantic_fields__", ()))
