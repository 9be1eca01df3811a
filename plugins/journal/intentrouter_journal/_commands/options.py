"""The options that the commands share, and finding the file and the requests that they name."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from time import time
from typing import Any, TypeVar

import click

from intentrouter import Router

from .._config import configured_journal
from .._journal import Journal, journals_of
from .._storage import requests
from .._storage.database import Database
from .._storage.requests import Summary
from .terminal import brief

F = TypeVar("F", bound=Callable[..., Any])
GetRouter = Callable[[], Router]

MAX_MATCHES = 6
_LOCK_TIMEOUT = 30
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _moment(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        return time() - float(ago[1]) * _UNITS[ago[2]]
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is no time. Write one like 2030-01-31T12:00, or an age like 15m, 2h or 7d."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _all_of(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


file_options = _all_of(
    click.option(
        "--db",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The journal.  [default: the router's]",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)
filter_options = _all_of(
    click.option("--intent", metavar="PATTERN", help="The root's, such as order.* or a.b@2.0."),
    click.option("--agent", metavar="NAME", help="Tried anywhere in the tree."),
    click.option(
        "--outcome",
        metavar="OUTCOME",
        help="ok, failed, unfinished, waiting, waited, or an error code. A durable request has "
        "waited once this journal has a later run of it.",
    ),
    click.option("--tenant", metavar="ID", help="With this tenant_id."),
    click.option("--user", metavar="ID", help="With this user_id."),
    click.option("--session", metavar="ID", help="With this session_id."),
    click.option("--since", metavar="TIME", callback=_moment, help="An ISO time, or 15m, 2h, 7d."),
    click.option("--until", metavar="TIME", callback=_moment, help="As --since. UTC by default."),
    click.option("--unfinished", is_flag=True, help="Still running, or cut off by a crash."),
    click.option("--recovered", is_flag=True, help="Succeeded although an attempt failed."),
    click.option("--may-have-run", is_flag=True, help="Failed, though its work may stand."),
)


def routers_journal(router: Router) -> Journal:
    if journals := journals_of(router):
        return journals[0]
    if "journal" in router.plugin_config:  # it was not loaded, or failed to and now says why
        return configured_journal(router.plugin_config["journal"], router.base_dir)
    raise click.UsageError(
        "The router has no journal. Give --db FILE, choose the router with --config or --app, "
        "or set path under [plugins.journal]."
    )


@contextmanager
def opened(db: Path | None, get_router: GetRouter) -> Iterator[Database]:
    """Makes no file, and builds the router only if it has to name one."""
    with closing(Database(db or routers_journal(get_router()).path, _LOCK_TIMEOUT)) as database:
        if not database.exists():
            raise click.ClickException(
                f"There is no journal at {str(database.path)!r}. "
                "One is made when a router that records to it starts."
            )
        yield database


def find(database: Database, text: str) -> list[Summary]:
    """The requests with this id, the likeliest first. A prefix stands for the id it begins."""
    if not text:
        raise click.UsageError("The id is empty. Take one from 'intentrouter journal list'.")
    for spelling in dict.fromkeys([text, text.strip().lower() or text]):
        if found := requests.with_id(database, spelling, MAX_MATCHES):
            return found
        # As the start of an id, a few digits could pick another request than the one meant.
        if spelling.isdigit() and requests.with_id(database, f"@{spelling}", 1):
            raise click.ClickException(
                f"No request has the id {text!r}. Write @{spelling} for the request of that "
                "number, or give more of the id."
            )
        ids = requests.ids_starting(database, spelling, MAX_MATCHES)
        matches = [
            found for each in ids if (found := requests.with_id(database, each, MAX_MATCHES))
        ]
        likeliest = dict.fromkeys(found[0] for found in matches)
        if len(likeliest) > 1 or len(ids) == MAX_MATCHES:
            raise click.ClickException(
                f"Several ids begin with {text!r}, such as those of "
                f"{', '.join(map(brief, likeliest))}. Give more of the id, or a number."
            )
        if matches:
            return matches[0]
    raise click.ClickException(
        f"No request has {text!r} as its number, its id or the start of one. "
        "See 'intentrouter journal list'."
    )
