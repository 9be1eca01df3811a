"""Building frozen classes cheaply.

The router builds several values on every route, from parts that it has already checked.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

T = TypeVar("T")

blank = object.__new__


def setters(cls: type) -> list[Callable[[Any, Any], None]]:
    """One setter for each field, in order. They write straight to the slots of a `blank`."""
    return [getattr(cls, field.name).__set__ for field in attrs.fields(cls)]


def fill(instance: object, **fields: object) -> None:
    """Store a constructor's checked arguments."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def packed(**readers: Callable[[Any], Any]) -> Callable[[type[T]], type[T]]:
    """For a class whose fields are seldom read: keep them in one tuple, in the slot `_parts`.

    A field with a reader may be stored in a cheaper form, which the reader turns into its value.
    """

    def field(index: int, read: Callable[[Any], Any] | None) -> property:
        if read is None:
            return property(lambda self: self._parts[index])
        return property(lambda self: read(self._parts[index]))

    def decorate(cls: Any) -> Any:
        for index, each in enumerate(attrs.fields(cls)):
            setattr(cls, each.name, field(index, readers.get(each.name)))
        cls.__getstate__ = lambda self: self._parts
        cls.__setstate__ = lambda self, parts: fill(self, _parts=parts)
        return cls

    return decorate
