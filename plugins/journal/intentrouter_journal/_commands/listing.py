"""`intentrouter journal list`."""

import sys
from pathlib import Path
from shutil import get_terminal_size
from typing import Any

import click

from .._storage import requests
from .._storage.requests import Filter, Summary
from . import terminal
from .options import GetRouter, file_options, filter_options, opened
from .terminal import say, say_json

_HEADINGS = ("Request", "Trace", "Started (UTC)", "Intent", "Agent", "Outcome", "Took")
_NAMES = (3, 4)  # the columns that take a line of their own in a narrow terminal


@click.command("list")
@filter_options
@click.option(
    "--limit", type=click.IntRange(1), default=50, metavar="N", help="At most N.  [default: 50]"
)
@file_options
@click.pass_obj
def list_requests(
    get_router: GetRouter, /, db: Path | None, as_json: bool, limit: int, **wanted: Any
) -> None:
    """List requests, the newest first."""
    with opened(db, get_router) as database:
        found = requests.newest(database, Filter(**wanted), limit + 1)
    if as_json:
        say_json([terminal.as_data(request) for request in found[:limit]])
    elif found:
        _say_table(found[:limit])
    else:
        say("No request matches.")
    if len(found) > limit:
        say(f"There are more than these {limit}. Raise --limit to see them.", err=True)


def _say_table(found: list[Summary]) -> None:
    rows = [_HEADINGS, *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    needed = sum(widths) + 2 * (len(widths) - 1)
    too_wide = sys.stdout.isatty() and needed > get_terminal_size().columns
    columns = [each for each in range(len(widths)) if not (too_wide and each in _NAMES)]
    failures = [False, *(terminal.status(each) == "error" for each in found)]
    for row, failed in zip(rows, failures, strict=True):
        say("  ".join(row[each].ljust(widths[each]) for each in columns).rstrip(), failed=failed)
        if too_wide:
            intent, agent = (row[each] for each in _NAMES)
            say(f"  {intent}" if agent == "-" else f"  {intent} -> {agent}", failed=failed)


def _row(request: Summary) -> tuple[str, ...]:
    return (
        f"@{request.number}",
        request.trace_id[:12],
        terminal.started(request),
        terminal.intent(request),
        request.agent or "-",
        terminal.outcome(request),
        "-" if request.duration is None else terminal.duration(request.duration),
    )
