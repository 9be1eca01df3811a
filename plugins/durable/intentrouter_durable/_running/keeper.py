"""The thread that renews a process's leases, and prunes the store between renewals."""

import os
import threading
import weakref
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from intentrouter.plugin_kit import Lock

from .._errors import StoreError, log
from .._storage.lease import renew
from .._storage.pruning import prune
from .._storage.store import Store

if TYPE_CHECKING:
    from .run import Run

_RENEWALS_PER_LEASE = 4
_WAIT_AT_CLOSE = 1.0  # seconds; a stalled store may hold the thread for longer


class Keeper:
    """Its thread starts with the first run, and ends at the first renewal that finds none."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._interval = store.lease / _RENEWALS_PER_LEASE
        self._start_afresh()
        _keepers.add(self)

    def _start_afresh(self) -> None:
        self._lock = Lock()
        # Weak, so that a run which a signal has torn from its request loses its lease.
        self._runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()

    def add(self, run: "Run") -> None:
        with self._lock:
            self._runs.add(run)
            if self._thread is None:
                thread = threading.Thread(
                    target=self._work, args=[self._stop], name="intentrouter-durable", daemon=True
                )
                thread.start()
                self._thread = thread

    def remove(self, run: "Run") -> None:
        with self._lock:
            self._runs.discard(run)

    def stop(self) -> list["Run"]:
        """Renew no more, and return the runs that are still under way."""
        with self._lock:
            runs, thread = list(self._runs), self._thread
            self._stop.set()
            self._runs.clear()
            self._thread, self._stop = None, threading.Event()
        if thread is not None:
            thread.join(_WAIT_AT_CLOSE)
        return runs

    def _work(self, stop: threading.Event) -> None:
        while not stop.wait(self._interval):
            self._renew()
            if not stop.is_set():
                self._prune(stop)
            with self._lock:
                if not self._runs and not stop.is_set():
                    self._thread = None
                    return

    def _renew(self) -> None:
        with self._lock:
            runs = list(self._runs)
        try:
            lost = renew(self._store, [run.lease for run in runs]) if runs else {}
        except StoreError as error:  # there are more tries before they end
            log.warning("Leases were not renewed. %s", error)
            return
        for run in runs:
            if why := lost.get(run.lease.owner):
                # If it is busy, it is committing: it then finds out, or has just ended well.
                run.lock.run_if_free(partial(run.lose, why))

    def _prune(self, stop: threading.Event) -> None:
        until = monotonic() + self._interval / 2
        try:
            for _ in prune(self._store, self._store.keep_days, urgent=True):
                if stop.is_set() or monotonic() > until:
                    return
        except StoreError as error:
            log.warning("Old durable requests were not pruned. %s", error)


_keepers: weakref.WeakSet[Keeper] = weakref.WeakSet()


def _forget_the_parents_runs() -> None:
    for keeper in _keepers:
        keeper._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_runs)
