"""Envelopes and responses in their wire form, less what must not or cannot be kept."""

import json
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import orjson

from intentrouter import AgentResponse, ErrorInfo, IntentEnvelope, WireError, wire

from .redaction import NOT_RECORDED, REDACTED, Redactor

if TYPE_CHECKING:
    from cattrs import Converter

Document = dict[str, Any]
Routes = dict[str | None, Document]  # what was asked of each route, by its trace id

_DEEPEST_PLACE = 14  # the levels of a document above the details of an error's last cause


def encode(data: object) -> str:
    try:
        return orjson.dumps(data).decode()
    except TypeError:  # a lone surrogate, or a whole number of more than 64 bits
        return json.dumps(data, separators=(",", ":"))


class Documents:
    """`left_out` is told the reason for each value that JSON cannot hold."""

    def __init__(
        self,
        converter: "Converter",
        redactor: Redactor,
        payloads: bool,
        left_out: Callable[[str], None],
    ) -> None:
        self._converter = converter
        self._redact = redactor.redact
        self._payloads = payloads
        self._left_out = left_out

    def envelope(self, envelope: IntentEnvelope) -> Document:
        document: Document = self._whole(envelope) or self._plain(self._salvaged_envelope(envelope))
        self._redact(document["payload"])
        for part, name, given in (
            ("context", "baggage", envelope.context.baggage),
            ("metadata", "headers", envelope.metadata.headers),
        ):
            if given:  # the wire has left out its own secrets, and a replay must know of them
                kept = self._redact(document[part].get(name, {}))
                document[part][name] = {key: kept.get(key, REDACTED) for key in given}
        return document

    def follow_up(self, envelope: IntentEnvelope) -> Document:
        """What a response's tree does not say of a follow-up."""
        payload = self._redact(self._salvaged(envelope.payload, {}))
        return {"payload": payload, "routing": self._plain(envelope.routing)}

    def response(self, response: AgentResponse) -> Document:
        """Most responses only repeat their one attempt, which is then written in their place."""
        if len(response.attempts) == 1 and _repeats(response, response.attempts[0]):
            response = response.attempts[0]
        document: Document = self._whole(response) or self._plain(
            self._salvaged_response(response, {})
        )
        for entry in (document, *document["tree"]):
            self._redact(entry.get("payload"))
            self._redact(entry["metadata"].get("extra"))
            error = entry["error"]
            while error is not None:
                self._redact(error.get("details"))
                error = error.get("cause")
        return document

    def _plain(self, value: object) -> Any:
        return wire.to_dict(value, converter=self._converter)

    def _whole(self, value: object) -> Any:
        try:
            return self._plain(value) if self._payloads else None
        except Exception:  # salvaging finds the culprit, and reports it
            return None

    def _salvaged_envelope(self, envelope: IntentEnvelope) -> IntentEnvelope:
        context = envelope.context
        if context.baggage or context.history:
            history = context.history if self._payloads else ()
            context = attrs.evolve(context, baggage=self._entries(context.baggage), history=history)
        return attrs.evolve(envelope, payload=self._salvaged(envelope.payload, {}), context=context)

    def _salvaged_response(self, response: AgentResponse, done: dict[int, Any]) -> AgentResponse:
        stamp = response.metadata
        if stamp.extra:
            stamp = attrs.evolve(stamp, extra=self._salvaged_mapping(stamp.extra, done))
        # A response shares its follow-ups with its answering attempt, and the wire writes those.
        follow_ups = () if response.attempts else response.follow_ups
        return AgentResponse(
            payload=self._salvaged(response.payload, done),
            error=self._salvaged_error(response.error, done),
            usage=response.usage,
            metadata=stamp,
            attempts=[self._salvaged_response(each, done) for each in response.attempts],
            follow_ups=[self._salvaged_response(each, done) for each in follow_ups],
        )

    def _salvaged_error(self, error: ErrorInfo | None, done: dict[int, Any]) -> ErrorInfo | None:
        if error is None:
            return None
        details = self._salvaged_mapping(error.details, done)
        return attrs.evolve(error, details=details, cause=self._salvaged_error(error.cause, done))

    def _salvaged_mapping(self, mapping: Mapping[str, Any], done: dict[int, Any]) -> Any:
        if not self._payloads:
            return dict.fromkeys(mapping, NOT_RECORDED)
        if id(mapping) not in done:
            done[id(mapping)] = self._entries(mapping)
        return done[id(mapping)]

    def _salvaged(self, payload: Any, done: dict[int, Any]) -> Any:
        """`done` holds what the tree has had already, so that one bad value is reported once."""
        if payload is None:
            return None
        if not self._payloads:
            return NOT_RECORDED
        if id(payload) not in done:
            by_key = type(payload) is dict and all(type(key) is str for key in payload)
            done[id(payload)] = self._entries(payload) if by_key else self._value(payload)
        return done[id(payload)]

    def _entries(self, mapping: Mapping[str, Any]) -> Document:
        return {key: self._value(value) for key, value in list(mapping.items())}

    def _value(self, value: object) -> Any:
        if type(value) is str:
            return value
        wrapped = value
        for _ in range(_DEEPEST_PLACE):  # it has to pass the nesting limit in its place, too
            wrapped = [wrapped]
        try:
            plain = self._plain(wrapped)
        except Exception as error:  # its text may quote the value, unless the wire wrote it
            raised = f"Reading it raised {type(error).__name__}."
            reason = error.reason if isinstance(error, WireError) else raised
            self._left_out(reason)
            return f"{NOT_RECORDED} {reason}"
        for _ in range(_DEEPEST_PLACE):
            (plain,) = plain
        return plain


def load_response(document: str | Document) -> AgentResponse:
    response = wire.load_response(document, max_bytes=sys.maxsize)
    if response.attempts or response.metadata.agent is None:
        return response
    return attrs.evolve(response, attempts=[response])


def _repeats(response: AgentResponse, attempt: AgentResponse) -> bool:
    return (
        response.metadata is attempt.metadata
        and response.payload is attempt.payload
        and response.error is attempt.error
        and response.usage is attempt.usage
    )
