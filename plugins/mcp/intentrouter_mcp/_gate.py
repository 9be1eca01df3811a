"""Keeping an MCP client to the intents that are offered, also where its words choose one."""

from intentrouter import Effects, ErrorCode, ErrorInfo, IntentEnvelope, IntentRef, hookimpl
from intentrouter.plugin_kit import Attempt, Request

SOURCE = "mcp"


class Gate:
    """With `read_only`, it also bars an agent with effects that has come to serve one of them."""

    def __init__(self, offered: set[IntentRef], *, read_only: bool) -> None:
        self._offered = offered
        self._read_only = read_only

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(
        self, envelope: IntentEnvelope, is_root: bool, request: Request
    ) -> None:
        if is_root and envelope.metadata.source == SOURCE:  # an admit hook may change the source
            request.state[self] = True

    @hookimpl
    def intentrouter_admit(
        self, envelope: IntentEnvelope, is_root: bool, request: Request
    ) -> ErrorInfo | None:
        if is_root and self in request.root.state and envelope.intent not in self._offered:
            return _not_offered(envelope.intent)
        return None

    @hookimpl
    def intentrouter_admit_attempt(self, attempt: Attempt) -> ErrorInfo | None:
        has_effects = attempt.capability.effects is not Effects.NONE
        if self._read_only and has_effects and self in attempt.request.state:
            return _not_offered(attempt.request.envelope.intent)
        return None


def _not_offered(intent: IntentRef) -> ErrorInfo:
    message = f"This server does not offer {str(intent)!r}. To offer it, name it in --expose."
    return ErrorInfo(ErrorCode.UNAUTHORIZED, message)
