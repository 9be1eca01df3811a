"""One labelled text, and the names that files have for its two parts."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from intentrouter.plugin_kit import fold_key

# Where a file has several of one list, the first in the list counts.
_TEXT_NAMES = (
    *("text", "utterance", "utt", "sentence", "query", "question"),
    *("phrase", "example", "message", "instruction", "input", "prompt"),
)
_INTENT_NAMES = (
    *("intent", "intentname", "labeltext", "labelname", "label"),
    *("category", "class", "tag", "topic"),
)
NAMES_WANTED = (
    "one named text (or utterance, sentence, query...) and one named intent (or label, category...)"
)


class Labelled(NamedTuple):
    text: str  # with its marks
    intent: str | None  # None for a text that is out of scope


def find_parts(names: Sequence[str]) -> tuple[int, int] | None:
    """Where the text and the intent are among these columns or keys."""
    text_at, intent_at = find_name(names, _TEXT_NAMES), find_intent(names)
    return None if text_at is None or intent_at is None else (text_at, intent_at)


def find_intent(names: Sequence[str]) -> int | None:
    return find_name(names, _INTENT_NAMES)


def find_name(names: Sequence[str], wanted: Iterable[str]) -> int | None:
    """In the singular or the plural."""
    folded = [_singular(fold_key("".join(name.split()))) for name in names]
    for name in map(_singular, wanted):
        if folded.count(name) > 1:
            raise ValueError(f"{names[folded.index(name)][:80]!r} is there twice. Keep one.")
        if name in folded:
            return folded.index(name)
    return None


def labelled(where: str, text: object, intent: object) -> Labelled:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"{where} has no text. Write what a person might say, as a string.")
    if not isinstance(intent, str | None):
        raise ValueError(f"{where} must have a string as its intent, or null for none.")
    return Labelled(text.strip(), (intent or "").strip() or None)


def listed(names: Iterable[object]) -> str:
    """For a message."""
    shown = [repr(str(name)[:40]) for name in names]
    return ", ".join(shown[:10]) + (", ..." if shown[10:] else "") or "none"


def _singular(name: str) -> str:
    return name[:-3] + "y" if name.endswith("ies") else name.removesuffix("s")
