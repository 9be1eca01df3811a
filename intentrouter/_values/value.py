"""What every value has in common."""

from typing import Any

import attrs


class Value:
    """Compares, hashes and prints an attrs class by its fields.

    attrs would compile these three anew for each class, which is a tenth of our import time.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(_compared(self))

    def __repr__(self) -> str:
        shown = []
        for field in _fields(self):
            if show := repr if field.repr is True else field.repr:
                shown.append(f"{field.name}={show(getattr(self, field.name))}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _fields(value: Any) -> Any:
    return attrs.fields(type(value))


def _compared(value: Any) -> tuple[Any, ...]:
    return tuple(getattr(value, field.name) for field in _fields(value) if field.eq)
