"""Filling frozen classes."""

from collections.abc import Callable
from typing import Any

import attrs

blank = object.__new__


def setters(cls: type) -> list[Callable[[Any, Any], None]]:
    """One setter for each field, in order.

    The router builds several values on every route, from parts that it has already checked.
    Writing straight to the slots of a `blank` skips the checks and halves the cost of the rest.
    """
    return [getattr(cls, field.name).__set__ for field in attrs.fields(cls)]


def fill(instance: object, **fields: object) -> None:
    """Store a constructor's checked arguments."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
