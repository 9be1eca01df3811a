"""Finding out where in a message something is wrong, at no cost while nothing is."""

from functools import reduce

from .._payloads.faults import PayloadError
from .._values.errors import WireError
from .._values.text import child_path

_LONGEST_PATH = 24


class Fault(Exception):
    """Each container that it passes on its way up adds a step to its path."""

    def __init__(self, reason: str, *keys: str | int) -> None:
        self.reason = reason
        self.keys = list(keys)

    def under(self, key: str | int) -> None:
        self.keys.insert(0, key)

    def as_error(self) -> WireError:
        path = reduce(child_path, self.keys[:_LONGEST_PATH], "$")
        return WireError(self.reason, path + "..." * (len(self.keys) > _LONGEST_PATH))


def payload_fault(error: PayloadError, *keys: str) -> Fault:
    below, message = error.faults[0]
    return Fault(message, *keys, *(key if isinstance(key, str | int) else "?" for key in below))
