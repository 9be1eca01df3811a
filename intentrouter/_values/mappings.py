"""The read-only mapping that values hold, and the one rule for which keys are secret."""

import dataclasses
import re
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import attrs

from .text import fold_key

IDEMPOTENCY_KEY = "Idempotency-Key"
SENSITIVE_WORDS = (
    *("secret", "password", "passwd", "passphrase", "passcode", "pwd", "credential"),
    *("token", "key", "auth", "bearer", "jwt", "cookie", "cvv", "cvc"),
)
# They hold a sensitive word and no secret. One of a single word is harmless inside a name too.
HARMLESS_NAMES = (
    *("author", "authors", "authored", "authoring", "coauthor", "coauthors", "authority"),
    *("authenticated", "unauthenticated", "authorized", "unauthorized"),
    *("keyboard", "keyword", "keywords", "keynote", "hockey", "monkey", "turkey"),
    *("secretary", "tokenizer"),
    *("max_tokens", "max_completion_tokens", "max_input_tokens", "max_output_tokens"),
    *("max_new_tokens", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"),
    *("prompt_tokens", "completion_tokens", "total_tokens", "token_count", "token_type"),
    *("idempotency_key", "public_key", "issue_key", "project_key", "analysis_key"),
    *("keys_url", "access_tokens_url", "secret_type"),
)

_HARMLESS = frozenset(map(fold_key, HARMLESS_NAMES))
_HARMLESS_WORDS = frozenset(name for name in HARMLESS_NAMES if "_" not in name)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # in snake_case, camelCase or CAPITALS
_SHORT_WORD = 4  # letters. Two harmless words can spell one where they meet, as in `cv_version`
_FLAT = frozenset({str, int, float, bool, bytes, type(None)})
_MAX_DEPTH = 100


def is_idempotency_key(key: str) -> bool:
    return fold_key(key) == fold_key(IDEMPOTENCY_KEY)


@lru_cache(maxsize=1024)  # every request with baggage or headers asks, mostly about the same keys
def is_sensitive(key: str) -> bool:
    """Does the name hold one of `SENSITIVE_WORDS`, in any case, outside `HARMLESS_NAMES`?"""
    if fold_key(key) in _HARMLESS:
        return False
    rest = _WORD.sub(_unless_harmless, key).casefold()
    joined = fold_key(rest)
    return any(word in (rest if len(word) <= _SHORT_WORD else joined) for word in SENSITIVE_WORDS)


def _unless_harmless(word: re.Match[str]) -> str:
    return " " if word[0].lower() in _HARMLESS_WORDS else word[0]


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

    def __contains__(self, key: object) -> bool:
        return key in self._data  # the inherited one raises and catches an exception

    def get(self, key: str, default: Any = None) -> Any:
        return self._data.get(key, default)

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
    """Less each sensitive key, at any depth. Returns `data` itself when it has none."""
    kept = {}
    for key, value in data.items():
        if not is_sensitive(key):
            if type(value) not in _FLAT and _holds_a_secret(value):
                return read_only(_cut(data, ()))
            kept[key] = value
    return data if len(kept) == len(data) else read_only(kept)


def _cut(whole: Any, above: tuple[int, ...]) -> Any:
    """A copy of a mapping, a list or a tuple, less its secrets and what cannot be rid of them."""
    above = (*above, id(whole))
    kept = {}
    for key, part in _parts(whole):
        if _names_a_secret(key):
            continue
        if not _holds_a_secret(part):
            kept[key] = part
        elif _can_be_cut(part) and id(part) not in above and len(above) < _MAX_DEPTH:
            kept[key] = _cut(part, above)
    return kept if isinstance(whole, Mapping) else type(whole)(kept.values())


def _can_be_cut(value: object) -> bool:
    """An instance of a class is not whole without one of its fields."""
    return isinstance(value, Mapping) or type(value) in (list, tuple)


def _holds_a_secret(value: object) -> bool:
    pending = [value]
    seen = {id(value): value}  # it keeps them alive, so that no id is used twice
    while pending:
        for key, part in _parts(pending.pop()):
            if _names_a_secret(key):
                return True
            if type(part) not in _FLAT and id(part) not in seen:
                seen[id(part)] = part
                pending.append(part)
    return False


def _names_a_secret(key: object) -> bool:
    return isinstance(key, str) and is_sensitive(key)


def _parts(value: Any) -> Iterable[tuple[object, object]]:
    """The entries, fields or items of data, as they are now: another thread may be changing it."""
    kind = type(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind):
        return [*vars(value).items(), *(value.__pydantic_extra__ or {}).items()]
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif attrs.has(kind):
        names = list(attrs.fields_dict(kind))
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = kind._fields
    elif isinstance(value, list | tuple | set | frozenset | deque):
        return enumerate(list(value))
    else:
        return ()
    return [(name, getattr(value, name, None)) for name in names]


def with_headers(headers: Mapping[str, str], more: Mapping[str, str]) -> Mapping[str, str]:
    """Each of `more` replaces the header of that name, however that one is spelt."""
    replaced = {fold_key(key) for key in more}
    kept = {key: value for key, value in headers.items() if fold_key(key) not in replaced}
    return read_only({**kept, **more})


def masked_repr(data: Mapping[str, Any]) -> str:
    shown = without_secrets(data)
    return repr({key: shown.get(key, "***") for key in data})
