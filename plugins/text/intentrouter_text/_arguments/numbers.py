"""Numbers as people type them, in digits or in words."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import regex  # type: ignore[import-untyped]
from text_to_num import alpha2digit  # type: ignore[import-untyped]

from .._words import UNSPACED, words_of

_MAX_DIGITS = 40
_AROUND = 60  # characters on each side
# Whatever hangs together with a digit, so that `15,000`, `A17` and `03/04` are one token each.
_PART = rf"[\w--{UNSPACED}]"
_TOKEN = regex.compile(rf"[-\u2212.]?{_PART}+(?:[-.,:/'+]{_PART}+)*", regex.V1)
_PLAIN = re.compile(r"-?\d+(?:[.,]\d+)?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_ENGLISH_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class Numeral(NamedTuple):
    """A token with a digit in it, and the lower-cased words and signs on each side."""

    text: str
    before: list[str]
    after: list[str]


def in_digits(text: str, language: str) -> str:
    with suppress(ValueError):  # text2num lacks this language, whose numbers then need digits
        return str(alpha2digit(text, language, threshold=0))
    return text


def numerals(text: str, language: str) -> list[Numeral]:
    text = re.sub(r"\bno one\b", "nobody", text, flags=re.IGNORECASE)  # and not "no. 1"
    text = re.sub(r"\b(no|nr)\.", r"\1 ", in_digits(text, language).lower())
    return [
        Numeral(
            found[0],
            _words(text[: found.start()][-_AROUND:]),
            _words(text[found.end() :][:_AROUND]),
        )
        for found in _TOKEN.finditer(text)
        if any(map(str.isdecimal, found[0]))
    ]


def read_number(token: str, language: str, *, grouped: bool = False) -> Decimal | None:
    """`grouped` allows English thousands, as in `15,000`."""
    token = token.replace("\u2212", "-")
    if len(token) > _MAX_DIGITS:
        return None
    if language == "en" and grouped and _ENGLISH_THOUSANDS.fullmatch(token):
        return Decimal(token.replace(",", ""))
    if not _PLAIN.fullmatch(token):
        return None
    is_doubtful = "," in token if language == "en" else _MAYBE_THOUSANDS.fullmatch(token)
    return None if is_doubtful else Decimal(token.replace(",", "."))


def _words(text: str) -> list[str]:
    return [word.text for word in words_of(text)]
