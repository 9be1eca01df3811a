"""One envelope's way from the router to its agents and back."""

from collections.abc import Callable, Mapping
from functools import partial
from logging import DEBUG
from time import perf_counter
from typing import Any

import attrs

from .._agents.base import BaseAgent
from .._agents.checkpoints import CheckpointStore, MemoryCheckpoints
from .._logs import FieldLogger, request_fields, router_log
from .._matching.plans import Plan, lesser
from .._matching.table import Table
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ErrorCode, RoutingStrategy
from .._values.envelope import IntentEnvelope, build_envelope, build_path
from .._values.errors import ErrorInfo
from .._values.ids import new_id
from .._values.mappings import EMPTY
from .._values.request import NO_CONTEXT, NO_ROUTING, IntentContext
from .._values.response import AgentResponse
from .._values.text import did_you_mean
from .follow_ups import as_follow_up
from .hooks import Hooks, run_hooks
from .in_flight import Gate
from .isolation import copy_containers
from .limits import NOT_AWAITED
from .registration import Member, Offer
from .runtime import Settings
from .tree import Call, Route, agents_of, current_call
from .waiting import run_on_workers
from .workers import Workers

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
        self.gate: Gate[Route] = Gate(open=True)  # counts requests, not their follow-ups
        place = {name: getattr(settings, name) for name in ("node_id", "environment", "studio_id")}
        self._place = {name: value for name, value in place.items() if value is not None}
        self._placed_context = IntentContext(**self._place)

    def route(
        self,
        envelope: IntentEnvelope,
        services: Mapping[Any, Any] = EMPTY,
        only: Member | None = None,
    ) -> AgentResponse:
        """Route a request. From inside one of this router's agents, that is a follow-up.

        `only` is for a direct call of `handle()`: that agent, its guards, and no hooks.
        """
        caller = current_call.get()
        if caller is not None:
            if caller.ended and not caller.abandoned:
                caller = None  # a task that outlived its call, with a copy of its variables
            elif caller.member.host is self:
                envelope = envelope if only else as_follow_up(caller, envelope)
                return self.follow_up(envelope, caller, services, only)
        route = Route(envelope, caller, self.settings, services, only)
        if caller is not None:
            route.budget = route.budget.lowered_to(self.settings.max_hops)
            caller.await_route(route)
        try:
            return self._run(route, None if self.gate.enter(route) else _CLOSED)
        finally:
            self.gate.leave(route)

    def follow_up(
        self,
        envelope: IntentEnvelope,
        emitter: Call,
        services: Mapping[Any, Any] = EMPTY,
        only: Member | None = None,
    ) -> AgentResponse:
        inherited = emitter.route.services
        services = inherited if services is EMPTY else {**inherited, **services}
        route = Route(envelope, emitter, self.settings, services, only)
        route.is_follow_up = True
        emitter.await_route(route)
        return self._run(route, NOT_AWAITED if route.cancelled else None)

    def _run(self, route: Route, refusal: ErrorInfo | None) -> AgentResponse:
        if self._place:
            self._fill_in_place(route)
        hooks = self.hooks
        try:
            if hooks.watch_routes and route.only is None:
                response = run_hooks(route, partial(self._run_with_hooks, route, refusal, hooks))
            else:
                plan = self._plan(route)
                if route.is_follow_up:
                    refusal = refusal or _refuse_emit(route)
                response = route.refuse(refusal) if refusal else self._follow(route, plan)
        except BaseException:
            route.response = route.cut_off()
            raise
        finally:
            route.caller = None  # it holds this route, and a cycle would wait for the collector
        route.response = response
        if router_log.isEnabledFor(DEBUG):
            _log(route, response)
        return response

    def _run_with_hooks(
        self, route: Route, refusal: ErrorInfo | None, hooks: Hooks
    ) -> AgentResponse:
        route.envelope = _passed_on(route, route.envelope.payload)  # hooks see the trace id
        refusal = refusal or hooks.admit(route) or _refuse_emit(route)
        if self._place:
            self._fill_in_place(route)  # again: a hook may have brought a context of its own
        plan = self._plan(route)
        if refusal := refusal or route.obstacle():
            response = route.refuse(refusal)
        else:
            response = hooks.around_route(route, partial(self._follow, route, plan))
        hooks.routed(route, response)
        return response

    def _fill_in_place(self, route: Route) -> None:
        given = route.envelope.context
        missing: dict[str, Any] = {
            name: value for name, value in self._place.items() if getattr(given, name) is None
        }
        if missing:
            filled = self._placed_context if given is NO_CONTEXT else attrs.evolve(given, **missing)
            route.envelope = attrs.evolve(route.envelope, context=filled)

    def _plan(self, route: Route) -> Plan:
        envelope, only = route.envelope, route.only
        if only is not None:
            offers = [offer for offer in only.offers if offer.pattern.matches(envelope.intent)]
            step = min(offers, key=self.table.rank) if offers else only.name
            plan = Plan(DIRECT, (step,), envelope.routing)
        elif envelope.routing is NO_ROUTING:
            plan = self.table.candidates(envelope.intent).default_plan
        else:
            plan = self.table.candidates(envelope.intent).plan(envelope.routing)
        if plan.options is not NO_ROUTING:
            route.limit(plan.options)
        return plan

    def _follow(self, route: Route, plan: Plan) -> AgentResponse:
        """Try the plan's steps one after another, until its strategy is content."""
        strategy = plan.strategy
        if strategy is GATHER or strategy is PARALLEL:
            return self._follow_at_once(route, plan)
        run = self._hooked_call if self.hooks.handle and route.only is None else _call
        for step in plan.steps:
            if not isinstance(step, Offer):
                error = self._not_served(route, step)
                if obstacle := error if strategy is DIRECT else route.spend_hop():
                    return route.refuse(obstacle)
                stamp = route.stamp(step, (step,), perf_counter(), EMPTY)
                attempt = AgentResponse(error=error, metadata=stamp)
            elif not step.member.registered:
                continue
            elif obstacle := route.spend_hop():
                return route.refuse(obstacle)
            else:
                call = _prepare(route, plan, step)
                route.running = (call,)
                timed = call.timeout is not None
                attempt = run_on_workers(self.workers, [call], run)[call] if timed else run(call)
            route.attempts += (attempt,)
            route.running = ()
            if strategy is DIRECT:
                return route.answer(attempt, route.attempts)
            if strategy is FALLBACK and (attempt.error is None or attempt.error.final):
                break
        return self._conclude(route, strategy)

    def _follow_at_once(self, route: Route, plan: Plan) -> AgentResponse:
        calls, obstacle = [], None
        for step in plan.steps:
            if isinstance(step, Offer) and step.member.registered:
                if obstacle := route.spend_hop():
                    break
                calls.append(_prepare(route, plan, step))
        route.running = tuple(calls)
        racing = plan.strategy is PARALLEL
        run = self._hooked_call if self.hooks.handle else _call
        responses = run_on_workers(self.workers, calls, run, until_success=racing)
        route.attempts = tuple(responses[call] for call in calls)
        route.running = ()
        if racing and (winner := next((each for each in responses.values() if each.ok), None)):
            return route.answer(winner, route.attempts)
        return route.refuse(obstacle) if obstacle else self._conclude(route, plan.strategy)

    def _conclude(self, route: Route, strategy: RoutingStrategy) -> AgentResponse:
        attempts = route.attempts
        if not attempts:
            return route.refuse(self.table.not_found(route.envelope.intent))
        if strategy is FALLBACK:
            return route.answer(attempts[-1], attempts)
        return route.answer(next((each for each in attempts if not each.ok), attempts[0]), attempts)

    def _hooked_call(self, call: Call) -> AgentResponse:
        return self.hooks.around_call(call, partial(_call, call))

    def _not_served(self, route: Route, name: str) -> ErrorInfo:
        intent = route.envelope.intent
        hint = did_you_mean(name, self.table.candidates(intent).by_name)
        message = f"No agent named {name!r} serves {str(intent)!r}.{hint}"
        return ErrorInfo(ErrorCode.ROUTING_ERROR, message)

    def forwarded_headers(self, envelope: IntentEnvelope) -> Mapping[str, str]:
        return self.hooks.forwarded_headers(envelope)

    def state_changed(self, definition: AgentDefinition, old: AgentState, new: AgentState) -> None:
        hooks = self.hooks
        hooks.notify(hooks.state_changed, {"definition": definition, "old": old, "new": new})


def _refuse_emit(route: Route) -> ErrorInfo | None:
    if route.is_follow_up and route.caller is not None:
        return route.caller.member.refuse_emit(route.envelope.intent)
    return None


def _prepare(route: Route, plan: Plan, offer: Offer) -> Call:
    envelope = route.envelope
    timeout = offer.member.definition.timeout
    if plan.options.timeout is not None:
        timeout = lesser(timeout, plan.options.timeout)
    # An abandoned call runs on beside its caller, so a timed one gets its own payload too.
    if len(plan.steps) > 1 or plan.strategy is not DIRECT or timeout is not None:
        envelope = _passed_on(route, copy_containers(envelope.payload))
    call = Call(route, offer, envelope)
    if timeout is not None:
        call.set_timeout(timeout)
    return call


def _passed_on(route: Route, payload: Any) -> IntentEnvelope:
    """The route's envelope with its trace id, and the agents that have had it so far."""
    given = route.envelope
    path = given.routing_metadata
    if route.attempts:
        path = build_path(path.decision_path + agents_of(route.attempts), path.call_chain)
    return build_envelope(given.intent, payload, given.context, route.metadata, given.routing, path)


def _call(call: Call) -> AgentResponse:
    if call.route.cancelled or call.abandoned:  # while it was on its way here
        return call.response or call.abandon(NOT_AWAITED)
    outer = current_call.get()
    try:
        current_call.set(call)  # inside the `try`, since a signal's exception can come at any call
        return BaseAgent.handle(call.member.agent, call.envelope)
    except BaseException:
        call.member.gate.leave(call)  # even in the `finally` where `handle` does this
        raise
    finally:
        current_call.set(outer)


def _log(route: Route, response: AgentResponse) -> None:
    stamp = response.metadata
    fields = {"agent": stamp.agent, **request_fields(route.envelope.intent, route.metadata)}
    FieldLogger(router_log, fields).debug(
        "Routed %s to %s in %.3f ms: %s",
        stamp.intent,
        stamp.agent or "no agent",
        stamp.duration * 1000,
        response.error.code if response.error else "ok",
    )
