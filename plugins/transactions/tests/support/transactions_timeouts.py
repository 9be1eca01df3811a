"""Having an agent time out at a chosen line, however slow the machine is."""

import threading

from transactions_hosts import PATIENCE

from intentrouter import hookimpl


class Hang:
    """A plugin. The agent that is sent with `timeout` calls `here()`."""

    def __init__(self):
        self._reached, self._go_on, self._ended = (threading.Event() for _ in range(3))

    @hookimpl
    def intentrouter_late_outcome(self, attempt, response):
        if attempt.timeout_from is not None:
            self.late_outcome = response
            self._ended.set()

    def here(self, context):
        if not context.is_stopping():
            self._reached.set()
            self._go_on.wait(PATIENCE)

    def time_out(self, send):
        """Calls `send(seconds)` with ever more, until the agent gets there in time."""
        for seconds in (0.1, 0.5, 2, 10):
            response = send(seconds)
            if self._reached.is_set():
                return response
            assert self._ended.wait(PATIENCE)
            self._ended.clear()
        raise AssertionError("The agent never got there.")

    def end(self):
        self._go_on.set()
        assert self._ended.wait(PATIENCE)
