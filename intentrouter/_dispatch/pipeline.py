"""One envelope's way through the router: admit it, plan it, run it, and tell the observers.

The `Request` is the record of that way: the envelope, the limits on depth, hops and time, and the
attempts so far. Steps about `hooks` do nothing unless a plugin has such a hook.
"""

import threading
from collections.abc import Mapping
from logging import DEBUG
from typing import Any

from .._current import current
from .._hooks.calling import HOOK_FAULTS, NO_HOOKS, first_refusal, observe, request_arguments
from .._hooks.wrappers import around_request
from .._hosting.registration import Registration
from .._hosting.runtime import Runtime
from .._logs import FieldLogger, request_fields, router_log
from .._matching.plans import Plan
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo, RequestAborted
from .._values.mappings import EMPTY
from .._values.request import NO_ROUTING, evolve_metadata
from .._values.response import AgentResponse
from .attempt import Attempt
from .follow_ups import as_follow_up
from .guards import refuse_emit
from .handler import report_cut_off
from .limits import CLOSED, MAX_NESTING, NOT_AWAITED, TOO_NESTED
from .listener import Listener
from .request import Request
from .restoring import restored_request
from .strategies import run_plan


def route(
    runtime: Runtime,
    envelope: IntentEnvelope,
    services: Mapping[Any, Any] = EMPTY,
    only: Registration | None = None,
    listener: Listener | None = None,
) -> AgentResponse:
    """Route a request. From inside one of this router's agents, that is a follow-up.

    `only` is for a direct call of `handle()`: that agent, its guards, and no hooks.
    """
    here = current.get()  # None, unless an agent or a hook is calling
    caller = None if here is None else _live_attempt(here)
    if caller is not None and caller.request.runtime is runtime:
        envelope = envelope if only else as_follow_up(caller, envelope)
        return _follow_up(caller, envelope, services, only, listener)
    request = Request(runtime, envelope, caller, services)  # it gives the envelope a trace id
    if only is not None:
        request.only, request.hooks = only, NO_HOOKS
    if caller is not None:  # an agent of another router, whose limits hold here too
        request.budget = request.budget.lowered_to(runtime.settings.max_hops)
        request.join(caller, as_follow_up=False)
    elif here and isinstance(here, Request) and here.response is None:  # a hook
        request.nesting = here.nesting + 1
        if request.nesting > MAX_NESTING:
            return request.refuse(TOO_NESTED)
    if listener is not None:
        listener._attach(request)
    try:
        return _run(request, None if runtime.in_flight.enter(request) else CLOSED)
    finally:
        runtime.in_flight.leave(request)


def _live_attempt(here: Attempt | Request) -> Attempt | None:
    """A task can outlive its attempt with a copy of the variables. Then it has no caller.

    An abandoned attempt has ended too, but its agent still runs, and is still the caller.
    """
    return here if isinstance(here, Attempt) and (here.abandoned or not here.ended) else None


def emit(
    emitter: Attempt, envelope: IntentEnvelope, listener: Listener | None = None
) -> AgentResponse:
    """Route a follow-up. An abort is raised, so that no emitter can go on by mistake."""
    if emitter.request.aborted is None:
        response = _follow_up(emitter, envelope, EMPTY, None, listener)
    if aborted := emitter.request.aborted:
        emitter.saw_stopping = True
        raise RequestAborted(aborted)
    return response


def _follow_up(
    emitter: Attempt,
    envelope: IntentEnvelope,
    services: Mapping[Any, Any],
    only: Registration | None,
    listener: Listener | None,
) -> AgentResponse:
    above = emitter.request
    services = above.services if services is EMPTY else {**above.services, **services}
    request = Request(above.runtime, envelope, emitter, services)
    if only is not None:
        request.only, request.hooks = only, NO_HOOKS
    elif threading.get_ident() == emitter.thread:
        request.position = emitter.emitted
        emitter.emitted += 1
    request.join(emitter, as_follow_up=True)
    if listener is not None:
        listener._attach(request)
    return _run(request, request.aborted or (NOT_AWAITED if request.cancelled else None))


def _run(request: Request, refusal: ErrorInfo | None) -> AgentResponse:
    """The one pipeline. Roots and follow-ups take it, with hooks or without."""
    hooks, outer = request.hooks, current.get()
    try:
        current.set(request)  # inside the `try`, since a signal's exception can come at any call
        refusal = refusal or _admit(request)
        plan = _plan(request)
        if refusal is None and request.recorded is None:
            refusal = request.obstacle()  # it is too deep, too late or given up
            if refusal is None and hooks.after_admit:
                refusal = first_refusal(hooks.after_admit, request_arguments(request), request)
        if refusal is not None:
            request.recorded = None
            response = request.refuse(refusal)
        elif request.recorded is not None:  # a plugin has restored an earlier answer
            response = restored_request(request, request.recorded)
        elif hooks.route:
            response = around_request(request, run_plan, plan)
        else:
            response = run_plan(request, plan)
        if request.root_abort is not None:
            response = request.with_abort(response)
        for hook in hooks.routed:
            observe((hook,), request_arguments(request, response))
            response = request.with_abort(response)  # such as for an answer it could not record
    except BaseException:
        request.end(request.cut_off())
        report_cut_off(request)
        raise
    finally:
        current.set(outer)
    request.end(response)
    if router_log.isEnabledFor(DEBUG):
        _log(request, response)
    return response


def _admit(request: Request) -> ErrorInfo | None:
    """Let each hook change the envelope or refuse it, and then check the emitter's `emits`."""
    hooks = request.hooks
    if hooks.before_admit:
        refusal = first_refusal(hooks.before_admit, request_arguments(request), request)
        if refusal is not None or request.recorded is not None:
            return refusal
    for hook in () if request.skips_admit else hooks.admit:
        try:
            verdict = hook.call(request_arguments(request))
        except HOOK_FAULTS as error:
            return hook.raised(error, request)
        if verdict is None:
            continue
        if isinstance(verdict, ErrorInfo):
            return verdict
        if not isinstance(verdict, IntentEnvelope) or verdict.intent != request.envelope.intent:
            return hook.returned(verdict, "None, an ErrorInfo, or an envelope for the same intent")
        request.take(_with_origin_kept(request, verdict))
    if request.emitter is None:
        return None
    return refuse_emit(request.emitter.registration, request.envelope.intent)


def _with_origin_kept(request: Request, changed: IntentEnvelope) -> IntentEnvelope:
    """An admit hook may change anything but where the request comes from."""
    old, metadata = request.envelope.metadata, changed.metadata
    if request.emitter is not None:
        metadata = evolve_metadata(
            metadata,
            correlation_id=old.correlation_id,
            causation_id=old.causation_id,
            source=old.source,
        )
    path = request.envelope.routing_metadata
    return evolve_envelope(changed, metadata=metadata, routing_metadata=path)


def _plan(request: Request) -> Plan:
    """Which agents to try and how. The plan's deadline and hop limit hold from here on."""
    envelope, table = request.envelope, request.runtime.table
    if request.only is None:
        plan = table.candidates(envelope.intent, envelope.payload).plan(envelope.routing)
    else:
        plan = table.plan_for(request.only.name, request.only.bindings, envelope)
    request.strategy = plan.strategy
    if plan.options is not NO_ROUTING:
        request.limit(plan.options)
    return plan


def _log(request: Request, response: AgentResponse) -> None:
    stamp = response.metadata
    FieldLogger(router_log, {"agent": stamp.agent, **request_fields(request.envelope)}).debug(
        "Routed %s to %s in %.3f ms: %s",
        stamp.intent,
        stamp.agent or "no agent",
        stamp.duration * 1000,
        response.error.code if response.error else "ok",
    )
