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

    A proxy ranks behind a local agent that is as specific. Of the host's `[agents.<name>]`, the
    peer gets nothing, and `effects` there speaks for the whole call, with its follow-ups. It cannot
    overrule a peer that lists a "repeatable" agent as "once", whose reason is in
    `definition.metadata["counts_as_once"]`.

    If the server is down, the list holds one agent that registers the others when it is back.
    Until then, `router.notify` tells the local subscribers and raises. With the plugin `remote`
    loaded, `router.check()` lists a fault that turns up later, such as a refused token.

    The client follows no redirect, uses no proxy, and trusts a certificate authority in
    `SSL_CERT_FILE`. A cancelled call's tokens are counted only on the peer.

    :param definitions: The agents, so that they are there even while the peer is down. A
        "repeatable" one then counts as "once" unless it has `emits=[]`.
    :param prefix: Goes before each agent's name, to avoid a clash.
    :param timeout: The seconds to wait for a call that has no limit of its own.
    :param include_secrets: Also send secret headers and baggage.
    :param converter: For payload types of your own.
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
