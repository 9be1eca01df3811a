"""Building frozen classes cheaply.

The router builds several values on every route, from parts that it has already checked.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from .value import Value

T = TypeVar("T")

blank = object.__new__


def setters(cls: type) -> list[Callable[[Any, Any], None]]:
    """One setter for each field, in order. They write straight to the slots of a `blank`."""
    return [getattr(cls, field.name).__set__ for field in attrs.fields(cls)]


def fill(instance: object, **fields: object) -> None:
    """Store a constructor's checked arguments."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


class Packed(Value):
    """Keeps its fields in one tuple, which is quicker to build and slower to read than slots."""

    __slots__ = ("__weakref__", "_parts")
    _parts: tuple[Any, ...]

    def __getstate__(self) -> tuple[Any, ...]:
        return self._parts

    def __setstate__(self, parts: tuple[Any, ...]) -> None:
        pack(self, parts)


pack: Callable[[Packed, tuple[Any, ...]], None] = vars(Packed)["_parts"].__set__


def packed(**readers: Callable[[Any], Any]) -> Callable[[type[T]], type[T]]:
    """Give a `Packed` attrs class a property for each field.

    A field with a reader may be stored in a cheaper form, which the reader turns into its value.
    """

    def field(index: int, read: Callable[[Any], Any] | None) -> property:
        if read is None:
            return property(lambda self: self._parts[index])
        return property(lambda self: read(self._parts[index]))

    def decorate(cls: Any) -> Any:
        for index, each in enumerate(attrs.fields(cls)):
            setattr(cls, each.name, field(index, readers.get(each.name)))
        return cls

    return decorate
