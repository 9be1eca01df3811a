"""The read-only mapping that values hold, and which of its keys are secret."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_SENSITIVE = re.compile("secret|password|token|key|credential|authorization|cookie", re.I)


class ReadOnlyMapping(Mapping[str, Any]):
    """Unlike `MappingProxyType`, it owns its data, pickles and hashes."""

    __slots__ = ("_data",)

    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data = dict(data)

    def __getitem__(self, key: str) -> Any:
        return self._data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def __len__(self) -> int:
        return len(self._data)

    def __hash__(self) -> int:
        return hash(frozenset(self._data))

    def __repr__(self) -> str:
        return repr(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return read_only, (self._data,)


EMPTY: Mapping[str, Any] = ReadOnlyMapping({})


def read_only(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Every empty one is `EMPTY`, so that the hot path can test by identity."""
    return ReadOnlyMapping(data) if data else EMPTY


def without_secrets(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns `data` itself when there is nothing to leave out."""
    kept = {key: value for key, value in data.items() if not _SENSITIVE.search(key)}
    return data if len(kept) == len(data) else read_only(kept)


def masked_repr(data: Mapping[str, Any]) -> str:
    return repr({key: "***" if _SENSITIVE.search(key) else data[key] for key in data})
