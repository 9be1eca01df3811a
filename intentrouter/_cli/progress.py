"""How far `route` has come."""

import os
import stat
import sys
from math import inf
from time import monotonic
from typing import BinaryIO

from .terminal import counted, status_line

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 20


class Progress:
    """A bar for a file, and a count for a pipe. Only a long run on a terminal shows either."""

    def __init__(self, file: BinaryIO) -> None:
        watched = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not file.isatty()
        self._due = monotonic() + _QUIET_SECONDS if watched else inf
        self._lines = _count_lines(file) if watched else None
        self._text = ""

    def advance(self, line: int, requests: int) -> None:
        if (now := monotonic()) >= self._due:
            self._due = now + _REDRAW_SECONDS
            self._text = self._bar(line) + counted(requests, "request")
        status_line.show(self._text)

    def close(self) -> None:
        status_line.hide()

    def _bar(self, line: int) -> str:
        if not self._lines:
            return ""
        share = min(line / self._lines, 1)
        return f"[{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}  "


def _count_lines(file: BinaryIO) -> int | None:
    """The file's position would not do for the bar: the reader runs ahead of slow agents."""
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        return None
    start = file.tell()
    count = sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))
    file.seek(start)
    return count if count > 1 else None
