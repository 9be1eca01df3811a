"""The unread bytes of a file or a pipe, as UTF-8, with their place in it."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from .._values.decoding import encoding_of

CHUNK = 64 * 1024

_BLANKS = re.compile(rb"[ \t\r\n]*")
_INVALID_UTF8 = b"\xff"


class Source:
    """Reads no further ahead than it is asked to, so a quiet pipe holds nothing back."""

    def __init__(self, file: BinaryIO) -> None:
        self._chunks = _utf8_chunks(file)
        self.buffer = bytearray()
        self.line = 1
        self.indent = 0
        self.starts_line = True

    def fill(self) -> bool:
        """Wait for more bytes. False at the end of the file."""
        chunk = next(self._chunks, None)
        self.buffer += chunk or b""
        return chunk is not None

    def fill_line(self) -> None:
        """Wait for the rest of this line, or for a chunk of it."""
        while len(self.buffer) < CHUNK and b"\n" not in self.buffer and self.fill():
            pass

    def span(self, pattern: re.Pattern[bytes], start: int, longest: int = 1 << 30) -> int:
        """Where a pattern that may match nothing ends."""
        match = pattern.match(self.buffer, start, start + longest)
        assert match
        return match.end()

    def drop(self, count: int) -> None:
        self.line += self.buffer.count(b"\n", 0, count)
        self.starts_line = False
        del self.buffer[:count]

    def drop_indent(self, count: int) -> None:
        """Drop what leaves the next message the first on its line, if it would have been."""
        newline = self.buffer.rfind(b"\n", 0, count)
        if newline >= 0:
            self.line += self.buffer.count(b"\n", 0, count)
            self.indent, self.starts_line = count - newline - 1, True
        elif self.starts_line:
            self.indent += count
        del self.buffer[:count]

    def next_mark(self) -> bytes:
        """Drop white space, and show the byte after it. Empty at the end of the file."""
        while self.buffer or self.fill():
            self.drop_indent(self.span(_BLANKS, 0))
            mark = bytes(self.buffer[:1])
            if mark == codecs.BOM_UTF8[:1]:  # files joined with `cat` have one each
                while len(self.buffer) < len(codecs.BOM_UTF8) and self.fill():
                    pass
            if self.buffer.startswith(codecs.BOM_UTF8):
                del self.buffer[: len(codecs.BOM_UTF8)]
            elif mark:
                return mark
        return b""


def _utf8_chunks(file: BinaryIO) -> Iterator[bytes]:
    read = getattr(file, "read1", file.read)  # `read` would wait for a whole chunk
    chunk = b""
    while len(chunk) < 4 and (more := read(CHUNK)):
        chunk += more
    encoding = encoding_of(chunk).removesuffix("-sig")  # `next_mark` drops each BOM
    # Broken UTF-16 is passed on as broken UTF-8, so that only its own message is refused.
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    while chunk:
        yield chunk if encoding == "utf-8" else decoder.decode(chunk).encode(errors="surrogatepass")
        chunk = read(CHUNK)
    if decoder.getstate()[0]:
        yield _INVALID_UTF8
