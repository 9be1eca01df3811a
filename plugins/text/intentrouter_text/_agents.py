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
from ._follower import Follower
from ._gates import NEEDS_CONFIRMATION, ONLY_A_GUESS, ROUTING_AGENT
from ._settings import CLASSIFY, ROUTE

_FIRST = -1000
_NO_TEXT = ErrorInfo(
    ErrorCode.VALIDATION_ERROR,
    'The payload needs a string under "text", as in {"text": "where is my parcel?"}.',
    details={"errors": [{"path": "$.text", "message": "is required, as a string"}]},
)
_UNWANTED_TEXT = {"path": "$.text", "message": "is not a known key"}


class _TextAgent(BaseAgent):
    def __init__(self, follower: Follower, router: Router) -> None:
        self._follower = follower
        self._router = router

    def on_start(self) -> None:
        self._follower.start()

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        payload = env.payload
        text = (
            payload.get("text") if isinstance(payload, Mapping) else getattr(payload, "text", None)
        )
        if not isinstance(text, str):
            return AgentResponse.failure(_NO_TEXT)
        return self._answer(self._follower.classify(text), payload)

    def _answer(self, result: Classification, payload: Any) -> AgentResponse:
        raise NotImplementedError


class ClassifyText(_TextAgent):
    definition = AgentDefinition(
        "text_classifier",
        [Capability(CLASSIFY, effects="none")],
        description='Says which intent the payload\'s "text" means, and runs nothing.',
        node_priority=_FIRST,
        emits=[],
    )

    def _answer(self, result: Classification, payload: Any) -> AgentResponse:
        return AgentResponse.success({"intent": result.intent, "candidates": _candidates(result)})


class RouteText(_TextAgent):
    definition = AgentDefinition(
        ROUTING_AGENT,
        [Capability(ROUTE, effects="none")],
        description='Sends the payload to the intent that its "text" means.',
        node_priority=_FIRST,
    )

    def _answer(self, result: Classification, payload: Any) -> AgentResponse:
        if result.intent is None:
            message = "The text matches no intent well enough. Ask for other words."
            details = {"candidates": _candidates(result)}
            return AgentResponse.failure(self.error(message, code="NO_MATCH", details=details))
        response = self._send(result.intent, payload)
        error = response.error
        if error is None or error.code != ErrorCode.UNAUTHORIZED:
            self.context.add_metadata("intent", result.intent)
            self.context.add_metadata("score", result.candidates[0].score)
        if error is None:
            return response
        if faults := _input_faults(response):
            message = f"The text means {result.intent!r}, which needs other input. {error.message}"
            error = ErrorInfo(
                "NEEDS_INPUT",
                message,
                details={"intent": result.intent, "errors": faults},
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
        if not isinstance(payload, Mapping):
            try:
                payload = wire.to_dict(payload, converter=self._router.converter, exact=True)
            except WireError as error:  # such as for a secret, which would arrive as stars
                message = (
                    f'{intent!r} forbids the key "text", which cannot be taken out of this '
                    f"{type(payload).__name__} without changing the rest. Send a dict instead."
                )
                return AgentResponse.failure(
                    ErrorInfo(ErrorCode.VALIDATION_ERROR, message, exception=error)
                )
        return self._emit(intent, {key: payload[key] for key in payload if key != "text"})


def _candidates(result: Classification) -> list[dict[str, Any]]:
    return [attrs.asdict(each) for each in result.candidates]


def _input_faults(response: AgentResponse) -> list[Any]:
    """What `input=` or the agent found wrong with the payload, provided that none has emitted."""
    for each in response.walk():
        if each.follow_ups or each.error is None or each.error.code != ErrorCode.VALIDATION_ERROR:
            return []
    faults = response.error.details.get("errors") if response.error else None
    return list(faults) if isinstance(faults, list | tuple) else []
