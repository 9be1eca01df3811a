"""Which agents a router has, and starting and stopping them in order."""

import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

from .._current import held_up_here
from .._locks import Lock
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ShutdownReason
from .._values.errors import (
    AgentInitializationError,
    ConfigError,
    LifecycleError,
    RegistrationError,
)
from .._values.mappings import read_only
from .._values.text import did_you_mean, quoted
from .hosted import Agent
from .registration import Registration
from .runtime import Root, Runtime

_UNREGISTER_TIMEOUT = 30
_GRACE = 1  # seconds at close for the calls that no request waits for


class Registry:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.registrations: dict[str, Registration] = {}
        # The dicts with no values are ordered sets.
        self._children: dict[Registration, dict[Registration, None]] = {}
        self._unstopped: dict[Registration, None] = {}  # in starting order, unregistered ones too
        self._snapshot: list[Mapping[str, Any]] = []
        self.begun = False
        self.started = False
        self.closed = False
        self._shut_down = False
        self._make_locks()
        _registries.add(self)

    def _make_locks(self) -> None:
        self.lock = Lock()  # held while agents are added, removed or started
        self._closing = Lock()
        self._mid_close = False

    def forget_threads(self) -> None:
        """In a forked child: the other threads are gone, with their work and their locks."""
        if not self.lock.is_free():
            self.begun = self.started  # a start that another thread had under way is taken up anew
        self._make_locks()
        self._runtime.forget_threads()
        for registration in self._unstopped:
            registration.forget_threads()

    def agents(self) -> Mapping[str, Any]:
        """A snapshot, so that it can be read while other threads register."""
        cache = self._snapshot  # taken first: after a change meanwhile, this one is thrown away
        if not cache:
            registrations = self.registrations.copy()
            cache.append(read_only({name: each.agent for name, each in registrations.items()}))
        return cache[0]

    def find(self, name: str) -> Registration:
        registration = self.registrations.get(name)
        if registration is None:
            hint = did_you_mean(name, self.agents())
            raise RegistrationError(f"No agent is named {quoted(name)}.{hint}")
        return registration

    def expect_open(self, action: str) -> None:
        if self.closed:
            raise LifecycleError(f"Cannot {action}: the router is closed. Make a new one.")

    def register(
        self,
        agent: Agent,
        definition: AgentDefinition,
        *,
        origin: str,
        parent: str | None,
        config: Mapping[str, Any],
    ) -> Registration:
        name = definition.name
        with self.lock:
            self.expect_open(f"register {name!r}")
            if name in self.registrations:
                raise RegistrationError(
                    f"Two agents are named {name!r}: {self.registrations[name].origin} and "
                    f"{origin}. Rename one of them."
                )
            above = None if parent is None else self.find(parent)
            registration = Registration(
                agent, definition, self._runtime, origin=origin, parent=above, config=config
            )
            self._runtime.table.expect_agreement(registration.bindings)
            agent._belong_to(registration)
            self.registrations[name] = registration
            self._snapshot = []
            self._unstopped[registration] = None
            if above is not None:
                self._children.setdefault(above, {})[registration] = None
            try:
                if self.begun:
                    self._start(registration)
            except BaseException:
                self.unregister(name, ShutdownReason.ERROR)
                raise
            if registration.registered:
                self._runtime.table.add(registration.bindings)
            return registration

    def unregister(self, name: str, reason: ShutdownReason) -> None:
        with self.lock:
            family = [self.find(name)]
            for parent in family:  # it grows as it is read, so parents come before their children
                family.extend(self._children.get(parent, ()))
            for registration in family:
                self._withdraw(registration)
        cutoff = perf_counter() + _UNREGISTER_TIMEOUT
        for registration in reversed(family):
            why = reason if registration is family[0] else ShutdownReason.PARENT_TERMINATED
            registration.stop(why, max(0.0, cutoff - perf_counter()), checkpoint=False)
            self._unstopped.pop(registration, None)

    def undo(self, registration: Registration) -> None:
        """Take back a registration. An agent that has not started can be registered again."""
        with self.lock:
            if registration.registered and self.begun:
                self.unregister(registration.name, ShutdownReason.ERROR)
            elif registration.registered:
                registration.agent._belong_to(None)
                self._withdraw(registration)
                del self._unstopped[registration]

    def _withdraw(self, registration: Registration) -> None:
        registration.withdraw()
        del self.registrations[registration.name]
        self._children.pop(registration, None)
        if registration.parent in self._children:
            del self._children[registration.parent][registration]
        self._snapshot = []
        self._runtime.table.remove(registration.bindings)

    def start(self, before: Callable[[], None], after: Callable[[], None]) -> None:
        """Either function may refuse the start with `ConfigError`."""
        if self._runtime in held_up_here():
            return  # an `on_start` sent this request, and holds the lock while it waits for it
        with self.lock:
            self.expect_open("start")
            if self.begun:
                return
            self.begun = True
            try:
                before()
                for registration in list(self.registrations.values()):
                    self._start(registration)
                    self.expect_open("start")
                after()
            except BaseException as error:
                self.begun = False  # the next start takes up the rest
                if isinstance(error, AgentInitializationError | ConfigError):
                    self._refuse_requests()  # before a thread that waits here can go on
                raise
            self.started = True

    def _start(self, registration: Registration) -> None:
        if registration.state is not AgentState.INITIALIZING:
            return
        # An agent that an `on_start` registers starts before others that were registered earlier.
        self._unstopped[registration] = self._unstopped.pop(registration, None)
        try:
            registration.start()
        except AgentInitializationError:
            if self._runtime.settings.strict:
                raise

    def close(self, timeout: float, shut_down_plugins: Callable[[], object]) -> None:
        """Each step can be taken twice, so a close that was interrupted can be called again."""
        own = self._runtime.in_flight.held_up()
        close = partial(self._close, timeout, own, shut_down_plugins)
        self._refuse_requests()  # before the lock, which a slow `on_start` may hold
        if own or self._runtime in held_up_here():
            self._closing.run_if_free(close)  # a close under way is waiting for this very thread
        else:
            with self._closing:
                close()

    def _close(
        self, timeout: float, own: set[Root], shut_down_plugins: Callable[[], object]
    ) -> None:
        if self._mid_close:
            return
        try:
            self._mid_close = True
            with self.lock:
                registrations = self._refuse_requests()
            cutoff = perf_counter() + timeout
            if not self._shut_down:
                roots = self._runtime.in_flight
                roots.drain(timeout, lambda root: root.response is None and root not in own)
                self._wait_for_undos(cutoff)
            cutoff = min(cutoff, perf_counter() + _GRACE)
            for registration in reversed(registrations):
                patience = max(0.0, cutoff - perf_counter())
                registration.stop(ShutdownReason.SYSTEM_SHUTDOWN, patience, checkpoint=True)
            self._runtime.end_threads()
            self._shut_down = True
            shut_down_plugins()
        finally:
            self._mid_close = False

    def _wait_for_undos(self, cutoff: float) -> None:
        """A race's loser runs on after its root, and the agents must be there for its undo."""
        steps = self._runtime.undoable
        own = steps.held_up()
        steps.drain(cutoff - perf_counter(), lambda step: step not in own and step.time_left() != 0)

    def _refuse_requests(self) -> list[Registration]:
        """Shut the door and tell the agents, which are returned in starting order."""
        self._runtime.refuse_requests()
        self.closed = True
        registrations = list(self._unstopped)
        for registration in registrations:
            registration.warn_of_stop()
        return registrations


_registries: "weakref.WeakSet[Registry]" = weakref.WeakSet()


def _after_fork() -> None:
    for registry in _registries:
        registry.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
