"""What stands between a text and the intent that it was taken to mean."""

from intentrouter import (
    Capability,
    Effects,
    ErrorInfo,
    IntentEnvelope,
    Router,
    hookimpl,
)
from intentrouter.plugin_kit import Attempt, Request, refuse_for_asker

ROUTING_AGENT = "text_router"
NEEDS_CONFIRMATION = "NEEDS_CONFIRMATION"
ONLY_A_GUESS = ErrorInfo(NEEDS_CONFIRMATION, 'A text runs only intents with effects="none".')


class Gates:
    """The chosen intent is always emitted, so that one which is only proposed is admitted too."""

    def __init__(self, router: Router) -> None:
        self._router = router

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> None:
        if _guesser(request):
            request.admit_as_root()

    @hookimpl
    def intentrouter_admit(self, request: Request) -> ErrorInfo | None:
        return refuse_for_asker(request) if _guesser(request) else None

    @hookimpl(tryfirst=True)  # before a rate limit counts it
    def intentrouter_after_admit(
        self, envelope: IntentEnvelope, request: Request
    ) -> ErrorInfo | None:
        if not _guesser(request):
            return None
        intent, payload = envelope.intent, envelope.payload
        plan = self._router.explain(intent, payload=payload, routing=envelope.routing)
        capabilities = (each.capability for each in plan.candidates if each.capability)
        return ONLY_A_GUESS if any(map(_may_act, capabilities)) else None

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, request: Request, attempt: Attempt) -> ErrorInfo | None:
        """For an agent that was not in the plan a moment ago, or that a plugin has pinned."""
        return ONLY_A_GUESS if _guesser(request) and _may_act(attempt.capability) else None


def _guesser(request: Request) -> Attempt | None:
    """Our own attempt, if it has sent this request."""
    emitter = request.emitter
    return emitter if emitter and emitter.definition.name == ROUTING_AGENT else None


def _may_act(capability: Capability) -> bool:
    return capability.effects is not Effects.NONE
