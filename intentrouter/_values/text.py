"""Putting other people's text into messages."""

import difflib
from collections.abc import Iterable


def printable(text: str) -> str:
    """Escape what could move a cursor, forge a log line, reorder text or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quoted(text: str, limit: int = 80) -> str:
    return repr(text if len(text) <= limit else text[:limit] + "...")


def type_name(value: object) -> str:
    return "None" if value is None else type(value).__name__


def child_path(path: str, key: object) -> str:
    """Extend a path such as `$.items[2]` by one key or index."""
    if not isinstance(key, str):
        is_index = isinstance(key, int) and key.bit_length() <= 64
        return f"{path}[{key if is_index else type_name(key)}]"
    if key.isidentifier() and key.isprintable() and len(key) <= 80:
        return f"{path}.{key}"
    return f"{path}[{quoted(key)}]"


def fold_key(key: str) -> str:
    """Make `tenantId`, `tenant_id`, `tenant-id` and `TENANT_ID` one key."""
    return key.replace("_", "").replace("-", "").lower()


def nearest(word: str, choices: Iterable[str], count: int = 1, likeness: float = 0.6) -> list[str]:
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    word = word[:200].lower()
    close = difflib.get_close_matches(word, by_lower, count + 2, likeness)
    close.sort(key=lambda match: sorted(match) != sorted(word))  # difflib underrates a swap
    return [by_lower[match] for match in close[:count]]


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append: the nearest choice, or all of them if they are few."""
    known = sorted(choices)
    if close := nearest(word, known):
        return f" Did you mean {close[0]!r}?"
    if 0 < len(known) <= 12:
        return f" Choose from: {', '.join(known)}."
    return ""
