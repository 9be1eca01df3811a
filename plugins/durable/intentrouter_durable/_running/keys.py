"""Reading a request's key, and deriving ids that are the same on every run."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import lru_cache

from intentrouter import ErrorInfo
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, fold_key

from .. import _errors as errors

MAX_KEY_LENGTH = 255

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object) -> str:
    """A name for some JSON data. Stored requests depend on it, so it must never change."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]


def read_key(headers: Mapping[str, str]) -> str | ErrorInfo | None:
    keys = {headers[name] for name in key_headers(headers)}
    if not keys:
        return None
    if len(keys) > 1:
        return errors.invalid(f"The request has several {IDEMPOTENCY_KEY} headers. Keep one.")
    key = keys.pop().strip()  # as HTTP does
    if not key:
        return errors.invalid(f"The {IDEMPOTENCY_KEY} is empty. Give one, or drop the header.")
    if len(key) > MAX_KEY_LENGTH:
        return errors.invalid(
            f"The {IDEMPOTENCY_KEY} is longer than {MAX_KEY_LENGTH} characters. Send a hash of it."
        )
    if not key.isprintable():
        return errors.invalid(
            f"The {IDEMPOTENCY_KEY} has a character that cannot be printed. Use plain text."
        )
    return key


def key_headers(headers: Iterable[str]) -> list[str]:
    """The spellings of the key's header among these names."""
    return [name for name in headers if _names_the_key(name)]


@lru_cache(maxsize=256)
def _names_the_key(name: str) -> bool:
    return fold_key(name) == fold_key(IDEMPOTENCY_KEY)
