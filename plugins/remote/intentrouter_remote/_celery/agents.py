"""The two ends of the Celery transport, as applications set them up."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from intentrouter import AgentDefinition, BaseAgent, Router
from intentrouter.plugin_kit import check_integer, check_type

from .. import _arguments as arguments
from .._peers import peer_agents

if TYPE_CHECKING:
    from cattrs import Converter
    from celery import Celery


def serve_celery(app: "Celery[Any]", make_router: Callable[[], Router]) -> None:
    """Have the app's workers serve a router. Call it where the app's tasks are defined.

    Each worker process calls `make_router` after the fork, and closes the router at shutdown.
    """
    with arguments.extra("celery"):
        from celery import Celery

        from .worker import Worker

    if not callable(make_router):
        raise TypeError("make_router must be a function, so that each process builds its own.")
    Worker(check_type("app", app, Celery), make_router).install()


def celery_agents(
    app: "Celery[Any]",
    *,
    queue: str | None = None,
    retries: int = 0,
    definitions: Iterable[AgentDefinition] | None = None,
    prefix: str = "",
    timeout: float = 60,
    include_secrets: bool = False,
    converter: "Converter | None" = None,
) -> list[BaseAgent]:
    """A proxy for each agent that a worker on `queue` lists, or for each of `definitions`.

    If no worker answers, the list holds one agent that registers the others when one does.
    A call whose worker dies is sent again up to `retries` times, unless its effects are `once`.
    `prefix` goes before the names, and `timeout` bounds a call that has no limit of its own.
    """
    with arguments.extra("celery"):
        from celery import Celery

        from .client import CeleryPeer

    peer = CeleryPeer(
        check_type("app", app, Celery),
        None if queue is None else check_type("queue", queue, str),
        check_integer("retries", retries, 0),
    )
    return peer_agents(
        peer,
        definitions=definitions,
        prefix=prefix,
        timeout=timeout,
        include_secrets=include_secrets,
        converter=converter,
    )
