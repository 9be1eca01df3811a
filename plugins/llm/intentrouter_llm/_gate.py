"""What stands between a model's word and an agent. One gate serves all of a router's assistants."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from intentrouter import (
    AgentResponse,
    Candidate,
    Capability,
    Effects,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    Router,
    hookimpl,
)
from intentrouter.plugin_kit import Attempt, Request
from intentrouter.plugin_kit.tools import payload_fault

from ._messages import COMPLETE

if TYPE_CHECKING:
    from ._assistant import Assistant

NEEDS_CONFIRMATION = "NEEDS_CONFIRMATION"
_NOT_YET = ErrorInfo(NEEDS_CONFIRMATION, "This call runs only once a person has said yes.")


class Gate:
    """Every call is emitted, so that one which is only proposed meets the admit hooks too."""

    def __init__(self, router: Router) -> None:
        self._router = router
        # By the identity of each definition, since another agent may have the same name or kind.
        self._assistants: WeakValueDictionary[int, Assistant] = WeakValueDictionary()

    def watch(self, assistant: "Assistant") -> None:
        self._assistants[id(assistant.definition)] = assistant

    @hookimpl
    def intentrouter_started(self) -> None:
        for assistant in list(self._assistants.values()):
            assistant._check_patterns()

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> None:
        if self._chooser(request) is not None:
            request.admit_as_root()

    @hookimpl(tryfirst=True)  # before a rate limit counts it
    def intentrouter_after_admit(
        self, envelope: IntentEnvelope, request: Request
    ) -> ErrorInfo | None:
        assistant, intent, payload = self._chooser(request), envelope.intent, envelope.payload
        if assistant is None or assistant._trusts(intent):
            return None
        plan = self._router.explain(intent, payload=payload, routing=envelope.routing)
        if not any(map(self._may_act, plan.candidates)):
            return None
        if plan.refusal is not None:
            return ErrorInfo(ErrorCode.ROUTING_ERROR, plan.refusal)
        return payload_fault(self._router, intent, payload) or _NOT_YET

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, request: Request, attempt: Attempt) -> ErrorInfo | None:
        """At any depth, since the router itself lets a `none` agent emit `repeatable` work."""
        intent = request.envelope.intent
        if _is_harmless(attempt.capability) or intent == COMPLETE or self._assistant(attempt):
            return None
        trail, above = [intent], request
        while (emitter := above.emitter) is not None:
            if self._assistant(emitter) is not None:
                break
            above = emitter.request
            trail.append(above.envelope.intent)
        assistant = self._chooser(above)
        if assistant is None or any(map(assistant._trusts, trail)):
            return None
        return ErrorInfo(
            ErrorCode.UNAUTHORIZED,
            f"{str(intent)!r} may change something, and only a model has asked for it. If that is "
            f"enough, add it to `trusted` of assistant {assistant.definition.name!r}.",
        )

    @hookimpl
    def intentrouter_before_undo(self, attempt: Attempt, response: AgentResponse) -> bool | None:
        """An assistant that asks has not failed, and reports what its trusted tools have done."""
        is_asking = response.error is not None and response.error.code == NEEDS_CONFIRMATION
        return True if is_asking and self._assistant(attempt) else None

    def _assistant(self, attempt: Attempt) -> "Assistant | None":
        return self._assistants.get(id(attempt.definition))

    def _chooser(self, request: Request) -> "Assistant | None":
        """The assistant whose model has chosen this very request."""
        if request.emitter is None or request.is_undoing or request.envelope.intent == COMPLETE:
            return None
        return self._assistant(request.emitter)

    def _may_act(self, candidate: Candidate) -> bool:
        if candidate.capability is None or _is_harmless(candidate.capability):
            return False
        agent = self._router.agents.get(candidate.agent)
        return agent is None or id(agent.definition) not in self._assistants


def _is_harmless(capability: Capability) -> bool:
    return capability.effects is Effects.NONE
