"""The local agent that stands for one elsewhere."""

from typing import TYPE_CHECKING, Any

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    IntentRouterError,
    WireError,
    wire,
)
from intentrouter.plugin_kit import check_type

from ._effects import in_doubt

if TYPE_CHECKING:
    from cattrs import Converter

# A deadline is cooperative: an agent that wraps up when its time is out must still be heard.
GRACE = 0.25
MAX_BYTES = 16 * 1024 * 1024  # the wire's


class TransportError(IntentRouterError):
    """No answer came. The text goes on from "Agent 'x' gave no answer:", and holds no secret.

    `sent` is false only if the call certainly never started at the other end.
    """

    code = ErrorCode.TRANSPORT_ERROR

    def __init__(self, reason: str, *, sent: bool = False, retryable: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent
        self.retryable = retryable

    def info(self, agent: str, *, may_repeat: bool = False) -> ErrorInfo:
        outcome = "The call may have run." if self.sent else "The call did not run."
        error = ErrorInfo(
            self.code,
            f"Agent {agent!r} gave no answer: {str(self).removesuffix('.')}. {outcome}",
            retryable=self.retryable,
            details={"sent": self.sent},
            exception=self,
        )
        return in_doubt(error) if self.sent and not may_repeat else error


class OutOfTime(TransportError):
    code = ErrorCode.AGENT_TIMEOUT


class Cancelled(TransportError):
    code = ErrorCode.CANCELLED

    def __init__(self, *, sent: bool) -> None:
        super().__init__("its caller stopped waiting", sent=sent, retryable=False)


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


def senders_type(envelope: IntentEnvelope) -> Any:
    """The payload's type, if it was sent under a contract."""
    contract = envelope.intent.contract
    return None if contract is None or contract.takes_nothing else contract.input


class Proxy(BaseAgent):
    """Carries an agent's definition, and makes the remote attempt its own."""

    is_proxy = True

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
            failure = self._failure(error, context.capability)
            if isinstance(error, Cancelled):
                note_cut_short(context)
            else:
                context.logger.warning("%s", failure)
            return AgentResponse.failure(failure)

    def _failure(self, error: TransportError, capability: Capability) -> ErrorInfo:
        return error.info(self.definition.name, may_repeat=capability.may_repeat)

    def _call(self, context: AgentContext, env: IntentEnvelope) -> AgentResponse:
        """Get the remote response, or raise `TransportError`."""
        raise NotImplementedError

    def _dump(self, envelope: IntentEnvelope, input_type: Any) -> str:
        try:
            return wire.dump_envelope(
                envelope,
                include_secrets=self._include_secrets,
                converter=self._converter,
                exact=True,
                input=input_type,
            )
        except WireError as error:
            raise TransportError(f"the request cannot be sent. {error}", retryable=False) from error

    def _load(self, reply: bytes) -> AgentResponse:
        try:
            response = wire.load_response(reply)
        except WireError as error:
            reason = f"its reply cannot be read. {error}"
            raise TransportError(reason, sent=True) from error
        # CANCELLED is final, and another router's closing must not end this one's fallback.
        reached_no_agent = not response.attempts and response.metadata.agent is None
        if response.error and response.error.code is ErrorCode.CANCELLED and reached_no_agent:
            raise TransportError("its router is closing")
        return response
