"""One envelope's way through the router: admit it, plan it, run it, and tell the observers.

The `Request` is the record of that way. Steps about `hooks` do nothing unless a plugin has one.
"""

import threading
from collections.abc import Mapping
from functools import partial
from logging import DEBUG
from typing import Any

from .._current import current, here
from .._hooks.calling import first_refusal, observe
from .._hooks.wrappers import around
from .._hosting.registration import Registration
from .._hosting.runtime import Runtime
from .._logs import FieldLogger, request_fields, router_log
from .._matching.plans import Plan
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, LifecycleError, RequestAborted
from .._values.mappings import EMPTY
from .._values.response import AgentResponse
from .admission import admit
from .attempt import Attempt
from .cancellation import CLOSED
from .envelopes import as_follow_up, brings_a_key
from .handler import end_attempt
from .hook_answers import RequestAnswers
from .limits import MAX_NESTING, TOO_NESTED
from .listener import Listener
from .promised import as_promised
from .request import Request
from .service_scopes import leave
from .strategies import run_plan
from .unused import undo_unused


def route(
    runtime: Runtime,
    envelope: IntentEnvelope,
    services: Mapping[Any, Any] = EMPTY,
    listener: Listener | None = None,
    only: Registration | None = None,
) -> AgentResponse:
    """Route a request. From inside one of this router's agents, that is a follow-up."""
    sender = here()  # None, unless an agent or a hook is calling
    # A task can outlive its attempt with a copy of the variables. Then it has no caller.
    caller = sender if isinstance(sender, Attempt) and sender.is_caller else None
    if caller is not None and caller.request.runtime is runtime:
        has_own_key = brings_a_key(caller, envelope)
        envelope = envelope if only else as_follow_up(caller, envelope)
        return _follow_up(caller, envelope, services, listener, only, has_own_key)
    request = Request(runtime, envelope, services, only, caller)
    if isinstance(sender, Request) and sender.response is None:  # a hook
        request.limits.nest_in(sender.limits)
        if request.limits.nesting > MAX_NESTING:
            return request.refuse(TOO_NESTED)
    if listener is not None:
        listener._attach(request)
    try:
        return run(request, None if runtime.in_flight.enter(request) else CLOSED)
    finally:
        runtime.in_flight.leave(request)


def route_later(
    runtime: Runtime, envelope: IntentEnvelope, services: Mapping[Any, Any], sender: Attempt | None
) -> AgentResponse:
    """Route what was put off, as a root. All that one such root causes shares its hops."""
    request = Request(runtime, envelope, services)
    request.limits.begin_aftermath(sender.request.limits if sender else None)
    # A closing router waits for the sender's root, and so for this one too.
    is_waited_for = sender is not None and sender.request.root.response is None
    try:
        return run(request, None if runtime.in_flight.enter(request) or is_waited_for else CLOSED)
    finally:
        runtime.in_flight.leave(request)


def current_caller(runtime: Runtime) -> Attempt | None:
    """The attempt that a request from here to that router would be a follow-up of."""
    sender = here()
    if isinstance(sender, Attempt) and sender.is_caller and sender.request.runtime is runtime:
        return sender
    return None


def emit(
    emitter: Attempt, envelope: IntentEnvelope, listener: Listener | None = None
) -> AgentResponse:
    """Route a follow-up. An abort is raised, so that no emitter can go on by mistake."""
    above = emitter.request
    if not emitter.is_caller:
        raise LifecycleError(
            f"Agent {emitter.binding.agent!r} emits {str(envelope.intent)!r} from a call that has "
            "returned. Join its threads and await its tasks first, or use router.send() to start "
            "a new request."
        )
    cancellation = above.cancellation
    if not (cancellation.has_come and cancellation.aborted):
        response = _follow_up(emitter, envelope, above.services, listener)
    if aborted := cancellation.aborted:  # the follow-up may have seen it before `has_come` is set
        emitter.note_stopping()
        raise RequestAborted(aborted)
    return response


def _follow_up(
    emitter: Attempt,
    envelope: IntentEnvelope,
    services: Mapping[Any, Any],
    listener: Listener | None,
    only: Registration | None = None,
    has_own_key: bool = False,
) -> AgentResponse:
    in_order = threading.get_ident() == emitter.thread or bool(listener and listener._in_order)
    request = Request(emitter.request.runtime, envelope, services, only, emitter, in_order)
    if listener is not None or has_own_key:
        request.note_sender(listener and listener._task, has_own_key=has_own_key)
    if listener is not None:
        listener._attach(request)
    return run(request, request.obstacle() if request.cancellation.has_come else None)


def run(request: Request, refusal: ErrorInfo | None) -> AgentResponse:
    """The one pipeline. Roots and follow-ups take it, with hooks or without."""
    hooks, outer = request.hooks, current.get()
    try:
        current.set(request)  # inside the `try`, since a signal's exception can come at any call
        refusal = refusal or admit(request)
        plan = request.make_plan()
        if refusal is None and request.asked.recorded is None:
            refusal = request.obstacle()
            if refusal is None and hooks.after_admit:
                refusal = first_refusal(hooks.after_admit, request.hook_arguments(), request)
        if refusal is not None:
            response = request.refuse(refusal)
        elif request.asked.recorded is not None:  # a plugin has an earlier answer
            response = as_promised(request, RequestAnswers(request).take_recorded())
        elif hooks.route:
            serve = partial(_serve, request, plan)
            response = around(hooks.route, request.hook_arguments(), RequestAnswers(request), serve)
            response = as_promised(request, response)
        else:
            response = _serve(request, plan)
        if response.error is not None or request.cancellation.has_come:
            response = undo_unused(request, request.with_abort(response), apart=True)
        for hook in hooks.routed:
            observe((hook,), request.hook_arguments(response))
            if request.cancellation.has_come:  # such as for an answer that it could not record
                response = request.with_abort(response)
    except BaseException as error:
        if not isinstance(error, Exception):
            request.cancellation.crash()
        request.end(request.cut_off())
        for attempt in request.running():  # they end too, so that plugins can let go
            end_attempt(attempt)
        raise
    finally:
        current.set(outer)
    request.end(response)
    if router_log.isEnabledFor(DEBUG):
        _log(request, response)
    return response


def _serve(request: Request, plan: Plan) -> AgentResponse:
    """Run the plan, and then leave the services that were opened for the request."""
    try:
        response = run_plan(request, plan)
        if request.envelope.intent.contract is not None:
            response = as_promised(request, response)
        if response.error is not None or request.cancellation.has_come:
            response = undo_unused(request, request.with_abort(response), apart=False)
    except BaseException as error:
        if request.scope is not None:
            request.scope.leave(error)
        raise
    if request.scope is not None and (fault := leave(request.scope, request, response)):
        return request.refuse(fault)
    return response


def _log(request: Request, response: AgentResponse) -> None:
    stamp = response.metadata
    FieldLogger(router_log, {"agent": stamp.agent, **request_fields(request.envelope)}).debug(
        "Routed %s to %s in %.3f ms: %s",
        stamp.intent,
        stamp.agent or "no agent",
        stamp.duration * 1000,
        response.error.code if response.error else "ok",
    )
