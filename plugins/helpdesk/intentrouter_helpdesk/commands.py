"""`intentrouter helpdesk`. Even `intentrouter --help` imports this, so heavy imports wait."""

from collections.abc import Callable
from importlib.metadata import entry_points

import click

from intentrouter import Router
from intentrouter.plugin_kit import HttpAccess, read_token

DEMO_TENANT = "demo"
SESSION = "desk"  # each customer has one conversation, so any visit hears how a wait has ended


@click.group()
def helpdesk() -> None:
    """Run the example support desk."""


@helpdesk.command()
@click.pass_context
def chat(ctx: click.Context) -> None:
    """Talk to the desk in the terminal."""
    _desk(ctx.obj())
    click.echo("Ask about order 15, 16 or 17. An empty line shows what has ended. Ctrl-D quits.")
    command = entry_points(group="intentrouter.commands")["chat"].load()
    ctx.invoke(command, tenant=DEMO_TENANT, session=SESSION)


@helpdesk.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Others need tokens.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.pass_obj
def serve(get_router: Callable[[], Router], host: str, port: int) -> None:
    """Serve the desk over HTTP."""
    import uvicorn

    from .web import create_app

    router = _desk(get_router())
    variables = router.plugin_config["helpdesk"].get("tokens", {})
    tokens = {tenant: read_token(variable) for tenant, variable in variables.items()}
    if unset := [variables[tenant] for tenant in tokens if tokens[tenant] is None]:
        raise click.ClickException(f"Set the environment variable {unset[0]!r} to a token.")
    if len(set(tokens.values())) < len(tokens):
        raise click.ClickException("Two tenants have the same token. Give each its own.")
    if not tokens and host != "127.0.0.1":
        raise click.ClickException(f"To serve on {host!r}, fill in [plugins.helpdesk.tokens].")
    tenants = {tenant: HttpAccess(token) for tenant, token in tokens.items()}
    tenants = tenants or {DEMO_TENANT: HttpAccess(None)}  # which admits this machine alone
    uvicorn.run(create_app(router, tenants, SESSION), host=host, port=port, proxy_headers=False)


def _desk(router: Router) -> Router:
    if not {"helpdesk", "chat", "durable"} <= router.plugin_config.keys():
        raise click.ClickException(
            "The desk is not set up. Give --config a file like plugins/helpdesk/desk.toml."
        )
    return router
