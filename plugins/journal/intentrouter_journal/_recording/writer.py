"""Writing to the file without ever failing a request, and applying the retention."""

import logging
from collections.abc import Callable
from time import monotonic

from intentrouter import IntentEnvelope
from intentrouter.plugin_kit import printable

from .._errors import JournalError, LockedError, UnavailableError
from .._storage import requests
from .._storage.database import Database
from .._storage.requests import End, Retention, Start

log = logging.getLogger("intentrouter.journal")

_BRIEF_WAIT = 0.001
_SHARE_OF_DEADLINE = 0.1
_TRIM_EVERY_REQUESTS = 100
_TRIM_EVERY_SECONDS = 60


class Writer:
    muted = False

    def __init__(self, database: Database, retention: Retention) -> None:
        self.retention = retention
        self.failures = 0
        self._database = database
        self._stuck = False  # a whole lock_timeout was spent in vain, and nothing written since
        self._used = False
        self._next_trim = 0.0
        database.on_lost = lambda reason: self.fail("lost its file", reason, None)

    def check(self) -> None:
        """Refuse a wrong path or file. A full disk must not keep the host from starting."""
        try:
            self._database.check()
        except UnavailableError as error:
            self.fail("could not check its file", error, None)

    def open(self) -> None:
        """Make the file ahead of the first request, which may have a deadline."""
        if not self._used and not self.muted:
            self._used = True
            self._guarded("could not open its file", self._database.open)

    def begin(self, start: Start, deadline: Callable[[], float | None]) -> int:
        """The request's clock is running, so waiting for a lock may take only a little of it."""
        self._used = True
        try:
            number = requests.begin(self._database, start, _BRIEF_WAIT)
        except LockedError:
            wait, seconds = self._patience(), deadline()
            if seconds is not None and seconds * _SHARE_OF_DEADLINE < wait:
                return requests.begin(self._database, start, seconds * _SHARE_OF_DEADLINE)
            return self._noting_a_lock(lambda: requests.begin(self._database, start, wait))
        self._stuck = False
        return number

    def finish(self, number: int | None, start: Start, end: End) -> int:
        self._used = True
        number = self._noting_a_lock(
            lambda: requests.finish(self._database, number, start, end, self._patience())
        )
        if any(self.retention) and (
            number % _TRIM_EVERY_REQUESTS == 0 or monotonic() >= self._next_trim
        ):
            self._guarded("could not apply its retention", self._trim)
        return number

    def amend(self, number: int, start: Start, routes: str) -> None:
        requests.amend(self._database, number, start, routes, self._patience())

    def close(self) -> None:
        if self._used and not self.muted and any(self.retention):
            self._guarded("could not apply its retention", self._trim_all)
        self._used = False
        self._database.let_go()

    def left_out(self, reason: str, envelope: IntentEnvelope) -> None:
        self.fail("left out a value", reason, envelope)

    def fail(self, what: str, reason: Exception | str, envelope: IntentEnvelope | None) -> None:
        """Log and count a failure."""
        self.failures += 1
        # Only our own exceptions are sure not to quote a payload.
        text = str(reason) if isinstance(reason, JournalError | str) else type(reason).__name__
        fields = {}
        if envelope is not None:
            fields = {
                "intent": str(envelope.intent),
                "trace_id": requests.key(envelope.metadata.trace_id or ""),
                "correlation_id": requests.key(envelope.metadata.correlation_id or ""),
            }
            what = f"{what} of {fields['intent']} (trace {fields['trace_id']})"
        log.error("The journal %s: %s", what, printable(text), extra=fields)

    def _patience(self) -> float:
        """A file that stays locked must not hold up every request in turn."""
        return _BRIEF_WAIT if self._stuck else self._database.lock_timeout

    def _noting_a_lock(self, write: Callable[[], int]) -> int:
        try:
            number = write()
        except LockedError:
            self._stuck = True
            raise
        self._stuck = False
        return number

    def _trim(self) -> bool:
        more = requests.trim(self._database, self.retention, self._patience())
        self._next_trim = 0 if more else monotonic() + _TRIM_EVERY_SECONDS
        return more

    def _trim_all(self) -> None:
        while self._trim():
            pass

    def _guarded(self, what: str, work: Callable[[], object]) -> None:
        try:
            work()
        except JournalError as error:
            self.fail(what, error, None)
