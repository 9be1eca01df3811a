"""Reading envelopes one by one from a file, however it is laid out and whatever is broken."""

import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any, BinaryIO

from .._values.envelope import IntentEnvelope
from .._values.errors import WireError
from .._values.text import fold_key
from ._api import load_envelope
from ._extent import measure
from ._limits import MAX_BYTES, MAX_NESTING, too_large
from ._parsing import TRAILING_COMMA, as_text, foreign_syntax, parse
from ._source import CHUNK, Source

Outcome = tuple[int, IntentEnvelope[Any] | WireError]

_NO_MESSAGE = 'Expected a message: a JSON object such as {"intent": "greet"}.'
_STRAY_TEXT = "Stray text follows the message. Remove it (a comma too), or check the brackets."
_BARE_PAYLOAD = (
    " The object has no intent. If it is a bare payload, such as a webhook's event, use "
    "`intentrouter send INTENT @file`."
)
_MISSING_COMMA = "A comma is missing before this item of the array. Add it."
_OPEN_ARRAY = "The array that starts here is never closed. Check that the file is complete."

_SCALAR_ITEM = re.compile(rb'(?:"(?:[^"\\\n]|\\.)*"|[-0-9][-+.0-9eE]*|true|false|null)(?=\s*[,\]])')
_SPACES = re.compile(rb"[ \t]*")
_LINE_END = re.compile(rb"(?=\n)")
_MAX_INDENT = 1000


class _Place(Enum):
    TOP = auto()
    ARRAY_START = auto()
    AFTER_ITEM = auto()
    AFTER_COMMA = auto()
    # After a break in an array, which may have been no array: its punctuation is now optional.
    UNSURE = auto()


def read_envelopes(
    file: BinaryIO, *, max_bytes: int = MAX_BYTES, max_nesting: int = MAX_NESTING
) -> Iterator[Outcome]:
    """For each message, the line where it starts, and its envelope or what is wrong with it.

    Takes JSON Lines, objects one after another, and arrays. The limits apply to each message.
    An error's `line` is the line of the fault, where that is known, and else the message's.
    """
    try:
        yield from _Reader(Source(file), max_bytes, max_nesting).read()
    except WireError as wrong_encoding:
        yield 1, wrong_encoding


class _Reader:
    def __init__(self, source: Source, max_bytes: int, max_nesting: int) -> None:
        self._source = source
        self._buffer = source.buffer
        self._max_bytes = max_bytes
        self._max_nesting = max_nesting
        self._place = _Place.TOP

    def read(self) -> Iterator[Outcome]:
        source = self._source
        array_line = comma_line = 0
        while mark := source.next_mark():
            place = self._place
            if mark == b"[" and place in (_Place.TOP, _Place.UNSURE):
                self._place, array_line = _Place.ARRAY_START, source.line
                source.drop_indent(1)
            elif mark == b"]" and place is not _Place.TOP:
                if place is _Place.AFTER_COMMA:
                    yield _refusal(TRAILING_COMMA, comma_line)
                self._place = _Place.TOP
                source.drop(1)
            elif mark == b"," and place in (_Place.AFTER_ITEM, _Place.UNSURE):
                if place is _Place.AFTER_ITEM:
                    self._place, comma_line = _Place.AFTER_COMMA, source.line
                source.drop(1)
            else:
                if place is _Place.AFTER_ITEM and mark == b"{":
                    yield _refusal(_MISSING_COMMA, source.line)
                    self._place = _Place.UNSURE
                elif place in (_Place.ARRAY_START, _Place.AFTER_COMMA):
                    self._place = _Place.AFTER_ITEM
                yield from self._read_message() if mark in b"{[" else self._refuse_other()
        if self._place not in (_Place.TOP, _Place.UNSURE):
            yield _refusal(_OPEN_ARRAY, array_line)

    def _read_message(self) -> Iterator[Outcome]:
        source = self._source
        # Most messages have a line to themselves, and need no measuring.
        if source.starts_line and (newline := self._buffer.find(b"\n", 0, CHUNK)) > 0:
            end = self._buffer.rfind(b"}", 0, newline) + 1
            if end and not isinstance((outcome := self._load(end))[1], WireError):
                yield from self._finish(outcome, end)
                return
        end, closed = measure(source, self._max_bytes, self._max_nesting)
        if closed:
            yield from self._finish(self._load(end), end)
            return
        # The lines that were read in the hope of a closing bracket may be messages themselves.
        boundary = self._boundary()
        if following := boundary.search(self._buffer, 0, end):
            end = following.start()
        yield self._load(end)
        self._skip_to(boundary)

    def _finish(self, outcome: Outcome, end: int) -> Iterator[Outcome]:
        """A message that one bracket too many has cut short must not pass for a whole one."""
        source = self._source
        if self._place is _Place.TOP:
            while (after := source.span(_SPACES, end)) == len(self._buffer):
                if after > self._max_bytes or not source.fill():
                    break
            if self._buffer[after : after + 1] not in b"\r\n{[\xef":  # the last starts a BOM
                if not isinstance(outcome[1], WireError):
                    line = source.line + self._buffer.count(b"\n", 0, end)
                    outcome = (
                        source.line,
                        WireError(self._cause_at(after) or _STRAY_TEXT, line=line),
                    )
                yield outcome
                boundary = self._boundary()
                source.drop(end)
                self._skip_to(boundary)
                return
        yield outcome
        source.drop(end)

    def _refuse_other(self) -> Iterator[Outcome]:
        self._source.fill_line()
        yield _refusal(self._cause_at(0) or _NO_MESSAGE, self._source.line)
        if self._place is not _Place.TOP and (item := _SCALAR_ITEM.match(self._buffer, 0, CHUNK)):
            self._source.drop(item.end())
        else:
            self._skip_to(self._boundary())

    def _cause_at(self, start: int) -> str | None:
        return foreign_syntax(self._buffer[start : start + 8].decode(errors="replace"))

    def _load(self, end: int) -> Outcome:
        line = self._source.line
        if end > self._max_bytes:
            return _refusal(too_large(self._max_bytes), line)
        data = self._buffer[:end]
        try:
            return line, load_envelope(
                data, max_bytes=self._max_bytes, max_nesting=self._max_nesting
            )
        except WireError as error:
            reason = error.reason
            if error.path and self._lacks_intent(data):
                reason = reason.removesuffix(" Remove it.") + _BARE_PAYLOAD
            return line, WireError(reason, error.path, line + (error.line or 1) - 1)

    def _lacks_intent(self, data: bytearray) -> bool:
        with suppress(WireError, RecursionError):
            message = parse(as_text(data, self._max_bytes), self._max_nesting)
            return isinstance(message, dict) and "intent" not in map(fold_key, message)
        return False

    def _boundary(self) -> re.Pattern[bytes]:
        """What ends the broken message that the buffer starts with.

        If its first line is plainly continued, it lasts until a line opens a bracket and is
        indented no further. An object nested in it is thus not taken for a message.
        """
        self._source.fill_line()
        newline = max(self._buffer.find(b"\n"), 0)
        line_end = self._buffer[max(0, newline - _MAX_INDENT) : newline].rstrip()
        if not line_end.endswith((b"{", b"[", b",", b":")):
            return _LINE_END
        indent = min(self._source.indent, _MAX_INDENT)
        return re.compile(rb"\n[ \t]{0,%d}(?:\}?, ?)?(?=[{\[])" % indent)

    def _skip_to(self, boundary: re.Pattern[bytes]) -> None:
        if self._place is not _Place.TOP:
            self._place = _Place.UNSURE
        while not (found := boundary.search(self._buffer)):
            # The tail stays, since a boundary may begin in it.
            self._source.drop(max(0, len(self._buffer) - 2 * _MAX_INDENT))
            if not self._source.fill():
                self._buffer.clear()
                return
        self._source.drop(found.end())


def _refusal(reason: str, line: int) -> Outcome:
    return line, WireError(reason, line=line)
