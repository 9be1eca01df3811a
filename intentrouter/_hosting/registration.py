"""An agent as one router holds it."""

import logging
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .._dispatch.attempt import Attempt
from .._logs import log_exception
from .._matching.bindings import Binding
from .._values.definition import AgentDefinition
from .._values.enums import ContextScope, ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.exception_groups import as_fault, raise_if_propagated
from .._values.ids import AgentId
from .._values.intents import Pattern
from .._values.mappings import EMPTY
from .._values.request import UNROUTED, evolve_path
from .in_flight import InFlight
from .lifecycle import Lifecycle
from .states import Status

if TYPE_CHECKING:
    from .runtime import Runtime

T = TypeVar("T")
F = TypeVar("F")

_NARROWEST_FIRST = list(ContextScope)


class Agent(Protocol):
    """What the router needs of an agent besides `handle()`. `BaseAgent` says what each is for."""

    @property
    def id(self) -> AgentId: ...
    @property
    def _keeps_state(self) -> bool: ...
    @property
    def _takes_state(self) -> bool: ...
    @property
    def is_proxy(self) -> bool: ...
    @property
    def _runs_on_loop(self) -> bool: ...
    def on_start(self) -> None: ...
    def on_pause(self) -> dict[str, Any] | None: ...
    def on_resume(self, state: dict[str, Any]) -> None: ...
    def on_error(self, error: Exception, env: IntentEnvelope) -> None: ...
    def on_stop(self, reason: ShutdownReason) -> None: ...


class Registration:
    def __init__(
        self,
        agent: Agent,
        definition: AgentDefinition,
        runtime: "Runtime",
        *,
        origin: str,
        parent: "Registration | None",
        config: Mapping[str, Any],
    ) -> None:
        settings = runtime.settings
        self.agent = agent
        self.is_async = agent._runs_on_loop
        self.definition = definition
        self.name = definition.name
        self.path = (definition.name,)
        self.first_on_path = evolve_path(UNROUTED, decision_path=self.path)
        self.runtime = runtime
        self.registered = True
        self.origin = origin
        self.parent = parent
        self.children: dict[Registration, None] = {}  # an ordered set
        self.config = config
        self.scope = min(definition.context_scope, settings.max_scope, key=_NARROWEST_FIRST.index)
        self.bindings = [
            Binding(self, definition, each, settings.converter) for each in definition.capabilities
        ]
        self.emits = [Pattern.parse(text) for text in definition.emits or ()]
        self.in_flight: InFlight[Attempt] = InFlight(open=False)
        self.worker_share = (settings.max_workers + 1) // 2
        # With fewer calls than this in flight, no limit can be near, so none is counted.
        self.calls_below_limit = 0 if definition.max_concurrency else self.worker_share
        self.status = Status(self)
        self.lifecycle = Lifecycle(self)
        self.lock = threading.Lock()

    def forget_threads(self) -> None:
        self.in_flight.forget_threads()
        self.status.forget_threads()
        self.lifecycle.forget_threads()
        self.lock = threading.Lock()

    @cached_property
    def log(self) -> logging.Logger:
        return logging.getLogger(f"intentrouter.agents.{self.name}")

    def guarded(self, what: str, failed: F, function: Callable[..., T], *args: Any) -> T | F:
        """Call a user's function. If it raises, log that and return `failed`."""
        try:
            return function(*args)
        except BaseException as error:
            raise_if_propagated(error, self.runtime.settings.propagate)
            if as_fault(error) is None:
                raise
            self.log_exception(f"{what} raised for agent {self.name!r}", error)
            return failed

    def log_exception(
        self, message: str, error: BaseException, fields: Mapping[str, Any] = EMPTY
    ) -> None:
        log_exception(self.log, message, error, {"agent": self.name, **fields})
