"""`intentrouter durable answer`, `signal` and `start`."""

import json
import re
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from intentrouter import AgentResponse, IntentContext, Router

from .._errors import SAYS_IT_GOES_ON
from .shared import GetRouter, durable_of, json_option, tenant_option, whose
from .terminal import has_failed, say, say_json, say_response, utc

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}

_resume_option = click.option(
    "--no-resume", is_flag=True, help="Only store it, and leave the rest to a watcher."
)


def _json_value(ctx: click.Context, argument: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        # Read as text, "False" and "no" would both count as a yes.
        raise click.BadParameter(
            f"{text!r} is not JSON. Write true, false, a number, '{{\"name\": 1}}', or text in "
            "quotes: '\"later\"'."
        ) from None


def _when(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        if delay := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
            return timedelta(**{_UNITS[delay[2]]: float(delay[1])})
        moment = datetime.fromisoformat(text.strip().upper())
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is no time. Write one like 2030-01-31T12:00, or a delay like 15m, 2h or 7d."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


@click.command(context_settings=_TAKES_NEGATIVE_NUMBERS)
@click.argument("question_id")
@click.argument("value", callback=_json_value)
@click.option("--by", metavar="NAME", help="Who answers, for the record.")
@tenant_option
@_resume_option
@json_option
@click.pass_obj
def answer(
    get_router: GetRouter,
    question_id: str,
    value: Any,
    by: str | None,
    tenant: str | None,
    no_resume: bool,
    as_json: bool,
) -> None:
    """Answer a question with a JSON value, and resume its request here."""
    durable = durable_of(get_router)
    with redirect_stdout(sys.stderr):  # agents may print
        response = durable.answer(
            question_id, value, tenant_id=whose(tenant), by=by, resume=not no_resume
        )
    _report("The answer is stored", [] if response is None else [response], get_router(), as_json)


@click.command(context_settings=_TAKES_NEGATIVE_NUMBERS)
@click.argument("name")
@click.argument("value", callback=_json_value)
@click.option("--tenant", metavar="ID", help="The tenant_id of those that wait.  [default: none]")
@_resume_option
@json_option
@click.pass_obj
def signal(
    get_router: GetRouter, name: str, value: Any, tenant: str | None, no_resume: bool, as_json: bool
) -> None:
    """Give a JSON value to each wait_for(NAME), present or future, and resume them here."""
    durable = durable_of(get_router)
    try:
        with redirect_stdout(sys.stderr):
            responses = durable.signal(
                name, value, tenant_id=... if tenant is None else tenant, resume=not no_resume
            )
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    for_whom = "requests with no tenant" if tenant is None else f"tenant {tenant!r}"
    _report(f"The signal is stored for {for_whom}", responses, get_router(), as_json)


@click.command(context_settings=_TAKES_NEGATIVE_NUMBERS)
@click.argument("intent")
@click.argument("payload", required=False, callback=_json_value)
@click.option("--key", required=True, metavar="KEY", help="The same key again starts nothing.")
@click.option(
    "--at",
    callback=_when,
    metavar="TIME",
    help="No sooner than this: ISO 8601, UTC unless it has an offset, or a delay such as 2h.",
)
@click.option("--tenant", metavar="ID", help="The context's tenant_id.")
@click.option("--user", metavar="ID", help="The context's user_id.")
@json_option
@click.pass_obj
def start(
    get_router: GetRouter,
    intent: str,
    payload: Any,
    key: str,
    at: datetime | timedelta | None,
    tenant: str | None,
    user: str | None,
    as_json: bool,
) -> None:
    """Store a request with a JSON payload for a watcher to run, and print its id."""
    durable = durable_of(get_router)
    try:
        with redirect_stdout(sys.stderr):
            context = IntentContext(tenant_id=tenant, user_id=user)
            id = durable.start(intent, payload, key=key, at=at, context=context)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    request = durable.get(id)  # the key may have been started before, for another time
    if as_json:
        say_json({"requestId": id, "status": request.status, "dueAt": request.due_at})
        return
    say(id)
    due = "" if request.due_at is None else f", and is due at {utc(request.due_at)} UTC"
    say(f"Its status is {request.status}{due}.", err=True)


def _report(stored: str, responses: list[AgentResponse], router: Router, as_json: bool) -> None:
    for response in responses:
        say_response(response, router, as_json)
    if not responses:
        say(f"{stored}. No request was resumed here.", err=as_json)
    if codes := {each.error.code for each in responses if each.error and has_failed(each)}:
        remedy = " Mend the cause and run `durable recover`." if codes & SAYS_IT_GOES_ON else ""
        say(f"{stored}.{remedy}", err=True)
        sys.exit(1)
