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

    Each worker process calls `make_router` after the fork, and closes the router at shutdown. To
    let it start, `worker_proc_alive_timeout` is raised to 60 seconds.

    The app must accept `json`. A Redis ACL must allow the keys `~intentrouter:*` and the channels
    `&intentrouter:*`. Payloads pass through those keys, which expire, and stay out of Celery's
    queues and logs.

    When a busy worker has prefetched a call, the host posts it again for an idle one. The spare
    messages show as tasks that do nothing, and `worker_disable_prefetch` saves that delay. Each
    refusal costs a few milliseconds, so an overloaded worker takes the newest call first. Its
    throughput still falls if calls are very short, or the host runs out of CPU.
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

    A call whose worker dies is sent again up to `retries` times, unless its effects are `once`.
    The other arguments, and what happens if no worker answers, are as for `http_agents`.

    The host holds two Redis connections for each running call. Failover URLs and Sentinel work,
    but a call that is running when Redis dies fails. A stalled Redis can hold a call five seconds
    past its `deadline`, though not past a `timeout`.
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
