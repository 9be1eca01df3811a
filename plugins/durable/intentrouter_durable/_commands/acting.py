"""`intentrouter durable answer`, `recover`, `cancel` and `prune`."""

import json
import signal
import sys
import time
from contextlib import redirect_stdout
from typing import Any

import click

from intentrouter import AgentResponse, Router, wire
from intentrouter.plugin_kit import printable

from .._durable import Durable, store_of
from .._errors import StoreError
from .._storage import pruning
from .shared import GetRouter, as_text, durable_of, json_option, say, say_json, tenant_option, whose


def _json_value(ctx: click.Context, argument: click.Parameter, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        # Read as text, "False" and "no" would both count as a yes.
        raise click.BadParameter(
            f"{text!r} is not JSON. Write true, false, a number, or text in quotes: '\"later\"'."
        ) from None


@click.command(context_settings={"ignore_unknown_options": True})  # a value may be negative
@click.argument("question_id")
@click.argument("value", callback=_json_value)
@tenant_option
@json_option
@click.pass_obj
def answer(
    get_router: GetRouter, question_id: str, value: Any, tenant: str | None, as_json: bool
) -> None:
    """Answer a question with a JSON value, and resume its request here."""
    durable = durable_of(get_router)
    with redirect_stdout(sys.stderr):  # agents may print
        response = durable.answer(question_id, value, tenant_id=whose(tenant))
    _report(response, get_router(), as_json)
    if _has_failed(response):
        click.echo(
            "The answer is stored. If `durable list --unfinished` has the request, "
            "mend the cause and run `durable recover`.",
            err=True,
        )
        sys.exit(1)


@click.command()
@click.option("--watch", is_flag=True, help="Keep looking, until stopped.")
@click.option(
    "--every",
    type=click.FloatRange(0, 86400, min_open=True),
    metavar="SECONDS",
    help="How often --watch looks.  [default: a third of the lease]",
)
@json_option
@click.pass_obj
def recover(get_router: GetRouter, watch: bool, every: float | None, as_json: bool) -> None:
    """Resume what crashed, was cut off, or has been answered."""
    if every is not None and not watch:
        raise click.UsageError("--every says how often --watch looks. Give both, or neither.")
    if every is not None and not every > 0:  # NaN passes click's range
        raise click.BadParameter("Give a number of seconds.", param_hint="--every")
    durable, router = durable_of(get_router), get_router()
    if watch:  # so that a run under way releases its lease, and does not count as a crash
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
    while watch:
        try:
            _recover(durable, router, as_json)
        except StoreError as error:  # the database may be restarting
            click.echo(printable(str(error)), err=True)
        time.sleep(every or store_of(durable).lease / 3)
    responses = _recover(durable, router, as_json)
    if not responses and not as_json:
        say("There is nothing to recover.")
    sys.exit(int(any(map(_has_failed, responses))))


@click.command()
@click.argument("request_id")
@json_option
@click.pass_obj
def cancel(get_router: GetRouter, request_id: str, as_json: bool) -> None:
    """Stop a request for good. What it has done is not undone."""
    durable_of(get_router).cancel(request_id)
    if as_json:
        say_json({"requestId": request_id, "status": "cancelled"})
    else:
        say(f"Cancelled {request_id}.")


@click.command()
@click.option(
    "--keep-days",
    type=click.FloatRange(0),
    metavar="N",
    help="Keep what ended in the last N days.  [default: keep_days]",
)
@click.option("--forget", is_flag=True, help="Also let the keys of pruned requests start new ones.")
@json_option
@click.pass_obj
def prune(get_router: GetRouter, keep_days: float | None, forget: bool, as_json: bool) -> None:
    """Delete requests that ended long ago. Their keys then answer KEY_EXPIRED."""
    store = store_of(durable_of(get_router))
    days = store.keep_days if keep_days is None else keep_days
    if not days >= 0:
        raise click.BadParameter("Give a number of days.", param_hint="--keep-days")
    deleted = sum(pruning.prune(store, days))
    forgotten = pruning.forget_keys(store) if forget else 0
    if as_json:
        say_json({"deleted": deleted, **({"forgotten": forgotten} if forget else {})})
        return
    say(f"Deleted {deleted:,} request{'' if deleted == 1 else 's'}.")
    if forget:
        say(f"Forgot {forgotten:,} key{'' if forgotten == 1 else 's'}.")


def _recover(durable: Durable, router: Router, as_json: bool) -> list[AgentResponse]:
    with redirect_stdout(sys.stderr):
        responses = durable.recover()
    for response in responses:
        _report(response, router, as_json)
    return responses


def _report(response: AgentResponse, router: Router, as_json: bool) -> None:
    data = wire.to_dict(response, converter=router.converter)
    if as_json:
        say_json(data)
    else:
        say(f"{response.metadata.request_id}: {response.error or as_text(data['payload'])}")


def _has_failed(response: AgentResponse) -> bool:
    return response.error is not None and response.error.code != "REQUEST_WAITING"
