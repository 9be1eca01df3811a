"""Reading JSON text strictly, and saying what is wrong with it."""

import json
import re
from contextlib import suppress
from itertools import accumulate
from math import isfinite
from typing import Any

from .._values.decoding import decode, hidden_cause
from .._values.errors import WireError
from .._values.numbers import read_float
from .._values.text import quoted
from ._limits import HUGE_NUMBER, MAX_DIGITS, NOT_FINITE, too_deep, too_large

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
_QUOTED = re.compile(rb'"[^"]*"?')
_STRING_OR_WORD = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[-+.\w]+')


class _Refusal(Exception):
    """Raised by the decoder's hooks, which are not told where in the text they are."""

    def __init__(self, reason: str, token: str, *, is_repeat: bool = False) -> None:
        self._reason = reason
        self._token = token
        self._is_repeat = is_repeat

    def as_error(self, text: str) -> WireError:
        places = [each.start() for each in _STRING_OR_WORD.finditer(text) if each[0] == self._token]
        if self._is_repeat:  # if other objects have the key too, the place is not certain
            places = places[1:] if len(places) == 2 else []
        return _error_at(text, places[0], self._reason) if places else WireError(self._reason)


def as_text(data: str | bytes | bytearray, max_bytes: int) -> str:
    size = len(data)
    if isinstance(data, str) and size <= max_bytes and not data.isascii():
        size = len(data.encode(errors="surrogatepass"))
    if size > max_bytes:
        raise WireError(too_large(max_bytes))
    return data.removeprefix("\ufeff") if isinstance(data, str) else decode(data)


def parse(text: str, max_nesting: int) -> Any:
    if _nests_deeper(text, max_nesting):
        raise WireError(too_deep(max_nesting))
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise syntax_error(error) from None
    except _Refusal as refusal:
        raise refusal.as_error(text) from None
    except ValueError:  # from `int`
        raise WireError(HUGE_NUMBER) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if not _is_same(members[key], value):
                reason = f"The key {quoted(key)} is a duplicate. Its values differ, so keep one."
                raise _Refusal(reason, json.dumps(key, ensure_ascii=False), is_repeat=True)
    return members


def _is_same(one: Any, other: Any) -> bool:
    """Python's `==` would take true for 1."""
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _finite(digits: str) -> float:
    with suppress(ArithmeticError):  # an exponent that even a Decimal cannot hold
        if len(digits) <= MAX_DIGITS and isfinite(number := read_float(digits)):
            return number
    raise _Refusal(HUGE_NUMBER, digits)


def _no_constant(word: str) -> None:
    raise _Refusal(NOT_FINITE, word)


_decode = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=_finite, parse_constant=_no_constant
).decode


def _nests_deeper(text: str, limit: int) -> bool:
    """The decoder recurses, so the depth is measured first, with no loop in Python."""
    if text.count("{") + text.count("[") <= limit:
        return False
    unescaped = text.encode("ascii", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _NEITHER_BRACKET_NOR_QUOTE).replace(b'""', b"")
    return limit + 1 in accumulate(memoryview(_QUOTED.sub(b"", marks)).cast("b"))


def syntax_error(error: json.JSONDecodeError) -> WireError:
    text, position = error.doc, error.pos
    before, after = text[:position].rstrip(" \t\r\n"), text[position:].rstrip(" \t\r\n")
    if not before and not after:
        return WireError('The message is empty. Expected one like {"intent": "greet"}.', line=1)
    if after.startswith(("//", "/*", "#")):
        return _error_at(text, position, "JSON allows no comments. Remove this one.")
    if cause := hidden_cause(after):
        return _error_at(text, position, cause)
    if error.msg == "Extra data":
        return _error_at(text, position, "More text follows the message. Load one at a time.")
    # Python names a trailing comma itself from 3.13 on.
    if "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
        comma = text.rfind(",", 0, position + 1)
        return _error_at(text, comma, "JSON allows no trailing comma. Remove it.")
    if not after or error.msg.startswith("Unterminated"):
        reason = "The message breaks off. Close its quotes and brackets."
        return _error_at(text, position if after else len(before), reason)
    cause = error.msg.removesuffix(" at")
    return _error_at(text, position, f"The text is not valid JSON: {cause[0].lower()}{cause[1:]}.")


def _error_at(text: str, position: int, reason: str) -> WireError:
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    # In a stream a message may start in mid-line, so its first line has no true columns.
    place = f"column {column}" if line > 1 else f"character {column} of the message"
    return WireError(f"{reason} See {place}.", line=line)


def spellings(data: Any, text: str) -> dict[int, str]:
    """How `text` spells each float in `data`, by the float's id: as versions, 1.10 is not 1.1."""
    found = {}
    pending = [(data, json.loads(text, parse_float=str))]
    while pending:
        value, written = pending.pop()
        if isinstance(value, float):
            found[id(value)] = written
        elif isinstance(value, dict):
            pending.extend(zip(value.values(), written.values(), strict=True))
        elif isinstance(value, list):
            pending.extend(zip(value, written, strict=True))
    return found
