"""What stands between an envelope and an agent's handler, and what the agent may emit."""

import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._hosting.registration import Call, Registration
from .._matching.bindings import Binding
from .._values.definition import Permission
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo
from .._values.exception_groups import as_fault, raise_if_propagated
from .._values.intents import IntentRef
from .._values.request import IntentContext
from .._values.slips import one_slip
from .._values.text import quoted

T = TypeVar("T")
F = TypeVar("F")


def enter(registration: Registration, call: Call, context: IntentContext) -> ErrorInfo | None:
    """Count the call in, or say why the agent cannot or may not take it."""
    in_flight, definition = registration.in_flight, registration.definition
    # While an agent has few calls and no limit of its own, none can be near, so none is counted.
    if not definition.max_concurrency and len(in_flight.inside) < registration.runtime.workers.half:
        entered = in_flight.enter(call)
    else:
        with registration.lock:
            if in_flight.open and (full := _why_full(registration)):
                message = f"Agent {registration.name!r} {full}. Try later."
                return ErrorInfo(ErrorCode.AGENT_BUSY, message)
            entered = in_flight.enter(call)
    if not entered:
        has_started = registration.finish_start()
        return enter(registration, call, context) if has_started else registration.not_ready()
    if definition.feature is None or has_feature(registration, definition.feature, context):
        return None
    return _locked(registration, definition.feature)


def _why_full(registration: Registration) -> str | None:
    limit, inside = registration.definition.max_concurrency, registration.in_flight.inside
    if limit is not None and len(inside) >= limit:
        return f"is at max_concurrency={limit}"
    # The pool charges a worker to the agent that it started with, not to one that hangs in a
    # follow-up. Without this, such an agent would get the workers of all that emit to it.
    workers, own = registration.runtime.workers, threading.get_ident()
    if own in workers.threads:
        held = {thread for thread in inside.copy().values() if thread in workers.threads}
        if len(held - {own}) >= workers.half:
            return f"holds half of max_workers={workers.limit}"
    return None


def has_feature(registration: Registration, feature: str, context: IntentContext) -> bool:
    ask = registration.runtime.settings.has_feature
    if ask is None:
        return False
    return _guarded(registration, "has_feature", False, _ask, ask, feature, context)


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


def effects_barred(binding: Binding, reason: str) -> ErrorInfo:
    remedy = binding.why_once() or (
        'If it changes nothing or may be repeated, give it effects="none" or "repeatable".'
    )
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"Agent {binding.agent!r} does work that must be done only once, but {reason}. {remedy}",
    )


def refuse_emit(emitter: Registration, intent: IntentRef) -> ErrorInfo | None:
    if emitter.definition.emits is None or any(each.matches(intent) for each in emitter.emits):
        return None
    return ErrorInfo(
        ErrorCode.UNAUTHORIZED,
        f"Agent {emitter.name!r} may not emit {str(intent)!r}. Add it to the agent's `emits`.",
    )


def objection(registration: Registration, name: str, params: Mapping[str, Any]) -> str | None:
    """Why the agent may not use that permission with these parameters."""
    reason = "it does not hold that permission. Add it to the agent's `permissions`."
    for held in registration.definition.permissions:
        if held.name == name:
            if (why_not := _why_not(registration, held, params)) is None:
                return None
            reason = why_not
    return reason


def _why_not(registration: Registration, held: Permission, params: Mapping[str, Any]) -> str | None:
    resources = held.constraints.get("resources")
    if resources is not None and params.get("resource") not in resources:
        return "its `resources` do not list the parameter `resource`."
    for key in sorted(held.constraints.keys() - {"resources"}):
        if held.validate is None or one_slip(key, ["resources"]):
            return (
                f"nothing enforces its constraint {quoted(key)}. The router knows `resources`; "
                "test any other in the permission's `validate`."
            )
    if held.validate is None:
        return None
    verdict = _guarded(registration, "validate", "its validate raised.", held.validate, params)
    return verdict if isinstance(verdict, str | None) else "its validate did not return None."


def _guarded(
    registration: Registration, what: str, failed: F, function: Callable[..., T], *args: Any
) -> T | F:
    """Call a user's function. If it raises, log that and return `failed`."""
    try:
        return function(*args)
    except BaseException as error:
        raise_if_propagated(error, registration.runtime.settings.propagate)
        if as_fault(error) is None:
            raise
        registration.log_exception(f"{what} raised for agent {registration.name!r}", error)
        return failed
