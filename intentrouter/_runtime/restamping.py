"""Making a hook's answer the request's own, so that no work is hidden or counted twice.

`inner` is the response that a wrapper was given, or None if the hook answered by itself.
"""

from datetime import UTC, datetime

import attrs

from .._values.mappings import read_only
from .._values.response import UNSTAMPED, AgentResponse, ResponseMetadata, TokenUsage
from .tree import Attempt, Request


def for_request(
    request: Request, answer: AgentResponse, inner: AgentResponse | None
) -> AgentResponse:
    if inner is None and _was_made_for(request, answer):  # another router did the work
        request.budget.charge(answer)
        request.attempts = answer.attempts
        return answer
    usage = _own_usage(answer, inner)
    if inner is not None and usage is None and _same_outcome(answer, inner):  # only an edit
        extra = {**inner.metadata.extra, **answer.metadata.extra}
        stamp = attrs.evolve(inner.metadata, extra=extra)
        return attrs.evolve(inner, payload=answer.payload, error=answer.error, metadata=stamp)
    if inner is not None and inner.metadata.agent is None:  # no attempt holds another hook's tokens
        usage = _total(inner.usage, usage)
    stamp = ResponseMetadata(extra=answer.metadata.extra)
    bare = AgentResponse(payload=answer.payload, error=answer.error, usage=usage, metadata=stamp)
    return request.answer(bare, request.attempts)


def for_attempt(
    attempt: Attempt, answer: AgentResponse, inner: AgentResponse | None
) -> AgentResponse:
    if inner is not None and answer.metadata is inner.metadata:  # only an edit
        usage = answer.usage
    else:  # the agent's tokens are spent, whoever answers
        usage = _total(inner.usage if inner else None, _own_usage(answer, inner))
    attempt.extra = read_only({**attempt.extra, **answer.metadata.extra})
    return attempt.finish(answer.payload, answer.error, usage)


def _same_outcome(answer: AgentResponse, inner: AgentResponse) -> bool:
    reworded = answer.metadata is inner.metadata and answer.ok == inner.ok
    return reworded or answer.error is inner.error


def _total(one: TokenUsage | None, other: TokenUsage | None) -> TokenUsage | None:
    return one + other if one and other else one or other


def _own_usage(answer: AgentResponse, inner: AgentResponse | None) -> TokenUsage | None:
    """What the hook says that it spent itself. A stamped response's was counted where it arose."""
    passed_on = inner is not None and answer.usage is inner.usage
    return answer.usage if answer.metadata is UNSTAMPED and not passed_on else None


def _was_made_for(request: Request, answer: AgentResponse) -> bool:
    stamp, ids = answer.metadata, request.metadata
    return (
        (stamp.request_id, stamp.trace_id) == (ids.request_id, ids.trace_id)
        and stamp.started_at is not None
        # The same envelope may have been routed before, with the same ids.
        and stamp.started_at >= datetime.fromtimestamp(request.started_on_clock, UTC)
    )
