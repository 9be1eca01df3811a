"""Reading a failed attempt: whose failure it is, and what it asks for."""

from intentrouter import ErrorCode, ErrorInfo
from intentrouter.plugin_kit import Attempt

CIRCUIT_OPEN = "CIRCUIT_OPEN"
RATE_LIMITED = "RATE_LIMITED"
BUDGET_EXCEEDED = "BUDGET_EXCEEDED"


def is_agents_own(attempt: Attempt, error: ErrorInfo) -> bool:
    """False for a follow-up's failure, a recorded one, and a policy's refusal here or at a peer."""
    return not (_is_refusal(error) or attempt.restored or attempt.failed_by_follow_up)


def _is_refusal(error: ErrorInfo) -> bool:
    # An agent may name a provider's 429 RATE_LIMITED too, but a limit's refusal is final.
    if error.final and error.code in (RATE_LIMITED, BUDGET_EXCEEDED, "REQUEST_IN_PROGRESS"):
        return True
    # A durable peer gives the refusal of a resumed request as the cause.
    return error.code == CIRCUIT_OPEN or (error.cause is not None and _is_refusal(error.cause))


def is_transient(error: ErrorInfo) -> bool:
    """Might a later call succeed? `retryable` does not say, since `may_have_run` ends it."""
    if error.may_have_run and error.code in (ErrorCode.AGENT_TIMEOUT, ErrorCode.TRANSPORT_ERROR):
        return True
    return error.retryable or error.details.get("transient") is True


def was_cut_short(attempt: Attempt, error: ErrorInfo) -> bool:
    """Did the caller stop waiting? An SDK that was given `time_left()` then raises, too."""
    return (
        (error.code is ErrorCode.AGENT_TIMEOUT and _is_callers_timeout(attempt, error))
        or error.code in (ErrorCode.CANCELLED, ErrorCode.DEADLINE_EXCEEDED)
        or attempt.request.aborted is not None
        or attempt.request.time_left() == 0
    )


def _is_callers_timeout(attempt: Attempt, error: ErrorInfo) -> bool:
    if attempt.abandoned:
        return attempt.timeout_from == "caller"
    # A proxy answered in time. Its peer's own timeout has passed, or it turned the call away early.
    if error.details.get("sent", True):
        return False
    if attempt.timeout_from is None:
        return attempt.request.time_left() is not None
    return attempt.timeout_from == "caller"


def retry_after(error: ErrorInfo) -> float:
    """The seconds that the error asks for, or 0. Its details may hold anything."""
    asked = error.details.get("retry_after")
    if isinstance(asked, bool) or not isinstance(asked, int | float) or not asked > 0:
        return 0
    return asked
