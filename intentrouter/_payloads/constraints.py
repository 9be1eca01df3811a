"""Constraints in `Annotated`: those that are enforced here, and refusing the others."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .._values.errors import RegistrationError
from .._values.text import type_name
from .faults import payload_error
from .markers import is_field_info, markers_of, needs_pydantic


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


def require_enforced(type_: Any) -> None:
    """For a type that pydantic does not build, where only bounds and lengths would hold."""
    for marker in markers_of(type_):
        if name := _unenforced(marker):
            raise RegistrationError(
                f"{name} in Annotated would not be enforced here. Remove it and check the value "
                "in the class or the agent, or use a pydantic model with pydantic's own markers."
            )


def _unenforced(marker: Any) -> str | None:
    if getattr(marker, "pattern", None) is not None:
        return "A pattern"
    if type_name(marker) == "Timezone" or getattr(marker, "tz", None) is not None:
        return "A time zone"
    if needs_pydantic(marker) or type_name(marker) in ("Predicate", "Not"):
        return type_name(marker)
    return None


def require_no_alias(type_: Any) -> None:
    for marker in filter(is_field_info, markers_of(type_)):
        if marker.alias or marker.validation_alias or marker.serialization_alias:
            raise RegistrationError(
                "Only pydantic's classes read an alias. Rename the field, or use a pydantic model."
            )


def require_plain_default(default: Any) -> None:
    if is_field_info(default):
        raise RegistrationError(
            "Only pydantic's classes understand Field(...) as a default, so it would not be "
            "enforced here. Put it in Annotated, or use a pydantic model."
        )
