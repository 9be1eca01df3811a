"""The desk in a terminal."""

import sys
from uuid import uuid4

import click
from pydantic import ValidationError

from intentrouter import IntentEnvelope, Router
from intentrouter.plugin_kit import printable

from .messages import Message, Reply, envelope_for, reply_from

_CUT_OFF = " [cut off]\ndesk> "


def converse(router: Router, tenant: str) -> None:
    click.echo("Ask about order 15, 16 or 17. An empty line checks on what waits. Ctrl-D ends.")
    pending = None
    waiting: list[IntentEnvelope[Message]] = []
    while (text := _read()) is not None:
        if not text:
            if not waiting:
                click.echo("desk> Nothing in this chat is waiting.")
            waiting = [each for each in waiting if _still_waits(router, each)]
            continue
        try:
            message = Message(text=text, pending=pending)
        except ValidationError as error:
            click.echo(f"desk> I cannot read that. {error.errors()[0]['msg']}.")
            continue
        envelope = envelope_for(message, tenant=tenant, key=uuid4().hex)
        reply = _send(router, envelope)
        if reply.status != "failed":  # or a "yes" that is typed again would answer nothing
            pending = reply.pending
        if reply.status == "waiting":
            waiting.append(envelope)


def _read() -> str | None:
    try:
        text = input("you>  ").strip()
    except EOFError:
        click.echo()
        return None
    if not sys.stdin.isatty():  # nothing else would show it
        click.echo(printable(text))
    return text


def _still_waits(router: Router, envelope: IntentEnvelope[Message]) -> bool:
    """Under its old key, a message only tells how far it has come."""
    click.echo(f"      (you wrote: {printable(envelope.payload.text)})")
    return _send(router, envelope).status != "done"


def _send(router: Router, envelope: IntentEnvelope[Message]) -> Reply:
    click.echo("desk> ", nl=False)
    shown, writer = "", None
    with router.stream(envelope) as stream:
        for event in stream:
            if writer not in (None, event.attempt):  # a retry, or the next provider
                shown = ""
                click.echo(_CUT_OFF, nl=False)
            shown, writer = shown + event.data, event.attempt
            _show(event.data)
    reply = reply_from(stream.response)
    if reply.text != shown:
        click.echo(_CUT_OFF if shown else "", nl=False)
        _show(reply.text)
    click.echo()
    return reply


def _show(text: str) -> None:
    """A model's words must not drive the terminal."""
    click.echo("\n      ".join(map(printable, text.split("\n"))), nl=False)
