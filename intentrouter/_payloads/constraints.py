"""Bounds and lengths in `Annotated`."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .faults import payload_error
from .markers import markers_of


def _is_multiple(value: Any, step: Any) -> bool:
    if isinstance(value, float) or isinstance(step, float):  # as floats, 0.3 % 0.1 is not 0
        value, step = Decimal(str(value)), Decimal(str(step))
    return not value % step


# By the attribute that holds the limit, which the libraries all name alike.
_RULES: Mapping[str, tuple[Callable[[Any, Any], bool], str]] = {
    "gt": (operator.gt, "more than"),
    "ge": (operator.ge, "at least"),
    "lt": (operator.lt, "less than"),
    "le": (operator.le, "at most"),
    "multiple_of": (_is_multiple, "a multiple of"),
    "min_length": (lambda value, limit: len(value) >= limit, "a length of at least"),
    "max_length": (lambda value, limit: len(value) <= limit, "a length of at most"),
}

Limit = tuple[str, Any]  # the rule's name, and its number


def limits_of(type_: Any) -> list[Limit]:
    return [
        (name, limit)
        for marker in markers_of(type_)
        for name in _RULES
        if (limit := getattr(marker, name, None)) is not None
    ]


def check_limits(value: Any, limits: list[Limit]) -> None:
    """None passes, since `Annotated[int | None, Ge(1)]` bounds only the number."""
    if value is not None:
        for name, limit in limits:
            rule, words = _RULES[name]
            with suppress(TypeError, ArithmeticError):  # such as a naive time and an aware bound
                if rule(value, limit):
                    continue
            raise payload_error(f"expected {words} {limit}")
