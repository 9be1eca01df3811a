"""What the commands share: finding the plugin, and writing for people and for programs."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from intentrouter import PluginError, Router
from intentrouter.plugin_kit import printable

from .._durable import Durable
from .._storage.records import Status, StoredRequest
from .._storage.store import Every

GetRouter = Callable[[], Router]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
tenant_option = click.option("--tenant", metavar="ID", help="Only for this tenant_id.")


def durable_of(get_router: GetRouter) -> Durable:
    router = get_router()
    try:
        return router.find_plugin(Durable)
    except PluginError:
        raise click.UsageError(
            "The router has no Durable. Choose the router with --config or --app, or set store "
            "under [plugins.durable]."
        ) from None


def whose(tenant: str | None) -> str | Every:
    return Every.TENANT if tenant is None else tenant


def say(line: str) -> None:
    """Whatever the line holds, it stays one line of text."""
    click.echo(printable(line))


def say_json(data: object) -> None:
    click.echo(json.dumps(data))


def say_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def as_text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def status_of(request: StoredRequest, max_runs: int) -> str:
    """The stored status, and the two that follow from the lease and the count of runs."""
    if request.status is Status.RUNNING and request.leased:
        return "running"
    if request.due and request.runs >= max_runs:
        return "given-up"
    return "crashed" if request.status is Status.RUNNING else str(request.status)


def request_data(request: StoredRequest, max_runs: int) -> dict[str, Any]:
    return {
        "requestId": request.request_id,
        "key": request.key,
        "tenantId": json.loads(request.tenant),
        "intent": request.intent,
        "status": status_of(request, max_runs),
        "errorCode": request.error,
        "createdAt": moment(request.created_at).isoformat(),
        "updatedAt": moment(request.updated_at).isoformat(),
    }
