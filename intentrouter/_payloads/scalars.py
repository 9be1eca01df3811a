"""Strings, numbers, times, enums and literals, each from its own JSON form and no other."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, get_args
from uuid import UUID

from .._values.numbers import RoundedFloat
from .faults import PayloadError, payload_error, wrong_type

_LARGEST_EXACT_FLOAT = 2**53
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d.*"
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_NUMPY_KINDS: Mapping[str, type] = {"b": bool, "i": int, "u": int, "f": float}

ScalarHook = Callable[[Any, Any], Any]


def plain_scalar(value: Any) -> Any:
    """One of numpy's numbers or booleans as Python's, and any other value as it is."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        cls = _NUMPY_KINDS.get(getattr(getattr(value, "dtype", None), "kind", ""))
        return cls(value) if cls else value
    return value


def _exactly(cls: type, what: str) -> ScalarHook:
    def build(value: Any, type_: Any) -> Any:
        if not isinstance(value, cls):
            raise wrong_type(what, value)
        return value if isinstance(value, type_) else type_(value)

    return build


def _integer(value: Any, type_: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer()
    if is_whole and abs(value) <= _LARGEST_EXACT_FLOAT and not isinstance(value, RoundedFloat):
        return type_(int(value))
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type("an integer", value)
    return type_(value)


def _number(value: Any, type_: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise wrong_type("a number", value)
    try:
        if math.isfinite(value):
            return type_(value)
    except OverflowError:
        pass
    raise payload_error("expected a finite number")


def _decimal(value: Any, type_: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise wrong_type("a decimal number", value)
    text = str(value)  # so that 0.1 is not 0.1000000000000000055...
    if not _NUMBER.fullmatch(text):
        raise payload_error("expected a finite decimal number")
    if isinstance(value, float) and _may_be_rounded(value):
        raise payload_error("has more digits than a JSON number keeps; write it as a string")
    return type_(text)


def _may_be_rounded(number: float) -> bool:
    """Whoever read the JSON has made it a float, which keeps 15 digits for certain."""
    return isinstance(number, RoundedFloat) or float(f"{number:.15g}") != number


def _from_text(what: str, pattern: str, method: str | None = None) -> ScalarHook:
    # The parsers take more than they should: a date for a datetime, "12" for a time.
    matches = re.compile(pattern, re.ASCII | re.DOTALL).fullmatch

    def build(value: Any, type_: Any) -> Any:
        if is_instance(value, type_):
            return value
        if not isinstance(value, str):
            raise wrong_type(what, value)
        try:
            if matches(value):
                return (getattr(type_, method) if method else type_)(value)
        except ValueError:
            pass
        raise payload_error(f"expected {what}")

    return build


def is_instance(value: Any, cls: type) -> bool:
    """As `isinstance`, but a bool is no int and a datetime no date."""
    if cls is int and isinstance(value, bool):
        return False
    return isinstance(value, cls) and not (cls is date and isinstance(value, datetime))


def is_choice(value: Any, choice: Any) -> bool:
    """Whether `value` stands for a literal or an enum member. True is not 1."""
    if isinstance(choice, Enum):
        return value is choice or is_choice(value, choice.value)
    return isinstance(value, bool) == isinstance(choice, bool) and bool(value == choice)


def not_a_choice(choices: Iterable[Any], *keys: object) -> PayloadError:
    shown = [repr(one.value if isinstance(one, Enum) else one) for one in choices]
    return payload_error(
        f"expected one of {', '.join(shown[:20])}{', ...' * (len(shown) > 20)}", *keys
    )


def literal_hook(type_: Any) -> ScalarHook:
    choices = get_args(type_)

    def build(value: Any, _: Any) -> Any:
        for choice in choices:
            if is_choice(plain_scalar(value), choice):
                return choice
        raise not_a_choice(choices)

    return build


def scalar_hooks(unstructure: Callable[[Any], Any]) -> dict[type, ScalarHook]:
    def enum_hook(value: Any, type_: Any) -> Any:
        return _member(plain_scalar(value), type_, unstructure)

    def class_hook(cls: type, convert: ScalarHook) -> ScalarHook:
        def build(value: Any, type_: Any) -> Any:
            # cattrs gives an enum that is also a str or an int to the hook of that class.
            is_enum = type_ is not cls and issubclass(type_, Enum)
            return (enum_hook if is_enum else convert)(plain_scalar(value), type_)

        return build

    return {Enum: enum_hook} | {cls: class_hook(cls, hook) for cls, hook in SCALARS.items()}


def _member(value: Any, type_: type[Enum], unstructure: Callable[[Any], Any]) -> Enum:
    try:
        member = type_(value)  # which knows of combined flags and of `_missing_`
    except (ValueError, TypeError):
        for member in type_:
            if is_choice(value, unstructure(member)):
                return member
    else:
        if member is value or isinstance(value, bool) == isinstance(member.value, bool):
            return member
    raise not_a_choice(type_)


SCALARS: Mapping[type, ScalarHook] = {
    type(None): _exactly(type(None), "None"),
    str: _exactly(str, "a string"),
    bytes: _exactly(bytes, "bytes"),
    bool: _exactly(bool, "true or false"),
    int: _integer,
    float: _number,
    Decimal: _decimal,
    datetime: _from_text("an ISO 8601 date and time", f"{_DAY}[Tt ]{_CLOCK}", "fromisoformat"),
    date: _from_text("an ISO 8601 date", _DAY, "fromisoformat"),
    time: _from_text("an ISO 8601 time", _CLOCK, "fromisoformat"),
    UUID: _from_text("a UUID", "[0-9a-fA-F-]{32,36}"),
    Path: _from_text("a path", ".+"),
}
