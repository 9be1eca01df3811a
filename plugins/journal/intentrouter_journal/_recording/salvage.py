"""Copying a message with a mark in place of each value that is not, or cannot be, recorded."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import AgentResponse, ErrorInfo, IntentEnvelope, WireError, wire

from .redaction import NOT_RECORDED

if TYPE_CHECKING:
    from cattrs import Converter

_DEEPEST_PLACE = 14  # the levels of a document above the details of an error's last cause


class Salvage:
    """For one message. `reasons` says why each value was left out, unless `payloads` does."""

    def __init__(
        self, converter: "Converter", passing: tuple[type[BaseException], ...], *, payloads: bool
    ) -> None:
        self._converter = converter
        self._passing = passing
        self._payloads = payloads
        self._done: dict[int, Any] = {}  # a tree holds most payloads several times
        self.reasons: list[str] = []

    def envelope(self, envelope: IntentEnvelope) -> IntentEnvelope:
        context = envelope.context
        if context.baggage or context.history:
            history = context.history if self._payloads else ()
            context = attrs.evolve(context, baggage=self._entries(context.baggage), history=history)
        return attrs.evolve(envelope, payload=self.payload(envelope.payload), context=context)

    def response(self, response: AgentResponse) -> AgentResponse:
        stamp = response.metadata
        if stamp.extra:
            stamp = attrs.evolve(stamp, extra=self._mapping(stamp.extra))
        # A response shares these with its answering attempt, and the wire writes that one's.
        follow_ups = () if response.attempts else response.follow_ups
        retried = () if response.attempts else response.retried
        return AgentResponse(
            payload=self.payload(response.payload),
            error=self._error(response.error),
            usage=response.usage,
            metadata=stamp,
            attempts=[self.response(each) for each in response.attempts],
            follow_ups=[self.response(each) for each in follow_ups],
            retried=[self.response(each) for each in retried],
        )

    def payload(self, payload: Any) -> Any:
        if payload is None:
            return None
        if not self._payloads:
            return NOT_RECORDED
        if id(payload) not in self._done:
            by_key = type(payload) is dict and all(type(key) is str for key in payload)
            self._done[id(payload)] = self._entries(payload) if by_key else self._value(payload)
        return self._done[id(payload)]

    def raise_unless_caused_by(self, value: object, error: Exception) -> None:
        """Let a signal handler's exception pass. One that the value causes comes a second time."""
        passing = next((each for each in _chain(error) if isinstance(each, self._passing)), None)
        if passing is None:
            return
        try:
            wire.to_dict(value, converter=self._converter)
        except Exception as again:
            if again is error or type(passing) in map(type, _chain(again, until=error)):
                return
        raise passing

    def _error(self, error: ErrorInfo | None) -> ErrorInfo | None:
        if error is None:
            return None
        details = self._mapping(error.details)
        return attrs.evolve(error, details=details, cause=self._error(error.cause))

    def _mapping(self, mapping: Mapping[str, Any]) -> Any:
        if not self._payloads:
            return dict.fromkeys(mapping, NOT_RECORDED)
        if id(mapping) not in self._done:
            self._done[id(mapping)] = self._entries(mapping)
        return self._done[id(mapping)]

    def _entries(self, mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self._value(value) for key, value in list(mapping.items())}

    def _value(self, value: object) -> Any:
        if type(value) is str:
            return value
        wrapped = value
        for _ in range(_DEEPEST_PLACE):  # it has to pass the nesting limit in its place, too
            wrapped = [wrapped]
        try:
            plain = wire.to_dict(wrapped, converter=self._converter)
        except Exception as error:  # its text may quote the value, unless the wire wrote it
            self.raise_unless_caused_by(wrapped, error)
            raised = f"Reading it raised {type(error).__name__}."
            self.reasons.append(error.reason if isinstance(error, WireError) else raised)
            return f"{NOT_RECORDED} {self.reasons[-1]}"
        for _ in range(_DEEPEST_PLACE):
            (plain,) = plain
        return plain


def _chain(error: BaseException | None, until: Exception | None = None) -> Iterator[BaseException]:
    """The wire raises its own error while it handles what came out of a converter."""
    while error is not None and error is not until:
        yield error
        error = error.__context__
