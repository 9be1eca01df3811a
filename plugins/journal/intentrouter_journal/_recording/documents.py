"""Envelopes and responses in their wire form, less what must not or cannot be kept."""

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import orjson

from intentrouter import AgentResponse, IntentEnvelope, Router, wire

from .redaction import Redactor, mark_left_out
from .salvage import Salvage

T = TypeVar("T")
Document = dict[str, Any]
Routes = dict[str | None, Document]  # what a response does not say of each route, by its trace id

_SCALARS = frozenset({str, int, float, bool, type(None)})
_CLASS_MARKS = ("__attrs_attrs__", "__dataclass_fields__", "__pydantic_fields__")


def encode(data: object) -> str:
    try:
        return orjson.dumps(data).decode()
    except TypeError:  # a lone surrogate, or a whole number of more than 64 bits
        return json.dumps(data, separators=(",", ":"))


class Documents:
    """`left_out` is told why, once for each document that lacks a value which JSON cannot hold."""

    def __init__(
        self,
        router: Router,
        redactor: Redactor,
        payloads: bool,
        left_out: Callable[[str, IntentEnvelope], None],
    ) -> None:
        self._converter = router.converter
        self._passing = router.propagate
        self._redact = redactor.redact
        self._payloads = payloads
        self._left_out = left_out

    def envelope(self, envelope: IntentEnvelope) -> Document:
        document: Document = self._written(envelope, Salvage.envelope, envelope)
        self._redact(document["payload"])
        for part, name, given in (
            ("context", "baggage", envelope.context.baggage),
            ("metadata", "headers", envelope.metadata.headers),
        ):
            if given:  # the wire has left out its own secrets, and a replay must know of them
                kept = self._redact(document[part].get(name, {}))
                document[part][name] = mark_left_out(given, kept)
        return document

    def payload(self, envelope: IntentEnvelope) -> Any:
        return self._redact(self._written(envelope.payload, Salvage.payload, envelope))

    def response(self, envelope: IntentEnvelope, response: AgentResponse) -> Document:
        """Most responses only repeat their one attempt, which is then written in their place."""
        if len(response.attempts) == 1 and _repeats(response, response.attempts[0]):
            response = response.attempts[0]
        document: Document = self._written(response, Salvage.response, envelope)
        for entry in (document, *document["tree"], *document.get("retried", ())):
            self._redact(entry.get("payload"))
            self._redact(entry["metadata"].get("extra"))
            error = entry["error"]
            while error is not None:
                self._redact(error.get("details"))
                error = error.get("cause")
        return document

    def _written(
        self, value: T, salvaged: Callable[[Salvage, T], object], envelope: IntentEnvelope
    ) -> Any:
        salvage = Salvage(self._converter, self._passing, payloads=self._payloads)
        if self._payloads:
            try:
                return wire.to_dict(value, converter=self._converter)
            except Exception as error:  # salvaging finds the culprit
                salvage.raise_unless_caused_by(value, error)
        plain = wire.to_dict(salvaged(salvage, value), converter=self._converter)
        if salvage.reasons:
            self._left_out(salvage.reasons[0], envelope)
        return plain


def holds_an_instance(payload: Any) -> bool:
    """Whether a class has written a part of it, perhaps otherwise than it reads."""
    pending, seen = [payload], set()
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list | tuple):
            if id(each) not in seen:
                seen.add(id(each))
                parts = each.values() if isinstance(each, dict) else each
                pending += [part for part in parts if type(part) not in _SCALARS]
        elif any(hasattr(type(each), mark) for mark in _CLASS_MARKS):
            return True
    return False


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
