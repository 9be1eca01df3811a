"""Payloads and responses as the JSON that is stored, and back."""

import json
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import AgentResponse, ErrorInfo, IntentEnvelope, WireError, wire

from .. import _errors as errors
from .._answer_types import fault_in, misfit
from .links import whole

if TYPE_CHECKING:
    from cattrs import Converter

Outputs = Mapping[str | None, Any]  # the `output=` of a step's agents that have one, by name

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

    def misfit(self, answer_type: str | None, answer: str) -> str | None:
        """Why that JSON is no answer for a wait."""
        value = json.loads(answer)
        if answer_type is not None:
            return misfit(answer_type, value, self._converter)
        if isinstance(value, str) and value.strip().lower() in ("true", "false"):
            return f"{value!r} is text, and any text would count as a yes. Pass True or False."
        return None

    def unfit_input(self, data: Any, input: Any) -> str | None:
        if input is None or data in (None, {}):  # the router has its own rules for no payload
            return None
        return fault_in(data, input, self._converter)

    def dump_envelope(self, envelope: IntentEnvelope, include_secrets: bool, input: Any) -> str:
        return wire.dump_envelope(
            envelope,
            include_secrets=include_secrets,
            converter=self._converter,
            exact=True,
            input=input,
        )

    def as_restored(self, response: AgentResponse, outputs: Outputs) -> AgentResponse:
        """The response with the payload that a later run will get, or the error for having none."""
        try:
            payload = self._own_parts(self._untyped(response, outputs))["payload"]
            if response.ok and response.metadata.agent in outputs:
                payload = self._build(payload, outputs[response.metadata.agent])
        except WireError as fault:
            return attrs.evolve(response, payload=None, error=errors.unstorable_answer(fault))
        return response if payload is response.payload else attrs.evolve(response, payload=payload)

    def error_as_restored(self, error: ErrorInfo, *, keep_exception: bool = False) -> ErrorInfo:
        """With JSON data for details, and no exception."""
        cause = error.cause and self.error_as_restored(error.cause, keep_exception=keep_exception)
        return attrs.evolve(
            error,
            details=wire.to_dict(error.details, converter=self._converter),
            cause=cause,
            exception=error.exception if keep_exception else None,
        )

    def dump(self, response: AgentResponse, outputs: Outputs) -> str:
        """A tree of any size. What JSON cannot hold in it is left out."""
        try:
            data = wire.to_dict(self._untyped(response, outputs), converter=self._converter)
        except WireError:
            data = wire.to_dict(self._storable(response, outputs), converter=self._converter)
        return _encode(data)

    def load(self, text: str, answer_of: Callable[[str], str | None]) -> AgentResponse:
        """With its whole tree. `answer_of` gives the stored answer of a step that it links to."""

        def load_step(id: str) -> AgentResponse | None:
            return None if (answer := answer_of(id)) is None else self._load(answer)

        return whole(self._load(text), load_step)

    def _load(self, text: str) -> AgentResponse:
        try:
            return wire.load_response(text, max_bytes=sys.maxsize)
        except WireError as fault:
            raise errors.StoreError(f"A stored answer is damaged. {fault}") from None

    def _untyped(self, response: AgentResponse, outputs: Outputs) -> AgentResponse:
        """With each answer in a form that gives an equal value again, or raises `WireError`."""
        payload = self._exact_payload(response, outputs) if response.ok else response.payload
        # The wire writes an answer once if the attempt has the very same object.
        attempts = [
            _with(each, payload, each.attempts)
            if response.ok and each.payload is response.payload
            else self._untyped(each, outputs)
            for each in response.attempts
        ]
        return _with(response, payload, attempts)

    def _exact_payload(self, response: AgentResponse, outputs: Outputs) -> Any:
        if response.metadata.agent in outputs or _is_promised(response):
            alone = AgentResponse(payload=response.payload, metadata=response.metadata)
            with suppress(WireError):  # as below, a tuple that no type declares may become a list
                text = wire.dump_response(alone, converter=self._converter, exact=True)
                return json.loads(text).get("payload")
        given = response.payload
        data = wire.to_dict({"payload": given}, converter=self._converter, exact=True)["payload"]
        return given if type(data) is type(given) and data == given else data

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

    def _storable(self, response: AgentResponse, outputs: Outputs) -> AgentResponse:
        attempts = [self._storable(each, outputs) for each in response.attempts]
        # With attempts, the follow-ups are those of one of them.
        follow_ups = [self._storable(each, {}) for each in response.follow_ups if not attempts]
        retried = [self._storable(each, {}) for each in response.retried]
        try:
            own = self._own_parts(self._untyped(attrs.evolve(response, attempts=()), outputs))
            response = attrs.evolve(response, payload=own["payload"])
        except WireError as fault:
            stamp = attrs.evolve(response.metadata, extra={})
            response = AgentResponse(error=errors.unstorable_answer(fault), metadata=stamp)
        return attrs.evolve(response, attempts=attempts, follow_ups=follow_ups, retried=retried)


def _is_promised(response: AgentResponse) -> bool:
    """Its sender's contract builds it again, whoever has served it."""
    intent = response.metadata.intent
    return intent is not None and intent.contract is not None and not intent.contract.is_topic


def _with(
    response: AgentResponse, payload: Any, attempts: Sequence[AgentResponse]
) -> AgentResponse:
    if payload is response.payload and all(map(operator.is_, attempts, response.attempts)):
        return response
    return attrs.evolve(response, payload=payload, attempts=attempts)
