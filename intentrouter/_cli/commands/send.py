"""`intentrouter send`."""

import json
import re
from typing import Any

import click

from ..._dispatch.listener import Listener
from ..._router.router import Router
from ..._values.envelope import IntentEnvelope
from ..._values.errors import WireError
from ..._values.request import IntentContext
from ..._values.response import AgentResponse
from ..._values.text import fold_key, printable, quoted
from ...wire import to_dict
from ...wire._responses import declared_payload
from ..events import EventPrinter
from ..payloads import read_payload
from ..responses import route_one, start, write_json, write_tree
from ..routers import RouterSource
from ..routing import read_request, routing_options
from ..status import Status
from ..terminal import Output, json_option, say


def _read_headers(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for text in given:
        if not (match := re.fullmatch(r"\s*([^\s:=]+)\s*[:=](.*)", text, re.DOTALL)):
            raise click.BadParameter(f"{quoted(text)} has no name and value. Write 'Name: value'.")
        if any(fold_key(name) == fold_key(match[1]) for name in headers):
            raise click.BadParameter(f"{quoted(match[1])} is given twice. Keep one.")
        headers[match[1]] = match[2].strip()
    return headers


@click.command()
@click.argument("intent")
@click.argument("payload", nargs=-1)
@routing_options
@click.option("--tenant", metavar="ID", help="The context's tenant_id.")
@click.option(
    "--header",
    "headers",
    metavar="NAME:VALUE",
    multiple=True,
    callback=_read_headers,
    help="A header, such as 'Idempotency-Key: r-17'. Repeatable.",
)
@json_option
@click.pass_obj
def send(
    get_router: RouterSource,
    /,
    intent: str,
    payload: tuple[str, ...],
    tenant: str | None,
    headers: dict[str, str],
    as_json: bool,
    **options: Any,
) -> None:
    """Route one intent, and show the answer.

    PAYLOAD is key=value pairs, JSON, or @ and a file of JSON (@- for stdin). A pair's value is
    read as JSON if it is JSON, and else as text. Events go to stderr as they arrive. Exits with 1
    if the request failed.

    \b
      intentrouter send greet name=Ada times=3
      intentrouter send greet '{"name": "Ada", "times": 3}'
      intentrouter send greet @ada.json

    To keep a value such as true or 1.10 as text, quote it: version='"1.10"'. The default
    payload is {}.

    --json prints the response in the wire format, on one line. One that JSON cannot hold becomes
    INVALID_RESPONSE.
    """
    asked, routing = read_request(intent, options)
    context = None if tenant is None else IntentContext(tenant_id=tenant)
    envelope = IntentEnvelope.create(
        asked, read_payload(payload), context=context, routing=routing, headers=headers
    )
    out = Output()
    router = get_router()
    start(router)
    events = EventPrinter(router)
    try:
        response = route_one(router, envelope, Listener(events.show))
    finally:
        events.end_line()
    if as_json:
        ok = write_json(out, router, response)
    else:
        write_tree(out, response)
        ok = response.ok and _write_payload(out, router, response)
    raise click.exceptions.Exit(Status.OK if ok else Status.FAILED)


def _write_payload(out: Output, router: Router, response: AgentResponse) -> bool:
    try:
        data = to_dict(declared_payload(response), converter=router.converter)
    except WireError as error:
        say(f"Error: The answer's payload cannot be written as JSON: {error}")
        return False
    text = json.dumps(data, indent=2, ensure_ascii=not out.is_unicode)
    out.write("\n".join(["", *map(printable, text.split("\n"))]))
    return True
