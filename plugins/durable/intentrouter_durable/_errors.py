"""The plugin's exceptions, and the errors that it answers with."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from intentrouter import ErrorCode, ErrorInfo, IntentRouterError

if TYPE_CHECKING:
    from ._storage.records import Question


class DurableError(IntentRouterError):
    """The store cannot be used, or a question or a request is unknown or past changing."""


class StoreError(DurableError):
    pass


# From a peer, these say that the work is not over there, so no fallback may take it up here.
UNFINISHED = frozenset(
    {"REQUEST_WAITING", "REQUEST_IN_PROGRESS", "REQUEST_INTERRUPTED", "STORE_ERROR"}
)

KEY_CONFLICT = ErrorInfo(
    "KEY_CONFLICT",
    "This Idempotency-Key was used with another intent or payload. Give each request its own.",
    final=True,
)
IN_PROGRESS = ErrorInfo(
    "REQUEST_IN_PROGRESS",
    "A request with this Idempotency-Key is running. Send it again later for its answer.",
    retryable=True,
    final=True,
)
CANCELLED = ErrorInfo(
    "REQUEST_CANCELLED",
    "The request with this Idempotency-Key was cancelled. Use a new key to start anew.",
    final=True,
)
PRUNED = ErrorInfo("REQUEST_CANCELLED", "The request has been pruned from the store.", final=True)
NOT_DURABLE = ErrorInfo(
    "NOT_DURABLE",
    "Only a durable request can wait for a person. Send it with an Idempotency-Key header.",
    final=True,
)
NOT_A_FOLLOW_UP = ErrorInfo(
    "NOT_DURABLE", "Only an agent can ask a person. Emit human.ask from one.", final=True
)


def waiting(request_id: str, questions: Iterable["Question"]) -> ErrorInfo:
    return ErrorInfo(
        "REQUEST_WAITING",
        "The request waits for a person's answer. Send it again later to see how it ended.",
        final=True,
        may_have_run=True,
        details={
            "request_id": request_id,
            "questions": [{"id": each.id, "payload": each.payload} for each in questions],
        },
    )


def interrupted(reason: str, cause: ErrorInfo | None = None) -> ErrorInfo:
    message = f"{reason} Send the request again to resume it."
    wait = cause.details.get("retry_after") if cause else None
    details = {} if wait is None else {"retry_after": wait}
    return ErrorInfo(
        "REQUEST_INTERRUPTED", message, retryable=True, final=True, details=details, cause=cause
    )


def closing(cause: ErrorInfo | None = None) -> ErrorInfo:
    return interrupted("The router was closed before the request had finished.", cause)


def told_to_stop(agent: str, cause: ErrorInfo | None) -> ErrorInfo:
    return interrupted(f"Agent {agent!r} saw is_stopping(), so its work is not finished.", cause)


def cannot_resume(agent: str, cause: ErrorInfo | None) -> ErrorInfo:
    reason = f"Agent {agent!r} has begun work that no other may take over, and cannot run now."
    return interrupted(reason, cause)


def lease_lost() -> ErrorInfo:
    return interrupted("The run lost its lease: its process or its store stood still for too long.")


def is_transient(error: ErrorInfo | None) -> bool:
    """Was it retryable, before the router marked it for the work that may stand behind it?"""
    if error is None:
        return False
    if error.retryable or error.details.get("transient") is True:
        return True
    return error.code is ErrorCode.FOLLOW_UP_FAILED and is_transient(error.cause)


def in_doubt(error: ErrorInfo) -> ErrorInfo:
    details = {**error.details, "transient": True} if error.retryable else error.details
    return attrs.evolve(error, may_have_run=True, details=details)


def still_running(agent: str) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"Agent {agent!r} is still at an earlier try of this step, and is not started twice.",
        may_have_run=True,
        details={"transient": True},
    )


def diverged(agent: str, how: str) -> ErrorInfo:
    return ErrorInfo(
        "REQUEST_DIVERGED",
        f"Agent {agent!r} did not repeat its recorded steps: {how}. Let the code that began the "
        "request finish it, or cancel it. Take ids and times from a step or the attempt's key.",
        final=True,
    )


def unfit_record(cause: ErrorInfo) -> ErrorInfo:
    return ErrorInfo(
        "REQUEST_DIVERGED",
        "A recorded answer no longer fits its agent's output type. Let the code that began the "
        "request finish it, or cancel it.",
        final=True,
        cause=cause,
    )


def given_up(crashes: int) -> ErrorInfo:
    return ErrorInfo(
        "REQUEST_GIVEN_UP",
        f"The request has crashed {crashes} times, which is max_runs. Mend the cause and raise "
        "max_runs, or cancel it.",
        final=True,
    )


def store_failed(error: StoreError) -> ErrorInfo:
    """The cause names files and hosts, so it goes to the log and not to the sender."""
    return ErrorInfo(
        "STORE_ERROR",
        "The store of durable requests cannot be used, and nothing runs unrecorded. The log has "
        "the cause. Send the request again once that is mended.",
        retryable=True,
        final=True,
        exception=error,
    )


def invalid(message: str) -> ErrorInfo:
    return ErrorInfo(ErrorCode.VALIDATION_ERROR, message)


def unstorable_payload(fault: Exception) -> ErrorInfo:
    return invalid(f"A durable request stores what is sent, and this cannot be stored. {fault}")


def unstorable_answer(fault: Exception) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.INVALID_RESPONSE,
        f"The step has run, but its answer cannot be stored. {fault}",
        final=True,
        may_have_run=True,
        details={"unstorable": True},
    )


def is_unstorable_answer(error: ErrorInfo) -> bool:
    return error.code is ErrorCode.INVALID_RESPONSE and "unstorable" in error.details
