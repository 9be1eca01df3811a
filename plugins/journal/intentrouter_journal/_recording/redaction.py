"""Keeping secrets out of the file."""

from collections.abc import Iterable, Mapping
from typing import Any

from intentrouter.plugin_kit import SENSITIVE_WORDS, fold_key, is_sensitive

REDACTED = "[redacted]"
NOT_RECORDED = "[not recorded]"  # a reason may follow it

_MAX_REMEMBERED = 4096
_MAX_REMEMBERED_LENGTH = 100


class Redactor:
    """The router's rule for secrets, with more `words` for them, and more keys to `keep`."""

    def __init__(self, words: Iterable[str] = (), keep: Iterable[str] = ()) -> None:
        # Naming one of the router's own words must not overrule its harmless names.
        self._added = set(map(fold_key, words)).difference(SENSITIVE_WORDS)
        self._kept = set(map(fold_key, keep))
        self._harmless: set[str] = set()

    def redact(self, data: Any) -> Any:
        """Overwrite the value of each sensitive key, in plain JSON data."""
        if type(data) is dict:
            harmless = self._harmless
            for key, value in data.items():
                if key not in harmless and self._is_sensitive(key):
                    data[key] = REDACTED
                elif type(value) is dict or type(value) is list:
                    self.redact(value)
        elif type(data) is list:
            for item in data:
                self.redact(item)
        return data

    def _is_sensitive(self, key: str) -> bool:
        folded = fold_key(key)
        is_secret = is_sensitive(key) or any(word in folded for word in self._added)
        if is_secret and folded not in self._kept:
            return True
        if len(key) <= _MAX_REMEMBERED_LENGTH:
            if len(self._harmless) >= _MAX_REMEMBERED:
                self._harmless.clear()
            self._harmless.add(key)
        return False


def mark_left_out(given: Any, written: Any) -> Any:
    """`written`, with a mark where the wire has left a secret out of `given`."""
    if isinstance(given, Mapping) and type(written) is dict:
        for key, value in given.items():
            if key in written:
                mark_left_out(value, written[key])
            elif isinstance(key, str):
                written[key] = REDACTED
    elif isinstance(given, list | tuple) and type(written) is list:
        if len(written) < len(given):
            written += [REDACTED] * (len(given) - len(written))
        else:
            for pair in zip(given, written, strict=False):
                mark_left_out(*pair)
    return written
