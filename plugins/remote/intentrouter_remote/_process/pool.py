"""An agent's children: keeping them alive, and lending them to callers in turn."""

import json
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any

from intentrouter import AgentContext, ErrorCode, LifecycleError, ShutdownReason

from .._overload import Line, Pace, Patience
from .._proxy import GRACE, TransportError
from .child import TICK, Child

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5.0
_HEALTHY_SECONDS = 5
_SPARE_START_SECONDS, _LONGEST_START_LIMIT = 5, 300

# The children that wait for the follow-up under way.
held_above: ContextVar[tuple[Child, ...]] = ContextVar("intentrouter_remote_held", default=())

# Who waits for whom, across all pools, since two agents can emit to each other.
_waits: dict[object, tuple[tuple[Child, ...], "Pool"]] = {}


class Deadlock(TransportError):
    code = ErrorCode.AGENT_BUSY


class Pool:
    """Each child has a keeper, a thread that starts it, watches it and replaces it."""

    def __init__(self, size: int, setup: dict[str, Any], context: AgentContext) -> None:
        self._size = size
        self._setup = setup
        self._context = context  # bound to no call
        self._line: Line[Child] = Line(f"workers={size}", [], self.give_back)
        self._lock = self._line.lock
        self._keepers: list[threading.Thread] = []
        self._children: set[Child] = set()
        self._leaving: list[Child] = []
        self._faults: dict[int, str] = {}  # by keeper, while its last start has failed
        self._first_starts: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._reason = ShutdownReason.SYSTEM_SHUTDOWN
        self.checkpoint: dict[str, Any] | None = None
        self.takes_state = True  # until a child has said whether its agent has an `on_resume`
        self.start_limit = inf  # until one start has shown how long they take
        self.pace = Pace()

    @property
    def faults(self) -> list[str]:
        """Why children are missing."""
        return list(dict.fromkeys(self._faults.copy().values()))

    def start(self) -> None:
        with self._lock:
            for place in range(len(self._keepers), self._size):
                keeper = threading.Thread(None, self._keep, "intentrouter-keeper", (place,))
                keeper.daemon = True
                keeper.start()
                self._keepers.append(keeper)

    def await_start(self) -> None:
        """Gives up when the agent is stopped, since a close waits for this."""
        started = 0
        while started < self._size and not self._context.is_stopping():
            with suppress(queue.Empty):
                if fault := self._first_starts.get(timeout=TICK):
                    self._closed.set()
                    raise LifecycleError(fault)
                started += 1

    def close(self, reason: ShutdownReason) -> None:
        with self._lock:
            self._reason = reason
            self._closed.set()
            self._line.refusal = "it has stopped"
            self._line.turn_away(self._line.refusal)
            while self._line.idle:
                self.give_back(self._line.idle.pop())
            for child in self._children:
                child.hurry(GRACE)
        for keeper in self._keepers:
            keeper.join()

    def take(self, patience: Patience) -> Child:
        """Wait for a child. `give_back` must follow."""
        key = object()
        try:
            return self._line.take(patience, lambda: self._note_the_wait(key))
        finally:
            _waits.pop(key, None)

    def give_back(self, child: Child) -> None:
        with self._lock:
            if child.ended:
                child.close()
            elif self._closed.is_set() or child.retiring:
                child.stop(self._reason)
                self._leaving.append(child)
            else:
                self._line.offer(child)

    @contextmanager
    def all_idle(self) -> Iterator[list[Child]]:
        with self._lock:
            children, self._line.idle = self._line.idle, []
        try:
            yield children
        finally:
            for child in children:
                self.give_back(child)

    def _note_the_wait(self, key: object) -> None:
        held = held_above.get()
        _waits[key] = (held, self)
        if held and self._is_stuck(list(_waits.copy().values()), frozenset()):
            raise Deadlock(
                f"its workers={self._size} all wait for follow-ups that need one of them. "
                "Raise workers, or break the cycle"
            )

    def _is_stuck(
        self, waits: list[tuple[tuple[Child, ...], "Pool"]], way: frozenset["Pool"]
    ) -> bool:
        """Does every child wait for a pool of which the same is true?"""
        if self in way:
            return True
        children = self._children.copy()
        return len(children) == self._size and all(
            any(child in held and pool._is_stuck(waits, way | {self}) for held, pool in waits)
            for child in children
        )

    def _keep(self, place: int) -> None:
        backoff = 0.0
        while not self._closed.wait(backoff):
            began = monotonic()
            healthy = self._run_child(place) or monotonic() - began > _HEALTHY_SECONDS
            backoff = 0 if healthy else min(max(2 * backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            # While the router closes, only a request still in flight is worth a new process.
            while self._context.is_stopping() and not self._line.waiting:
                if self._closed.wait(TICK):
                    return

    def _run_child(self, place: int) -> bool:
        """One child's whole life. Tells whether it answered a call."""
        try:
            child = Child()
        except OSError as error:
            self._note_start(place, f"No process can be started: {error.strerror}.")
            return False
        with self._lock:
            self._children.add(child)
            child.expires = 0 if self._closed.is_set() else monotonic() + self.start_limit
        starter = threading.Thread(None, self._admit, "intentrouter-starter", (place, child))
        starter.daemon = True
        starter.start()
        child.watch(self._save, self._context.is_stopping)
        starter.join()
        with self._lock:
            self._children.remove(child)
            for unheld in (self._line.idle, self._leaving):  # else its holder closes it
                if child in unheld:
                    unheld.remove(child)
                    child.close()
        if not (self._closed.is_set() or self._context.is_stopping()):
            cause = self._faults.get(place) or child.cause_of_death()
            self._context.logger.warning("Replacing a child: %s", cause)
        return child.has_served

    def _admit(self, place: int, child: Child) -> None:
        fault, began, limit = None, monotonic(), self.start_limit
        try:
            self.takes_state = child.tell("start", self._setup)
            if self.checkpoint is not None:
                child.tell("resume", self.checkpoint)
        except LifecycleError as error:
            fault, child.retiring = str(error), True
        with self._lock:
            child.starting = False
            if fault is None:
                child.expires = inf
                self.start_limit = _SPARE_START_SECONDS + 2 * (monotonic() - began)
            elif child.timed_out:  # it may be hung, or only slower than it was
                fault = f"It was killed after {limit:.0f} seconds in its import or on_start."
                self.start_limit = max(limit, min(2 * limit, _LONGEST_START_LIMIT))
            self._note_start(place, fault, hung=child.timed_out)
            self.give_back(child)

    def _note_start(self, place: int, fault: str | None, *, hung: bool = False) -> None:
        with self._lock:
            if fault is None:
                self._faults.pop(place, None)
            else:
                self._faults[place] = f"its process does not start. {fault}"
            if not self._closed.is_set():
                reason = self._faults[place] if len(self._faults) == self._size else None
                if reason is not None:
                    self._line.turn_away(reason)
                self._line.refusal = None if hung else reason  # the next start follows at once
            if self._first_starts.qsize() < self._size:
                self._first_starts.put(fault)

    def _save(self, body: bytes) -> str:
        state = json.loads(body)
        try:
            self._context.checkpoint(state)
        except Exception as error:
            self._context.logger.exception("Saving a child's checkpoint failed")
            return json.dumps(type(error).__name__)
        self.checkpoint = state
        return "null"
