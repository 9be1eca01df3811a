"""Which of a run's attempts are at work, so that a question does not cut the others off."""

import threading
from collections.abc import Iterable
from time import monotonic

from intentrouter.plugin_kit import Request

_QUIET = 0.1  # seconds
_GLANCE = 0.01  # seconds; every lone wait costs this


class Activity:
    """Attempts by their ids. Hold the run's lock for every method."""

    def __init__(self, changed: threading.Condition) -> None:
        self.running: set[str] = set()  # abandoned ones too
        self._idle: set[str] = set()  # they are in a wait, or nobody waits for them
        self._changed = changed
        self._last_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self.running - self._idle)

    def note_start(self, id: str) -> None:
        self.running.add(id)
        self._idle.discard(id)

    def note_idle(self, ids: Iterable[str]) -> None:
        self._idle.update(ids)
        self.note_step()

    def note_busy(self, ids: Iterable[str]) -> None:
        self._idle.difference_update(ids)

    def note_end(self, id: str) -> None:
        self.running.discard(id)
        self.note_step()

    def note_step(self) -> None:
        self._last_at = monotonic()

    def stays_quiet(self) -> bool:
        """Let go of the lock for a moment, since a thread's first step may be waiting for it."""
        last_at = self._last_at
        self._changed.wait(_GLANCE)
        return self._last_at == last_at

    def let_others_settle(self, request: Request, longest: float) -> None:
        """Wait until no other step has run for a moment, and never into a timeout."""
        left = request.time_left()
        give_up = monotonic() + (longest if left is None else min(longest, left / 2))
        while monotonic() < give_up and not (request.aborted or request.abandoned):
            if monotonic() > self._last_at + _QUIET and not self.is_busy:
                return
            self._changed.wait(_QUIET / 4)
