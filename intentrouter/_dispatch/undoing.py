"""Undoing the steps whose answers are not used."""

from time import perf_counter, sleep

from .._hooks.calling import HOOK_FAULTS
from .._logs import FieldLogger, request_fields
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .attempt import Attempt
from .envelopes import new_undo
from .pipeline import run
from .request import Request, Undoing
from .steps import step_id, undoable

_BUSY_PAUSE = 0.02  # seconds


def undo(attempt: Attempt, response: AgentResponse, *, apart: bool, ask: bool = True) -> None:
    """Undo what is in one of the attempt's responses. The undos become its follow-ups.

    `apart` says that the attempt's services have been left, or are on another thread.
    """
    if attempt.request.cancellation.has_crashed or not (steps := undoable([response])):
        return
    # Several threads may come upon one step. The first to claim it undoes it.
    claims, mine = attempt.request.root.state.setdefault(undo, {}), object()
    steps = [each for each in steps if step_id(each) not in claims]
    if not steps or (ask and _is_put_off(attempt, response)):
        return
    undos = [
        _send(attempt, each, apart)
        for each in steps
        if claims.setdefault(step_id(each), mine) is mine
    ]
    attempt.add_undos(response, undos)


def _is_put_off(attempt: Attempt, response: AgentResponse) -> bool:
    arguments = attempt.hook_arguments(response)
    for hook in attempt.request.runtime.hooks.before_undo:
        try:
            if hook.call(arguments):
                return True
        except HOOK_FAULTS as error:
            hook.raised(error, arguments)
    return False


def _send(attempt: Attempt, step: AgentResponse, apart: bool) -> AgentResponse:
    runtime = attempt.request.runtime
    until = perf_counter() + runtime.settings.undo_timeout
    while True:
        envelope = new_undo(attempt, step, max(0.0, until - perf_counter()))
        request = Request(
            runtime, envelope, attempt.request.services, None, attempt, False, Undoing(step, apart)
        )
        response = run(request, None)
        error = response.error
        # An undo is spared limits, but must not break into an agent that takes one call at a time.
        if error is None or error.code is not ErrorCode.AGENT_BUSY or not error.retryable:
            break
        if perf_counter() + _BUSY_PAUSE >= until:
            break
        sleep(_BUSY_PAUSE)
    if error is not None:
        _log_failure(attempt, envelope, step, error)
    return response


def _log_failure(
    attempt: Attempt, envelope: IntentEnvelope, step: AgentResponse, error: ErrorInfo
) -> None:
    fields = {"agent": attempt.binding.agent, **request_fields(envelope)}
    FieldLogger(attempt.registration.log, fields).error(
        "The undo %r failed, so %r stands: %s",
        str(envelope.intent),
        str(step.metadata.intent),
        error,
    )
