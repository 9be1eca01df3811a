"""Turning what `handle_intent` returned or raised into the call's response."""

import inspect
from time import perf_counter

from .._logs import describe, request_fields
from .._payloads.building import Misfit
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, IntentError, UnrecoverableError
from .._values.response import UNSTAMPED, AgentResponse
from .._values.text import type_name
from .registration import misfit_error
from .tree import Call


def returned(call: Call, answer: object) -> AgentResponse:
    if not isinstance(answer, AgentResponse):
        return call.finish(None, call.refusal or _not_a_response(call.member.name, answer))
    payload, error, usage, stamp, _, _ = answer._parts
    if usage is not None and stamp is not UNSTAMPED and _is_counted(call, answer):
        usage = None
    if call.refusal is not None:
        payload, error = None, call.refusal
    elif error is None and call.offer.build_output is not None:
        try:
            payload = call.offer.build_output(payload)
        except Misfit as misfit:
            lead = f"What {call.member.name!r} returned does not fit its output type"
            payload, error = None, misfit_error(ErrorCode.INVALID_RESPONSE, lead, misfit)
    return call.finish(payload, error, usage)


def _is_counted(call: Call, answer: AgentResponse) -> bool:
    """Is this a follow-up's response, whose usage is in the tree already?"""
    return any(
        attempt.metadata.request_id == answer.metadata.request_id
        for follow_up in call.finished_follow_ups()
        for attempt in follow_up.walk()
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


def raised(call: Call, error: Exception, env: IntentEnvelope) -> AgentResponse:
    member = call.member
    settings = member.host.settings
    fields = request_fields(env.intent, call.route.metadata)
    what = describe(error, settings.debug)
    try:
        member.agent.on_error(error, env)
    except Exception as second:
        member.log_exception(f"on_error of agent {member.name!r} failed", second, fields)
    if isinstance(error, UnrecoverableError):
        member.lifecycle.fail(f"it raised {what}. Register a new instance in its place.")
    if isinstance(error, settings.propagate):
        raise error
    if isinstance(error, IntentError) and error.response.error is not None:
        return call.finish(None, call.refusal or _passed_up(call, error.response.error, error))
    member.log_exception(f"Agent {member.name!r} raised {type_name(error)}", error, fields)
    message = f"Agent {member.name!r} raised {what}"
    failure = ErrorInfo(ErrorCode.INTERNAL_AGENT_ERROR, message, exception=error)
    return call.finish(None, call.refusal or failure)


def _passed_up(call: Call, cause: ErrorInfo, error: IntentError) -> ErrorInfo:
    """What an uncaught `unwrap()` means for the emitter."""
    if cause.code in (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.CANCELLED):
        return cause
    if cause.code is ErrorCode.DEADLINE_EXCEEDED and perf_counter() >= call.route.deadline:
        return cause
    return ErrorInfo(
        ErrorCode.FOLLOW_UP_FAILED,
        cause.message,
        retryable=cause.retryable,
        cause=cause,
        exception=error,
    )
