"""Where agents keep their state between a pause and a resume."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from .._values.text import child_path, type_name

_MAX_NESTING = 200


@runtime_checkable
class CheckpointStore(Protocol):
    """Keeps one JSON object for each agent name.

    Tuples come back as lists, and members of a `StrEnum` or `IntEnum` as their values.

    Give one to `Router(checkpoints=...)`. It must be thread-safe. A state that JSON cannot hold is
    refused before `save`, so the last checkpoint stays.

    If `load` raises `ValueError` or `TypeError` at the start, the agent fails: repair the
    checkpoint, or delete it before the start. After any other exception, such as a lost connection,
    the agent answers `AGENT_NOT_READY`, and each request for it asks the store again.
    """

    def load(self, name: str, /) -> dict[str, Any] | None:
        """The state last saved, or None."""

    def save(self, name: str, state: dict[str, Any], /) -> None:
        """Replace the agent's state."""

    def delete(self, name: str, /) -> None:
        """Forget the agent's state, if there is any."""


class MemoryCheckpoints:
    def __init__(self) -> None:
        self._states: dict[str, dict[str, Any]] = {}

    def load(self, name: str) -> dict[str, Any] | None:
        return copy.deepcopy(self._states.get(name))

    def save(self, name: str, state: dict[str, Any]) -> None:
        self._states[name] = json_object(state)

    def delete(self, name: str) -> None:
        self._states.pop(name, None)


def json_object(state: object) -> dict[str, Any]:
    """A copy of `state` that every store gives back alike. Raises `TypeError` if there is none."""
    if not isinstance(state, Mapping):
        raise TypeError(f"A checkpoint must be a dict, not {type_name(state)}.")
    plain: dict[str, Any] = _json(state, "$", 0)
    return plain


def _json(value: object, path: str, depth: int) -> Any:
    if value is None or isinstance(value, bool):
        return value
    # A subclass, such as an enum, is kept as the plain value that JSON would give back.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float) and math.isfinite(value):
        return float.__float__(value)
    if depth >= _MAX_NESTING:
        raise TypeError(f"A checkpoint cannot hold itself, or nest {_MAX_NESTING} levels deep.")
    if isinstance(value, list | tuple):
        return [_json(item, child_path(path, at), depth + 1) for at, item in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {
            str.__str__(key): _json(item, child_path(path, key), depth + 1)
            for key, item in value.items()
        }
    raise TypeError(
        f"JSON cannot hold the {type_name(value)} at {path} of the checkpoint. "
        "Use text, finite numbers, lists, and dicts with text keys."
    )
