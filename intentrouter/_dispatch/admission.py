"""Asking the plugins whether a request or an attempt may go ahead, and in what form."""

from .._hooks.calling import HOOK_FAULTS, first_refusal
from .._values import checks
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo
from .._values.request import evolve_metadata, evolve_routing
from .attempt import Attempt
from .guards import refuse_emit
from .hook_answers import AttemptAnswers
from .request import Request


def admit(request: Request) -> ErrorInfo | None:
    """Let each hook change the envelope or refuse it, and then check the emitter's `emits`."""
    hooks = request.hooks
    if hooks.before_admit:
        refusal = first_refusal(hooks.before_admit, request.hook_arguments(), request)
        if refusal is not None or request.restored:
            return refusal
    for hook in () if request.asked.skips_admit else hooks.admit:
        arguments = request.hook_arguments()
        if request.asked.as_root:
            arguments = {**arguments, "is_root": True}
        try:
            verdict = hook.call(arguments)
        except HOOK_FAULTS as error:
            return hook.raised(error, arguments)
        if verdict is None:
            continue
        if isinstance(verdict, ErrorInfo):
            return verdict
        if not isinstance(verdict, IntentEnvelope) or verdict.intent != request.envelope.intent:
            return hook.returned(verdict, "None, an ErrorInfo, or an envelope for the same intent")
        request.take(_with_origin_kept(request, verdict))
    # The router's undo was checked with its step.
    if request.emitter is None or (request.undoing is not None and request.undoing.by_router):
        return None
    emitter, envelope = request.emitter.registration, request.envelope
    if envelope.routing.undo is not None and (
        refusal := refuse_emit(emitter, envelope.routing.undo)
    ):
        return refusal
    return refuse_emit(emitter, envelope.intent)


def _with_origin_kept(request: Request, changed: IntentEnvelope) -> IntentEnvelope:
    """An admit hook may change anything but where the request comes from."""
    old, metadata = request.envelope, changed.metadata
    if request.emitter is not None:
        metadata = evolve_metadata(
            metadata,
            correlation_id=old.metadata.correlation_id,
            causation_id=old.metadata.causation_id,
            source=old.metadata.source,
        )
    routing = (
        evolve_routing(changed.routing, undo=old.routing.undo)
        if old.routing.undo
        else changed.routing
    )
    # The old intent has its sender's contract.
    return evolve_envelope(
        changed,
        old.intent,
        metadata=metadata,
        routing=routing,
        routing_metadata=old.routing_metadata,
    )


def admit_attempt(attempt: Attempt) -> None:
    """Let the hooks refuse or restore the attempt, which ends it, or give it headers."""
    hooks = attempt.request.hooks.admit_attempt
    if refusal := first_refusal(hooks, attempt.hook_arguments(), attempt) or _add_headers(attempt):
        attempt.refuse(refusal)
    elif attempt.restored:
        AttemptAnswers(attempt).take_recorded()


def _add_headers(attempt: Attempt) -> ErrorInfo | None:
    try:
        headers = checks.mapping("attempt.headers", attempt.headers, of=str)
    except TypeError as error:
        message = f"An intentrouter_admit_attempt hook set headers that cannot be sent. {error}"
        return ErrorInfo(ErrorCode.PLUGIN_ERROR, message)
    if headers:
        attempt.add_headers(headers)
    return None
