"""What stands between an envelope and an agent's handler, and what the agent may emit."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

from .._hosting.registration import Registration
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .._values.request import IntentContext
from .attempt import Attempt


def enter(attempt: Attempt) -> ErrorInfo | None:
    """Count the attempt in, or say why its agent cannot or may not take it."""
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
    if not entered:
        has_started = registration.lifecycle.finish_start()
        return enter(attempt) if has_started else registration.status.not_ready()
    feature = registration.definition.feature
    if feature is None or has_feature(registration, feature, attempt.envelope.context):
        return None
    return _locked(registration, feature)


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
