"""An agent's children: keeping them alive, and lending them to callers in turn."""

import json
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from intentrouter import AgentContext, ErrorCode, LifecycleError, ShutdownReason

from .._arguments import LONGEST_WAIT
from .._proxy import GRACE, OutOfTime, TransportError
from .child import TICK, Child

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5.0
_HEALTHY_SECONDS = 10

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
        self._lock = threading.RLock()
        self._keepers: list[threading.Thread] = []
        self._children: set[Child] = set()
        self._idle: list[Child] = []
        self._leaving: list[Child] = []
        self._turns: deque[SimpleQueue[Child | str]] = deque()
        self._faults: dict[int, str] = {}  # by keeper, while its last start has failed
        self._first_starts: SimpleQueue[str | None] = SimpleQueue()
        self._closed = threading.Event()
        self._reason = ShutdownReason.SYSTEM_SHUTDOWN
        self.checkpoint: dict[str, Any] | None = None

    def start(self) -> None:
        with self._lock:
            for place in range(len(self._keepers), self._size):
                keeper = threading.Thread(None, self._keep, "intentrouter-keeper", (place,))
                keeper.daemon = True
                keeper.start()
                self._keepers.append(keeper)

    def await_start(self) -> None:
        for _ in range(self._size):
            if fault := self._first_starts.get():
                self._closed.set()
                raise LifecycleError(fault)

    def close(self, reason: ShutdownReason) -> None:
        with self._lock:
            self._reason = reason
            self._closed.set()
            self._turn_away("it has stopped")
            for child in self._idle:
                child.stop(reason)
            for child in self._children:
                child.hurry(GRACE)
        for keeper in self._keepers:
            keeper.join()

    def take(self, seconds: float | None) -> Child:
        """Wait for a child, first come first served. `give_back` must follow."""
        turn: SimpleQueue[Child | str] = SimpleQueue()
        with self._lock:
            if self._closed.is_set():
                raise TransportError("it has stopped")
            if self._idle:
                return self._idle.pop()
            if len(self._faults) == self._size:
                raise TransportError(next(iter(self._faults.values())))
            self._turns.append(turn)
        try:
            with self._noting_the_wait():
                given = turn.get(timeout=None if seconds is None else min(seconds, LONGEST_WAIT))
        except BaseException as error:
            with self._lock:
                if turn in self._turns:
                    self._turns.remove(turn)
                elif not turn.empty() and isinstance(late := turn.get(), Child):
                    self.give_back(late)
            if isinstance(error, Empty):
                raise OutOfTime(f"none of its workers={self._size} came free in time") from None
            raise
        if isinstance(given, str):
            raise TransportError(given)
        return given

    def give_back(self, child: Child) -> None:
        with self._lock:
            if child.ended:
                child.close()
            elif self._closed.is_set() or child.retiring:
                child.stop(self._reason)
                self._leaving.append(child)
            elif self._turns:
                self._turns.popleft().put(child)
            else:
                self._idle.append(child)

    @contextmanager
    def all_idle(self) -> Iterator[list[Child]]:
        with self._lock:
            children, self._idle = self._idle, []
        try:
            yield children
        finally:
            for child in children:
                self.give_back(child)

    @contextmanager
    def _noting_the_wait(self) -> Iterator[None]:
        key, held = object(), held_above.get()
        _waits[key] = (held, self)
        try:
            if held and self._is_stuck(list(_waits.copy().values()), frozenset()):
                raise Deadlock(
                    f"its workers={self._size} all wait for follow-ups that need one of them. "
                    "Raise workers, or break the cycle"
                )
            yield
        finally:
            del _waits[key]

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

    def _turn_away(self, reason: str) -> None:
        while self._turns:
            self._turns.popleft().put(reason)

    def _keep(self, place: int) -> None:
        backoff = 0.0
        while not self._closed.wait(backoff):
            began = monotonic()
            healthy = self._run_child(place) or monotonic() - began > _HEALTHY_SECONDS
            backoff = 0 if healthy else min(max(2 * backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)
            # While the router closes, only a request still in flight is worth a new process.
            while self._context.is_stopping() and not self._turns and not self._closed.wait(TICK):
                pass

    def _run_child(self, place: int) -> bool:
        """One child's whole life. Tells whether it answered a call."""
        try:
            child = Child()
        except OSError as error:
            self._note_start(place, f"No process can be started: {error.strerror}.")
            return False
        with self._lock:
            self._children.add(child)
            if self._closed.is_set():
                child.expires = 0
        starter = threading.Thread(None, self._admit, "intentrouter-starter", (place, child))
        starter.daemon = True
        starter.start()
        child.watch(self._save, self._context.is_stopping)
        starter.join()
        with self._lock:
            self._children.remove(child)
            for unheld in (self._idle, self._leaving):  # else its holder closes it
                if child in unheld:
                    unheld.remove(child)
                    child.close()
        if not (self._closed.is_set() or self._context.is_stopping()):
            cause = self._faults.get(place) or child.cause_of_death()
            self._context.logger.warning("Replacing a child: %s", cause)
        return child.has_served

    def _admit(self, place: int, child: Child) -> None:
        fault = None
        try:
            child.tell("start", self._setup)
            if self.checkpoint is not None:
                child.tell("resume", self.checkpoint)
        except LifecycleError as error:
            fault, child.retiring = str(error), True
        self.give_back(child)
        self._note_start(place, fault)

    def _note_start(self, place: int, fault: str | None) -> None:
        with self._lock:
            if fault is None:
                self._faults.pop(place, None)
            else:
                self._faults[place] = f"its process does not start. {fault}"
                if len(self._faults) == self._size:
                    self._turn_away(self._faults[place])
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
