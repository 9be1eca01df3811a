"""Opening a file that the user named."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

import click

from .._values.errors import WireError
from .._values.text import printable

STDIN = "-"


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    try:
        source = nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise click.ClickException(f"Cannot read {printable(path)}: {error.strerror}.") from error
    with source as file:
        yield file


def place(path: str, line: int | None) -> str:
    """`file:line`, which editors and terminals can follow."""
    name = "<stdin>" if path == STDIN else printable(path)
    return f"{name}:{line}" if line else name


def located(path: str, error: WireError) -> str:
    return ": ".join(filter(None, (place(path, error.line), error.path, error.reason)))
