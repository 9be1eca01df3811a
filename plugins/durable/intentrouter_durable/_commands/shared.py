"""What the commands share: finding the plugin, and the common options."""

from collections.abc import Callable
from datetime import datetime

import click

from intentrouter import PluginError, Router

from .._durable import Durable, store_of
from .._storage.records import moment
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


def now_of(durable: Durable) -> datetime:
    """By the store's clock, which is the one that ends a wait."""
    return moment(store_of(durable).now())
