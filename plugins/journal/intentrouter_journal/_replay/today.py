"""What today's definitions make of a recorded tree, if each agent answers as it did."""

from typing import Any

from intentrouter import (
    AgentResponse,
    Effects,
    ErrorCode,
    ErrorInfo,
    Explanation,
    IntentRef,
    Router,
    Topic,
)

from .._record import Record, step_name, tries_of

# The router's codes for an attempt that did not end by returning an error.
_MISHAPS = (
    ErrorCode.AGENT_TIMEOUT,
    ErrorCode.CANCELLED,
    ErrorCode.DEADLINE_EXCEEDED,
    ErrorCode.FOLLOW_UP_FAILED,
    ErrorCode.INVALID_RESPONSE,
)


def as_sent(intent: IntentRef, notes: dict[str, Any]) -> IntentRef:
    """By its name alone, a topic that only patterns subscribe to, or nobody, is not one."""
    return Topic[Any](str(intent)).ref if notes.get("topic") else intent


class Today:
    def __init__(self, router: Router, record: Record) -> None:
        self._router = router
        self._record = record
        self._plans: dict[str | None, Explanation] = {}

    def plan(self, route: AgentResponse) -> Explanation | None:
        """For a route or one of its attempts. None if another router served it."""
        stamp, record = route.metadata, self._record
        if stamp.trace_id not in self._plans:
            routing = record.routing_of(route)
            if stamp.intent is None or routing is None:
                return None
            self._plans[stamp.trace_id] = self._router.explain(
                as_sent(stamp.intent, record.notes_on(route)),
                routing=routing,
                payload=record.payload_of(route),
            )
        return self._plans[stamp.trace_id]

    def effects(self, attempt: AgentResponse) -> Effects | None:
        """Those that its agent has now. None if that is no longer a candidate here."""
        plan = self.plan(attempt)
        for each in plan.candidates if plan else ():
            if each.agent == attempt.metadata.agent and each.capability:
                return each.capability.effects or Effects.ONCE
        return None

    def may_have_run(self, failure: AgentResponse) -> bool:
        """Would the router now say so of this attempt, and so stop a fallback?"""
        return any(map(self._stands, _attempts_in(failure)))

    def _stands(self, attempt: AgentResponse) -> bool:
        effects, error = self.effects(attempt) or attempt.metadata.effects, attempt.error
        if error is None:
            return _is_once(effects)
        is_mishap = _is_mishap(error)
        if is_mishap and attempt.metadata.effects is Effects.ONCE:
            return _is_once(effects) and error.may_have_run  # false if it was never entered
        said_so = error.may_have_run and not any(map(_stood, _attempts_in(attempt)[1:]))
        return said_so or (is_mishap and _is_once(effects))


def _is_mishap(error: ErrorInfo) -> bool:
    if error.code is ErrorCode.INTERNAL_AGENT_ERROR:  # a returned error may have this code too
        return "raised" in error.details
    return error.code in _MISHAPS


def _attempts_in(attempt: AgentResponse) -> list[AgentResponse]:
    """The attempt, its earlier tries, and every try beneath them that has not been undone."""
    undone = {each.metadata.undoes for each in attempt.walk() if each.ok}
    found = tries_of(attempt)[::-1]
    for each in found:
        for route in each.follow_ups:
            if not (route.ok and route.metadata.undoes):
                standing = [below for below in route.attempts if step_name(below) not in undone]
                found += [one for below in standing for one in tries_of(below)]
    return found


def _stood(attempt: AgentResponse) -> bool:
    return attempt.error.may_have_run if attempt.error else _is_once(attempt.metadata.effects)


def _is_once(effects: Effects | None) -> bool:
    return effects in (None, Effects.ONCE)
