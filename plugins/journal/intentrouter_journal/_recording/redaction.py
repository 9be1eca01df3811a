"""Keeping secrets out of the file."""

from collections.abc import Iterable
from typing import Any

from intentrouter.plugin_kit import IDEMPOTENCY_KEY, SENSITIVE_WORDS, fold_key

# Common names that hold a sensitive word and no secret.
HARMLESS = (
    *("keys_url", "access_tokens_url", "analysis_key", "secret_type", "token_type"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "total_tokens"),
    *("input_tokens", "output_tokens", "cached_tokens", "prompt_tokens", "completion_tokens"),
    *("keyword", "keywords", "public_key", "issue_key", "project_key"),
)
REDACTED = "[redacted]"
NOT_RECORDED = "[not recorded]"  # a reason may follow it

_MAX_REMEMBERED = 4096
_MAX_REMEMBERED_LENGTH = 100


class Redactor:
    def __init__(
        self, words: Iterable[str] = SENSITIVE_WORDS, keep: Iterable[str] | None = None
    ) -> None:
        self._words = [fold_key(word) for word in words]
        # The names that we keep unasked never overrule a word that the host has added.
        added = set(self._words).difference(SENSITIVE_WORDS)
        unasked = map(fold_key, [IDEMPOTENCY_KEY, *(HARMLESS if keep is None else ())])
        self._kept = {name for name in unasked if not any(word in name for word in added)}
        self._kept.update(map(fold_key, keep or ()))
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
        folded = fold_key(key)
        if folded not in self._kept and any(word in folded for word in self._words):
            return True
        if len(key) <= _MAX_REMEMBERED_LENGTH:
            if len(self._harmless) >= _MAX_REMEMBERED:
                self._harmless.clear()
            self._harmless.add(key)
        return False
