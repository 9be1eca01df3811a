"""Turning any value into the dicts, lists and scalars that JSON can hold."""

from collections.abc import Callable, Mapping
from math import isfinite
from typing import TYPE_CHECKING, Any

from .._values.errors import WireError
from .._values.text import printable, type_name
from ._faults import Fault
from ._limits import HUGE_NUMBER, MAX_DIGITS, NOT_FINITE, TOO_DEEP_FOR_PYTHON, too_deep

if TYPE_CHECKING:
    from cattrs import Converter

Forms = Mapping[type, Callable[[Any], Any]]

_ALWAYS_FINE = frozenset({str, bool, type(None)})
_HUGE = 10**MAX_DIGITS
_CYCLE = "The value contains itself. Break the cycle."


class Simplifier:
    """Copies one value as plain data. `forms` says how the package's own classes are written.

    The JSON encoder cannot be left to check: it would quietly turn the key 1 into "1".
    """

    def __init__(self, forms: Forms, converter: "Converter | None", max_nesting: int) -> None:
        self._forms = forms
        self._converter = converter
        self._max_nesting = max_nesting
        self._around_fault: list[object] = []

    def simplify(self, value: object) -> Any:
        try:
            return self._copy(value, self._max_nesting)
        except Fault as fault:
            raise self._cycle_or(fault).as_error() from None
        except RecursionError:
            raise WireError(TOO_DEEP_FOR_PYTHON, "$") from None

    def _copy(self, value: Any, room: int) -> Any:
        kind = type(value)
        if kind is dict:
            return self._copy_mapping(value, room)
        if kind is list or kind is tuple:
            return self._copy_list(value, room)
        if kind is int:
            if abs(value) >= _HUGE:
                raise Fault(HUGE_NUMBER)
            return value
        if kind is float:
            if not isfinite(value):
                raise Fault(NOT_FINITE)
            return value
        if kind in _ALWAYS_FINE:
            return value
        for base in kind.__mro__:
            if form := self._forms.get(base):
                return self._copy(form(value), room)
        if isinstance(value, Mapping):
            return self._copy_mapping(value, room)
        if isinstance(value, list | tuple):
            return self._copy_list(value, room)
        return self._copy(self._convert(value), room)

    def _copy_mapping(self, mapping: Mapping[Any, Any], room: int) -> dict[str, Any]:
        if room <= 0:
            raise Fault(too_deep(self._max_nesting))
        copy = {}
        for key, item in mapping.items():
            if type(key) is not str:
                key = _text_key(key)
            try:
                copy[key] = item if type(item) in _ALWAYS_FINE else self._copy(item, room - 1)
            except Fault as fault:
                fault.under(key)
                self._around_fault.append(mapping)
                raise
        return copy

    def _copy_list(self, items: list[Any] | tuple[Any, ...], room: int) -> list[Any]:
        if room <= 0:
            raise Fault(too_deep(self._max_nesting))
        copy = []
        try:
            for item in items:
                copy.append(item if type(item) in _ALWAYS_FINE else self._copy(item, room - 1))
        except Fault as fault:
            fault.under(len(copy))
            self._around_fault.append(items)
            raise
        return copy

    def _convert(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            raise Fault("A set has no order, so JSON cannot hold it. Use sorted() or a list.")
        if self._converter is None:
            from .._payloads import default_converter  # plain data needs no cattrs

            self._converter = default_converter()
        name = printable(type_name(value))
        try:
            converted = self._converter.unstructure(value)
        except RecursionError:
            raise Fault(f"The {name} contains itself or is nested too deep. Flatten it.") from None
        except Exception as error:  # its text may quote the value
            raise Fault(
                f"Converting the {name} raised {type_name(error)}. "
                "Check that its fields hold the types that it declares."
            ) from None
        if type(converted) is not type(value):
            return converted
        if isinstance(converted, str):
            return str.__str__(converted)
        if isinstance(converted, int):
            return int.__int__(converted)
        if isinstance(converted, float):
            return float.__float__(converted)
        raise Fault(
            f"JSON cannot hold a value of type {name}. "
            "Convert it, or pass converter= with an unstructure hook for it."
        )

    def _cycle_or(self, fault: Fault) -> Fault:
        """A cycle shows as too much nesting, with one container on the path twice."""
        seen = set()
        for depth, container in enumerate(reversed(self._around_fault)):
            if id(container) in seen:
                return Fault(_CYCLE, *fault.keys[:depth])
            seen.add(id(container))
        return fault


def _text_key(key: object) -> str:
    if not isinstance(key, str):
        raise Fault(f"JSON keys are strings, not {printable(type_name(key))}. Use str() on them.")
    return str.__str__(key)
