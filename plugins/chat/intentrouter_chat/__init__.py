"""A conversation that leads from a sentence to a confirmed intent."""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from intentrouter import PluginError, Router, hookimpl

from ._contract import MESSAGE, Message, Reply

if TYPE_CHECKING:
    from ._plugin import Conversation
else:

    def __getattr__(name):
        # Every installed plugin is imported, so an idle one must not import numpy or a database.
        if name == "Conversation":
            return import_module("._plugin", __name__).Conversation
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["MESSAGE", "Conversation", "Message", "Reply"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "chat" in router.plugin_config:
        from ._plugin import Conversation, from_table

        with suppress(PluginError):
            router.find_plugin(Conversation)  # one that the host gave beats the file
            return
        router.add_plugin(from_table(config, router.base_dir))
