"""`intentrouter helpdesk`. Even `intentrouter --help` imports this, so heavy imports wait."""

from collections.abc import Callable

import click

from intentrouter import Router
from intentrouter.plugin_kit import HttpAccess


@click.group()
def helpdesk() -> None:
    """Run the example support desk."""


@helpdesk.command()
@click.pass_obj
def chat(get_router: Callable[[], Router]) -> None:
    """Talk to the desk in the terminal."""
    from .chat import converse
    from .messages import DEMO_TENANT

    with _desk(get_router()) as router:
        converse(router, DEMO_TENANT)


@helpdesk.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Others need tokens.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@click.pass_obj
def serve(get_router: Callable[[], Router], host: str, port: int) -> None:
    """Serve the desk over HTTP."""
    import uvicorn

    from . import settings
    from .messages import DEMO_TENANT
    from .web import create_app

    router = _desk(get_router())
    variables = settings.read(router.plugin_config["helpdesk"]).tokens
    tokens = {tenant: settings.secret(variable) for tenant, variable in variables.items()}
    if len(set(tokens.values())) < len(tokens):
        raise click.ClickException("Two tenants have the same token. Give each its own.")
    if not tokens and host != "127.0.0.1":
        raise click.ClickException(f"To serve on {host!r}, fill in [plugins.helpdesk.tokens].")
    tenants = {tenant: HttpAccess(token) for tenant, token in tokens.items()}
    tenants = tenants or {DEMO_TENANT: HttpAccess(None)}  # which admits this machine alone
    uvicorn.run(create_app(router, tenants), host=host, port=port, proxy_headers=False)


def _desk(router: Router) -> Router:
    from . import settings

    if "reception" not in router.agents or "durable" not in router.plugin_config:
        raise click.ClickException(
            "The desk is not set up. Give --config a file like plugins/helpdesk/desk.toml."
        )
    for provider in settings.read(router.plugin_config["helpdesk"]).providers:
        if provider.key_env:  # fail now, and not at a customer's first question
            settings.secret(provider.key_env)
    return router
