"""Turning any value into the dicts, lists and scalars that JSON can hold."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

import attrs
from cattrs import Converter

from .._payloads import default_converter, hints
from .._payloads.differences import require_equal
from .._payloads.faults import PayloadError
from .._payloads.round_trips import instance_form
from .._values.errors import WireError
from .._values.numbers import RoundedFloat
from .._values.text import printable, type_name
from ._faults import Fault, payload_fault
from ._limits import HUGE_NUMBER, MAX_DIGITS, NOT_FINITE, TOO_DEEP_FOR_PYTHON, too_deep

Forms = Mapping[type, Callable[[Any], Any]]

_ALWAYS_FINE = frozenset({str, bool, type(None)})
_HUGE = 10**MAX_DIGITS
_CYCLE = "The value contains itself. Break the cycle."


@attrs.frozen
class Declared:
    """A value with its declared type, which alone gives a set or a numeric key a JSON form."""

    value: Any
    type_: Any


class Simplifier:
    """Copies one value as plain data. `forms` says how the package's own classes are written.

    With `exact`, it refuses what would arrive as another value, such as a date as a string.
    The JSON encoder cannot be left to check: it would quietly turn the key 1 into "1".
    """

    def __init__(
        self,
        forms: Forms,
        converter: Converter | None,
        max_nesting: int,
        *,
        exact: bool = False,
    ) -> None:
        self._forms = forms
        self._converter = converter
        self._max_nesting = max_nesting
        self._exact = exact
        self._around_fault: list[object] = []

    def simplify(self, value: object) -> Any:
        try:
            return self._copy(value, self._max_nesting)
        except Fault as fault:
            raise self._cycle_or(fault).as_error() from None
        except RecursionError:
            raise WireError(TOO_DEEP_FOR_PYTHON, "$") from None

    def simplify_payload(self, payload: object, type_: Any) -> Any:
        """As a message's payload, by `type_` unless that is `Any`."""
        try:
            form = payload if type_ is Any else self._unstructure(payload, type_)
        except Fault as fault:
            fault.under("payload")
            raise fault.as_error() from None
        return self.simplify({"payload": form})["payload"]

    def _copy(self, value: Any, room: int) -> Any:
        cls = type(value)
        if cls is dict:
            return self._copy_mapping(value, room)
        if cls is list or cls is tuple:
            return self._copy_list(value, room)
        if cls is int:
            if abs(value) >= _HUGE:
                raise Fault(HUGE_NUMBER)
            return value
        if cls is float:
            if not isfinite(value):
                raise Fault(NOT_FINITE)
            return value
        if cls is RoundedFloat:
            if self._exact and value.loses_digits:
                raise Fault("The number would lose some of its digits. Write it as a string.")
            return float(value)
        if cls in _ALWAYS_FINE:
            return value
        if cls is Declared:
            with suppress(Fault):
                return self._copy(value.value, room)
            self._around_fault.clear()
            return self._copy(self._unstructure(value.value, value.type_), room)
        for base in cls.__mro__:
            if form := self._forms.get(base):
                return self._copy(form(value), room)
        if isinstance(value, Mapping):
            return self._copy_mapping(value, room)
        # The converter would write a deque's instances without their being read back.
        if isinstance(value, list | tuple) or (self._exact and cls is deque):
            return self._copy_list(value, room)
        written = self._copy(self._convert(value), room)
        return self._for_reading(value, written, room) if self._exact else written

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

    def _copy_list(self, items: Iterable[Any], room: int) -> list[Any]:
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
        converted = self._unstructure(value)
        if type(converted) is not type(value):
            return converted
        if isinstance(converted, str):
            return str.__str__(converted)
        if isinstance(converted, int):
            return int.__int__(converted)
        if isinstance(converted, float):
            return float.__float__(converted)
        raise Fault(
            f"JSON cannot hold a value of type {printable(type_name(value))}. "
            "Convert it, or pass converter= with an unstructure hook for it."
        )

    def _unstructure(self, value: object, type_: Any = None) -> object:
        name = printable(type_name(value))
        try:
            return (self._converter or default_converter()).unstructure(value, type_)
        except RecursionError:
            raise Fault(f"The {name} contains itself or is nested too deep. Flatten it.") from None
        except Exception as error:  # its text may quote the value
            raise Fault(
                f"Converting the {name} raised {type_name(error)}. "
                "Check that its fields hold the types that it declares."
            ) from None

    def _for_reading(self, value: object, written: Any, room: int) -> Any:
        try:
            if not hints.has_fields(type(value)):  # nothing says what to build from its form
                require_equal(value, written)
                return written
            form = instance_form(self._converter or default_converter(), value, written)
        except PayloadError as error:
            raise payload_fault(error) from None
        return self._copy(form, room)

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
