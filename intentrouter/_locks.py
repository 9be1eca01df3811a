"""A lock that is safe beside signals."""

import threading
from collections.abc import Callable
from contextlib import suppress


class Lock:
    """A re-entrant lock that an exception from a signal handler, such as Ctrl-C, cannot leave held.

    Python 3.14 can raise one between a built-in `__enter__` and its block. It raises none as a
    Python function returns, nor before a built-in `__exit__`, so this has one of each.
    """

    __slots__ = ("__exit__", "_lock")
    __exit__: Callable[..., None]

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.__exit__ = self._lock.__exit__

    def __enter__(self) -> None:
        try:
            self._lock.acquire()
        except BaseException:
            with suppress(RuntimeError):  # it was still waiting
                self._lock.release()
            raise

    def run_if_free(self, function: Callable[[], object]) -> bool:
        """Call the function under the lock. False if another thread holds that."""
        try:
            if is_free := self._lock.acquire(blocking=False):
                function()
            return is_free
        finally:
            try:  # noqa: SIM105 (a signal could come inside `suppress`, before the release)
                self._lock.release()
            except RuntimeError:
                pass

    def is_free(self) -> bool:
        """False if another thread holds it."""
        return self.run_if_free(lambda: None)

    def condition(self) -> threading.Condition:
        """One to wait on and to notify inside `with lock:`."""
        return threading.Condition(self._lock)
