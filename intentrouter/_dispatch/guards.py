"""What stands between an envelope and an agent's handler, and what the agent may emit."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

from .._payloads.building import PayloadError
from .._runtime.attempt_record import Attempt
from .._runtime.registration import Registration
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .._values.request import NO_CONTEXT, IntentContext, evolve_path
from .outcomes import payload_failure
from .scopes import cut_context, cut_metadata


def enter(attempt: Attempt) -> ErrorInfo | None:
    """Count the attempt in, or say why its agent cannot take it now."""
    registration = attempt.registration
    in_flight = registration.in_flight
    if len(in_flight.inside) < registration.calls_below_limit:
        entered = in_flight.enter(attempt)
    else:
        with registration.lock:
            if in_flight.open and (full := _why_full(registration)):
                message = f"Agent {registration.name!r} {full}. Try later."
                return ErrorInfo(ErrorCode.AGENT_BUSY, message)
            entered = in_flight.enter(attempt)
    if entered:
        return None
    if registration.lifecycle.finish_start():
        return enter(attempt)
    return registration.status.not_ready()


def _why_full(registration: Registration) -> str | None:
    limit, inside = registration.definition.max_concurrency, registration.in_flight.inside
    if limit is not None and len(inside) >= limit:
        return f"is at max_concurrency={limit}"
    # The pool charges a worker to the agent that it started with, not to one that hangs in a
    # follow-up. Without this, such an agent would get the workers of all that emit to it.
    workers, own = registration.runtime.workers, threading.get_ident()
    if own in workers.threads:
        held = {thread for thread in inside.copy().values() if thread in workers.threads}
        if len(held - {own}) >= registration.worker_share:
            return f"holds half of max_workers={workers.limit}"
    return None


def view(attempt: Attempt) -> IntentEnvelope | ErrorInfo:
    """The envelope as the agent may see it, with its name on the path, or why it may not."""
    registration, env = attempt.registration, attempt.envelope
    feature = registration.definition.feature
    if feature is not None and not has_feature(registration, feature, env.context):
        return _locked(registration, feature)
    payload, build = env.payload, attempt.binding.build_input
    if build is not None:
        try:
            payload = build(payload)
        except PayloadError as error:
            lead = f"The payload does not fit {registration.name!r}"
            return payload_failure(ErrorCode.VALIDATION_ERROR, lead, error)
    context = env.context
    if context is not NO_CONTEXT:
        context = attempt.seen_context = cut_context(context, registration.scope)
    path = env.routing_metadata
    return evolve_envelope(
        env,
        env.intent,
        payload,
        context,
        cut_metadata(env.metadata, registration.scope),
        env.routing,
        evolve_path(path, path.decision_path + registration.path),
    )


def has_feature(registration: Registration, feature: str, context: IntentContext) -> bool:
    ask = registration.runtime.settings.has_feature
    if ask is None:
        return False
    return registration.guarded("has_feature", False, _ask, ask, feature, context)


def _ask(has_feature: Callable[..., Any], feature: str, context: IntentContext) -> bool:
    answer = has_feature(feature, context)
    if inspect.isawaitable(answer):  # it would count as true
        if inspect.iscoroutine(answer):
            answer.close()
        raise TypeError("has_feature returned an awaitable. It must return True or False.")
    return bool(answer)


def _locked(registration: Registration, feature: str) -> ErrorInfo:
    message = f"Agent {registration.name!r} needs the feature {feature!r}, which is not granted."
    if registration.runtime.settings.has_feature is None:
        message += " Grant features with Router(has_feature=...)."
    return ErrorInfo(ErrorCode.LICENSE_REQUIRED, message, details={"feature": feature})


def refuse_emit(emitter: Registration, intent: IntentRef) -> ErrorInfo | None:
    if emitter.definition.emits is None or any(each.matches(intent) for each in emitter.emits):
        return None
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"Agent {emitter.name!r} may not emit {str(intent)!r}. Add it to the agent's `emits`.",
    )
