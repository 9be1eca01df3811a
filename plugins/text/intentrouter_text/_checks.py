"""Checks on what `Classifier` and `TextRouter` both take. Each returns the value to store."""

import os
from collections.abc import Iterator, Mapping

from intentrouter.plugin_kit import check_list, check_number

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_EXAMPLES = 5000
MAX_CHARACTERS = 1000

Model = str | os.PathLike[str] | None
Examples = Mapping[str, tuple[str, ...]]


def texts(what: str, given: object) -> tuple[str, ...]:
    listed = check_list(what, given, str)
    for index, text in enumerate(listed):
        if not text.strip():
            raise ValueError(f"{what}[{index}] is blank. Write what a person might say.")
    return tuple(dict.fromkeys(listed))


def examples(given: object) -> Examples:
    """Sorted, so that the order of registration changes no score. Empty lists are left out."""
    if not isinstance(given, Mapping):
        raise TypeError(f"examples must map intents to texts, not be {type(given).__name__}.")
    checked: dict[str, set[str]] = {}
    for intent, listed in _flattened(given):
        checked.setdefault(intent, set()).update(texts(f"examples[{intent[:80]!r}]", listed))
    return {intent: tuple(sorted(checked[intent])) for intent in sorted(checked) if checked[intent]}


def _flattened(table: Mapping[object, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if not isinstance(key, str) or not key.strip():
            raise TypeError(f"Each key of examples must be an intent's name, not {key!r}.")
        if isinstance(value, Mapping):  # as TOML reads `order.cancel = [...]`
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def model(given: object) -> Model:
    if given is not None and not (isinstance(given, str | os.PathLike) and given):
        raise TypeError(f"model must be a hub id, a folder or None, not {given!r}.")
    return given


def language(given: object) -> str:
    # It is slow to import, and `--help` imports this module.
    from dateparser.data import language_order  # type: ignore[import-untyped]

    if not isinstance(given, str) or given not in language_order:
        raise ValueError(f'language must be a code such as "en", "de" or "zh", not {given!r}.')
    return given


def threshold(given: object) -> float | None:
    return None if given is None else check_number("threshold", given, zero=True, most=1)


def why_too_many(examples: Examples, out_of_scope: tuple[str, ...]) -> str | None:
    count = len(examples) + sum(map(len, examples.values())) + len(out_of_scope)
    if count <= MAX_EXAMPLES:
        return None
    return (
        f"There are {count:,} examples, each intent's name included, and the limit is "
        f"{MAX_EXAMPLES:,}. Keep 10 to 30 varied ones for each intent."
    )
