"""Which conditions a payload meets, found in one walk however many there are."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from cattrs import Converter

from .._payloads.members import json_members
from .._values.conditions import Condition, comparable

_SCALARS = frozenset({str, int, float, bool, type(None)})


class _NoPayload:
    def __repr__(self) -> str:
        return "<no payload>"


NO_PAYLOAD: Any = _NoPayload()


class _Place:
    """A place in a payload: the conditions that each value there meets, and the keys below."""

    def __init__(self) -> None:
        self.met_by: dict[Hashable, list[Condition]] = {}
        self.below: dict[str, _Place] = {}


class ConditionIndex:
    """The paths of many conditions as one tree, so that each part of a payload is read once."""

    def __init__(self, conditions: Iterable[Condition], converter: Converter) -> None:
        self._converter = converter
        self._top = _Place()
        for condition in set(conditions):
            place = self._top
            for key in condition.path.split("."):
                place = place.below.setdefault(key, _Place())
            for value in condition.wanted:
                place.met_by.setdefault(value, []).append(condition)

    def met_by(self, payload: Any) -> frozenset[Condition]:
        met: list[Condition] = []
        seen = {}  # a list may hold itself; keeping the values keeps their ids from reuse
        pending = [(self._top, payload)] if self._top.below else []
        while pending:
            place, value = pending.pop()
            if type(value) in _SCALARS:
                met += place.met_by.get(comparable(value), ())
            elif type(value) is dict:
                below = place.below
                for key in below if len(below) < len(value) else list(value):
                    if key in below and key in value:
                        pending.append((below[key], value[key]))
            elif (place, id(value)) not in seen:
                seen[place, id(value)] = value
                pending += [(place, each) for each in self._plainer(value, place)]
        return frozenset(met)

    def _plainer(self, value: Any, place: _Place) -> Iterator[Any]:
        """A list's items, or anything else one step nearer to JSON. Nothing if it has no form."""
        try:
            if isinstance(value, list | tuple):
                yield from value
            elif isinstance(value, Mapping):
                yield {key: value[key] for key in place.below if key in value}
            elif type(form := json_members(self._converter, value, place.below)) is not type(value):
                yield form
            elif isinstance(value, str):
                yield str.__str__(value)
            elif isinstance(value, int | float):
                yield int(value) if isinstance(value, int) else float(value)
        except Exception:  # as for a value that is missing: there is nothing to compare
            return
