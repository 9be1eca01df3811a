"""The state that all of a router's requests and agents share."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._dispatch.request import Request
from .._hooks.calling import Hooks
from .._matching.table import Table
from .._values.enums import ContextScope
from .._values.ids import new_id
from .._values.request import IntentContext
from .checkpoints import CheckpointStore, MemoryCheckpoints
from .in_flight import InFlight
from .workers import Workers

if TYPE_CHECKING:
    from cattrs import Converter


class Settings(NamedTuple):
    """A router's checked arguments, with their defaults."""

    services: Mapping[Any, Any]
    has_feature: Callable[[str, IntentContext], bool] | None
    converter: "Converter | None"
    propagate: tuple[type[BaseException], ...]
    node_id: str | None = None
    environment: str | None = None
    studio_id: str | None = None
    max_depth: int = 32
    max_hops: int = 1000
    max_workers: int = 256
    max_scope: ContextScope = ContextScope.FULL
    strict: bool = False
    debug: bool = False


class Loop(Protocol):
    """The event loop of a router's async agents. `intentrouter.aio` makes it when one needs it."""

    def close(self) -> None: ...


class Runtime:
    def __init__(self, settings: Settings, table: Table, register: Callable[..., None]) -> None:
        self.id = new_id()
        self.settings = settings
        self.table = table
        self.register = register  # `Router.register`, for agents that add children
        self.checkpoints: CheckpointStore = MemoryCheckpoints()
        self.hooks = Hooks()
        self.workers = Workers(settings.max_workers)
        # For the two sides of async code to wait on. The limits on requests and hops bound them.
        self.waiting_threads = Workers(sys.maxsize)
        self.loop: Loop | None = None
        self.in_flight: InFlight[Request] = InFlight(open=True)  # requests, not their follow-ups
        own = {name: getattr(settings, name) for name in ("node_id", "environment", "studio_id")}
        self.own_context = [(name, value) for name, value in own.items() if value is not None]
