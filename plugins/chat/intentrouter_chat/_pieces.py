"""Which of a message's events are pieces of the reply. The others are not for the person."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import attrs

from intentrouter import Event, hookimpl
from intentrouter.plugin_kit import Attempt, Request

from ._gates import AGENT

_writers: ContextVar[set[str] | None] = ContextVar("writers", default=None)


@contextmanager
def _noting_in(writers: set[str] | None) -> Iterator[None]:
    token = _writers.set(writers)
    try:
        yield
    finally:
        _writers.reset(token)


def unheard() -> AbstractContextManager[None]:
    """Nothing that is sent inside this writes a piece."""
    return _noting_in(None)


class Pieces:
    """For one message."""

    def __init__(self) -> None:
        self._writers: set[str] = set()  # the ids of attempts
        self._replaced: list[str] = []

    def sending(self) -> AbstractContextManager[None]:
        """Start the message's request inside this."""
        return _noting_in(self._writers)

    def of(self, event: Event) -> Event | None:
        """The event, if it is a piece. It `replaces` what has broken off since the last one."""
        self._replaced += [each for each in event.replaces if each in self._writers]
        if event.attempt not in self._writers or not isinstance(event.data, str):
            return None
        replaces, self._replaced = tuple(self._replaced), []
        return attrs.evolve(event, replaces=replaces)


class Writers:
    @hookimpl
    def intentrouter_admit_attempt(self, attempt: Attempt) -> None:
        writers = _writers.get()
        if writers is not None and (_answers_the_person(attempt) or _is_its_model(attempt.request)):
            writers.add(attempt.id)


def _answers_the_person(attempt: Attempt) -> bool:
    """A proxy also passes on what its peer's follow-ups publish."""
    emitter = attempt.request.emitter
    is_chosen = emitter is not None and emitter.definition.name == AGENT
    return is_chosen and not (attempt.is_proxy or attempt.request.is_undoing)


def _is_its_model(request: Request) -> bool:
    asker = request.emitter
    if asker is None or request.envelope.intent.name != "llm.complete":
        return False
    return asker.definition.kind == "assistant" and _answers_the_person(asker)
