"""Tables, JSON and progress bars in which a person's text stays text."""

import json
import sys
from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from intentrouter.plugin_kit import printable


def say_line(line: str) -> None:
    click.echo(_escaped(line))


def say_data(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_escaped(cell)) for cell in row))
    console = Console()
    lines = ("".join(part.text for part in line) for line in console.render_lines(table))
    click.echo("\n".join(["", *(line.rstrip() for line in lines)]))


def progress() -> Progress:
    """It shows only on a terminal, and leaves nothing behind."""
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_interactive)


def _escaped(text: str) -> str:
    encoding = sys.stdout.encoding or "ascii"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)
