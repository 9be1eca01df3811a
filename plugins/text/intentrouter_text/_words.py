"""Cutting a text into words, in any script."""

from typing import NamedTuple

import regex  # type: ignore[import-untyped]

# These scripts put no spaces between words, so each of their letters counts as one.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|\d+|[\w--\d--{UNSPACED}]+|\S\p{{M}}*", regex.V1)
_BETWEEN_WORDS = regex.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


class Word(NamedTuple):
    text: str
    start: int
    end: int


def words_of(text: str) -> list[Word]:
    """Runs of digits, runs of letters with their combining marks, and single signs."""
    return [Word(found[0], *found.span()) for found in _WORD.finditer(text)]


def name_as_words(name: str) -> str:
    """`bill.resendInvoice` is "bill resend invoice"."""
    return str(_BETWEEN_WORDS.sub(" ", name)).strip().lower()
