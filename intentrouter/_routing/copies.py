"""Keeping one attempt's edits to the payload from the others."""

from collections import OrderedDict, defaultdict
from typing import Any

_COPIED = frozenset({dict, list, OrderedDict, defaultdict})
_CONTAINERS = _COPIED | {tuple}


def copy_containers(payload: Any) -> Any:
    """Copy the dicts and lists, at any depth and with any cycles. Other objects are shared."""
    copies: dict[int, Any] = {}
    unfilled: list[Any] = []

    def shell(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(shell(item) if type(item) in _CONTAINERS else item for item in value)
        if id(value) not in copies:
            copies[id(value)] = value.copy()
            unfilled.append(copies[id(value)])
        return copies[id(value)]

    top = shell(payload) if type(payload) in _CONTAINERS else payload
    while unfilled:
        container = unfilled.pop()
        for key, item in enumerate(container) if type(container) is list else container.items():
            if type(item) in _CONTAINERS:
                container[key] = shell(item)
    return top
