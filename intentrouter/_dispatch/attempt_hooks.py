"""The hooks before and after an attempt: admitting it, retrying it, and its late outcome."""

from .._hooks.calling import HOOK_FAULTS, attempt_arguments, first_refusal, observe
from .._values import checks
from .._values.enums import ErrorCode
from .._values.envelope import evolve_envelope
from .._values.errors import ErrorInfo
from .._values.mappings import with_headers
from .._values.request import evolve_metadata
from .._values.response import AgentResponse
from .attempt import Attempt
from .limits import NOT_AWAITED
from .restoring import restore_attempt


def admit_attempt(attempt: Attempt) -> None:
    """Let the hooks refuse or restore the attempt, which ends it, or give it headers."""
    hooks = attempt.request.hooks.admit_attempt
    if refusal := first_refusal(hooks, attempt_arguments(attempt), attempt):
        attempt.recorded = None
        attempt.finish(None, refusal)
    elif attempt.recorded is not None:
        restore_attempt(attempt, attempt.recorded)
    elif attempt.headers:
        _add_headers(attempt)


def _add_headers(attempt: Attempt) -> None:
    try:
        own = checks.mapping("attempt.headers", attempt.headers, of=str)
    except TypeError as error:
        message = f"An intentrouter_admit_attempt hook set headers that cannot be sent. {error}"
        attempt.finish(None, ErrorInfo(ErrorCode.PLUGIN_ERROR, message))
        return
    ids = attempt.envelope.metadata
    metadata = evolve_metadata(ids, headers=with_headers(ids.headers, own))
    attempt.envelope = evolve_envelope(attempt.envelope, metadata=metadata)


def report_if_late(attempt: Attempt, side: str) -> None:
    """The side that is done second reports, so a late outcome never comes before the end."""
    attempt.sides_done.append(side)
    if attempt.sides_done[0] != side and attempt.abandoned:
        if attempt.agents_response is None:  # it never ran, or an exception left it
            attempt.finish(None, NOT_AWAITED)
        hooks = attempt.request.runtime.hooks  # none, once the plugins have been shut down
        observe(hooks.late_outcome, attempt_arguments(attempt, attempt.agents_response))


def retry_delay(attempt: Attempt, response: AgentResponse) -> float | None:
    """The seconds that a plugin wants to wait before the agent is tried again, if one does."""
    request = attempt.request
    for hook in request.hooks.retry if not response.ok and request.may_wait() else ():
        try:
            delay = hook.call(attempt_arguments(attempt, response))
            if delay is not None:
                return checks.seconds("The delay that it returned", delay, zero=True)
        except HOOK_FAULTS as error:
            hook.raised(error, request)
    return None
