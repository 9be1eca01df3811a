"""The plugin's exceptions, and the errors that it answers with."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import attrs

from intentrouter import ErrorCode, ErrorInfo, IntentRouterError

if TYPE_CHECKING:
    from ._storage.records import Question

log = logging.getLogger("intentrouter.durable")


class DurableError(IntentRouterError):
    """The store cannot be used, or a wait or a request is unknown or past changing.

    `code` is `NOT_FOUND`, `WRONG_ANSWER`, `ALREADY_ANSWERED`, `WAIT_OVER`, `ALREADY_SUCCEEDED`,
    `NO_ROUTER` or `STORE_ERROR`. From `start` it is the code that the request was refused with.
    """

    def __init__(self, message: str, code: str = "STORE_ERROR") -> None:
        super().__init__(message)
        self.code = code


class StoreError(DurableError):
    pass


WAIT_EXPIRED = "WAIT_EXPIRED"
CUT_OFF = frozenset({"REQUEST_IN_PROGRESS", "REQUEST_INTERRUPTED", "STORE_ERROR"})
# From a peer, these say that the work is not over there, so no fallback may take it up here.
UNFINISHED = CUT_OFF | {"REQUEST_WAITING"}
SAYS_IT_GOES_ON = UNFINISHED | {"REQUEST_DIVERGED"}

# What the router answers for an agent or a service that is away, or for the time that it took.
_FOR_NOW = frozenset(
    {
        ErrorCode.CAPABILITY_NOT_FOUND,
        ErrorCode.ROUTING_ERROR,
        ErrorCode.AGENT_NOT_READY,
        ErrorCode.DEADLINE_EXCEEDED,
        ErrorCode.SERVICE_ERROR,
        ErrorCode.PLUGIN_ERROR,
        ErrorCode.TRANSPORT_ERROR,
    }
)

KEY_CONFLICT = ErrorInfo(
    "KEY_CONFLICT",
    "This Idempotency-Key was used with another intent or payload. Give each request its own.",
    final=True,
)
ANOTHER_CALLER = ErrorInfo(
    "KEY_CONFLICT",
    "This Idempotency-Key was used with other baggage, so it may be another user's. Say whose "
    "request it is with IntentContext(user_id=...), or give each request its own key.",
    final=True,
)
KEY_EXPIRED = ErrorInfo(
    "KEY_EXPIRED",
    "The request with this Idempotency-Key ended long ago, and its answer is no longer kept. "
    "Use a new key to start anew.",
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
IN_TRANSACTION = ErrorInfo(
    "IN_TRANSACTION",
    "A durable request or step cannot start inside a database transaction, since its record would "
    "outlive a rollback. Send it outside the transaction: in Django, with non_atomic_requests on "
    "the view; with SQLAlchemy, without a Session in `services`.",
    final=True,
)
WAITS_IN_TRANSACTION = ErrorInfo(
    "IN_TRANSACTION",
    "A request cannot wait inside a database transaction. Add the waiting agent's intent to the "
    "transactions' `exclude`, and do its writes in follow-ups.",
    final=True,
)
NOT_DURABLE = ErrorInfo(
    "NOT_DURABLE",
    "Only a durable request can wait. Send it with an Idempotency-Key header.",
    final=True,
)
NOT_A_FOLLOW_UP = ErrorInfo(
    "NOT_DURABLE", "Only an agent can wait, or start a request. Emit this from one.", final=True
)
WAITS_IN_UNDO = ErrorInfo(
    "NOT_DURABLE", "An undo cannot wait. Have it start() a request that does.", final=True
)
NO_TIMEOUT = ErrorInfo(
    ErrorCode.VALIDATION_ERROR,
    "A wait holds no thread, so it takes no timeout or deadline. Give ask() or wait_for() "
    "expires=timedelta(...) instead.",
    final=True,
)
STARTED_BEFORE = ErrorInfo(
    "ALREADY_STARTED", "The request with this key had been started before.", final=True
)
UNDONE = ErrorInfo(
    "UNDONE",
    "The answer was not used, so the work is undone. Use a new key to start anew.",
    details={"transient": False},
)
NOT_AWAITED = ErrorInfo(ErrorCode.CANCELLED, "Nobody waits for this step any more.")
ANSWERED_BY_A_PLUGIN = ErrorInfo(
    ErrorCode.PLUGIN_ERROR, "A plugin has answered the request, so it was not stored for later."
)
UNWATCHED = (
    "A durable request waits for a time, and no watcher has visited its store lately, so nothing "
    "will wake it. Set Durable(watch=True), or keep `intentrouter durable recover --watch` running."
)


def expired(signal: str | None) -> ErrorInfo:
    what = "The question" if signal is None else f"The wait for signal {signal!r}"
    return ErrorInfo(WAIT_EXPIRED, f"{what} has expired. Give a default to go on.", final=True)


def waits_beneath_once(agent: str) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"Agent {agent!r} would run again from the top after this wait, and repeat its own side "
        'effects. Move those into follow-ups, and give it effects="repeatable".',
        final=True,
    )


def not_served(intent: str) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.CAPABILITY_NOT_FOUND,
        f"No agent serves {intent!r}, so it was not started. Register one with this router too.",
    )


def waiting(request_id: str, questions: Sequence["Question"]) -> ErrorInfo:
    what = "a person's answer" if questions else "its time, or for a signal"
    return ErrorInfo(
        "REQUEST_WAITING",
        f"The request waits for {what}. Send it again later to see how it ended.",
        final=True,
        may_have_run=True,
        details={
            "request_id": request_id,
            "questions": [{"id": each.id, "payload": each.payload} for each in questions],
        },
    )


def with_id(error: ErrorInfo, request_id: str) -> ErrorInfo:
    """So that its sender can look the request up, or cancel it."""
    return attrs.evolve(error, details={**error.details, "request_id": request_id})


def interrupted(
    reason: str,
    cause: ErrorInfo | None = None,
    remedy: str = "Send the request again to resume it.",
) -> ErrorInfo:
    message = f"{reason} {remedy}"
    wait = next((it for it in map(retry_after, causes(cause)) if it is not None), None)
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
    remedy = "Send the request again once it can. If that agent is gone for good, cancel it."
    return interrupted(reason, cause, remedy)


def lease_lost() -> ErrorInfo:
    return interrupted("The run lost its lease: its process or its store stood still for too long.")


def stays_due(cause: ErrorInfo) -> ErrorInfo:
    return interrupted("The request has not come to its end, and recover() will go on.", cause)


def without_services(names: Iterable[str]) -> ErrorInfo:
    return interrupted(
        f"The request came with the services {', '.join(map(repr, names))}, and does not run "
        "without them. Pass them as services={...} to recover(), answer() or send()."
    )


def without_secrets(agent: str, names: Iterable[str]) -> ErrorInfo:
    return interrupted(
        f"Agent {agent!r} would see the baggage {', '.join(map(repr, names))}, whose secrets were "
        "not stored. Narrow its context_scope, or set include_secrets for new requests."
    )


def key_beneath(agent: str) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"A follow-up with its own Idempotency-Key is stored, and agent {agent!r} above it has "
        'effects="none" or is in a race. Drop the key, or send it from elsewhere.',
    )


def causes(error: ErrorInfo | None) -> Iterator[ErrorInfo]:
    while error is not None:
        yield error
        error = error.cause


def is_transient(error: ErrorInfo | None) -> bool:
    """Was it retryable, before the router marked it for the work that may stand behind it?"""
    if error is None or error.details.get("transient") is False:
        return False
    if error.retryable or error.details.get("transient") is True:
        return True
    return error.code is ErrorCode.FOLLOW_UP_FAILED and is_transient(error.cause)


def may_pass(error: ErrorInfo | None, *, exceptions: bool = True) -> bool:
    """Is it an outage, an exception or something missing, and not an agent's considered no?"""
    if error is None or error.details.get("transient") is False:
        return False
    if is_transient(error) or error.code in _FOR_NOW or error.code in UNFINISHED:
        return True
    if (exceptions and "raised" in error.details) or "retry_after" in error.details:
        return True
    return error.code is ErrorCode.FOLLOW_UP_FAILED and may_pass(error.cause, exceptions=exceptions)


def for_good(error: ErrorInfo) -> ErrorInfo:
    """For a failure that stays on record, so that sending the request again cannot help."""
    details = {name: value for name, value in error.details.items() if name != "retry_after"}
    return attrs.evolve(error, retryable=False, details={**details, "transient": False})


def lacks_a_service(error: ErrorInfo) -> bool:
    raised = error.details.get("raised")
    return error.code is ErrorCode.SERVICE_ERROR or raised == "MissingServiceError"


def retry_after(error: ErrorInfo | None) -> float | None:
    seconds = error.details.get("retry_after") if error else None
    return seconds if isinstance(seconds, int | float) and seconds >= 0 else None


def still_running(agent: str) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.AGENT_BUSY,
        f"Agent {agent!r} is still at an earlier try of this step, and is not started twice.",
        may_have_run=True,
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
