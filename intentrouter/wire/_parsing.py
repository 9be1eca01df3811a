"""Reading JSON text strictly, and saying what is wrong with it."""

import json
import re
from itertools import accumulate
from math import isfinite
from typing import Any

from .._values.decoding import BOM, decode, lookalike_advice
from .._values.errors import WireError
from .._values.text import quoted
from ._limits import HUGE_NUMBER, MAX_DIGITS, NOT_FINITE, too_deep, too_large

TRAILING_COMMA = "JSON allows no trailing comma. Remove it."
_BLANK = " \t\r\n"
_FENCE = "This is a Markdown code fence. Remove both fences, and any text outside them."
_FENCE_LINE = re.compile(r"^[ \t]*+(```|~~~)", re.MULTILINE)

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
_QUOTED = re.compile(rb'"[^"]*"?')
_TOKEN = re.compile(
    r'(?P<string>"[^"\\]*+(?:\\.[^"\\]*+)*+"?)(?P<key>\s*:\s*)?|(?P<open>[\[{])|(?P<close>[\]}])'
    r"|(?P<number>-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)|(?P<constant>NaN|Infinity)",
    re.DOTALL,
)


def as_text(data: str | bytes | bytearray, max_bytes: int) -> str:
    size = len(data)
    if isinstance(data, str) and size <= max_bytes and not data.isascii():
        size = len(data.encode(errors="surrogatepass"))
    if size > max_bytes:
        raise WireError(too_large(max_bytes))
    return data.removeprefix(BOM) if isinstance(data, str) else decode(bytes(data))


def parse(text: str, max_nesting: int) -> Any:
    if _nests_deeper(text, max_nesting):
        raise _first_offence(text, max_nesting)
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise _syntax_error(error) from None
    except ValueError:
        raise _first_offence(text, max_nesting) from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and not all(_is_same(members[key], value) for key, value in pairs):
        raise ValueError
    return members


def _is_same(one: Any, other: Any) -> bool:
    """Python's `==` would take true for 1."""
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _finite(digits: str) -> float:
    if len(digits) > MAX_DIGITS or not isfinite(number := float(digits)):
        raise ValueError
    return number


# The hooks only raise the alarm. They are not told where they are, so `_first_offence` looks.
_decode = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
).decode


def _nests_deeper(text: str, limit: int) -> bool:
    """The decoder recurses, so the depth is measured first, with no loop in Python."""
    if text.count("{") + text.count("[") <= limit:
        return False
    unescaped = text.encode("ascii", "replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_STEPS, _NEITHER_BRACKET_NOR_QUOTE).replace(b'""', b"")
    return limit + 1 in accumulate(memoryview(_QUOTED.sub(b"", marks)).cast("b"))


def _first_offence(text: str, max_nesting: int) -> WireError:
    """Find the bracket, key or number for which the text was refused."""
    keys: list[dict[str, int]] = [{}]  # for each open bracket, where its keys' values start
    for token in _TOKEN.finditer(text):
        reason = None
        match token.lastgroup:
            case "open":
                keys.append({})
                if len(keys) - 1 > max_nesting:
                    reason = too_deep(max_nesting)
            case "close" if len(keys) > 1:
                keys.pop()
            case "key":
                try:
                    key = json.loads(token["string"])
                except ValueError:
                    break
                if key in keys[-1] and _values_differ(text, keys[-1][key], token.end()):
                    reason = (
                        f"The key {quoted(key)} is a duplicate. Its values differ, so keep one."
                    )
                keys[-1][key] = token.end()
            case "number" if _is_huge(token[0]):
                reason = HUGE_NUMBER
            case "constant":
                reason = NOT_FINITE
        if reason:
            return _error_at(text, token.start(), reason)
    return WireError("The text is not valid JSON. Check its quotes and backslashes.")


def _values_differ(text: str, *starts: int) -> bool:
    try:
        return not _is_same(*(json.JSONDecoder().raw_decode(text, start)[0] for start in starts))
    except (ValueError, RecursionError):
        return True


def _is_huge(number: str) -> bool:
    try:
        _decode(number)
    except ValueError as error:
        return not isinstance(error, json.JSONDecodeError)
    return False


def _syntax_error(error: json.JSONDecodeError) -> WireError:
    text, position = error.doc, error.pos
    before, after = text[:position].rstrip(_BLANK), text[position:].rstrip(_BLANK)
    if not before and not after:
        return WireError('The message is empty. Expected one like {"intent": "greet"}.', line=1)
    if fence := _FENCE_LINE.search(text):  # prose before it is not the first thing to mend
        return _error_at(text, fence.start(), _FENCE)
    if cause := foreign_syntax(after):
        return _error_at(text, position, cause)
    if error.msg == "Extra data":
        return _error_at(text, position, "More text follows the message. Load one at a time.")
    if "trailing comma" in error.msg:  # from Python 3.13 on
        return _error_at(text, position, TRAILING_COMMA)
    if before.endswith(",") and after.startswith(("}", "]")):
        return _error_at(text, len(before) - 1, TRAILING_COMMA)
    if not after or error.msg.startswith("Unterminated"):
        reason = "The message breaks off. Close its quotes and brackets."
        return _error_at(text, position if after else len(before), reason)
    cause = error.msg.removesuffix(" at")
    return _error_at(text, position, f"The text is not valid JSON: {cause[0].lower()}{cause[1:]}.")


def foreign_syntax(rest: str) -> str | None:
    """The cause, if the text at a fault begins with something that people paste in with JSON."""
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments. Remove this one."
    return _FENCE if _FENCE_LINE.match(rest) else lookalike_advice(rest[:1])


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
