"""What is wrong with a payload and where, in words that never quote it."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from .._values.errors import IntentRouterError
from .._values.text import child_path, type_name

Fault = tuple[tuple[object, ...], str]  # the keys that lead to it, and the message

MAX_FAULTS = 100
MISSING = "is required"
UNKNOWN_KEY = "is not a known key"


class PayloadError(IntentRouterError, ValueError):
    """A value does not fit its type. `errors` has a `path` and a `message` for each fault."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    @property
    def errors(self) -> list[dict[str, str]]:
        errors = [
            {"path": reduce(_step, keys, "$"), "message": message}
            for keys, message in self.faults[:MAX_FAULTS]
        ]
        if len(self.faults) > MAX_FAULTS:
            errors.append({"path": "$", "message": f"has more than these {MAX_FAULTS} faults"})
        return errors

    def __str__(self) -> str:
        return "; ".join(f"{error['path']}: {error['message']}" for error in self.errors)


def _step(path: str, key: object) -> str:
    is_unprintable = isinstance(key, int) and key.bit_length() > 256  # `str` refuses huge ones
    return f"{path}[int]" if is_unprintable else child_path(path, key)


def payload_error(message: str, *keys: object) -> PayloadError:
    return PayloadError([(keys, message)])


def wrong_type(what: str, value: object) -> PayloadError:
    return payload_error(f"expected {what}, got {type_name(value)}")


def collect(faults: list[Fault], error: Exception, *keys: object) -> None:
    """Add the faults behind `error`, found at `keys`. Ends the search once there are enough."""
    for below, message in _faults_behind(error):
        faults.append(((*keys, *below), message))
        if len(faults) > MAX_FAULTS:
            raise PayloadError(faults) from None


def _faults_behind(error: Exception) -> Iterable[Fault]:
    if isinstance(error, RecursionError):
        raise error  # going on to the next field of a cyclic payload would take for ever
    if isinstance(error, PayloadError):
        return error.faults
    if isinstance(error, ExceptionGroup):
        return _grouped_faults(error)
    if extra := getattr(error, "extra_fields", None):  # cattrs' ForbiddenExtraKeysError
        return [((key,), UNKNOWN_KEY) for key in sorted(extra, key=str)]
    # Other people's exceptions tend to quote the value, so only their type is passed on.
    return [((), f"was refused with {type_name(error)}")]


def _grouped_faults(group: ExceptionGroup[Exception]) -> Iterator[Fault]:
    """Hooks that a host generates with cattrs raise groups, with the keys in notes."""
    for error in group.exceptions:
        notes: list[Any] = getattr(error, "__notes__", [])
        keys = [vars(note).get("name", note.index) for note in notes if hasattr(note, "type")]
        if keys and isinstance(error, KeyError):
            yield (keys[-1],), MISSING
        else:
            for below, message in _faults_behind(error):
                yield (*keys[-1:], *below), message
