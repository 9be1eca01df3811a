"""`intentrouter journal prune`."""

from contextlib import suppress
from pathlib import Path

import click

from .._journal import retention_of
from .._storage import requests
from .._storage.requests import Retention
from .options import GetRouter, file_options, opened, routers_journal
from .terminal import counted, say, say_json


def _days(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if (days := float(text)) >= 0:
            return days
    raise click.BadParameter(f"Give a number of days, such as 30 or 0.5, not {text!r}.")


@click.command()
@click.option("--keep-days", callback=_days, metavar="N", help="Delete older requests.")
@click.option("--keep-requests", type=click.IntRange(0), metavar="N", help="Keep the newest N.")
@file_options
@click.pass_obj
def prune(
    get_router: GetRouter,
    db: Path | None,
    as_json: bool,
    keep_days: float | None,
    keep_requests: int | None,
) -> None:
    """Delete old requests. Checkpoints stay.

    With neither --keep option, the router's own retention applies.
    """
    keep, everything = Retention(keep_days, keep_requests), Retention(None, None)
    if keep == everything and db is None:
        keep = retention_of(routers_journal(get_router()))
    if keep == everything:
        raise click.UsageError("Say what to keep, with --keep-days or --keep-requests.")
    with opened(db, get_router) as database:
        deleted, kept = sum(requests.prune(database, keep)), requests.count(database)
    if as_json:
        say_json({"deleted": deleted, "kept": kept})
    else:
        say(f"Deleted {counted(deleted, 'request')} and kept {kept:,}.")
