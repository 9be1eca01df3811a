"""The read-only mapping that values hold, and which of its keys are secret."""

from collections.abc import ItemsView, Iterator, Mapping
from functools import lru_cache
from typing import Any

from .text import fold_key

SENSITIVE_WORDS = ("secret", "password", "token", "key", "credential", "authorization", "cookie")
IDEMPOTENCY_KEY = "Idempotency-Key"


def is_idempotency_key(key: str) -> bool:
    return fold_key(key) == fold_key(IDEMPOTENCY_KEY)


@lru_cache(maxsize=256)  # every request with baggage asks, mostly about the same few keys
def is_sensitive(key: str) -> bool:
    """Does a header's or a baggage entry's name hold one of `SENSITIVE_WORDS`, in any case?

    `Idempotency-Key` is no secret: it names a request, and grants nothing.
    """
    lowered = key.casefold()
    return any(word in lowered for word in SENSITIVE_WORDS) and not is_idempotency_key(key)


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

    def items(self) -> ItemsView[str, Any]:
        return self._data.items()  # the inherited view looks each key up again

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
    kept = {key: value for key, value in data.items() if not is_sensitive(key)}
    return data if len(kept) == len(data) else read_only(kept)


def with_headers(headers: Mapping[str, str], more: Mapping[str, str]) -> Mapping[str, str]:
    """Each of `more` replaces the header of that name, however that one is spelt."""
    replaced = {fold_key(key) for key in more}
    kept = {key: value for key, value in headers.items() if fold_key(key) not in replaced}
    return read_only({**kept, **more})


def masked_repr(data: Mapping[str, Any]) -> str:
    return repr({key: "***" if is_sensitive(key) else data[key] for key in data})
