"""Turning what `handle_intent` returned or raised into the call's response."""

import inspect
from time import perf_counter

from .._logs import describe, request_fields
from .._payloads.building import PayloadError
from .._runtime.registration import payload_failure
from .._runtime.tree import Attempt
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, IntentError, UnrecoverableError
from .._values.response import UNSTAMPED, AgentResponse
from .._values.text import type_name


def returned(attempt: Attempt, answer: object) -> AgentResponse:
    if not isinstance(answer, AgentResponse):
        return attempt.finish(
            None, attempt.refusal or _not_a_response(attempt.registration.name, answer)
        )
    payload, error, usage, stamp = answer.payload, answer.error, answer.usage, answer.metadata
    if usage is not None and stamp is not UNSTAMPED and _is_counted(attempt, answer):
        usage = None
    if attempt.refusal is not None:
        payload, error = None, attempt.refusal
    elif error is None and attempt.binding.build_output is not None:
        try:
            payload = attempt.binding.build_output(payload)
        except PayloadError as payload_error:
            lead = f"What {attempt.registration.name!r} returned does not fit its output type"
            payload, error = None, payload_failure(ErrorCode.INVALID_RESPONSE, lead, payload_error)
    return attempt.finish(payload, error, usage)


def _is_counted(attempt: Attempt, answer: AgentResponse) -> bool:
    """Is this a follow-up's response, whose usage is in the tree already?"""
    return any(
        each.metadata.request_id == answer.metadata.request_id
        for follow_up in attempt.finished_follow_ups()
        for each in follow_up.walk()
    )


def _not_a_response(name: str, answer: object) -> ErrorInfo:
    if inspect.iscoroutine(answer):
        answer.close()
        remedy = "The router is synchronous: run it with asyncio.run(), and return the result."
    elif isinstance(answer, ErrorInfo):
        remedy = "Wrap it: return AgentResponse.failure(error)."
    else:
        remedy = "Return AgentResponse.success(payload) or AgentResponse.failure(error)."
    return ErrorInfo(
        ErrorCode.INVALID_RESPONSE,
        f"Agent {name!r} returned {type_name(answer)}, not an AgentResponse. {remedy}",
    )


def raised(attempt: Attempt, error: Exception, env: IntentEnvelope) -> AgentResponse:
    registration = attempt.registration
    settings = registration.host.settings
    fields = request_fields(env.intent, attempt.request.metadata)
    what = describe(error, settings.debug)
    try:
        registration.agent.on_error(error, env)
    except Exception as second:
        registration.log_exception(
            f"on_error of agent {registration.name!r} failed", second, fields
        )
    if isinstance(error, UnrecoverableError):
        registration.lifecycle.fail(f"it raised {what}. Register a new instance in its place.")
    if isinstance(error, settings.propagate):
        raise error
    if isinstance(error, IntentError) and error.response.error is not None:
        return attempt.finish(
            None, attempt.refusal or _passed_up(attempt, error.response.error, error)
        )
    registration.log_exception(
        f"Agent {registration.name!r} raised {type_name(error)}", error, fields
    )
    message = f"Agent {registration.name!r} raised {what}"
    failure = ErrorInfo(ErrorCode.INTERNAL_AGENT_ERROR, message, exception=error)
    return attempt.finish(None, attempt.refusal or failure)


def _passed_up(attempt: Attempt, cause: ErrorInfo, error: IntentError) -> ErrorInfo:
    """What an uncaught `unwrap()` means for the emitter."""
    if cause.code in (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.CANCELLED):
        return cause
    if cause.code is ErrorCode.DEADLINE_EXCEEDED and perf_counter() >= attempt.request.deadline:
        return cause
    return ErrorInfo(
        ErrorCode.FOLLOW_UP_FAILED,
        cause.message,
        retryable=cause.retryable,
        cause=cause,
        exception=error,
    )
