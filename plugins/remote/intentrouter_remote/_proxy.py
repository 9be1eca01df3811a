"""The local agent that stands for one elsewhere."""

from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    IntentRouterError,
    WireError,
    wire,
)
from intentrouter.plugin_kit import check_type

from ._replies import TYPED_ANSWER

if TYPE_CHECKING:
    from cattrs import Converter

# A deadline is cooperative: an agent that wraps up when its time is out must still be heard.
GRACE = 0.25
MAX_BYTES = 16 * 1024 * 1024  # the wire's
_MASKED = "*" * 10  # what pydantic writes for a secret


class TransportError(IntentRouterError):
    """No answer came. The text goes on from "Agent 'x' gave no answer:", and holds no secret."""

    code = ErrorCode.TRANSPORT_ERROR

    def __init__(self, reason: str, *, may_have_run: bool = False, retryable: bool = True) -> None:
        super().__init__(reason)
        self.may_have_run = may_have_run
        self.retryable = retryable

    def info(self, agent: str) -> ErrorInfo:
        outcome = "The call may have run." if self.may_have_run else "The call did not run."
        unsafe = self.may_have_run and self.code is ErrorCode.TRANSPORT_ERROR
        return ErrorInfo(
            self.code,
            f"Agent {agent!r} gave no answer: {str(self).removesuffix('.')}. {outcome}",
            retryable=self.retryable and not unsafe,
            details={"may_have_run": self.may_have_run},
            exception=self,
        )


class OutOfTime(TransportError):
    code = ErrorCode.AGENT_TIMEOUT


class Cancelled(TransportError):
    code = ErrorCode.CANCELLED

    def __init__(self, *, may_have_run: bool) -> None:
        super().__init__("its caller stopped waiting", may_have_run=may_have_run, retryable=False)


class Cancellation:
    """Tells whether a call was aborted or abandoned. It listens only from the first question on."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._listens = self._heard = False

    def has_come(self) -> bool:
        if not self._listens:
            self._listens = True
            self._context.on_cancel(self._hear)
        return self._heard

    def _hear(self) -> None:
        self._heard = True


def note_cut_short(context: AgentContext) -> None:
    """Asking is what sets `attempt.saw_stopping`, by which plugins know unfinished work."""
    context.is_stopping()


class Proxy(BaseAgent):
    """Carries an agent's definition, and makes the remote attempt its own."""

    is_proxy = True
    _knows_input = False  # a definition that has crossed the wire has lost it

    def __init__(
        self, definition: AgentDefinition, include_secrets: bool, converter: "Converter | None"
    ) -> None:
        super().__init__(definition)
        self._include_secrets = check_type("include_secrets", include_secrets, bool)
        self._converter = converter

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        context = self.context
        try:
            return context.adopt(self._call(context, env))
        except TransportError as error:
            failure = error.info(self.definition.name)
            if isinstance(error, Cancelled):
                note_cut_short(context)
            else:
                context.logger.warning("%s", failure)
            return AgentResponse.failure(failure)

    def _call(self, context: AgentContext, env: IntentEnvelope) -> AgentResponse:
        """Get the remote response, or raise `TransportError`."""
        raise NotImplementedError

    def _dump(self, envelope: IntentEnvelope) -> str:
        capability, metadata = self.context.capability, envelope.metadata
        if capability.output not in (None, Any):
            headers = {**metadata.headers, TYPED_ANSWER: "1"}
            envelope = attrs.evolve(envelope, metadata=attrs.evolve(metadata, headers=headers))
        dump = partial(
            wire.dump_envelope,
            envelope,
            include_secrets=self._include_secrets,
            converter=self._converter,
        )
        try:
            # An agent that builds no class is served by the usual form, unless that masks a secret.
            is_untyped = self._knows_input and capability.input in (None, Any)
            if is_untyped and _MASKED not in (text := dump()):
                return text
            return dump(exact=True, input=capability.input)
        except WireError as error:
            raise TransportError(f"the request cannot be sent. {error}", retryable=False) from error

    def _load(self, reply: bytes) -> AgentResponse:
        try:
            response = wire.load_response(reply)
        except WireError as error:
            reason = f"its reply cannot be read. {error}"
            raise TransportError(reason, may_have_run=True) from error
        # CANCELLED is final, and another router's closing must not end this one's fallback.
        if response.error and response.error.code is ErrorCode.CANCELLED and not response.attempts:
            raise TransportError("its router is closing")
        return response
