"""One envelope's way from the router to its agents and back."""

from collections.abc import Callable, Mapping
from functools import partial
from logging import DEBUG
from time import perf_counter
from typing import Any

import attrs

from .._agents.base import BaseAgent
from .._logs import FieldLogger, request_fields, router_log
from .._matching.plans import Plan, lesser
from .._matching.table import Table
from .._runtime.checkpoints import CheckpointStore, MemoryCheckpoints
from .._runtime.hooks import Hooks, run_hooks
from .._runtime.in_flight import InFlight
from .._runtime.limits import NOT_AWAITED
from .._runtime.registration import Binding, Registration
from .._runtime.runtime import Settings
from .._runtime.tree import Attempt, Request, agents_of, current_attempt
from .._runtime.workers import Workers
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ErrorCode, RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo
from .._values.ids import new_id
from .._values.mappings import EMPTY
from .._values.request import (
    NO_CONTEXT,
    NO_ROUTING,
    UNROUTED,
    IntentContext,
    evolve_path,
)
from .._values.response import AgentResponse
from .._values.text import did_you_mean
from .follow_ups import as_follow_up
from .isolation import copy_containers
from .waiting import run_on_workers

DIRECT, FALLBACK, BROADCAST, GATHER, PARALLEL = RoutingStrategy

_CLOSED = ErrorInfo(ErrorCode.CANCELLED, "The router is closed. Make a new one to route again.")


class Dispatcher:
    def __init__(self, settings: Settings, table: Table, register: Callable[..., None]) -> None:
        self.id = new_id()
        self.settings = settings
        self.register = register
        self.checkpoints: CheckpointStore = MemoryCheckpoints()
        self.table = table
        self.hooks = Hooks(settings)
        self.workers = Workers(settings.max_workers)
        self.worker_threads = self.workers.threads
        self.in_flight: InFlight[Request] = InFlight(
            open=True
        )  # counts requests, not their follow-ups
        place = {name: getattr(settings, name) for name in ("node_id", "environment", "studio_id")}
        self._place = {name: value for name, value in place.items() if value is not None}
        self._placed_context = IntentContext(**self._place)

    def route(
        self,
        envelope: IntentEnvelope,
        services: Mapping[Any, Any] = EMPTY,
        only: Registration | None = None,
    ) -> AgentResponse:
        """Route a request. From inside one of this router's agents, that is a follow-up.

        `only` is for a direct call of `handle()`: that agent, its guards, and no hooks.
        """
        caller = current_attempt.get()
        if caller is not None:
            if caller.ended and not caller.abandoned:
                caller = None  # a task that outlived its call, with a copy of its variables
            elif caller.registration.host is self:
                envelope = envelope if only else as_follow_up(caller, envelope)
                return self.follow_up(envelope, caller, services, only)
        request = Request(envelope, caller, self.settings, services, only)
        if caller is not None:
            request.budget = request.budget.lowered_to(self.settings.max_hops)
            caller.await_request(request)
        try:
            return self._run(request, None if self.in_flight.enter(request) else _CLOSED)
        finally:
            self.in_flight.leave(request)

    def follow_up(
        self,
        envelope: IntentEnvelope,
        emitter: Attempt,
        services: Mapping[Any, Any] = EMPTY,
        only: Registration | None = None,
    ) -> AgentResponse:
        inherited = emitter.request.services
        services = inherited if services is EMPTY else {**inherited, **services}
        request = Request(envelope, emitter, self.settings, services, only)
        request.is_follow_up = True
        emitter.await_request(request)
        return self._run(request, NOT_AWAITED if request.cancelled else None)

    def _run(self, request: Request, refusal: ErrorInfo | None) -> AgentResponse:
        if self._place:
            self._add_router_context(request)
        hooks = self.hooks
        try:
            if hooks.watch_routes and request.only is None:
                response = run_hooks(
                    request, partial(self._run_with_hooks, request, refusal, hooks)
                )
            else:
                plan = self._plan(request)
                if request.is_follow_up:
                    refusal = refusal or _refuse_emit(request)
                response = request.refuse(refusal) if refusal else self._follow(request, plan)
        except BaseException:
            request.response = request.cut_off()
            raise
        finally:
            request.caller = None  # it holds this route, and a cycle would wait for the collector
        request.response = response
        if router_log.isEnabledFor(DEBUG):
            _log(request, response)
        return response

    def _run_with_hooks(
        self, request: Request, refusal: ErrorInfo | None, hooks: Hooks
    ) -> AgentResponse:
        request.envelope = _passed_on(request, request.envelope.payload)  # hooks see the trace id
        refusal = refusal or hooks.admit(request) or _refuse_emit(request)
        if self._place:
            self._add_router_context(request)  # again: a hook may have brought a context of its own
        plan = self._plan(request)
        if refusal := refusal or request.obstacle():
            response = request.refuse(refusal)
        else:
            response = hooks.around_route(request, partial(self._follow, request, plan))
        hooks.routed(request, response)
        return response

    def _add_router_context(self, request: Request) -> None:
        given = request.envelope.context
        missing: dict[str, Any] = {
            name: value for name, value in self._place.items() if getattr(given, name) is None
        }
        if missing:
            filled = self._placed_context if given is NO_CONTEXT else attrs.evolve(given, **missing)
            request.envelope = attrs.evolve(request.envelope, context=filled)

    def _plan(self, request: Request) -> Plan:
        envelope, only = request.envelope, request.only
        if only is not None:
            bindings = [
                binding for binding in only.bindings if binding.pattern.matches(envelope.intent)
            ]
            step = min(bindings, key=self.table.rank) if bindings else only.name
            plan = Plan(DIRECT, (step,), envelope.routing)
        elif envelope.routing is NO_ROUTING:
            plan = self.table.candidates(envelope.intent).default_plan
        else:
            plan = self.table.candidates(envelope.intent).plan(envelope.routing)
        if plan.options is not NO_ROUTING:
            request.limit(plan.options)
        return plan

    def _follow(self, request: Request, plan: Plan) -> AgentResponse:
        """Try the plan's steps one after another, until its strategy is content."""
        strategy = plan.strategy
        if strategy is GATHER or strategy is PARALLEL:
            return self._follow_at_once(request, plan)
        run = self._hooked_call if self.hooks.handle and request.only is None else _attempt
        for step in plan.steps:
            if not isinstance(step, Binding):
                error = self._not_served(request, step)
                if obstacle := error if strategy is DIRECT else request.spend_hop():
                    return request.refuse(obstacle)
                stamp = request.stamp(step, (step,), perf_counter(), EMPTY)
                response = AgentResponse(error=error, metadata=stamp)
            elif not step.registration.registered:
                continue
            elif obstacle := request.spend_hop():
                return request.refuse(obstacle)
            else:
                attempt = _prepare(request, plan, step)
                request.running = (attempt,)
                timed = attempt.timeout is not None
                response = (
                    run_on_workers(self.workers, [attempt], run)[attempt] if timed else run(attempt)
                )
            request.attempts += (response,)
            request.running = ()
            if strategy is DIRECT:
                return request.answer(response, request.attempts)
            if strategy is FALLBACK and (response.error is None or response.error.final):
                break
        return self._conclude(request, strategy)

    def _follow_at_once(self, request: Request, plan: Plan) -> AgentResponse:
        attempts, obstacle = [], None
        for step in plan.steps:
            if isinstance(step, Binding) and step.registration.registered:
                if obstacle := request.spend_hop():
                    break
                attempts.append(_prepare(request, plan, step))
        request.running = tuple(attempts)
        racing = plan.strategy is PARALLEL
        run = self._hooked_call if self.hooks.handle else _attempt
        responses = run_on_workers(self.workers, attempts, run, until_success=racing)
        request.attempts = tuple(responses[attempt] for attempt in attempts)
        request.running = ()
        if racing and (winner := next((each for each in responses.values() if each.ok), None)):
            return request.answer(winner, request.attempts)
        return request.refuse(obstacle) if obstacle else self._conclude(request, plan.strategy)

    def _conclude(self, request: Request, strategy: RoutingStrategy) -> AgentResponse:
        attempts = request.attempts
        if not attempts:
            return request.refuse(self.table.not_found(request.envelope.intent))
        if strategy is FALLBACK:
            return request.answer(attempts[-1], attempts)
        return request.answer(
            next((each for each in attempts if not each.ok), attempts[0]), attempts
        )

    def _hooked_call(self, attempt: Attempt) -> AgentResponse:
        return self.hooks.around_attempt(attempt, partial(_attempt, attempt))

    def _not_served(self, request: Request, name: str) -> ErrorInfo:
        intent = request.envelope.intent
        hint = did_you_mean(name, self.table.candidates(intent).by_name)
        message = f"No agent named {name!r} serves {str(intent)!r}.{hint}"
        return ErrorInfo(ErrorCode.ROUTING_ERROR, message)

    def forwarded_headers(self, envelope: IntentEnvelope) -> Mapping[str, str]:
        return self.hooks.forwarded_headers(envelope)

    def state_changed(self, definition: AgentDefinition, old: AgentState, new: AgentState) -> None:
        hooks = self.hooks
        hooks.notify(hooks.state_changed, {"definition": definition, "old": old, "new": new})


def _refuse_emit(request: Request) -> ErrorInfo | None:
    if request.is_follow_up and request.caller is not None:
        return request.caller.registration.refuse_emit(request.envelope.intent)
    return None


def _prepare(request: Request, plan: Plan, binding: Binding) -> Attempt:
    envelope = request.envelope
    timeout = binding.registration.definition.timeout
    if plan.options.timeout is not None:
        timeout = lesser(timeout, plan.options.timeout)
    # An abandoned call runs on beside its caller, so a timed one gets its own payload too.
    if len(plan.steps) > 1 or plan.strategy is not DIRECT or timeout is not None:
        envelope = _passed_on(request, copy_containers(envelope.payload))
    attempt = Attempt(request, binding, envelope)
    if timeout is not None:
        attempt.set_timeout(timeout)
    return attempt


def _passed_on(request: Request, payload: Any) -> IntentEnvelope:
    """The route's envelope with its trace id, and the agents that have had it so far."""
    given = request.envelope
    path = given.routing_metadata
    if request.attempts:
        path = evolve_path(
            UNROUTED, path.decision_path + agents_of(request.attempts), path.call_chain
        )
    return evolve_envelope(
        given, given.intent, payload, given.context, request.metadata, given.routing, path
    )


def _attempt(attempt: Attempt) -> AgentResponse:
    if attempt.request.cancelled or attempt.abandoned:  # while it was on its way here
        return attempt.response or attempt.abandon(NOT_AWAITED)
    outer = current_attempt.get()
    try:
        current_attempt.set(
            attempt
        )  # inside the `try`, since a signal's exception can come at any call
        return BaseAgent.handle(attempt.registration.agent, attempt.envelope)
    except BaseException:
        attempt.registration.in_flight.leave(
            attempt
        )  # even in the `finally` where `handle` does this
        raise
    finally:
        current_attempt.set(outer)


def _log(request: Request, response: AgentResponse) -> None:
    stamp = response.metadata
    fields = {"agent": stamp.agent, **request_fields(request.envelope.intent, request.metadata)}
    FieldLogger(router_log, fields).debug(
        "Routed %s to %s in %.3f ms: %s",
        stamp.intent,
        stamp.agent or "no agent",
        stamp.duration * 1000,
        response.error.code if response.error else "ok",
    )
