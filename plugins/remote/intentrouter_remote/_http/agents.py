"""The proxies for the agents behind a server."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from intentrouter import AgentDefinition, BaseAgent
from intentrouter.plugin_kit import check_token, check_type

from .. import _arguments as arguments
from .._peers import peer_agents

if TYPE_CHECKING:
    from cattrs import Converter


def http_agents(
    url: str,
    *,
    token: str | None = None,
    definitions: Iterable[AgentDefinition] | None = None,
    prefix: str = "",
    timeout: float = 60,
    include_secrets: bool = False,
    converter: "Converter | None" = None,
) -> list[BaseAgent]:
    """A proxy for each agent that the server at `url` lists, or for each of `definitions`.

    If the server is down, the list holds one agent that registers the others when it is back.
    `prefix` goes before their names, and `timeout` bounds a call that has no limit of its own.
    """
    with arguments.extra("http"):
        from .client import HttpPeer

    return peer_agents(
        HttpPeer(check_type("url", url, str).strip(), check_token(token)),
        definitions=definitions,
        prefix=prefix,
        timeout=timeout,
        include_secrets=include_secrets,
        converter=converter,
    )
