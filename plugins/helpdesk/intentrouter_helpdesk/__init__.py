"""A support desk: order status, refunds that are paid once, and answers from an LLM or a person."""

from collections.abc import Mapping
from typing import Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import read_path, read_table


@hookimpl
def intentrouter_agents(router: Router, config: Mapping[str, Any]) -> list[Any]:
    if "helpdesk" not in router.plugin_config:
        return []
    from . import desk, shop  # every installed plugin is imported, so an idle one leaves these

    path = read_table("[plugins.helpdesk]", config, ["shop", "tokens"]).get("shop", "shop.db")
    router.provide(shop.Shop, shop.Shop(read_path("The desk's shop", path, router.base_dir)))
    return [*shop.AGENTS, *desk.agents(has_a_model="model" in router.plugin_config.get("llm", {}))]
