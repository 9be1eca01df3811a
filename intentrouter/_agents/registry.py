"""Which agents a router has, and starting and stopping them in order."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from .._dispatch.hooks import Hooks
from .._dispatch.registration import Member
from .._dispatch.request import Dispatcher
from .._dispatch.tree import Route, calls_on_this_stack
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ShutdownReason
from .._values.errors import AgentInitializationError, LifecycleError, RegistrationError
from .._values.mappings import read_only
from .._values.text import did_you_mean, quoted
from .base import BaseAgent
from .lifecycle import in_lifecycle_hook

_UNREGISTER_TIMEOUT = 30
_GRACE = 1  # seconds at close for the calls that no request waits for


class Supervisor:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.members: dict[str, Member] = {}
        self._unstopped: dict[Member, None] = {}  # in starting order; unregistered ones linger
        self._snapshot: list[Mapping[str, BaseAgent]] = []
        self.begun = False
        self.started = False
        self.closed = False
        self._shut_down = False
        self._make_locks()
        _supervisors.add(self)

    def _make_locks(self) -> None:
        self.lock = threading.RLock()  # held while agents are added, removed or started
        self._closing = threading.RLock()
        self._mid_close = False

    def forget_threads(self) -> None:
        """In a forked child: the other threads are gone, with their work and their locks."""
        if not self.lock.acquire(blocking=False):
            self.begun = self.started  # a start that another thread had under way is taken up anew
        self._make_locks()
        dispatcher = self._dispatcher
        dispatcher.gate.forget_threads()
        dispatcher.table.forget_threads()
        dispatcher.workers.forget_threads()
        for member in self._unstopped:
            member.forget_threads()

    def agents(self) -> Mapping[str, BaseAgent]:
        """A snapshot, so that it can be read while other threads register."""
        cache = self._snapshot  # taken first: after a change meanwhile, this one is thrown away
        if not cache:
            members = self.members.copy()
            cache.append(read_only({name: each.agent for name, each in members.items()}))
        return cache[0]

    def find(self, name: str) -> Member:
        member = self.members.get(name)
        if member is None:
            hint = did_you_mean(name, self.agents())
            raise RegistrationError(f"No agent is named {quoted(name)}.{hint}")
        return member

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
    ) -> Member:
        name = definition.name
        with self.lock:
            self.expect_open(f"register {name!r}")
            if name in self.members:
                raise RegistrationError(
                    f"Two agents are named {name!r}: {self.members[name].origin} and {origin}. "
                    "Rename one of them."
                )
            if agent._member is not None:
                raise RegistrationError(
                    f"This instance of agent {name!r} has been given to a router before. "
                    "An instance serves one router, once: make a new one."
                )
            above = None if parent is None else self.find(parent)
            member = Member(
                agent, definition, self._dispatcher, origin=origin, parent=above, config=config
            )
            agent._member = self.members[name] = member
            self._snapshot = []
            if definition is not agent.definition:
                vars(agent)["definition"] = definition
            self._unstopped[member] = None
            try:
                if self.begun:
                    self._start(member)
            except BaseException:
                self.unregister(name, ShutdownReason.ERROR)
                raise
            if member.registered:
                self._dispatcher.table.add(member)
            return member

    def unregister(self, name: str, reason: ShutdownReason) -> None:
        with self.lock:
            family = {self.find(name): reason}
            for member in self.members.values():  # parents come before their children
                if member.parent in family:
                    family[member] = ShutdownReason.PARENT_TERMINATED
            for member in family:
                self._withdraw(member)
                member.lifecycle.stopping = True
        cutoff = perf_counter() + _UNREGISTER_TIMEOUT
        for member, why in reversed(family.items()):
            member.lifecycle.stop(why, max(0.0, cutoff - perf_counter()), checkpoint=False)
            self._unstopped.pop(member, None)

    def undo(self, member: Member) -> None:
        """Take back a registration. An agent that has not started can be registered again."""
        with self.lock:
            if member.registered and self.begun:
                self.unregister(member.name, ShutdownReason.ERROR)
            elif member.registered:
                self._withdraw(member)
                del self._unstopped[member]
                member.agent._member = None

    def _withdraw(self, member: Member) -> None:
        member.registered = False
        del self.members[member.name]
        self._snapshot = []
        self._dispatcher.table.remove(member)

    def start(self) -> None:
        if any(call.member.host is self._dispatcher for call in calls_on_this_stack()):
            return  # an `on_start` sent this request, and holds the lock while it waits for it
        with self.lock:
            self.expect_open("start")
            if self.begun:
                return
            self.begun = True
            try:
                for member in list(self.members.values()):
                    self._start(member)
                    self.expect_open("start")
            except BaseException as error:
                self.begun = False  # the next start takes up the rest
                if isinstance(error, AgentInitializationError):
                    self._refuse_requests()  # before a thread that waits here can go on
                raise
            self.started = True

    def _start(self, member: Member) -> None:
        if member.lifecycle.state is not AgentState.INITIALIZING:
            return
        # An agent that an `on_start` registers starts before others that were registered earlier.
        self._unstopped[member] = self._unstopped.pop(member, None)
        try:
            member.lifecycle.start()
        except AgentInitializationError:
            if self._dispatcher.settings.strict:
                raise

    def close(self, timeout: float, shutdown: Callable[[Hooks], object]) -> None:
        """Each step can be taken twice, so a close that was interrupted can be called again."""
        dispatcher, hook_of = self._dispatcher, in_lifecycle_hook.get()
        calls = [call for call in calls_on_this_stack() if call.member.host is dispatcher]
        own = {*(call.route for call in calls), *dispatcher.gate.on_this_thread()}
        awaited = own or (hook_of is not None and hook_of.host is dispatcher)
        self._refuse_requests()  # before the lock, which a slow `on_start` may hold
        if not self._closing.acquire(blocking=not awaited):
            return  # the close under way is waiting for this very thread
        try:
            if not self._mid_close:
                self._close(timeout, own, shutdown)
        finally:
            self._closing.release()

    def _close(self, timeout: float, own: set[Route], shutdown: Callable[[Hooks], object]) -> None:
        dispatcher = self._dispatcher
        try:
            self._mid_close = True
            with self.lock:
                members = self._refuse_requests()
            cutoff = perf_counter() + timeout
            if not self._shut_down:
                dispatcher.gate.drain(timeout, lambda route: not (route.response or route in own))
            cutoff = min(cutoff, perf_counter() + _GRACE)
            for member in reversed(members):
                patience = max(0.0, cutoff - perf_counter())
                member.lifecycle.stop(ShutdownReason.SYSTEM_SHUTDOWN, patience, checkpoint=True)
            dispatcher.workers.close()
            hooks, dispatcher.hooks = dispatcher.hooks, Hooks(dispatcher.settings)
            self._shut_down = True
            shutdown(hooks)
        finally:
            self._mid_close = False

    def _refuse_requests(self) -> list[Member]:
        """Shut the door and tell the agents, which are returned in starting order."""
        self._dispatcher.gate.open = False
        self.closed = True
        members = list(self._unstopped)
        for member in members:
            member.lifecycle.stopping = True
        return members


_supervisors: "weakref.WeakSet[Supervisor]" = weakref.WeakSet()


def _after_fork() -> None:
    for supervisor in _supervisors:
        supervisor.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
