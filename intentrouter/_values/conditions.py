"""A capability's `when`: what may be written there, and how it reads in a message."""

import json
from collections.abc import Hashable, Mapping, Set
from enum import Enum
from math import isfinite
from typing import Any, NamedTuple

from . import checks
from .mappings import read_only
from .text import printable, quoted, type_name

_BOOLEANS = {True: object(), False: object()}


class Condition(NamedTuple):
    """One entry of a `when`. `wanted` holds the `comparable` forms of its values."""

    path: str
    wanted: frozenset[Hashable]


def comparable(scalar: Hashable) -> Hashable:
    """Python has `True == 1`, and JSON has not."""
    return _BOOLEANS[scalar] if type(scalar) is bool else scalar


def conditions_of(when: Mapping[str, Any]) -> frozenset[Condition]:
    return frozenset(
        Condition(path, frozenset(map(comparable, _choices(value)))) for path, value in when.items()
    )


def in_words(when: Mapping[str, Any]) -> str:
    """Such as `label.name is "bug" or "crash" and private is false`."""
    entries = (
        f"{path} is {' or '.join(json.dumps(each, ensure_ascii=False) for each in _choices(value))}"
        for path, value in when.items()
    )
    return printable(" and ".join(entries))


def checked_when(when: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if callable(when):
        raise TypeError('when is data, not a function. Write it like {"label.name": "bug"}.')
    given = checks.mapping("when", when)
    return read_only({_path(path): _value(path, value) for path, value in given.items()})


def _choices(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _path(path: str) -> str:
    keys = path.split(".")
    is_plain = keys[0] != "$" and not set(path) & set("[]*") and path.isprintable()
    if not (is_plain and all(key and key == key.strip() for key in keys)):
        raise ValueError(
            f"{quoted(path)} in when is not a path. Join keys with dots, as in 'labels.name'. "
            "A path goes through a list by itself."
        )
    return str.__str__(path)


def _value(path: str, value: object) -> object:
    what = f"when[{quoted(path)}]"
    if not isinstance(value, list | tuple | Set):
        return _scalar(what, value)
    if not value:
        raise ValueError(f"{what} is an empty list, which nothing matches. Give it a value.")
    scalars = checks.sequence(what, value, _scalar)
    return tuple(sorted(scalars, key=repr)) if isinstance(value, Set) else scalars


def _scalar(what: str, value: object) -> object:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float) and not isfinite(value):
        raise ValueError(f"{what} is {value}, which JSON cannot hold. Give a finite number.")
    if value is None or type(value) in (str, bool, int, float):
        return value
    hint = " To look deeper, extend the path with a dot." if isinstance(value, Mapping) else ""
    raise TypeError(
        f"{what} must be a string, a number, True, False, None or a list of those, "
        f"not {type_name(value)}.{hint}"
    )
