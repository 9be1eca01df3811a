"""Whether a call has left for the server, as its caller and the connection's loop agree on it."""

from intentrouter.plugin_kit import Lock


class Departure:
    def __init__(self) -> None:
        self._lock = Lock()
        self._has_left = self._is_called_off = False

    def leave(self) -> bool:
        """False if the call has been called off, and so must not be sent."""
        with self._lock:
            self._has_left |= not self._is_called_off
            return not self._is_called_off

    def call_off(self) -> bool:
        """Tells whether it had left. If not, it never will."""
        with self._lock:
            self._is_called_off = True
            return self._has_left
