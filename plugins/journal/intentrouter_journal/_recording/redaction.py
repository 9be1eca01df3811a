"""Keeping secrets out of the file."""

from collections.abc import Iterable
from typing import Any

from .._text import fold

SENSITIVE = ("secret", "password", "token", "key", "credential", "authorization", "cookie")
REDACTED = "[redacted]"
NOT_RECORDED = "[not recorded]"  # a reason may follow it

_MAX_REMEMBERED = 4096
_MAX_REMEMBERED_LENGTH = 100


class Redactor:
    def __init__(self, words: Iterable[str]) -> None:
        self._words = [fold(word) for word in words]
        self._harmless: set[str] = set()

    def redact(self, data: Any) -> Any:
        """Overwrite the value of each key that contains one of the words, in plain JSON data."""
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
        folded = fold(key)
        if any(word in folded for word in self._words):
            return True
        if len(key) <= _MAX_REMEMBERED_LENGTH:
            if len(self._harmless) >= _MAX_REMEMBERED:
                self._harmless.clear()
            self._harmless.add(key)
        return False
