"""The thread that renews a process's leases, and prunes the store between renewals."""

import logging
import os
import threading
import weakref
from time import monotonic
from typing import TYPE_CHECKING

from intentrouter.plugin_kit import Lock

from .._errors import StoreError
from .._storage.store import PRUNE_BATCH, Store

if TYPE_CHECKING:
    from .run import Run

log = logging.getLogger("intentrouter.durable")

_RENEWALS_PER_LEASE = 4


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
            thread.join()
        return runs

    def _work(self, stop: threading.Event) -> None:
        while not stop.wait(self._interval):
            self._renew()
            self._prune(stop)
            with self._lock:
                if not self._runs and not stop.is_set():
                    self._thread = None
                    return

    def _renew(self) -> None:
        with self._lock:
            runs = list(self._runs)
        for run in runs:
            run.renew()

    def _prune(self, stop: threading.Event) -> None:
        until = monotonic() + self._interval / 2
        try:
            while self._store.prune(self._store.keep_days) == PRUNE_BATCH and monotonic() < until:
                if stop.wait(0.01):  # which also lets requests at the store
                    return
        except StoreError as error:
            log.warning("Old durable requests were not pruned. %s", error)


_keepers: weakref.WeakSet[Keeper] = weakref.WeakSet()


def _forget_the_parents_runs() -> None:
    for keeper in _keepers:
        keeper._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_runs)
