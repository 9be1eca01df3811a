"""An agent's own code, as the router calls it outside an attempt: its lifecycle hooks."""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from .._current import here, run_at
from .._values.enums import ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.exception_groups import as_fault
from .._values.ids import AgentId

Owner = TypeVar("Owner")


class Agent(Protocol):
    """What the router needs of an agent besides `handle()`. `BaseAgent` says what each is for."""

    @property
    def id(self) -> AgentId: ...
    @property
    def is_proxy(self) -> bool: ...
    @property
    def _keeps_state(self) -> bool: ...
    @property
    def _takes_state(self) -> bool: ...
    @property
    def _runs_on_loop(self) -> bool: ...
    @property
    def _needs(self) -> tuple[Hashable, ...]: ...
    def _belong_to(self, registration: Any) -> None: ...
    def on_start(self) -> None: ...
    def on_pause(self) -> dict[str, Any] | None: ...
    def on_resume(self, state: dict[str, Any]) -> None: ...
    def on_error(self, error: Exception, env: IntentEnvelope) -> None: ...
    def on_stop(self, reason: ShutdownReason) -> None: ...


class InHook(Generic[Owner]):
    """The place of a lifecycle hook. It belongs to its agent, not to the call that set it off."""

    def __init__(self, owner: Owner, runtime: object) -> None:
        self.owner = owner
        self.thread = threading.get_ident()
        self._runtime = runtime
        above = here()
        self._waiting = [*above.waiting_threads()] if above else []

    def run(self, hook: Callable[..., Any], *args: Any) -> Any:
        try:
            return run_at(self, hook, *args)
        except BaseException as error:
            if (fault := as_fault(error)) is None or fault is error:
                raise
            raise fault from error
        finally:
            self._waiting = []  # a task that the hook started may keep this place

    def outside(self) -> "InHook[Owner]":
        return self

    def held_up(self) -> Iterable[object]:
        return [self._runtime]

    def waiting_threads(self) -> Iterable[int | None]:
        return self._waiting
