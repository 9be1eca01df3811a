"""Showing log records and other people's exceptions on stderr."""

import logging
import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._logs import describe, router_log
from .._values.text import printable
from .terminal import write_stderr

_PACKAGE = Path(__file__).parents[1]


class StderrHandler(logging.Handler):
    """Shows warnings and errors, and the tracebacks that an agent's author needs."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            details = self.format(record).removeprefix(record.message).split("\n")[1:]
            lines = [f"{record.levelname.capitalize()}: {record.message}", *details]
            write_stderr("".join(f"{printable(line)}\n" for line in lines))
        except Exception:
            self.handleError(record)


@contextmanager
def held_load_faults(places: dict[str, str]) -> Iterator[None]:
    """Keep the tracebacks of broken plugins out of the log, and note where each one ends."""

    def hold(record: logging.LogRecord) -> bool:
        if record.module != "loading" or not record.exc_info or record.exc_info[1] is None:
            return True
        places[record.getMessage()] = _place(record.exc_info[1])
        return False

    router_log.addFilter(hold)
    try:
        yield
    finally:
        router_log.removeFilter(hold)


def one_line(error: BaseException) -> str:
    return describe(error, with_text=True) + _place(error)


def _place(error: BaseException) -> str:
    """The last line that ran outside this package and the standard library."""
    if isinstance(error, SyntaxError):
        return ""  # its text has the place
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if _is_theirs(path := Path(frame.filename)):
            shown = path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path
            return f" ({printable(str(shown))}, line {frame.lineno})"
    return ""


def _is_theirs(path: Path) -> bool:
    if path.name.startswith("<") or path.is_relative_to(_PACKAGE) or path.parent.name == "pluggy":
        return False
    return "site-packages" in path.parts or not path.is_relative_to(sysconfig.get_path("stdlib"))
