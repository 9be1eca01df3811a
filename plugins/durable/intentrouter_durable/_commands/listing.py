"""`intentrouter durable list` and `questions`."""

import json
from typing import Any

import click

from .._durable import store_of
from .._storage.records import Question
from .shared import (
    GetRouter,
    as_text,
    durable_of,
    json_option,
    moment,
    request_data,
    say,
    say_json,
    say_table,
    status_of,
    tenant_option,
    whose,
)


@click.command("list")
@click.option("--unfinished", is_flag=True, help="Only what pruning spares.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    default=50,
    metavar="N",
    help="At most N.  [default: 50]",
)
@json_option
@click.pass_obj
def list_requests(get_router: GetRouter, unfinished: bool, limit: int, as_json: bool) -> None:
    """List durable requests, the newest first."""
    store = store_of(durable_of(get_router))
    found, max_runs = store.newest(limit + 1, unfinished=unfinished), store.max_runs
    if as_json:
        say_json([request_data(request, max_runs) for request in found[:limit]])
    elif found:
        rows = [
            (
                request.request_id,
                f"{moment(request.created_at):%Y-%m-%d %H:%M:%S}",
                status_of(request, max_runs),
                request.intent,
                json.loads(request.tenant) or "-",
                request.key,
            )
            for request in found[:limit]
        ]
        say_table(("Request", "Sent (UTC)", "Status", "Intent", "Tenant", "Key"), rows)
    else:
        say("There are no such requests.")
    if len(found) > limit:
        click.echo(f"There are more than these {limit}. Raise --limit to see them.", err=True)


@click.command()
@tenant_option
@json_option
@click.pass_obj
def questions(get_router: GetRouter, tenant: str | None, as_json: bool) -> None:
    """List the open questions, the oldest first."""
    found = durable_of(get_router).questions(whose(tenant))
    if as_json:
        say_json([question_data(question) for question in found])
    elif found:
        rows = [
            (
                question.id,
                f"{question.asked_at:%Y-%m-%d %H:%M:%S}",
                question.intent,
                question.tenant_id or "-",
                as_text(question.payload),  # whole, since somebody will approve what it says
            )
            for question in found
        ]
        say_table(("Question", "Asked (UTC)", "Intent", "Tenant", "Asks"), rows)
    else:
        say("No question is open.")


def question_data(question: Question) -> dict[str, Any]:
    return {
        "id": question.id,
        "payload": question.payload,
        "intent": question.intent,
        "key": question.key,
        "tenantId": question.tenant_id,
        "askedAt": question.asked_at.isoformat(),
        "requestId": question.request_id,
    }
