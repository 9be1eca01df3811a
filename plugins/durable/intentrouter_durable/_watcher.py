"""The thread of `watch=True`."""

import os
import threading
from collections.abc import Callable

from ._errors import StoreError, log

ROUND = 0.5  # seconds, so that a timer fires within one
_WAIT_AT_CLOSE = 1.0  # seconds; a stalled store may hold the thread for longer


class Watcher:
    def __init__(self, wake_what_is_due: Callable[[], object]) -> None:
        self._wake_what_is_due = wake_what_is_due
        self._stop = threading.Event()
        self._threads: dict[int, threading.Thread] = {}  # by process id: a fork does not bring it

    def start(self) -> None:
        """Unless it runs already."""
        if (pid := os.getpid()) not in self._threads:
            thread = threading.Thread(target=self._work, name="intentrouter-watch", daemon=True)
            if self._threads.setdefault(pid, thread) is thread:
                thread.start()

    def stop(self) -> None:
        self._stop.set()
        thread = self._threads.get(os.getpid())
        if thread is not None and thread.is_alive() and thread is not threading.current_thread():
            thread.join(_WAIT_AT_CLOSE)

    def _work(self) -> None:
        is_down = False
        while not self._stop.wait(ROUND):
            try:
                self._wake_what_is_due()
                is_down = False
            except StoreError as error:  # the database may be restarting
                if not is_down:
                    log.error("The watcher cannot wake anything for now. %s", error)
                is_down = True
            except (Exception, SystemExit):  # an agent's, and its request stays due
                log.exception("A request that the watcher woke has raised.")
