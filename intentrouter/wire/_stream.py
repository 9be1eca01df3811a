"""Reading envelopes from a file: JSON Lines by the line, and JSON that spans lines as a whole."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from .._values.decoding import NOT_UTF_8
from .._values.envelope import IntentEnvelope
from .._values.errors import WireError
from .._values.text import fold_key
from ._api import load_envelope
from ._limits import MAX_BYTES, MAX_NESTING, too_deep
from ._parsing import as_text, syntax_error

Outcome = tuple[int, IntentEnvelope[Any] | WireError]

_NO_MESSAGE = 'Expected a message such as {"intent": "greet"}, and no other text or comma'
_BARE_PAYLOAD = (
    " The object has no intent. If it is a bare payload, such as a webhook's event, use "
    "`intentrouter send INTENT @file`."
)
_READ_WHOLE = (
    " JSON that spans lines is read as a whole, so nothing from line {} on was used. "
    "JSON Lines are read one by one."
)
_VALUE_START = re.compile(r"[^ \t\r\n\ufeff]")  # files joined with `cat` may have a BOM each
_ITEM_START = re.compile(r"[^ \t\r\n,]")

# It only finds where a value ends. Numbers and keys are checked when the message is loaded.
_skim = json.JSONDecoder(parse_int=str).raw_decode


class _Message(NamedTuple):
    start: int
    end: int
    data: Any


def read_envelopes(
    file: BinaryIO, *, max_bytes: int = MAX_BYTES, max_nesting: int = MAX_NESTING
) -> Iterator[Outcome]:
    """For each message, the line where it starts, and its envelope or what is wrong with it.

    An error's `line` is the line of the fault, where that is known, and else the message's.
    """
    lines = _lines(file, max_bytes)
    ahead = None
    while current := ahead or next(lines, None):
        (number, line), ahead = current, None
        if number == 1 and b"\0" in line:  # UTF-16, of which every line would be refused
            yield number, WireError(NOT_UTF_8, line=number)
            return
        try:
            yield from _envelopes_in(line, number, max_bytes, max_nesting)
        except WireError as error:
            if len(line) <= max_bytes and _leaves_brackets_open(line):
                ahead = next(lines, None)
            if ahead and _is_continued(line, ahead[1]):
                whole = line + b"\n" * (ahead[0] - number) + ahead[1] + b"\n" + file.read(max_bytes)
                yield from _read_whole(whole, number, max_bytes, max_nesting)
                return
            yield _refusal(error, number)


def _lines(file: BinaryIO, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, with their numbers. Of one over the limit, only the start."""
    longest = max_bytes + len(b"\r\n")
    for number, line in enumerate(iter(lambda: file.readline(longest), b""), 1):
        if not line.isspace() or len(line) == longest:
            yield number, line.rstrip(b"\r\n")
        while len(line) == longest and not line.endswith(b"\n"):
            line = file.readline(longest)


def _leaves_brackets_open(line: bytes) -> bool:
    return line.count(b"{") + line.count(b"[") > line.count(b"}") + line.count(b"]")


def _is_continued(line: bytes, following: bytes) -> bool:
    """If the next line starts a message, this one was cut off, unless it opens an array."""
    is_array = line.partition(b"{")[0].rstrip().endswith(b"[")
    return is_array or not following.startswith(b"{")


def _read_whole(data: bytes, line: int, max_bytes: int, max_nesting: int) -> Iterator[Outcome]:
    try:
        yield from _envelopes_in(data, line, max_bytes, max_nesting)
    except WireError as error:
        yield _refusal(error, line, error.reason + _READ_WHOLE.format(line))


def _envelopes_in(data: bytes, line: int, max_bytes: int, max_nesting: int) -> Iterator[Outcome]:
    """Raises `WireError` before it gives anything, unless all of `data` is JSON."""
    text = as_text(data, max_bytes)
    try:
        messages = list(_messages_in(text))
    except json.JSONDecodeError as error:
        raise syntax_error(error) from None
    except RecursionError:
        raise WireError(too_deep(max_nesting)) from None
    counted = 0
    for start, end, message in messages:
        line, counted = line + text.count("\n", counted, start), start
        try:
            yield line, load_envelope(text[start:end], max_bytes=max_bytes, max_nesting=max_nesting)
        except WireError as error:
            is_bare = isinstance(message, dict) and "intent" not in map(fold_key, message)
            hinted = error.reason.removesuffix(" Remove it.") + _BARE_PAYLOAD
            yield _refusal(error, line, hinted if is_bare and error.path else None)


def _messages_in(text: str) -> Iterator[_Message]:
    """The objects that stand one after another, and the items of arrays."""
    end = 0
    while found := _VALUE_START.search(text, end):
        if found[0] not in "{[":
            raise json.JSONDecodeError(_NO_MESSAGE, text, found.start())
        value, end = _skim(text, found.start())
        if isinstance(value, dict):
            yield _Message(found.start(), end, value)
            continue
        item_end = found.end()
        while (item := _ITEM_START.search(text, item_end)) and item[0] != "]":
            value, item_end = _skim(text, item.start())
            yield _Message(item.start(), item_end, value)


def _refusal(error: WireError, line: int, reason: str | None = None) -> Outcome:
    """The error of a text that starts at `line`, with its own line counted in the file."""
    return line, WireError(reason or error.reason, error.path, line + (error.line or 1) - 1)
