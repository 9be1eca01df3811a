"""Turning a file's bytes into text, and naming what saving or pasting leaves in it."""

import unicodedata

from .errors import WireError

NOT_UTF_8 = "The text is not UTF-8; it may be UTF-16 or Windows-1252. Save it as UTF-8."

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


def decode(data: bytes | bytearray) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise WireError(NOT_UTF_8, line=error.object.count(b"\n", 0, error.start) + 1) from None


def hidden_cause(rest: str) -> str | None:
    """What a parser's own message would not tell of the text from a syntax error on."""
    if "\0" in rest[:2]:
        return NOT_UTF_8
    if rest.startswith(("```", "~~~")):
        return "This is a Markdown code fence. Remove both fences, and any text outside them."
    character = rest[:1]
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
