"""What a failure says of the work behind it, and of why the router has not gone on."""

from collections.abc import Sequence

import attrs

from .._matching.table import Table
from .._values.enums import MAY_REPEAT, ErrorCode
from .._values.errors import ErrorInfo, causes
from .._values.response import AgentResponse, evolve_response
from .steps import all_standing, has_undone, standing


def in_doubt(error: ErrorInfo) -> ErrorInfo:
    return error if error.may_have_run else attrs.evolve(error, may_have_run=True)


def unless_undone(error: ErrorInfo, work: Sequence[AgentResponse]) -> ErrorInfo:
    """A later failure above undone steps is not retryable either. See `after_undoing`."""
    if not (error.retryable and has_undone(work)):
        return error
    return attrs.evolve(error, retryable=False, details={**error.details, "transient": True})


def after_undoing(error: ErrorInfo, work: Sequence[AgentResponse], *, in_doubt: bool) -> ErrorInfo:
    """Not retryable, since a resend's steps would have the keys of those that were undone."""
    stands = [
        {"intent": str(each.metadata.intent), "agent": each.metadata.agent}
        for each in all_standing(work)
    ]
    return attrs.evolve(
        error,
        retryable=False,
        may_have_run=in_doubt or standing(work) is not None,
        details={**error.details, "standing": stands},
    )


def is_from_follow_up(failure: AgentResponse) -> bool:
    below = [each.error for each in failure.follow_ups]
    return any(
        error.code is ErrorCode.FOLLOW_UP_FAILED
        or any(is_same_error(each, error) for each in below)
        for error in causes(failure.error)
    )


def is_same_error(one: ErrorInfo | None, other: ErrorInfo) -> bool:
    """Whether or not `in_doubt` has marked one of them."""
    return one is not None and (one.code, one.message) == (other.code, other.message)


def stopped_by_effects(failure: AgentResponse, instead: str, table: Table) -> AgentResponse:
    """The failure, saying whose work kept the router from doing something `instead`."""
    culprit = standing([failure])
    if culprit is None and has_undone([failure]):
        agent = failure.metadata.agent
        return _explained(
            failure, f"The steps of agent {agent!r} were undone, so {instead}.", agent
        )
    culprit = failure if culprit is None else culprit
    agent, intent = culprit.metadata.agent, culprit.metadata.intent
    binding = table.candidates(intent).by_name.get(agent) if agent and intent else None
    remedy = (binding and binding.why_once()) or _DECLARE_IT
    why = f"Agent {agent!r} {'has done' if culprit.ok else 'may have done'} its work, so {instead}."
    if failure.error is None or remedy not in failure.error.message:
        why += f" {remedy}"
    if culprit.metadata.effects in MAY_REPEAT:
        why = f"Agent {agent!r} says that it may have run, so {instead}. Find out whether it did."
    return _explained(failure, why, agent)


def stopped_by_payload(failure: AgentResponse, kind: str, instead: str) -> AgentResponse:
    agent = failure.metadata.agent
    why = f"Agent {agent!r} may have used up the payload's {kind}, so {instead}. {_SEND_DATA}"
    return _explained(failure, why, agent)


def cannot_share(kind: str) -> ErrorInfo:
    message = f"Several agents would get the payload's {kind}, which only one can read."
    return ErrorInfo(ErrorCode.ROUTING_ERROR, f"{message} {_SEND_DATA}")


_DECLARE_IT = 'If that work may be done twice, give the agent effects="repeatable".'
_SEND_DATA = "Send its contents instead, as bytes or a list."


def _explained(failure: AgentResponse, why: str, agent: str | None) -> AgentResponse:
    error = failure.error
    assert error is not None
    message = f"{error.message.removesuffix('.')}. {why}"
    details = {**error.details, "stopped_by": agent}
    explained = attrs.evolve(error, message=message, details=details, retryable=False)
    return evolve_response(failure, error=explained)
