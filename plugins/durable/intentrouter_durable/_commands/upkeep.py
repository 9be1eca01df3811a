"""`intentrouter durable recover`, `cancel` and `prune`."""

import signal
import sys
import time
from contextlib import redirect_stdout

import click

from intentrouter import AgentResponse, Router

from .._durable import Durable, store_of
from .._errors import StoreError
from .._storage import pruning
from .._watcher import ROUND
from .shared import GetRouter, durable_of, json_option
from .terminal import has_failed, say, say_json, say_response


@click.command()
@click.option("--watch", is_flag=True, help="Keep looking, until stopped.")
@click.option(
    "--every",
    type=click.FloatRange(0, 86400, min_open=True),
    metavar="SECONDS",
    help=f"How often --watch looks.  [default: {ROUND}]",
)
@json_option
@click.pass_obj
def recover(get_router: GetRouter, watch: bool, every: float | None, as_json: bool) -> None:
    """Resume what crashed, was cut off, or has come to the end of a wait."""
    if every is not None and not watch:
        raise click.UsageError("--every says how often --watch looks. Give both, or neither.")
    if every is not None and not every > 0:  # NaN passes click's range
        raise click.BadParameter("Give a number of seconds.", param_hint="--every")
    durable, router = durable_of(get_router), get_router()
    if watch:  # so that a run under way releases its lease, and does not count as a crash
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
        _keep_recovering(durable, router, every or ROUND, as_json)
    responses = _recover(durable, router, as_json)
    if not responses and not as_json:
        say("There is nothing to recover.")
    sys.exit(int(any(map(has_failed, responses))))


@click.command()
@click.argument("request_id")
@json_option
@click.pass_obj
def cancel(get_router: GetRouter, request_id: str, as_json: bool) -> None:
    """Stop a request for good. Its steps that have an undo are undone here."""
    durable = durable_of(get_router)
    with redirect_stdout(sys.stderr):  # agents may print
        durable.cancel(request_id)
    request, but = durable.get(request_id), ""
    if request.undoing:
        but = ", but it is not undone yet. `durable recover` goes on"
    elif store_of(durable).could_not_undo(request.request_id):
        but = ", but a step could not be undone. `durable show` says which"
    if as_json:
        say_json({"requestId": request_id, "status": "cancelled", "undone": not but})
    else:
        say(f"Cancelled {request_id}{but}.")
    sys.exit(1 if but else 0)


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


def _keep_recovering(durable: Durable, router: Router, every: float, as_json: bool) -> None:
    is_down = False
    while True:
        try:
            _recover(durable, router, as_json)
            is_down = False
        except StoreError as error:  # the database may be restarting
            if not is_down:
                say(str(error), err=True)
            is_down = True
        time.sleep(every)


def _recover(durable: Durable, router: Router, as_json: bool) -> list[AgentResponse]:
    with redirect_stdout(sys.stderr):
        responses = durable.recover()
    for response in responses:
        say_response(response, router, as_json)
    return responses
