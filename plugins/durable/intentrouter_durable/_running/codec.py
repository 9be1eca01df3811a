"""Payloads and responses as the JSON that is stored, and back."""

import json
import sys
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import AgentResponse, ErrorInfo, IntentEnvelope, WireError, wire

from .. import _errors as errors

if TYPE_CHECKING:
    from cattrs import Converter

MAX_BYTES = 16 * 1024 * 1024

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Codec:
    def __init__(self, converter: "Converter") -> None:
        self._converter = converter

    def dump_payload(self, payload: Any) -> tuple[Any, str]:
        """As JSON data and as text. Raises `WireError` for one that cannot be stored."""
        data = wire.to_dict(payload, converter=self._converter)
        text = _encode(data)
        if len(text) > MAX_BYTES:
            raise WireError(
                f"It is over {MAX_BYTES:,} bytes as JSON. Pass bulky data by reference."
            )
        return data, text

    def dump_envelope(self, envelope: IntentEnvelope, include_secrets: bool) -> str:
        return wire.dump_envelope(
            envelope, include_secrets=include_secrets, converter=self._converter
        )

    def as_restored(self, response: AgentResponse, output: Any = None) -> AgentResponse:
        """The response with the payload that a later run will get, or the error for having none."""
        try:
            payload = self._own_parts(response)["payload"]
            if output is not None and response.ok:
                payload = self._build(payload, output)
        except WireError as fault:
            return attrs.evolve(response, payload=None, error=errors.unstorable_answer(fault))
        return response if payload is response.payload else attrs.evolve(response, payload=payload)

    def error_as_restored(self, error: ErrorInfo) -> ErrorInfo:
        """With JSON data for details, and no exception."""
        return attrs.evolve(
            error,
            details=wire.to_dict(error.details, converter=self._converter),
            cause=error.cause and self.error_as_restored(error.cause),
            exception=None,
        )

    def dump(self, response: AgentResponse) -> str:
        """The whole tree, of any size. What JSON cannot hold in it is left out."""
        try:
            return _encode(wire.to_dict(response, converter=self._converter))
        except WireError:
            return _encode(wire.to_dict(self._storable(response), converter=self._converter))

    def load(self, text: str) -> AgentResponse:
        try:
            return wire.load_response(text, max_bytes=sys.maxsize)
        except WireError as fault:
            raise errors.StoreError(f"A stored answer is damaged. {fault}") from None

    def _own_parts(self, response: AgentResponse) -> Any:
        own = {"payload": response.payload, "error": response.error}
        if response.metadata.extra:
            own["metadata"] = {"extra": response.metadata.extra}
        # As deep as it will lie in the tree of a response, so that the limit on nesting agrees.
        try:
            return self.dump_payload([[own]])[0][0][0]
        except WireError as fault:
            raise WireError(
                fault.reason, fault.path and fault.path.replace("[0][0]", "", 1)
            ) from None

    def _build(self, data: Any, output: Any) -> Any:
        try:
            return self._converter.structure(data, output)
        except Exception as error:
            raise WireError("Its output type cannot be built again from its JSON.") from error

    def _storable(self, response: AgentResponse) -> AgentResponse:
        try:
            self._own_parts(response)
        except WireError as fault:
            response = attrs.evolve(
                response,
                payload=None,
                error=errors.unstorable_answer(fault),
                metadata=attrs.evolve(response.metadata, extra={}),
            )
        return attrs.evolve(
            response,
            attempts=map(self._storable, response.attempts),
            # With attempts, the follow-ups are those of one of them.
            follow_ups=map(self._storable, () if response.attempts else response.follow_ups),
            retried=map(self._storable, response.retried),
        )
