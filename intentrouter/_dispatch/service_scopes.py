"""Whose `per_request` services an attempt uses, and what leaving them means for the answer."""

from .._logs import describe, log_exception, request_fields, router_log
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.exception_groups import as_fault, raise_if_propagated
from .._values.response import AgentResponse, IntentError
from .attempt import Attempt
from .request import Request
from .services import LEFT, Scope


def scope_of(attempt: Attempt) -> Scope:
    """The root's, unless the way there leads to another thread or through work that may linger."""
    if not attempt.is_running:
        return LEFT
    is_async = attempt.is_async
    while not _has_its_own(attempt):
        request, emitter = attempt.request, attempt.request.emitter
        if emitter is None or not (is_async or request.thread == emitter.thread):
            return request.own_scope() if request.response is None else LEFT
        attempt = emitter
    # An attempt that has answered keeps its services for its undos.
    return attempt.own_scope() if attempt.is_running or attempt.request.response is None else LEFT


def _has_its_own(attempt: Attempt) -> bool:
    plan = attempt.request.plan
    is_concurrent = plan is not None and plan.is_concurrent
    return attempt.asked.separate_services or attempt.timeout is not None or is_concurrent


def leave(scope: Scope, request: Request, response: AgentResponse) -> ErrorInfo | None:
    """The error that a success turns into, if leaving has raised."""
    error, settings = response.error, request.runtime.settings
    failure = None
    if error is not None:
        is_its_own = isinstance(error.exception, Exception)
        failure = error.exception if is_its_own else IntentError(response)
    traceback = None if failure is None else failure.__traceback__
    raised = scope.leave(failure)
    if failure is not None:
        failure.with_traceback(traceback)  # without the frames of the services that it passed
    if raised is None:
        return None
    raise_if_propagated(raised, settings.propagate)
    if as_fault(raised) is None:
        raise raised
    log_exception(router_log, "Leaving a service raised", raised, request_fields(request.envelope))
    message = f"Leaving a service raised {describe(raised, settings.debug)}"
    return None if error else ErrorInfo(ErrorCode.SERVICE_ERROR, message, exception=raised)
