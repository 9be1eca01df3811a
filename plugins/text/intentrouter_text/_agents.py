"""The two agents: one says what a text means, and the other sends it there."""

from collections.abc import Mapping
from typing import Any

import attrs

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    Router,
    WireError,
    json_schema,
    wire,
)

from ._classifying.classifier import Classification
from ._errors import TextError
from ._gates import NEEDS_CONFIRMATION, ONLY_A_GUESS, ROUTING_AGENT
from ._reader import TextReader
from ._settings import CLASSIFY, ROUTE

_FIRST = -1000
_NO_TEXT = ErrorInfo(
    ErrorCode.VALIDATION_ERROR,
    'The payload needs a string under "text", as in {"text": "where is my parcel?"}.',
    details={"errors": [{"path": "$.text", "message": "is required, as a string"}]},
)
_UNWANTED_TEXT = {"path": "$.text", "message": "is not a known key"}


class _TextAgent(BaseAgent):
    def __init__(self, reader: TextReader, router: Router) -> None:
        self._reader = reader
        self._router = router

    def on_start(self) -> None:
        self._reader._start()

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        payload = env.payload
        text = (
            payload.get("text") if isinstance(payload, Mapping) else getattr(payload, "text", None)
        )
        if not isinstance(text, str):
            return AgentResponse.failure(_NO_TEXT)
        self._reader._allow_grace(self.context.time_left())
        return self._answer(env, text, self._reader.classify(text))

    def _answer(self, env: IntentEnvelope, text: str, result: Classification) -> AgentResponse:
        raise NotImplementedError


class ClassifyText(_TextAgent):
    definition = AgentDefinition(
        "text_classifier",
        [Capability(CLASSIFY, effects="none")],
        description='Says which intent the payload\'s "text" means, and runs nothing.',
        node_priority=_FIRST,
        emits=[],
    )

    def _answer(self, env: IntentEnvelope, text: str, result: Classification) -> AgentResponse:
        return AgentResponse.success(as_data(result))


class RouteText(_TextAgent):
    definition = AgentDefinition(
        ROUTING_AGENT,
        [Capability(ROUTE, effects="none")],
        description='Sends the payload to the intent that its "text" means.',
        node_priority=_FIRST,
    )

    def _answer(self, env: IntentEnvelope, text: str, result: Classification) -> AgentResponse:
        if result.intent is None:
            message = "The text matches no intent well enough. Ask for other words."
            details = {"candidates": as_data(result)["candidates"]}
            return AgentResponse.failure(self.error(message, code="NO_MATCH", details=details))
        try:
            payload = self._filled(env, text, result.intent, result.arguments)
            response = self._send(result.intent, payload)
        except TextError as error:
            unfit = ErrorInfo(ErrorCode.VALIDATION_ERROR, str(error), exception=error, final=True)
            return AgentResponse.failure(unfit)
        return self._judged(response, result.intent, result.candidates[0].score)

    def _filled(
        self, env: IntentEnvelope, text: str, intent: str, arguments: Mapping[str, str]
    ) -> Any:
        """The payload, with the fields that it lacks taken from the text."""
        timezone = env.context.baggage.get("timezone")
        values = self._reader.form(intent).fill(text, arguments, timezone=timezone)
        if not isinstance(env.payload, Mapping):
            values = {name: values[name] for name in values if not hasattr(env.payload, name)}
        if not values:
            return env.payload
        given = self._as_mapping(env.payload)
        return {**given, **{name: values[name] for name in values if given.get(name) is None}}

    def _judged(self, response: AgentResponse, intent: str, score: float) -> AgentResponse:
        error = response.error
        if error is None or error.code != ErrorCode.UNAUTHORIZED:
            self.context.add_metadata("intent", intent)
            self.context.add_metadata("score", score)
        if error is None:
            return response
        if faults := _input_faults(response):
            message = f"The text means {intent!r}, which needs other input. {error.message}"
            error = ErrorInfo(
                "NEEDS_INPUT",
                message,
                details={"intent": intent, "errors": faults},
                cause=error,
            )
        elif not error.final:  # the intent was tried, so no fallback may take the text again
            error = attrs.evolve(error, final=True, cause=error)
        return AgentResponse.failure(error)

    def _send(self, intent: str, payload: Any) -> AgentResponse:
        candidates = self._router.explain(intent, payload=payload).candidates
        if candidates and self._refuses_text(candidates[0].capability):
            return self._send_without_text(intent, payload)
        response = self._emit(intent, payload)
        if _UNWANTED_TEXT in _input_faults(response):  # a proxy's types are known only over there
            return self._send_without_text(intent, payload)
        return response

    def _emit(self, intent: str, payload: Any) -> AgentResponse:
        response = self.emit_intent(intent, payload)
        if response.error != ONLY_A_GUESS:
            return response
        message = (
            f"The text seems to mean {intent!r}, which may change something. Ask the person, and "
            'then send that intent. If it changes nothing, give it effects="none".'
        )
        details = {"intent": intent, "payload": payload}
        return AgentResponse.failure(
            ErrorInfo(NEEDS_CONFIRMATION, message, details=details, final=True)
        )

    def _refuses_text(self, capability: Capability | None) -> bool:
        if capability is None or capability.input is None or not capability.forbid_extra:
            return False
        schema = json_schema(capability.input, converter=self._router.converter, forbid_extra=True)
        is_closed = schema.get("additionalProperties") is False
        return is_closed and "text" not in schema.get("properties", ())

    def _send_without_text(self, intent: str, payload: Any) -> AgentResponse:
        given = self._as_mapping(payload)
        return self._emit(intent, {key: given[key] for key in given if key != "text"})

    def _as_mapping(self, payload: Any) -> Mapping[str, Any]:
        if isinstance(payload, Mapping):
            return payload
        try:
            return dict(wire.to_dict(payload, converter=self._router.converter, exact=True))
        except WireError as error:  # such as for a secret, which would arrive as stars
            raise TextError(
                f'Arguments cannot be added to this {type(payload).__name__}, nor "text" taken '
                "out, without changing the rest. Send a dict instead."
            ) from error


def as_data(result: Classification) -> dict[str, Any]:
    candidates = [attrs.asdict(each) for each in result.candidates]
    return {"intent": result.intent, "candidates": candidates, "arguments": dict(result.arguments)}


def _input_faults(response: AgentResponse) -> list[Any]:
    """What `input=` or the agent found wrong with the payload, provided that none has emitted."""
    for each in response.walk():
        if each.follow_ups or each.error is None or each.error.code != ErrorCode.VALIDATION_ERROR:
            return []
    faults = response.error.details.get("errors") if response.error else None
    return list(faults) if isinstance(faults, list | tuple) else []
