"""The error for each way in which a call of `handle_intent` can go wrong."""

from collections.abc import Hashable
from contextlib import suppress
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from .._logs import describe, request_fields
from .._payloads.faults import PayloadError
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, RequestAborted, UnrecoverableError
from .._values.exception_groups import as_fault, leaves, raise_if_propagated
from .._values.response import IntentError
from .._values.text import type_name
from .attempt import Attempt
from .rejections import rejection
from .services import MissingServiceError, missing
from .unfit import payload_failure

_PUBLISH = "Send each part with context.publish(), or return them all in a list."
UNRUN: dict[type, str] = {
    GeneratorType: _PUBLISH,
    AsyncGeneratorType: f"Write the agent with aio.agent. {_PUBLISH}",
    CoroutineType: "Write the agent with aio.agent and await it.",
}


def wrong_input(attempt: Attempt, error: PayloadError) -> ErrorInfo:
    lead = f"The payload does not fit {attempt.binding.agent!r}"
    return payload_failure(ErrorCode.VALIDATION_ERROR, lead, error)


def wrong_output(attempt: Attempt, error: PayloadError) -> ErrorInfo:
    lead = f"What {attempt.binding.agent!r} returned does not fit its output type"
    return payload_failure(ErrorCode.INVALID_RESPONSE, lead, error)


def not_a_response(attempt: Attempt, answer: object) -> ErrorInfo:
    name = attempt.binding.agent
    if type(answer) in UNRUN:
        return unrun(attempt, answer)
    if isinstance(answer, ErrorInfo):
        remedy = "Wrap it: return AgentResponse.failure(error)."
    else:
        remedy = "Return AgentResponse.success(payload) or AgentResponse.failure(error)."
    return ErrorInfo(
        ErrorCode.INVALID_RESPONSE,
        f"Agent {name!r} returned {type_name(answer)}, not an AgentResponse. {remedy}",
    )


def unrun(attempt: Attempt, work: Any) -> ErrorInfo:
    """Its code would run after the attempt, where no guard, timeout or fallback could see it."""
    if isinstance(work, CoroutineType | GeneratorType):
        with suppress(Exception):  # else Python warns that it was never awaited
            work.close()
    name = attempt.binding.agent
    message = f"Agent {name!r} returned {type_name(work)}, which has not run. {UNRUN[type(work)]}"
    return ErrorInfo(ErrorCode.INVALID_RESPONSE, message)


def no_service(attempt: Attempt, key: Hashable) -> ErrorInfo:
    return ErrorInfo(ErrorCode.SERVICE_ERROR, missing(attempt.binding.agent, key), final=True)


def rejected(attempt: Attempt, thrown: BaseException) -> ErrorInfo | None:
    """The error for an exception that the contract lists, and so is an answer."""
    contract, found = attempt.binding.capability.contract, list(leaves(thrown))
    if contract is None or not all(isinstance(each, contract.raises) for each in found):
        return None
    if any(isinstance(each, MissingServiceError) for each in found):  # a `KeyError` too
        return None
    assert isinstance(found[0], Exception)
    return rejection(found[0], attempt.request.runtime.settings.converter)


def cut_short(attempt: Attempt) -> ErrorInfo:
    is_late = attempt.time_left() == 0
    return ErrorInfo(
        ErrorCode.DEADLINE_EXCEEDED if is_late else ErrorCode.CANCELLED,
        f"Agent {attempt.binding.agent!r} returned after is_stopping() was true, so its answer may "
        'be for a part of the work. If it is whole all the same, give the agent effects="once".',
    )


def raised(attempt: Attempt, thrown: BaseException, env: IntentEnvelope) -> ErrorInfo:
    """Run `on_error` and log the exception, unless it is one that has to pass."""
    if (error := as_fault(thrown)) is None:
        raise thrown
    registration, name = attempt.registration, attempt.binding.agent
    settings = registration.runtime.settings
    fields = request_fields(attempt.envelope)
    what = describe(error, settings.debug)
    try:
        registration.agent.on_error(error, env)
    except BaseException as second:
        if as_fault(second) is None:
            raise
        registration.log_exception(f"on_error of agent {name!r} failed", second, fields)
    for each in leaves(error):
        if isinstance(each, UnrecoverableError):
            reason = f"it raised {describe(each, settings.debug)}"
            registration.fail(f"{reason}. Register a new instance in its place.")
            break
    raise_if_propagated(thrown, settings.propagate)
    if unwrapped := _failed_follow_up(attempt, error):
        failure = _passed_up(attempt, *unwrapped)
    else:
        registration.log_exception(f"Agent {name!r} raised {type_name(error)}", error, fields)
        message = f"Agent {name!r} raised {what}"
        details = {"raised": type_name(error)}  # the exception itself stays in this process
        failure = ErrorInfo(
            ErrorCode.INTERNAL_AGENT_ERROR, message, details=details, exception=error
        )
    return attempt.refusal or failure


def _failed_follow_up(attempt: Attempt, error: Exception) -> tuple[ErrorInfo, BaseException] | None:
    """The first uncaught `unwrap()` or `call()`, unless its group holds a fault of the agent's."""
    found = []
    for each in leaves(error):
        cause = (
            each.response.error
            if isinstance(each, IntentError)
            else attempt.follow_ups.error_behind(each)
        )
        if cause is None:
            return None
        found.append((cause, each))
    return found[0]


def _passed_up(attempt: Attempt, cause: ErrorInfo, error: BaseException) -> ErrorInfo:
    """What an uncaught `unwrap()` means for the emitter."""
    if cause.code in (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.CANCELLED):
        return cause
    if (
        cause.code is ErrorCode.DEADLINE_EXCEEDED
        and perf_counter() >= attempt.request.limits.deadline
    ):
        return cause
    return ErrorInfo(
        ErrorCode.FOLLOW_UP_FAILED,
        cause.message,
        retryable=cause.retryable,
        final=cause.final,
        may_have_run=cause.may_have_run,
        cause=cause,
        exception=error,
    )


def aborted_by(attempt: Attempt, error: BaseException) -> ErrorInfo:
    """An abort ends the attempt, also from inside a group. Ctrl-C and its like pass on."""
    abort: BaseException | None = error
    if isinstance(error, BaseExceptionGroup) and not error.subgroup(
        (KeyboardInterrupt, SystemExit)
    ):
        abort = error.subgroup(RequestAborted)
        while isinstance(abort, BaseExceptionGroup):
            abort = abort.exceptions[0]
    if not isinstance(abort, RequestAborted):
        raise error
    attempt.request.abort(abort.error)  # the agent may have raised it by itself
    return attempt.request.aborted or abort.error
