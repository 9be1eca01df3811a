"""`intentrouter journal replay`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click

from intentrouter import Effects

from .._journal import journals_of, mute, redactor_of
from .._record import Record, read
from .._recording.redaction import Redactor
from .._replay.executing import Executor
from .._replay.predicting import compare_definitions
from .._replay.verdicts import ABSENT, Difference, Verdict
from .._storage import requests
from .._storage.database import Database
from .._storage.requests import Filter, Summary
from . import terminal
from .options import GetRouter, file_options, filter_options, find, opened
from .terminal import counted, one_line, say, say_json

_MAX_LINES = 10
_WRONG_ROUTER = "This router has none of the recorded agents. Choose with --config or --app."
_ALL_WITHHELD = (
    'Nothing was compared. Give effects="none" to the agents that change nothing, or use --allow '
    "on a router that touches nothing real."
)


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--execute", is_flag=True, help='Really run the agents that have effects="none".')
@click.option(
    "--allow",
    type=click.Choice(["repeatable", "once"]),
    help="With --execute, also run the repeatable agents, or with 'once' all of them.",
)
@click.option(
    "--send-redacted", is_flag=True, help='With --execute, send "[redacted]" where a value was.'
)
@click.option(
    "--ignore-keys",
    is_flag=True,
    help="With --execute, also repeat the requests that have an Idempotency-Key.",
)
@filter_options
@file_options
@click.pass_obj
def replay(
    get_router: GetRouter,
    /,
    db: Path | None,
    as_json: bool,
    ids: tuple[str, ...],
    execute: bool,
    allow: str | None,
    send_redacted: bool,
    ignore_keys: bool,
    **filters: Any,
) -> None:
    """Compare recorded requests with today's router.

    By default it runs nothing, and names the requests that today's definitions would send
    elsewhere. It may also name a race that max_hops cut short, and it expects a fallback to stop
    where a lost connection once stopped it.

    --execute skips a request if one of its agents, or the undo of one of its steps, may not run.
    A request's own services are not recorded, so agents get the router's.

    It exits with 1 on a difference, and with 2 if effects kept --execute from comparing anything.
    With --json, a difference's kind is agents, refused, tries, outcome, payload, followUps or sent.
    """
    wanted, router = Filter(**filters), get_router()
    if ids and wanted != Filter():
        raise click.UsageError("Ids and filters both choose the requests. Give one or the other.")
    sending = {"--allow": allow, "--send-redacted": send_redacted, "--ignore-keys": ignore_keys}
    for option, given in sending.items():
        if given and not execute:
            raise click.UsageError(f"{option} needs --execute. Without it, nothing is sent.")
    mute(router)
    judge: Callable[[Record], Verdict] = partial(compare_definitions, router)
    if execute:
        redactor = next(map(redactor_of, journals_of(router)), None) or Redactor()
        executor = Executor(
            router,
            redactor,
            allow=Effects(allow or Effects.NONE),
            send_redacted=send_redacted,
            ignore_keys=ignore_keys,
        )
        judge = _executing(executor, unfinished=bool(ids) or wanted.unfinished)
    report = _Report(as_json)
    with opened(db, get_router) as database:
        for record in _records(database, ids, wanted):
            report.add(record.summary, judge(record))
    report.conclude()
    if report.counts["different"]:
        if report.agents and report.agents.isdisjoint(router.agents):
            say(_WRONG_ROUTER, err=True)
        click.get_current_context().exit(1)
    if execute and executor.has_withheld and not report.counts["replayed"]:
        say(_ALL_WITHHELD, err=True)  # success would pass for "nothing has changed"
        click.get_current_context().exit(2)


def _records(database: Database, ids: Iterable[str], wanted: Filter) -> Iterator[Record]:
    named = dict.fromkeys(find(database, each)[0] for each in ids)
    for request in named or requests.oldest_first(database, wanted):
        if record := read(database, request):
            yield record


def _executing(executor: Executor, *, unfinished: bool) -> Callable[[Record], Verdict]:
    def judge(record: Record) -> Verdict:
        if record.response_json is None and not unfinished:  # it may be running at this moment
            return Verdict(skipped="unfinished")
        try:
            with redirect_stdout(sys.stderr):  # what agents print is no part of the report
                return executor.execute(record)
        except SystemExit as error:  # its status could pass for a verdict
            raise click.ClickException(
                f"An agent or a plugin ended the program during {terminal.brief(record.summary)}."
            ) from error

    return judge


class _Report:
    def __init__(self, as_json: bool) -> None:
        self.counts = {"replayed": 0, "different": 0, "inexact": 0, "skipped": 0}
        self.agents: set[str] = set()  # those that gave the recorded answers
        self._as_json = as_json
        self._entries: list[dict[str, Any]] = []
        self._reasons: Counter[str] = Counter()

    def add(self, request: Summary, verdict: Verdict) -> None:
        self.counts["skipped" if verdict.skipped else "replayed"] += 1
        self.counts["different"] += bool(verdict.differences)
        self.counts["inexact"] += bool(verdict.inexact and not verdict.skipped)
        if request.agent:
            self.agents.add(request.agent)
        if verdict.skipped:
            self._reasons[verdict.skipped] += 1
        if self._as_json and any(verdict):
            differences = [_as_data(each) for each in verdict.differences]
            found = {**verdict._asdict(), "differences": differences}
            self._entries.append(terminal.as_data(request) | found)
        elif verdict.differences:
            _say_differences(request, verdict)

    def conclude(self) -> None:
        if self._as_json:
            say_json({**self.counts, "requests": self._entries})
            return
        replayed, different, inexact, _ = self.counts.values()
        say(f"Replayed {counted(replayed, 'request')}: {different:,} with a difference.")
        if inexact:
            say(f"Inexact for {inexact:,}: the journal lacks some values, which --json lists.")
        for reason, count in self._reasons.items():
            say(f"Skipped {count:,}: {reason}.")


def _as_data(difference: Difference) -> dict[str, Any]:
    return {name: value for name, value in difference._asdict().items() if value is not ABSENT}


def _say_differences(request: Summary, verdict: Verdict) -> None:
    say(f"{terminal.brief(request)}  {request.trace_id[:12]}  {terminal.started(request)} UTC")
    for each in verdict.differences[:_MAX_LINES]:
        where = f"{each.intent} at {each.agent}" if each.agent else each.intent
        what = " ".join(filter(None, [each.kind.replace("followUps", "follow-ups"), each.path]))
        then, now = ("absent" if v is ABSENT else one_line(v) for v in (each.recorded, each.now))
        if each.kind == "refused":
            say(f"  {where}, now refused: {each.now}")
        else:
            say(f"  {where}, {what}: was {then}, now {now}")
    if (more := len(verdict.differences) - _MAX_LINES) > 0:
        say(f"  and {more:,} more, which --json lists")
    if verdict.inexact:
        rest = " and more" if len(verdict.inexact) > 3 else ""
        say(f"  inexact, since the journal lacks {', '.join(verdict.inexact[:3])}{rest}")
    say("")
