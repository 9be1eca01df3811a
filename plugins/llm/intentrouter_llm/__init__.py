"""Any language model as an agent, and an assistant whose tools are the router's intents."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import Router, hookimpl

_MODULES = {
    "COMPLETE": "._messages",
    "Assistant": "._assistant",
    "Message": "._messages",
    "ModelAgent": "._model_agent",
    "Prompt": "._messages",
    "ToolCall": "._messages",
    "ToolSpec": "._messages",
}

if TYPE_CHECKING:
    from ._assistant import Assistant
    from ._messages import COMPLETE, Message, Prompt, ToolCall, ToolSpec
    from ._model_agent import ModelAgent
else:

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import pydantic-ai.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)


__all__ = ["COMPLETE", "Assistant", "Message", "ModelAgent", "Prompt", "ToolCall", "ToolSpec"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if config:
        from ._config import configured_agents

        for agent in configured_agents(config):
            router.register(agent)
