"""Writing to stdout and stderr, be they a terminal, a pipe or a file."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, TextIO

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._values.text import printable

_STDOUT, _STDERR = 1, 2
_UNLIMITED = 100_000
_NARROWEST = 20

Cell = str | list[str]  # one line, or several

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")


class Output:
    """A command's results. From here on, whatever else is printed goes to stderr."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._file = open(  # noqa: SIM115 (it lasts as long as the command)
            os.dup(_STDOUT), "w", encoding=sys.stdout.encoding, errors="backslashreplace"
        )
        click.get_current_context().call_on_close(self._close)
        # Python flushes only `sys.stdout` as it exits, and someone may still hold this one.
        click.get_current_context().call_on_close(sys.stdout.flush)
        # For good, since an abandoned agent or an exit handler may print after the command.
        os.dup2(_STDERR, _STDOUT)
        sys.stdout = sys.stderr
        self.is_terminal = self._file.isatty()
        self.width = _columns(self._file) or _UNLIMITED
        self._console = Console(
            file=self._file,
            width=self.width,
            height=1,  # without one, rich measures the width for itself
            color_system=None if os.environ.get("NO_COLOR") else "auto",
        )
        self._coloured = self._console.color_system is not None
        self.is_unicode = self._console.encoding.startswith("utf")

    def write(self, text: str) -> None:
        """Write lines that are safe to show, and pass them on at once."""
        if self.is_terminal:
            status_line.hide()
        try:
            self._file.write(f"{text}\n")
            self._file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"Cannot write the output: {error.strerror}.") from error

    def json(self, data: object) -> None:
        self.write(json.dumps(data, indent=2))

    def paragraph(self, text: str, hang: str = "") -> None:
        self.write("\n".join(wrap(printable(text), self.width, hang)))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """A cell that is too wide for the terminal is folded, never cut."""
        table = Table(box=None, pad_edge=False)
        for heading in headings:
            table.add_column(heading, overflow="fold")
        for row in rows:
            table.add_row(*map(self._cell, row))
        with self._console.capture() as capture:
            self._console.print(table)
        self.write("\n".join(line.rstrip() for line in capture.get().splitlines()))

    def style(self, text: str, **style: Any) -> str:
        return click.style(text, **style) if self._coloured else text

    def _cell(self, cell: Cell) -> Text:
        """Escaped as it will be written, so that its width can be measured. Never markup."""
        text = "\n".join(map(printable, [cell] if isinstance(cell, str) else cell))
        encoding = self._file.encoding
        return Text(text.encode(encoding, "backslashreplace").decode(encoding))

    def _close(self) -> None:
        with suppress(OSError):  # `write` has reported it
            self._file.close()


class StatusLine:
    """A line at the foot of the terminal, which makes way for everything else."""

    def __init__(self) -> None:
        self._shown = ""

    def show(self, text: str) -> None:
        if text != self._shown:
            self._shown = text
            sys.stderr.write(f"\r{text}\x1b[K\r")
            sys.stderr.flush()

    def hide(self) -> None:
        self.show("")


status_line = StatusLine()


@contextmanager
def stdout_on_stderr() -> Iterator[None]:
    """Keep what other people's code prints out of a command's results."""
    original = sys.stdout
    original.flush()
    saved = os.dup(_STDOUT)
    try:
        os.dup2(_STDERR, _STDOUT)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        original.flush()
        os.dup2(saved, _STDOUT)
        os.close(saved)


def say(message: str) -> None:
    """Tell the user something on stderr. Only a terminal gets it wrapped."""
    width = _columns(sys.stderr) or _UNLIMITED
    for line in message.split("\n"):
        write_stderr("\n".join(wrap(printable(line), width, "  ")) + "\n")


def warn(message: str) -> None:
    say(f"Warning: {printable(message)}")


def write_stderr(text: str) -> None:
    status_line.hide()
    sys.stderr.write(text)
    sys.stderr.flush()


def wrap(text: str, width: int, hang: str = "") -> list[str]:
    """Break at spaces only, so that a path or a name can be copied."""
    if len(text) <= width or width > _UNLIMITED // 2:
        return [text]
    return textwrap.wrap(
        text,
        max(width, _NARROWEST),
        subsequent_indent=hang,
        break_long_words=False,
        break_on_hyphens=False,
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _columns(stream: TextIO) -> int | None:
    return (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else None
