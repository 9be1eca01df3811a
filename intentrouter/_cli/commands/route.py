"""`intentrouter route`."""

from contextlib import closing
from time import perf_counter
from typing import BinaryIO

import attrs
import click

from ..._router.router import Router
from ..._values.errors import WireError
from ...wire._stream import read_envelopes
from ..inputs import located, opened, place
from ..progress import Progress
from ..responses import duration, route_one, start, write_answer, write_json, write_tree
from ..routers import RouterSource
from ..status import Status
from ..terminal import Output, counted, json_option, say


@attrs.define
class Tally:
    requests: int = 0
    failed: int = 0
    unreadable: int = 0
    started: float = attrs.Factory(perf_counter)

    @property
    def status(self) -> Status:
        return Status.WRONG_CALL if self.unreadable else Status.FAILED if self.failed else Status.OK

    def __str__(self) -> str:
        summary = (
            f"{counted(self.requests, 'request')} in {duration(perf_counter() - self.started)}: "
            f"{self.requests - self.failed:,} succeeded, {self.failed:,} failed."
        )
        if self.unreadable:
            summary += f" {counted(self.unreadable, 'message')} could not be read."
        return summary


@click.command()
@click.argument("path", metavar="FILE")
@json_option
@click.pass_obj
def route(get_router: RouterSource, path: str, as_json: bool) -> None:
    """Route every envelope in a file, or in - for stdin.

    FILE holds JSON Lines, one object or an array. The shortest envelope is

    \b
      {"intent": "greet", "payload": {"name": "Ada"}}

    A message that cannot be read is reported, and the others are still routed. Exits with 1 if a
    request failed, and with 2 if a message could not be read.

    The envelopes are sent in order, with their own ids, contexts and routing options. JSON Lines
    are read one at a time, so the file may have any size. Other JSON is read whole, up to 16 MiB.
    To turn a larger array into lines, use jq -c '.[]'.

    --json prints one response a line, as send does.
    """
    out = Output()
    with opened(path) as file:
        router = get_router()
        start(router)
        tally = Tally()
        try:
            _route_all(router, path, file, out, as_json, tally)
        except KeyboardInterrupt:
            say(f"\n{tally}")
            raise click.Abort from None
    if not as_json:
        out.write(f"\n{tally}" if tally.requests else str(tally))
    raise click.exceptions.Exit(tally.status)


def _route_all(
    router: Router, path: str, file: BinaryIO, out: Output, as_json: bool, tally: Tally
) -> None:
    with closing(Progress(file)) as progress:
        for line, envelope in read_envelopes(file):
            if isinstance(envelope, WireError):
                say(located(path, envelope))
                tally.unreadable += 1
                continue
            response = route_one(router, envelope)
            if as_json:
                ok = write_json(out, router, response, place(path, line))
            else:
                ok = response.ok
                write_tree(out, response, "" if ok else f"(line {line})")
                if ok and response.payload is not None:
                    write_answer(out, router, response.payload)
            tally.requests += 1
            tally.failed += not ok
            progress.advance(line, tally.requests)
