"""A conversation that leads from a sentence to a confirmed intent."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from intentrouter import PluginError, Router, hookimpl
from intentrouter.plugin_kit import import_on_use

from ._contract import MESSAGE, Message, Reply

if TYPE_CHECKING:
    from ._plugin import Conversation
else:
    __getattr__ = import_on_use(__name__, {"._plugin": ["Conversation"]})

__all__ = ["MESSAGE", "Conversation", "Message", "Reply"]


@hookimpl
def intentrouter_setup(router: Router, config: Mapping[str, Any]) -> None:
    if "chat" in router.plugin_config:
        from ._plugin import Conversation, from_table

        with suppress(PluginError):
            router.find_plugin(Conversation)  # one that the host gave beats the file
            return
        router.add_plugin(from_table(config, router.base_dir))
