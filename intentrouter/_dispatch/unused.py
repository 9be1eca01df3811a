"""When an answer is not used, and so has to be undone. `undoing` does that."""

from .._hooks.calling import observe
from .._payloads.fitting import fits
from .._payloads.hints import name_of
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .attempt import Attempt
from .request import Request


def why_not_undoable(request: Request) -> ErrorInfo | None:
    """Before a step with an undo runs."""
    undo = request.envelope.routing.undo
    assert undo is not None
    if request.emitter is None:
        message = "Only a follow-up can have an undo. Send the step from an agent."
        return ErrorInfo(ErrorCode.ROUTING_ERROR, message, final=True)
    if not request.runtime.table.candidates(undo).ranked:
        message = (
            f"{str(request.envelope.intent)!r} was not sent, since no agent serves its undo "
            f"{str(undo)!r}. Register an agent for that, or load the plugin that has one."
        )
        return ErrorInfo(ErrorCode.CAPABILITY_NOT_FOUND, message, final=True)
    step, taker = request.envelope.intent.contract, undo.contract
    if step is not None and taker is not None and not fits(step.output, taker.input):
        message = (
            f"{str(step)!r} was not sent, since it gives {name_of(step.output)} and its undo "
            f"{str(undo)!r} takes {name_of(taker.input)}. An undo gets its step's answer, so have "
            "the step return what the undo needs."
        )
        return ErrorInfo(ErrorCode.VALIDATION_ERROR, message, final=True)
    return None


def undo(attempt: Attempt, response: AgentResponse | None, *, apart: bool) -> None:
    if response is not None and (response.follow_ups or response.metadata.undo):
        attempt.request.runtime.undo(attempt, response, apart=apart)


def undo_unused(request: Request, response: AgentResponse, *, apart: bool) -> AgentResponse:
    """For a request that has failed, or been given up, after its attempts succeeded.

    One agent's failure in a broadcast does not undo the others' work.
    """
    own = request.entries.get(response.metadata.agent or "")
    is_used = response.ok or (isinstance(own, AgentResponse) and not own.ok)
    if not request.succeeded or (is_used and not request.cancellation.given_up):
        return response
    for attempt in reversed(request.succeeded):
        undo_success(attempt, apart=apart)
    return request.with_entries(response)


def undo_success(attempt: Attempt, *, apart: bool) -> None:
    undo(attempt, attempt.outcome, apart=apart)
    assert attempt.outcome is not None
    attempt.request.enter(attempt.binding.agent, attempt.outcome)


def came_late(attempt: Attempt, late: AgentResponse) -> None:
    hooks = attempt.request.runtime.hooks  # none, once the plugins have been shut down
    observe(hooks.late_outcome, attempt.hook_arguments(late))
    undo(attempt, late, apart=True)
