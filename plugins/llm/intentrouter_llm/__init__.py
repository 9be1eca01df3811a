"""Any language model as an agent, and an assistant whose tools are the router's intents."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl
from intentrouter.plugin_kit import import_on_use

if TYPE_CHECKING:
    from ._assistant import Assistant
    from ._messages import COMPLETE, Message, Prompt, ToolCall, ToolSpec
    from ._model_agent import ModelAgent
else:
    __getattr__ = import_on_use(
        __name__,
        {
            "._assistant": ["Assistant"],
            "._messages": ["COMPLETE", "Message", "Prompt", "ToolCall", "ToolSpec"],
            "._model_agent": ["ModelAgent"],
        },
    )

__all__ = ["COMPLETE", "Assistant", "Message", "ModelAgent", "Prompt", "ToolCall", "ToolSpec"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if config:
        from ._config import configured_agents

        for agent in configured_agents(config):
            router.register(agent)
