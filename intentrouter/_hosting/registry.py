"""Which agents a router has, and starting and stopping them in order."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from .._agents.base import BaseAgent
from .._current import attempts_on_this_stack
from .._dispatch.request import Request
from .._hooks.calling import Hooks
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ShutdownReason
from .._values.errors import AgentInitializationError, LifecycleError, RegistrationError
from .._values.mappings import read_only
from .._values.text import did_you_mean, quoted
from .lifecycle import in_lifecycle_hook
from .registration import Registration
from .runtime import Runtime

_UNREGISTER_TIMEOUT = 30
_GRACE = 1  # seconds at close for the calls that no request waits for


class Registry:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.registrations: dict[str, Registration] = {}
        self._agents: dict[str, BaseAgent] = {}
        self._unstopped: dict[
            Registration, None
        ] = {}  # in starting order; unregistered ones linger
        self._snapshot: list[Mapping[str, BaseAgent]] = []
        self.begun = False
        self.started = False
        self.closed = False
        self._shut_down = False
        self._make_locks()
        _registries.add(self)

    def _make_locks(self) -> None:
        self.lock = threading.RLock()  # held while agents are added, removed or started
        self._closing = threading.RLock()
        self._mid_close = False

    def forget_threads(self) -> None:
        """In a forked child: the other threads are gone, with their work and their locks."""
        if not self.lock.acquire(blocking=False):
            self.begun = self.started  # a start that another thread had under way is taken up anew
        self._make_locks()
        runtime = self._runtime
        runtime.in_flight.forget_threads()
        runtime.table.forget_threads()
        runtime.workers.forget_threads()
        runtime.waiting_threads.forget_threads()
        for registration in self._unstopped:
            registration.forget_threads()

    def agents(self) -> Mapping[str, BaseAgent]:
        """A snapshot, so that it can be read while other threads register."""
        cache = self._snapshot  # taken first: after a change meanwhile, this one is thrown away
        if not cache:
            cache.append(read_only(self._agents.copy()))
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
        agent: BaseAgent,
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
            if agent._registered_as is not None:
                raise RegistrationError(
                    f"This instance of agent {name!r} has been given to a router before. "
                    "An instance serves one router, once: make a new one."
                )
            above = None if parent is None else self.find(parent)
            registration = Registration(
                agent, definition, self._runtime, origin=origin, parent=above, config=config
            )
            agent._registered_as = self.registrations[name] = registration
            self._agents[name] = agent
            if above is not None:
                above.children[registration] = None
            self._snapshot = []
            if definition is not agent.definition:
                vars(agent)["definition"] = definition
            self._unstopped[registration] = None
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
                family.extend(parent.children)
            for registration in family:
                self._withdraw(registration)
                registration.lifecycle.stopping = True
        cutoff = perf_counter() + _UNREGISTER_TIMEOUT
        for registration in reversed(family):
            why = reason if registration is family[0] else ShutdownReason.PARENT_TERMINATED
            registration.lifecycle.stop(why, max(0.0, cutoff - perf_counter()), checkpoint=False)
            self._unstopped.pop(registration, None)

    def undo(self, registration: Registration) -> None:
        """Take back a registration. An agent that has not started can be registered again."""
        with self.lock:
            if registration.registered and self.begun:
                self.unregister(registration.name, ShutdownReason.ERROR)
            elif registration.registered:
                self._agents[registration.name]._registered_as = None
                self._withdraw(registration)
                del self._unstopped[registration]

    def _withdraw(self, registration: Registration) -> None:
        registration.registered = False
        del self.registrations[registration.name], self._agents[registration.name]
        if registration.parent is not None:
            del registration.parent.children[registration]
        self._snapshot = []
        self._runtime.table.remove(registration.bindings)

    def start(self) -> None:
        if any(
            attempt.registration.runtime is self._runtime for attempt in attempts_on_this_stack()
        ):
            return  # an `on_start` sent this request, and holds the lock while it waits for it
        with self.lock:
            self.expect_open("start")
            if self.begun:
                return
            self.begun = True
            try:
                for registration in list(self.registrations.values()):
                    self._start(registration)
                    self.expect_open("start")
            except BaseException as error:
                self.begun = False  # the next start takes up the rest
                if isinstance(error, AgentInitializationError):
                    self._refuse_requests()  # before a thread that waits here can go on
                raise
            self.started = True

    def _start(self, registration: Registration) -> None:
        if registration.status.state is not AgentState.INITIALIZING:
            return
        # An agent that an `on_start` registers starts before others that were registered earlier.
        self._unstopped[registration] = self._unstopped.pop(registration, None)
        try:
            registration.lifecycle.start()
        except AgentInitializationError:
            if self._runtime.settings.strict:
                raise

    def close(self, timeout: float, shutdown: Callable[[Hooks], object]) -> None:
        """Each step can be taken twice, so a close that was interrupted can be called again."""
        runtime, hook_of = self._runtime, in_lifecycle_hook.get()
        attempts = [
            attempt
            for attempt in attempts_on_this_stack()
            if attempt.registration.runtime is runtime
        ]
        own = {*(attempt.request for attempt in attempts), *runtime.in_flight.on_this_thread()}
        awaited = own or (hook_of is not None and hook_of.runtime is runtime)
        self._refuse_requests()  # before the lock, which a slow `on_start` may hold
        if not self._closing.acquire(blocking=not awaited):
            return  # the close under way is waiting for this very thread
        try:
            if not self._mid_close:
                self._close(timeout, own, shutdown)
        finally:
            self._closing.release()

    def _close(
        self, timeout: float, own: set[Request], shutdown: Callable[[Hooks], object]
    ) -> None:
        runtime = self._runtime
        try:
            self._mid_close = True
            with self.lock:
                registrations = self._refuse_requests()
            cutoff = perf_counter() + timeout
            if not self._shut_down:
                runtime.in_flight.drain(
                    timeout, lambda request: not (request.response or request in own)
                )
            cutoff = min(cutoff, perf_counter() + _GRACE)
            for registration in reversed(registrations):
                patience = max(0.0, cutoff - perf_counter())
                registration.lifecycle.stop(
                    ShutdownReason.SYSTEM_SHUTDOWN, patience, checkpoint=True
                )
            if runtime.loop is not None:
                runtime.loop.close()
            runtime.workers.close()
            runtime.waiting_threads.close()
            hooks, runtime.hooks = runtime.hooks, Hooks()
            self._shut_down = True
            shutdown(hooks)
        finally:
            self._mid_close = False

    def _refuse_requests(self) -> list[Registration]:
        """Shut the door and tell the agents, which are returned in starting order."""
        self._runtime.in_flight.open = False
        self.closed = True
        registrations = list(self._unstopped)
        for registration in registrations:
            registration.lifecycle.stopping = True
        for root in self._runtime.in_flight.inside.copy():
            for request in root.unfinished():
                request.wake()  # one that waits to retry gives that up
        return registrations


_registries: "weakref.WeakSet[Registry]" = weakref.WeakSet()


def _after_fork() -> None:
    for registry in _registries:
        registry.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
