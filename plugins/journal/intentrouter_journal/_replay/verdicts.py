"""What a replay finds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from intentrouter import AgentResponse

from .._recording.redaction import NOT_RECORDED, REDACTED

ABSENT = object()
_MASKED = "*" * 10  # what pydantic writes for a secret, whatever its key


class Difference(NamedTuple):
    """`kind` is sent, agents, refused, tries, outcome, followUps or payload.

    A route has no `agent`.
    """

    intent: str
    agent: str | None
    kind: str
    path: str | None
    recorded: Any
    now: Any


class Verdict(NamedTuple):
    """`inexact` lists the values that the journal does not have. `skipped` is a reason."""

    differences: Sequence[Difference] = ()
    inexact: Sequence[str] = ()
    skipped: str | None = None


def agents_of(route: AgentResponse) -> list[str | None]:
    return [attempt.metadata.agent for attempt in route.attempts]


def gaps(data: Any, path: str, mark: str | None = None) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from gaps(value, below(path, key), mark)
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from gaps(item, f"{path}[{index}]", mark)
    elif is_gap(data) and data.startswith(mark or ""):
        yield path


def is_gap(value: object) -> bool:
    return isinstance(value, str) and (
        value in (REDACTED, _MASKED) or value.startswith(NOT_RECORDED)
    )


def below(path: str, key: str) -> str:
    return f"{path}.{key}" if key.isidentifier() else f"{path}[{key!r}]"
