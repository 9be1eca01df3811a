"""Keeping one attempt's edits to the payload from the others."""

from collections import OrderedDict, defaultdict
from typing import Any

_COPIED = frozenset({dict, list, OrderedDict, defaultdict})
_CONTAINERS = _COPIED | {tuple}


def copy_containers(payload: Any) -> Any:
    """Copy the dicts and lists, at any depth and with any cycles. Other objects are shared."""
    if type(payload) not in _CONTAINERS:
        return payload
    copies: dict[int, Any] = {}
    unfilled: list[Any] = []
    top = _shallow(payload, copies, unfilled)
    while unfilled:
        container = unfilled.pop()
        for key, item in enumerate(container) if type(container) is list else container.items():
            if type(item) in _CONTAINERS:
                container[key] = _shallow(item, copies, unfilled)
    return top


def _shallow(value: Any, copies: dict[int, Any], unfilled: list[Any]) -> Any:
    if type(value) is tuple:
        return tuple(
            _shallow(item, copies, unfilled) if type(item) in _CONTAINERS else item
            for item in value
        )
    copy = copies.get(id(value))
    if copy is None:
        copy = copies[id(value)] = value.copy()
        unfilled.append(copy)
    return copy
