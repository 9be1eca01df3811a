"""Building values without their checks.

The router makes about ten values for each request, all from parts that were checked before.
"""

from collections.abc import Callable
from typing import Any, Concatenate, TypeVar

import attrs

T = TypeVar("T")

_TEMPLATE = """
def build({parameters}):
    new = blank(thawed)
    {assignments}
    new.__class__ = cls
    return new
"""


def unchecked_new(cls: type[T]) -> Callable[..., T]:
    """A frozen class's constructor without its converters and validators. It takes every field."""
    return _written_out(cls, "", "{name}", "{name}")


def unchecked_evolve(cls: type[T]) -> Callable[Concatenate[T, ...], T]:
    """`attrs.evolve` for one frozen class, without its converters and validators."""
    return _written_out(cls, "old, ", "{name}=KEEP", "old.{name} if {name} is KEEP else {name}")


def _written_out(cls: type[T], first: str, parameter: str, value: str) -> Callable[..., T]:
    """The function is written out from the fields, as attrs writes `__init__`.

    It fills in a subclass that is not frozen, and then makes that an instance of `cls`.
    """
    names = [field.name for field in attrs.fields(cls)]  # type: ignore[arg-type]
    source = _TEMPLATE.format(
        parameters=first + ", ".join(parameter.format(name=name) for name in names),
        assignments="; ".join(f"new.{name} = {value.format(name=name)}" for name in names),
    )
    writable = {"__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    thawed = type(cls.__name__, (cls,), {"__slots__": (), **writable})
    scope: dict[str, Any] = {"cls": cls, "thawed": thawed, "blank": object.__new__}
    scope["KEEP"] = attrs.NOTHING
    exec(source, scope)
    build: Callable[..., T] = scope["build"]
    return build
