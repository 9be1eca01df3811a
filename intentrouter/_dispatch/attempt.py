"""One try by one agent: begin it, run it through `handle()`, and report how it ended."""

import threading
from time import perf_counter
from typing import final

from .._matching.bindings import Binding
from .._matching.plans import Plan, lesser
from .._runtime.attempt_record import Attempt
from .._runtime.current import current
from .._runtime.hooks import HOOK_FAULTS, attempt_arguments, first_refusal, observe
from .._runtime.limits import NOT_AWAITED
from .._runtime.request_record import Request
from .._values import checks
from .._values.enums import ErrorCode, RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo
from .._values.mappings import with_headers
from .._values.request import evolve_metadata, evolve_path
from .._values.response import AgentResponse, evolve_response
from . import guards, outcomes
from .isolation import copy_containers
from .restoring import restore_attempt
from .wrappers import around_attempt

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
    request.entries[binding.agent] = attempt
    if hooks.admit_attempt:
        _admit(attempt)
    if timeout is not None and attempt.response is None:
        _set_timeout(attempt, timeout)
    return attempt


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


def _admit(attempt: Attempt) -> None:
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


def run_attempt(attempt: Attempt) -> AgentResponse:
    """Run it on this thread, unless it has ended already."""
    try:
        if attempt.response is not None:
            return attempt.response
        if attempt.request.hooks.handle:
            return around_attempt(attempt, _call_agent)
        return _call_agent(attempt)
    finally:
        if attempt.request.hooks.late_outcome:
            _report_if_late(attempt, "runner")


def _call_agent(attempt: Attempt) -> AgentResponse:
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
        return outcomes.interrupted(attempt, error)
    finally:
        current.set(outer)


class Handler:
    """The part of `BaseAgent` that a request passes through."""

    @final
    def handle(self, env: IntentEnvelope) -> AgentResponse:
        """Guard and run `handle_intent`, and stamp its response. Failures are responses too."""
        attempt = current.get()
        if (
            not isinstance(attempt, Attempt)
            or attempt.thread is not None
            or attempt.registration.agent is not self  # type: ignore[comparison-overlap]
        ):
            return self._handle_without_router(env)
        attempt.thread = threading.get_ident()
        try:
            seen = guards.enter(attempt) or guards.view(attempt)
            if not isinstance(seen, IntentEnvelope):
                return attempt.finish(None, seen)
            attempt.ran = True
            try:
                answer = self.handle_intent(seen)
            except BaseException as error:
                return outcomes.raised(attempt, error, seen)
            return outcomes.returned(attempt, answer)
        finally:
            attempt.registration.in_flight.leave(attempt)

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        """Do the work. Many threads may be in here at once, up to `max_concurrency`."""
        raise NotImplementedError

    def _handle_without_router(self, env: IntentEnvelope) -> AgentResponse:
        raise NotImplementedError


def end_attempt(attempt: Attempt, response: AgentResponse) -> None:
    """On the caller's side: the response takes the attempt's place, and the observers hear."""
    request = attempt.request
    request.entries[attempt.binding.agent] = attempt.response = response
    if request.hooks.attempted:
        observe(request.hooks.attempted, attempt_arguments(attempt, response))
    if request.hooks.late_outcome:
        _report_if_late(attempt, "caller")


def report_cut_off(request: Request) -> None:
    """An exception is leaving the request. Its attempts end too, so that plugins can let go."""
    for attempt in request.running():
        end_attempt(attempt, attempt.response or attempt.abandon(NOT_AWAITED))


def _report_if_late(attempt: Attempt, side: str) -> None:
    """The side that is done second reports, so a late outcome never comes before the end."""
    attempt.sides_done.append(side)
    if attempt.sides_done[0] != side and attempt.abandoned:
        if attempt.answer is None:  # it never ran, or an exception left it
            attempt.finish(None, NOT_AWAITED)
        hooks = attempt.request.runtime.hooks  # none, once the plugins have been shut down
        observe(hooks.late_outcome, attempt_arguments(attempt, attempt.answer))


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
