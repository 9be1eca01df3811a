"""Refusing an unknown key that is one slip from an absent field, which would get its default."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from .._values.slips import one_slip
from .faults import UNKNOWN_KEY, Fault

_MOST_REMEMBERED = 1000
_LONGEST_REMEMBERED = 100


class Misspellings:
    """For the keys of one class.

    `spellings` maps each way to spell a field to the key that is read for it. `known` has the keys
    that are never a mistake.
    """

    def __init__(self, spellings: Mapping[str, str], known: Iterable[str]) -> None:
        self._spellings = spellings
        # A webhook brings the same hundred unknown keys each time, so these are remembered too.
        self._harmless = set(known)

    def may_be_in(self, data: Mapping[Any, Any]) -> bool:
        return not self._harmless.issuperset(data)

    def faults(self, data: Mapping[Any, Any], absent: Collection[str]) -> Iterator[Fault]:
        for key in data:
            if key not in self._harmless and (meant := self._meant_by(key, absent)):
                yield (key,), f"{UNKNOWN_KEY}. Did you mean {meant!r}?"

    def _meant_by(self, key: object, absent: Collection[str]) -> str | None:
        if not isinstance(key, str):
            return None
        if key in self._spellings:
            return self._spellings[key] if self._spellings[key] in absent else None
        if one_slip(key, self._spellings) is None:
            if len(self._harmless) < _MOST_REMEMBERED and len(key) <= _LONGEST_REMEMBERED:
                self._harmless.add(key)
            return None
        near = one_slip(key, [each for each, read in self._spellings.items() if read in absent])
        return near and self._spellings[near]
