"""Which work may stand behind a failure, so that the router neither repeats nor replaces it."""

from collections.abc import Iterable

import attrs

from .._values.enums import MAY_REPEAT, ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse, evolve_response


def standing(responses: Iterable[AgentResponse]) -> AgentResponse | None:
    """In these trees, a `once` attempt that succeeded, or else the deepest that may have run."""
    in_doubt = None
    for response in responses:
        for each in (response, *response.walk()):
            if each.error is not None:
                in_doubt = each if each.error.may_have_run else in_doubt
            elif each.metadata.agent is not None and each.metadata.effects not in MAY_REPEAT:
                return each
    return in_doubt


def in_doubt(error: ErrorInfo) -> ErrorInfo:
    return error if error.may_have_run else attrs.evolve(error, may_have_run=True)


def is_same_error(one: ErrorInfo | None, other: ErrorInfo) -> bool:
    """Whether or not `in_doubt` has marked one of them."""
    return one is not None and (one.code, one.message) == (other.code, other.message)


def stopped_by_effects(failure: AgentResponse, instead: str) -> AgentResponse:
    """The failure, saying whose work kept the router from doing something `instead`."""
    culprit = standing([failure])
    culprit = failure if culprit is None else culprit
    agent = culprit.metadata.agent
    why = (
        f"Agent {agent!r} {'has done' if culprit.ok else 'may have done'} its work, so {instead}. "
        'If that work may be done twice, give the agent effects="repeatable".'
    )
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


_SEND_DATA = "Send its contents instead, as bytes or a list."


def _explained(failure: AgentResponse, why: str, agent: str | None) -> AgentResponse:
    error = failure.error
    assert error is not None
    message = f"{error.message.removesuffix('.')}. {why}"
    details = {**error.details, "stopped_by": agent}
    explained = attrs.evolve(error, message=message, details=details, retryable=False)
    return evolve_response(failure, error=explained)
