"""`intentrouter durable list` and `questions`."""

from datetime import datetime

import click

from .._reports import RequestSummary
from .._storage.records import Question
from .shared import GetRouter, durable_of, json_option, now_of, tenant_option, whose
from .terminal import as_text, say, say_json, say_table, time_left, utc

_REQUEST_HEADINGS = ("Request", "Sent (UTC)", "Status", "Due", "Intent", "Tenant", "Key")
_QUESTION_HEADINGS = ("Question", "Tenant", "User", "Intent", "Answer", "Time left", "Asks")


@click.command("list")
@click.option("--unfinished", is_flag=True, help="Only what is owed an ending, or an undo.")
@tenant_option
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    metavar="N",
    help="At most N.  [default: 50]",
)
@json_option
@click.pass_obj
def list_requests(
    get_router: GetRouter, unfinished: bool, tenant: str | None, limit: int, as_json: bool
) -> None:
    """List durable requests, the newest first."""
    durable = durable_of(get_router)
    found = durable.requests(tenant_id=whose(tenant), unfinished=unfinished, limit=limit + 1)
    if as_json:
        say_json(found[:limit])
    elif found:
        now = now_of(durable)
        say_table(_REQUEST_HEADINGS, [_request_row(each, now) for each in found[:limit]])
    else:
        say("There are no such requests.")
    if len(found) > limit:
        say(f"There are more than these {limit}. Raise --limit to see them.", err=True)


@click.command()
@tenant_option
@json_option
@click.pass_obj
def questions(get_router: GetRouter, tenant: str | None, as_json: bool) -> None:
    """List the open questions, the oldest first."""
    durable = durable_of(get_router)
    found = durable.questions(whose(tenant))
    if as_json:
        say_json(found)
    elif found:
        now = now_of(durable)
        say_table(_QUESTION_HEADINGS, [_question_row(each, now) for each in found])
    else:
        say("No question is open.")


def _request_row(request: RequestSummary, now: datetime) -> tuple[str, ...]:
    due = request.due_at
    return (
        request.request_id,
        utc(request.created_at),
        request.status + (" (undoing)" if request.undoing else ""),
        "-" if due is None else "now" if due <= now else f"in {time_left(due, now)}",
        request.intent,
        request.tenant_id or "-",
        request.key,
    )


def _question_row(question: Question, now: datetime) -> tuple[str, ...]:
    return (
        question.id,
        question.tenant_id or "-",
        question.user_id or "-",
        question.intent,
        question.answer_type or "any JSON",
        "no limit" if question.expires_at is None else time_left(question.expires_at, now),
        as_text(question.payload),  # whole, since somebody will approve what it says
    )
