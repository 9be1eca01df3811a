"""A support desk: order status, refunds that are paid once, and answers from an LLM or a person."""

from collections.abc import Mapping
from typing import Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import read_path


@hookimpl
def intentrouter_agents(router: Router, config: Mapping[str, Any]) -> list[Any]:
    if "helpdesk" not in router.plugin_config:
        return []
    # Every installed plugin is imported, so an idle one leaves these alone.
    from . import desk, orders, providers, settings, shop

    chosen = settings.read(config)
    return [
        desk.reception,
        desk.answer_writer,
        orders.tracker,
        orders.refund_offer,
        orders.refunder,
        shop.Shop(read_path("The shop in [plugins.helpdesk]", chosen.shop, router.base_dir)),
        *providers.chain(chosen.providers),
    ]
