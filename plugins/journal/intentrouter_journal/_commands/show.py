"""`intentrouter journal show`."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from intentrouter import wire

from .._record import Record, has_failed, read
from .._storage.database import Database
from . import terminal
from .options import GetRouter, file_options, find, opened
from .steps import Step, arrival, late_undos, steps_of
from .terminal import one_line, say, say_json


@click.command()
@click.argument("id")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write the waterfall as one page.",
)
@file_options
@click.pass_obj
def show(get_router: GetRouter, db: Path | None, as_json: bool, id: str, html: Path | None) -> None:
    """Show a request, with its attempts and follow-ups.

    ID is a request, trace or correlation id from anywhere in its tree, the start of one, or its
    number as in @12. An undo is marked (undo), and its step (undone) or (its undo failed).

    With --json, "envelope" and "response" are in the wire format. "routes" adds, by trace id, each
    follow-up's payload and routing, the root's userId, sessionId, durableId and undos, a hook's
    exceptions as raised, and the flags restored, aborted, typed, topic and contract. Each of a
    route's "attempts" has agent and try, and any of raised, restored and late.
    """
    with opened(db, get_router) as database:
        request, *others = find(database, id)
        if (record := read(database, request)) is None:
            raise click.ClickException(f"Request @{request.number} has just been pruned.")
        if html is not None:
            _write_page(record, html, database)
    if as_json:
        _say_as_json(record)
    else:
        _say_tree(record)
    if others:
        say(f"The id also finds {', '.join(map(terminal.brief, others))}.", err=True)


def _write_page(record: Record, file: Path, database: Database) -> None:
    from .page import render  # only this option pays for importing Jinja

    if os.path.realpath(file) in [f"{database.path}{suffix}" for suffix in ("", "-wal", "-shm")]:
        raise click.UsageError("--html names the journal itself. Choose another file.")
    page = render(record)
    try:
        if file.is_file() and not _is_a_page_or_empty(file):
            raise click.UsageError(
                f"{str(file)!r} is no HTML page, and was left as it is. "
                "Give --html the file to write, such as trace.html."
            )
        # It has what the journal has, so it is as private.
        with open(file, "w", encoding="utf-8", opener=partial(os.open, mode=0o600)) as out:
            out.write(page)
    except OSError as error:
        raise click.ClickException(f"Cannot write {str(file)!r}: {error.strerror}.") from error


def _is_a_page_or_empty(file: Path) -> bool:
    with file.open("rb") as existing:
        start = existing.read(100)
    return not start or start.lstrip().lower().startswith(b"<!doctype html")


def _say_as_json(record: Record) -> None:
    documents = {
        "envelope": json.loads(record.envelope_json),
        "response": wire.to_dict(record.response),
        "routes": record.routes,
    }
    say_json(terminal.as_data(record.summary) | documents)


def _say_tree(record: Record) -> None:
    request, ids = record.summary, record.envelope.metadata
    say(f"{terminal.brief(request)}  {terminal.outcome(request)}  {terminal.started(request)} UTC")
    facts = {
        "trace": request.trace_id,
        "request": ids.request_id,
        "correlation": ids.correlation_id,
        "tenant": request.tenant,
        "user": request.user,
        "session": request.session,
    }
    for name, value in facts.items():
        if value is not None:
            say(f"{name:<13}{value}")
    say("")
    if record.response is None:
        say("It has no response: it is still running, or was cut off.")
        say(f"sent {one_line(arrival(record)['Sent'])}")
    for step in steps_of(record):
        _say_step(step)
    for line in late_undos(record):
        say(line)


def _say_step(step: Step) -> None:
    response, margin = step.response, "    " * step.depth
    parts = [
        step.intent,
        step.agent and f"-> {step.agent}",
        step.effects and f"[{step.effects}]",
        step.remark and f"({step.remark})",
    ]
    title, took = " ".join(filter(None, parts)), terminal.duration(response.metadata.duration)
    say(f"{margin}{title}  {step.outcome}  {took}", failed=has_failed(response))
    for label, text in _facts(step):
        say(f"{margin}  | {label:<7}{text}")


def _facts(step: Step) -> Iterator[tuple[str, str]]:
    response = step.response
    if "Sent" in step.details:
        yield "sent", one_line(step.details["Sent"])
    if step.agent is None and response.metadata.agent is not None:
        return  # one of the attempts below gave the answer
    if response.error is None:
        yield "answer", one_line(response.payload)
    else:
        yield "error" if has_failed(response) else "waits", response.error.message
    if step.late_outcome:
        yield "late", step.late_outcome
    for index, line in enumerate(step.traceback):
        yield "" if index else "raised", line
