"""Which work may stand at the other end of a link."""

import attrs

from intentrouter import AgentResponse, Effects, ErrorInfo


def in_doubt(error: ErrorInfo) -> ErrorInfo:
    """With `may_have_run`. That ends `retryable`, so, as in the router, `transient` keeps it."""
    details = {**error.details, "transient": True} if error.retryable else error.details
    return attrs.evolve(error, may_have_run=True, details=details)


def has_work_standing(response: AgentResponse) -> bool:
    """Has a `once` attempt in this tree succeeded, or may one have run?"""
    return any(map(_stands, (response, *response.walk())))


def _stands(response: AgentResponse) -> bool:
    if response.error is not None:
        return response.error.may_have_run
    stamp = response.metadata
    return stamp.agent is not None and stamp.effects in (None, Effects.ONCE)
