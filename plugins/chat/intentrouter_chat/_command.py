"""`intentrouter chat`."""

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress

import click

from intentrouter import IntentContext, IntentEnvelope, Listener, PluginError, Router

from ._contract import MESSAGE, Message
from ._terminal import Printer


@click.command()
@click.option("--user", metavar="ID", help="Talk as this user.")
@click.option("--tenant", metavar="ID", help="Talk as a user of this tenant.")
@click.option("--session", metavar="ID", help="Go on with this session.  [default: a new one]")
@click.option("--timezone", metavar="NAME", help="Such as Europe/Lisbon.  [default: the host's]")
@click.pass_obj
def chat(
    get_router: Callable[[], Router],
    user: str | None,
    tenant: str | None,
    session: str | None,
    timezone: str | None,
) -> None:
    """Talk to the router, one message a line. What you confirm really runs.

    A router with no Conversation or TextRouter gets the default ones. Ctrl-D ends it. Exits with 1
    if a message got an error in place of a reply.
    """
    router = get_router()
    _add_what_is_missing(router)
    router.start()
    context = IntentContext(
        tenant_id=tenant,
        user_id=user,
        session_id=session or uuid.uuid4().hex,
        baggage={"timezone": timezone} if timezone else {},
    )
    has_failed = False
    for line in _lines():
        printer = Printer()
        envelope = IntentEnvelope.create(MESSAGE, Message(line), context=context)
        with printer.pieces.sending():
            response = router.route(envelope, listener=Listener(printer.show))
        printer.end(response)
        has_failed = has_failed or not response.ok
    click.get_current_context().exit(int(has_failed))


def _add_what_is_missing(router: Router) -> None:
    from intentrouter_text import TextRouter  # `intentrouter --help` needs no numpy

    from ._plugin import Conversation

    capabilities = [it for each in router.agents.values() for it in each.definition.capabilities]
    if any(each.intent == str(MESSAGE) for each in capabilities):
        return
    try:
        router.find_plugin(TextRouter)
    except PluginError:
        if not any(each.examples for each in capabilities):
            raise click.ClickException(
                "No intent has examples, so there is nothing to talk about. Give examples= to an "
                "intent, and choose the router with --config or --app."
            ) from None
        router.add_plugin(TextRouter())
    router.add_plugin(Conversation())


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from (line.decode("utf-8-sig", "replace") for line in sys.stdin.buffer)
        return
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` line editing)
    while True:
        try:
            yield input("> ")
        except (EOFError, KeyboardInterrupt):
            click.echo()
            return
