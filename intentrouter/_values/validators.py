"""`checks` as validators of attrs fields. Each names its field in the error."""

from collections.abc import Callable
from typing import Any

from . import checks

Validator = Callable[[Any, Any, Any], None]


def is_a(type_: type, *, or_none: bool = False) -> Validator:
    allowed = (type_, type(None)) if or_none else type_

    def validate(_: object, field: Any, value: object) -> None:
        if not isinstance(value, allowed):
            checks.instance(field.name, value, type_)

    return validate


def whole_number(least: float, *, or_none: bool = False) -> Validator:
    def validate(_: object, field: Any, value: object) -> None:
        if not (or_none and value is None):
            checks.integer(field.name, value, least)

    return validate


TEXT = is_a(str)
TEXT_OR_NONE = is_a(str, or_none=True)
