"""Checks on arguments. Each takes the argument's name, and returns the value to store."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from .mappings import EMPTY, ReadOnlyMapping, read_only
from .text import quoted, type_name

T = TypeVar("T")

MAX_NAME_LENGTH = 200


def instance(what: str, value: object, type_: type[T]) -> T:
    """`value`, if it is of that type."""
    if not isinstance(value, type_):
        wanted = "bool (true or false)" if type_ is bool else type_.__name__
        raise TypeError(f"{what} must be of type {wanted}, not {type_name(value)}.")
    return value


def optional(what: str, value: object, type_: type[T]) -> T | None:
    return value if value is None or isinstance(value, type_) else instance(what, value, type_)


def name(what: str, value: object) -> str:
    text = str.__str__(instance(what, value, str))  # a StrEnum member becomes plain text
    if not 0 < len(text) <= MAX_NAME_LENGTH:
        raise ValueError(f"{what} must have 1 to {MAX_NAME_LENGTH} characters, not {len(text)}.")
    if " " in text or not text.isprintable():
        raise ValueError(
            f"{what} {quoted(text)} has white space or a control character. "
            "Join its words with dots, dashes or underscores."
        )
    return text


def optional_name(what: str, value: object) -> str | None:
    return None if value is None else name(what, value)


def sequence(what: str, values: object, check: Callable[[str, Any], T]) -> tuple[T, ...]:
    if type(values) is tuple and not values:  # the default of most such arguments
        return ()
    if isinstance(values, str):
        raise TypeError(f"{what} must be a list, not a string. Write [{quoted(values)}].")
    if isinstance(values, bytes | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list, not {type_name(values)}.")
    return tuple(check(f"{what}[{index}]", value) for index, value in enumerate(values))


def instances(what: str, values: object, type_: type[T]) -> tuple[T, ...]:
    """`values` as a tuple, if each is of that type. A bare string is refused, not split."""
    return sequence(what, values, lambda where, value: instance(where, value, type_))


def mapping(what: str, value: object, of: type = object) -> Mapping[str, Any]:
    if value is None or value is EMPTY:
        return EMPTY
    if not isinstance(value, (dict, Mapping)):  # the first is quick to tell
        raise TypeError(f"{what} must be a mapping, not {type_name(value)}.")
    for key, item in value.items():
        if not (isinstance(key, str) and isinstance(item, of)):
            instance(f"Each key of {what}", key, str)
            instance(f"Each value of {what}", item, of)
    return value if type(value) is ReadOnlyMapping else read_only(value)


def integer(what: str, value: object, least: float = -math.inf) -> int:
    """`value`, if it is a whole number from `least` up. `True` is not one."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be a whole number, not {type_name(value)}.")
    if value < least:
        raise ValueError(f"{what} must be at least {least}, not {value}.")
    return value


def number(what: str, value: object, *, zero: bool = False, most: float = math.inf) -> float:
    """`value` as a float, if it is finite, above 0 (or 0, with `zero`) and at most `most`."""
    return _amount(what, value, "number", zero, most)


def seconds(what: str, value: object, *, zero: bool = False, most: float = math.inf) -> float:
    """`value` as a float, if it is finite, above 0 (or 0, with `zero`) and at most `most`."""
    return _amount(what, value, "number of seconds", zero, most)


def _amount(what: str, value: object, kind: str, zero: bool, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{what} must be a {kind}, not {type_name(value)}.")
    if not 0 <= value < 1e300 or (value == 0 and not zero) or value > most:
        lower = "0 or more" if zero else "more than 0"
        upper = "" if most == math.inf else f" and at most {most:,}"
        raise ValueError(f"{what} must be a finite {kind}, {lower}{upper}.")
    return float(value)


def timeout(value: float | None) -> float | None:
    return None if value is None else seconds("timeout", value)


def moment(what: str, value: object) -> datetime:
    """A time without a zone is taken as UTC."""
    given = instance(what, value, datetime)
    return given.replace(tzinfo=UTC) if given.tzinfo is None else given


def synchronous(what: str, function: T, remedy: str = "Make it a plain `def`.") -> T:
    if not callable(function):
        raise TypeError(f"{what} must be a function, not {type_name(function)}.")
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise TypeError(f"{what} is `async def`, but the router is synchronous. {remedy}")
    return function
