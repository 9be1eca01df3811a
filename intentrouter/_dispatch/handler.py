"""One try by one agent: begin it, and run it through `handle()`.

The `Attempt` is the record of that try. Every way through ends in its `finish(payload, error)`,
which returns them as a response, stamped with the request's ids, the agent's name and the time.
"""

from functools import partial
from typing import final

from .._current import current
from .._hooks.calling import observe
from .._hooks.wrappers import around
from .._matching.bindings import Binding
from .._matching.plans import Plan, lesser
from .._payloads.faults import PayloadError
from .._values.enums import Effects, RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope, new_envelope
from .._values.errors import ErrorInfo
from .._values.mappings import EMPTY
from .._values.request import NO_CONTEXT, UNROUTED, evolve_path, new_path
from .._values.response import AgentResponse, evolve_response
from . import failures, guards
from .admission import admit_attempt
from .attempt import Attempt
from .cancellation import NOT_AWAITED
from .effects import in_doubt
from .hook_answers import AttemptAnswers
from .isolation import copy_containers
from .keys import key_of, with_key_from
from .promised import unpromised
from .request import Request
from .service_scopes import leave
from .services import ABSENT
from .unused import came_late, undo
from .visibility import NONE, cut_context, cut_metadata

_DIRECT = RoutingStrategy.DIRECT


def begin_attempt(
    request: Request, plan: Plan, binding: Binding, after: AgentResponse | None = None
) -> Attempt:
    """The record of a new try, which a plugin may refuse or restore. `after` is the last one."""
    hooks, envelope = request.hooks, request.envelope
    timeout = binding.definition.timeout
    if plan.options.timeout is not None or envelope.routing.timeout is not None:
        timeout = lesser(timeout, lesser(plan.options.timeout, envelope.routing.timeout))
    # Only an attempt that no other can follow or outlive may have the sender's own payload.
    if plan.strategy is not _DIRECT or len(plan.steps) > 1 or timeout is not None or hooks.retry:
        envelope = _own_copy(request, plan, binding)
    if plan.strategy is not _DIRECT and (key := key_of(envelope)):
        envelope = with_key_from(envelope, key, binding.agent)
    retried = () if after is None else (*after.retried, evolve_response(after, retried=()))
    attempt = Attempt(request, binding, envelope, retried)
    if request.undoing is not None and request.undoing.apart:
        attempt.separate_services()
    if hooks.admit_attempt:
        admit_attempt(attempt)
    if timeout is not None and attempt.is_running:
        attempt.limit_to(timeout)
    return attempt


def run_attempt(attempt: Attempt) -> None:
    """Run it on this thread, unless a plugin has refused or restored it."""
    undoable = attempt.envelope.routing.undo and attempt.request.runtime.undoable
    try:
        if attempt.outcome is not None:
            return
        if undoable:
            undoable.enter(attempt)
        if hooks := attempt.request.hooks.handle:
            serve = partial(_serve, attempt)
            response = around(hooks, attempt.hook_arguments(), AttemptAnswers(attempt), serve)
        else:
            response = _serve(attempt)
        if response.error is not None and not attempt.abandoned:  # perhaps only by a wrapper
            undo(attempt, response, apart=True)
    finally:
        try:
            if (late := attempt.let_go()) is not None:
                came_late(attempt, late)
        finally:
            if undoable:
                undoable.leave(attempt)


def end_attempt(attempt: Attempt) -> AgentResponse:
    """On the caller's side: the outcome takes the attempt's place, and the observers hear."""
    request, response = attempt.request, attempt.cut_off(NOT_AWAITED)
    if response.error is not None and (attempt.abandoned or attempt.restored):
        undo(attempt, response, apart=True)
        response = attempt.cut_off(NOT_AWAITED)
    request.leave(attempt, response)
    if request.hooks.attempted:
        observe(request.hooks.attempted, attempt.hook_arguments(response))
    if (late := attempt.let_go()) is not None:
        came_late(attempt, late)
    return response


def _serve(attempt: Attempt) -> AgentResponse:
    """Call the agent, undo its steps if it fails, and leave the services that are its alone."""
    try:
        response = _call_agent(attempt)
        if response.error is not None and not attempt.abandoned:
            undo(attempt, response, apart=False)
            response = attempt.cut_off(NOT_AWAITED)
    except BaseException as error:
        if isinstance(error, Exception):  # a type in `propagate`; anything else is as a crash
            undo(attempt, attempt.cut_off(NOT_AWAITED), apart=False)
        if attempt.scope is not None:
            attempt.scope.leave(error)
        raise
    if attempt.scope is not None and (fault := leave(attempt.scope, attempt.request, response)):
        return attempt.fail(fault)
    return response


def _call_agent(attempt: Attempt) -> AgentResponse:
    """`handle(env)` is public and takes no attempt, so it finds that in the variable `current`."""
    cancellation = attempt.request.cancellation
    if cancellation.given_up or not attempt.follow_ups.is_open:  # while it was on its way here
        return attempt.abandon(NOT_AWAITED)
    if cancellation.has_come and (aborted := cancellation.aborted):
        return attempt.finish(None, aborted)
    outer = current.get()
    try:
        current.set(attempt)  # inside the `try`, since a signal's exception can come at any call
        # Through the class, so that nothing assigned to `handle` later can skip the guards.
        return Handler.handle(attempt.registration.agent, attempt.envelope)  # type: ignore[arg-type]
    except BaseException as error:
        attempt.registration.in_flight.leave(attempt)  # it may have come in `handle`'s `finally`
        return attempt.fail(failures.aborted_by(attempt, error))
    finally:
        current.set(outer)


class Handler:
    """The base class of `BaseAgent`, with the part of an agent that a request passes through.

    It is here so that the dispatcher need not import the agents' own API.
    """

    @final
    def handle(self, env: IntentEnvelope) -> AgentResponse:
        """Guard and run `handle_intent`, and stamp its response. Failures are responses too.

        It cannot be overridden. Calling it yourself keeps the guards and skips the plugins' hooks.
        """
        attempt = current.get()
        if not (isinstance(attempt, Attempt) and attempt.claim(self)):
            return self._handle_without_router(env)  # it sets up an attempt, and comes back here
        registration = attempt.registration
        try:
            bar = attempt.request.limits.bar
            if bar and attempt.binding.is_once and not bar.spares(attempt.envelope.routing):
                return attempt.finish(None, guards.effects_barred(attempt.binding, bar.reason))
            if refusal := guards.enter(registration, attempt, env.context):
                return attempt.finish(None, refusal)  # the agent is paused, busy or not licensed
            for key in registration.needs:
                if attempt.find_service(key) is ABSENT:
                    return attempt.finish(None, failures.no_service(attempt, key))
            seen = _envelope_for_agent(attempt)
            if not isinstance(seen, IntentEnvelope):
                return attempt.finish(None, seen)
            if not attempt.enter_handler():
                return attempt.abandon(NOT_AWAITED)
            try:
                answer = self.handle_intent(seen)
            except BaseException as error:
                if rejected := failures.rejected(attempt, error):
                    return attempt.finish(None, attempt.refusal or rejected)
                return attempt.fail(failures.raised(attempt, error, seen))
            return _finish_with(attempt, answer)
        finally:
            registration.in_flight.leave(attempt)

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        """Do the work. Many threads may be in here at once, up to `max_concurrency`."""
        raise NotImplementedError

    def _handle_without_router(self, env: IntentEnvelope) -> AgentResponse:
        raise NotImplementedError


def _envelope_for_agent(attempt: Attempt) -> IntentEnvelope | ErrorInfo:
    """With the payload built by `input=`, only what its scope allows, and its name on the path."""
    binding, scope, env = attempt.binding, attempt.registration.scope, attempt.envelope
    payload, context, ids, path = env.payload, env.context, env.metadata, env.routing_metadata
    if binding.build_input is not None:
        try:
            payload = binding.build_input(payload)
        except PayloadError as error:
            return failures.wrong_input(attempt, error)
        plan, table = attempt.request.plan, attempt.request.runtime.table
        if plan and plan.ruled_out and (fault := table.misrouted(binding, plan.ruled_out, payload)):
            return fault
    if context is not NO_CONTEXT:
        context = cut_context(context, scope)
    if ids.headers is not EMPTY or scope is NONE:
        ids = cut_metadata(ids, scope)
    if path is UNROUTED:  # as most are, so this one is made only once
        path = attempt.registration.first_on_path
    else:
        path = new_path(path.decision_path + binding.path, path.call_chain)
    return new_envelope(env.intent, payload, context, ids, env.routing, path)


def _finish_with(attempt: Attempt, answer: object) -> AgentResponse:
    """Take what the handler returned: count its tokens, and build its payload by `output=`."""
    if not isinstance(answer, AgentResponse):
        return attempt.fail(attempt.refusal or failures.not_a_response(attempt, answer))
    if answer.usage is not None and not attempt.follow_ups.include(answer):
        attempt.add_usage(answer.usage)
    payload, binding = answer.payload, attempt.binding
    if type(payload) in failures.UNRUN:  # a generator or a coroutine
        unrun = failures.unrun(attempt, payload)
        if answer.error is None:
            return attempt.fail(attempt.refusal or unrun)
        payload = None
    if answer.error is not None:
        sent = attempt.follow_ups
        if not attempt.is_proxy and (sent.include(answer) or sent.failed_with(answer.error)):
            attempt.note_doubt()  # a follow-up's error says nothing of what the agent has done
        if attempt.refusal is None:
            return attempt.finish(payload, answer.error)
        error = in_doubt(attempt.refusal) if answer.error.may_have_run else attempt.refusal
        return attempt.finish(None, error)
    if attempt.refusal is not None:
        return attempt.fail(attempt.refusal)
    if attempt.saw_stopping and not _may_be_a_receipt(attempt):
        return attempt.fail(failures.cut_short(attempt))
    if binding.build_output is not None:
        try:
            payload = binding.build_output(payload)
        except PayloadError as fault:
            return attempt.fail(failures.wrong_output(attempt, fault))
    # Now, since a plugin may commit its work before the request's end.
    if attempt.envelope.intent.contract is not None and (unfit := unpromised(attempt, payload)):
        return attempt.fail(unfit)
    return attempt.finish(payload, None)


def _may_be_a_receipt(attempt: Attempt) -> bool:
    """Then its answer must not be lost, even if it is for a part of the work."""
    return attempt.binding.capability.effects is Effects.ONCE or attempt.runs_on_to_be_undone


def _own_copy(request: Request, plan: Plan, binding: Binding) -> IntentEnvelope:
    """The envelope with a payload of its own, and the agents that have had it on its path."""
    envelope = request.envelope
    path = envelope.routing_metadata
    earlier = () if plan.is_concurrent or plan.is_topic else tuple(request.entries)
    if binding.agent in request.entries:  # a retry, and an agent is on the path only once
        earlier = earlier[:-1]
    return evolve_envelope(
        envelope,
        payload=copy_containers(envelope.payload),
        routing_metadata=evolve_path(path, path.decision_path + earlier),
    )
