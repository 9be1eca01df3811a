"""The state that all of a router's requests and agents share."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .._hooks.calling import NO_HOOKS, Hooks
from .._locks import Lock
from .._logs import router_log
from .._matching.table import Table
from .._values.ids import new_id
from .._values.settings import Settings
from .checkpoints import CheckpointStore, MemoryCheckpoints
from .in_flight import InFlight
from .workers import Workers


class Root(Protocol):
    """A request in flight, as a closing router sees it."""

    @property
    def response(self) -> object: ...
    def wake_all(self) -> None: ...


class Step(Protocol):
    """An attempt that has an undo, which it may need after its root has answered."""

    def time_left(self) -> float | None: ...


class Loop(Protocol):
    """The event loop of a router's async agents. `intentrouter.aio` makes it when one needs it."""

    def close(self) -> None: ...


class Runtime:
    def __init__(
        self,
        settings: Settings,
        table: Table,
        services: Mapping[Any, Any],
        register: Callable[..., None],
        undo: Callable[..., None],
    ) -> None:
        self.id = new_id()
        self.settings = settings
        self.table = table
        self.services = services
        self.register = register  # `Router.register`, for agents that add children
        self.undo = undo  # an attempt's end leads back into the pipeline
        self.checkpoints: CheckpointStore = MemoryCheckpoints()
        self.hooks = NO_HOOKS
        self.workers = Workers(settings.max_workers)
        # For the two sides of async code to wait on. The limits on requests and hops bound them.
        self.waiting_threads = Workers(sys.maxsize)
        self.loop: Loop | None = None
        self.in_flight: InFlight[Root] = InFlight(open=True)
        self.undoable: InFlight[Step] = InFlight(open=True)
        self.lock = Lock()  # held only for moments
        self._warnings: dict[str, object] = {}
        own = {name: getattr(settings, name) for name in ("node_id", "environment", "studio_id")}
        self.own_context = [(name, value) for name, value in own.items() if value is not None]

    def use_checkpoints(self, store: CheckpointStore) -> None:
        self.checkpoints = store

    def use_services(self, services: Mapping[Any, Any]) -> None:
        self.services = services

    def use_hooks(self, hooks: Hooks) -> None:
        self.hooks = hooks

    def use_loop(self, loop: Loop) -> None:
        self.loop = loop

    def warn_once(self, message: str) -> None:
        mark = object()
        if self._warnings.setdefault(message, mark) is mark:
            router_log.warning("%s", message)

    def refuse_requests(self) -> None:
        self.in_flight.set_open(False)
        for root in self.in_flight.inside.copy():
            root.wake_all()  # one that waits to retry gives that up

    def end_threads(self) -> None:
        if self.loop is not None:
            self.loop.close()
        self.workers.close()
        self.waiting_threads.close()

    def forget_threads(self) -> None:
        self.lock = Lock()
        self.undoable.forget_threads()
        for each in (self.in_flight, self.table, self.workers, self.waiting_threads):
            each.forget_threads()
