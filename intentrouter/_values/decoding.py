"""Turning a file's bytes into text, and naming the characters that pasting leaves in it."""

import json
import unicodedata

from .errors import WireError

BOM = "\ufeff"

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def encoding_of(head: bytes) -> str:
    """TOML begins with an ASCII character as JSON does, so JSON's rule serves both."""
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-32"):
        raise WireError("The text is UTF-32, or is not text. Save it as UTF-8.", line=1)
    return encoding


def decode(data: bytes) -> str:
    """Read UTF-8 or UTF-16, with or without a BOM. Anything else raises `WireError`."""
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        reason = "The text is neither valid UTF-8 nor UTF-16. Save it as UTF-8."
        raise WireError(reason, line=line) from None


def lookalike_advice(character: str) -> str | None:
    """For a character at a syntax error that an editor shows as a space, a quote or nothing."""
    if character.isascii():
        return None
    name = f"{unicodedata.name(character, 'control character').lower()} (U+{ord(character):04X})"
    if character in _CURLY_QUOTES:
        return f"There is a {name} here. Type a straight quote in its place."
    if character.isspace():
        return f"There is a {name} here. Type a plain space in its place."
    if unicodedata.category(character) == "Cf":
        return f"There is an invisible {name} here. Remove it."
    return None
