"""Finding where a message in a stream ends, without parsing it."""

import re

from ._source import CHUNK, Source

_QUOTE, _NEWLINE, _BACKSLASH = b'"\n\\'
_CLOSER = {ord("{"): ord("}"), ord("["): ord("]")}

_STRING_BODY = rb'(?>[^"\\\n]*(?:\\[^\n][^"\\\n]*)*)'
_FLAT = rb'[^"{}\[\]\n]+|"' + _STRING_BODY + b'"'


def _one_line_group(depth: int) -> bytes:
    inner = _FLAT + b"|" + _one_line_group(depth - 1) if depth > 1 else _FLAT
    return rb"[{\[](?>(?:%b)*)[}\]]" % inner


# All that leaves the open brackets as they are, up to a line that might start another message.
# The regex engine passes over it many times faster than a loop would.
_NEUTRAL = re.compile(rb"(?>(?:%b|%b|\n(?=[ \t]*[^ \t{]))*)" % (_FLAT, _one_line_group(12)))
_IN_STRING = re.compile(_STRING_BODY)
_INDENT = re.compile(rb"[ \t]*")


def measure(source: Source, max_bytes: int, max_nesting: int) -> tuple[int, bool]:
    """The length of the object or array that `source` is at, and whether it closed.

    If it did not, the length reaches to where it is plain that it never will, or past a limit.
    """
    buffer = source.buffer
    closers = [_CLOSER[buffer[0]]]
    at, skip = 1, _NEUTRAL
    while at <= max_bytes:
        # The regex engine keeps a record of each repetition, so it is given a chunk at a time.
        start, at = at, source.span(skip, at, CHUNK)
        if at > max_bytes or at - start >= CHUNK - 1:
            continue
        if at == len(buffer) or (buffer[at] == _BACKSLASH and at + 1 == len(buffer)):
            if source.fill():
                continue
            return len(buffer), False
        byte = buffer[at]
        if skip is _INDENT:
            if byte == ord("{") and not _awaits_value(buffer, at, closers[-1]):
                return at + 1, False
            skip = _NEUTRAL
            continue
        at += 1
        if byte == _QUOTE:
            skip = _NEUTRAL if skip is _IN_STRING else _IN_STRING
        elif skip is _IN_STRING:  # the line ended first
            break
        elif byte == _NEWLINE:
            skip = _INDENT
        elif byte in _CLOSER:
            closers.append(_CLOSER[byte])
            if len(closers) > max_nesting:
                break
        elif byte != closers.pop():
            break
        elif not closers:
            return at, True
    return at, False


def _awaits_value(buffer: bytearray, at: int, closer: int) -> bool:
    last = buffer[max(0, at - 1024) : at].rstrip()[-1:]
    return last in (b":[," if closer == ord("]") else b":")
