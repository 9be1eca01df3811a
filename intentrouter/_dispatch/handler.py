"""One try by one agent: begin it, run it through `handle()`, and end it.

The `Attempt` is the record of that try. Every way through ends in its `finish(payload, error)`,
which returns them as a response, stamped with the request's ids, the agent's name and the time.
"""

import threading
from time import perf_counter
from typing import final

from .._current import current
from .._hooks.calling import attempt_arguments, observe
from .._hooks.wrappers import around_attempt
from .._matching.bindings import Binding
from .._matching.plans import Plan, lesser
from .._payloads.building import PayloadError
from .._values.enums import RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo
from .._values.request import NO_CONTEXT, UNROUTED, evolve_path
from .._values.response import AgentResponse, evolve_response
from . import failures, guards
from .attempt import Attempt
from .attempt_hooks import admit_attempt, report_if_late
from .isolation import copy_containers
from .limits import NOT_AWAITED
from .request import Request
from .scopes import NONE, cut_context, cut_metadata

_DIRECT = RoutingStrategy.DIRECT


def begin_attempt(
    request: Request, plan: Plan, binding: Binding, after: AgentResponse | None = None
) -> Attempt:
    """The record of a new try, which a plugin may refuse or restore. `after` is the last one."""
    hooks, envelope = request.hooks, request.envelope
    timeout = binding.definition.timeout
    if plan.options.timeout is not None:
        timeout = lesser(timeout, plan.options.timeout)
    # Only an attempt that no other can follow or outlive may have the sender's own payload.
    if plan.strategy is not _DIRECT or len(plan.steps) > 1 or timeout is not None or hooks.retry:
        envelope = _own_copy(request, plan, binding)
    attempt = Attempt(request, binding, binding.owner, envelope)
    if after is not None:
        attempt.retried = (*after.retried, evolve_response(after, retried=()))
    request.entries[binding.agent] = attempt  # until `end_attempt` puts its response there
    if hooks.admit_attempt:
        admit_attempt(attempt)
    if timeout is not None and attempt.response is None:
        _set_timeout(attempt, timeout)
    return attempt


def run_attempt(attempt: Attempt) -> AgentResponse:
    """Run it on this thread, unless it has ended already."""
    try:
        if attempt.response is not None:  # a plugin refused or restored it
            return attempt.response
        if attempt.request.hooks.handle:
            return around_attempt(attempt, _call_agent)
        return _call_agent(attempt)
    finally:
        if attempt.request.hooks.late_outcome:
            report_if_late(attempt, "runner")


def _call_agent(attempt: Attempt) -> AgentResponse:
    """`handle(env)` is public and takes no attempt, so it finds that in the variable `current`."""
    request = attempt.request
    if request.cancelled or attempt.abandoned:  # while it was on its way here
        return attempt.abandon(NOT_AWAITED)
    if aborted := request.aborted:
        return attempt.finish(None, aborted)
    outer = current.get()
    try:
        current.set(attempt)  # inside the `try`, since a signal's exception can come at any call
        # Through the class, so that nothing assigned to `handle` later can skip the guards.
        return Handler.handle(attempt.registration.agent, attempt.envelope)  # type: ignore[arg-type]
    except BaseException as error:
        attempt.registration.in_flight.leave(attempt)  # it may have come in `handle`'s `finally`
        return attempt.finish(None, failures.aborted_by(attempt, error))
    finally:
        current.set(outer)


class Handler:
    """The base class of `BaseAgent`, with the part of an agent that a request passes through."""

    @final
    def handle(self, env: IntentEnvelope) -> AgentResponse:
        """Guard and run `handle_intent`, and stamp its response. Failures are responses too."""
        attempt = current.get()
        if (
            not isinstance(attempt, Attempt)
            or attempt.thread is not None
            or attempt.registration.agent is not self  # type: ignore[comparison-overlap]
        ):
            return self._handle_without_router(env)  # it sets up an attempt, and comes back here
        attempt.thread = threading.get_ident()
        try:
            if refusal := guards.enter(attempt):  # the agent is paused, busy or not licensed
                return attempt.finish(None, refusal)
            seen = _envelope_for_agent(attempt)
            if not isinstance(seen, IntentEnvelope):
                return attempt.finish(None, seen)
            attempt.ran = True
            try:
                answer = self.handle_intent(seen)
            except BaseException as error:
                return attempt.finish(None, failures.raised(attempt, error, seen))
            return _finish_with(attempt, answer)
        finally:
            attempt.registration.in_flight.leave(attempt)

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        """Do the work. Many threads may be in here at once, up to `max_concurrency`."""
        raise NotImplementedError

    def _handle_without_router(self, env: IntentEnvelope) -> AgentResponse:
        raise NotImplementedError


def _envelope_for_agent(attempt: Attempt) -> IntentEnvelope | ErrorInfo:
    """With the payload built by `input=`, only what its scope allows, and its name on the path."""
    registration, env = attempt.registration, attempt.envelope
    payload, context, path = env.payload, env.context, env.routing_metadata
    if attempt.binding.build_input is not None:
        try:
            payload = attempt.binding.build_input(payload)
        except PayloadError as error:
            return failures.wrong_input(attempt, error)
    if context is not NO_CONTEXT:
        context = attempt.seen_context = cut_context(context, registration.scope)
    ids = cut_metadata(env.metadata, NONE) if registration.scope is NONE else env.metadata
    if path is UNROUTED:  # as most are, so this one is made only once
        path = registration.first_on_path
    else:
        path = evolve_path(path, decision_path=path.decision_path + registration.path)
    return evolve_envelope(env, env.intent, payload, context, ids, env.routing, path)


def _finish_with(attempt: Attempt, answer: object) -> AgentResponse:
    """Take what the handler returned: count its tokens, and build its payload by `output=`."""
    if not isinstance(answer, AgentResponse):
        return attempt.finish(None, attempt.refusal or failures.not_a_response(attempt, answer))
    if answer.usage is not None and not attempt.has_counted(answer):
        attempt.add_usage(answer.usage)
    if attempt.refusal is not None:  # by `context.require`, even if the agent caught it
        return attempt.finish(None, attempt.refusal)
    if type(answer.payload) in failures.UNRUN:  # a generator or a coroutine
        return attempt.finish(None, answer.error or failures.unrun(attempt, answer.payload))
    payload = answer.payload
    if answer.error is None and attempt.binding.build_output is not None:
        try:
            payload = attempt.binding.build_output(payload)
        except PayloadError as error:
            return attempt.finish(None, failures.wrong_output(attempt, error))
    return attempt.finish(payload, answer.error)


def end_attempt(attempt: Attempt, response: AgentResponse) -> None:
    """On the caller's side: the response takes the attempt's place, and the observers hear."""
    request = attempt.request
    request.entries[attempt.binding.agent] = attempt.response = response
    if request.hooks.attempted:
        observe(request.hooks.attempted, attempt_arguments(attempt, response))
    if request.hooks.late_outcome:
        report_if_late(attempt, "caller")


def report_cut_off(request: Request) -> None:
    """An exception is leaving the request. Its attempts end too, so that plugins can let go."""
    for attempt in request.running():
        end_attempt(attempt, attempt.response or attempt.abandon(NOT_AWAITED))


def _own_copy(request: Request, plan: Plan, binding: Binding) -> IntentEnvelope:
    """The envelope with a payload of its own, and the agents that have had it on its path."""
    envelope = request.envelope
    path = envelope.routing_metadata
    earlier = () if plan.is_concurrent else tuple(request.entries)
    if binding.agent in request.entries:  # a retry, and an agent is on the path only once
        earlier = earlier[:-1]
    return evolve_envelope(
        envelope,
        payload=copy_containers(envelope.payload),
        routing_metadata=evolve_path(path, path.decision_path + earlier),
    )


def _set_timeout(attempt: Attempt, seconds: float) -> None:
    request = attempt.request
    attempt.timeout = seconds
    attempt.cutoff = min(perf_counter() + seconds, request.deadline)
    if attempt.cutoff == request.deadline:
        attempt.timeout_from = "caller"
    elif seconds == attempt.definition.timeout:
        attempt.timeout_from = "agent"
    else:
        attempt.timeout_from = "caller" if seconds == request.envelope.routing.timeout else "route"
