"""Following a plan: whom to try, in turn or all at once, and whose response is the answer.

A step of a plan is a `Binding`, which is an agent with the capability that matched, or else the
name of an agent that was asked for and does not serve the intent. `request.answer(response)` makes
one attempt's response the request's, with all attempts listed in it, and `request.refuse(error)`
does the same for an error that no agent gave.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from heapq import heappop, heappush
from math import inf
from time import perf_counter

from .._hooks.calling import HOOK_FAULTS
from .._matching.bindings import Binding
from .._matching.plans import Plan
from .._values import checks
from .._values.enums import RoutingStrategy
from .._values.response import AgentResponse, evolve_stamp
from .attempt import Attempt
from .handler import begin_attempt, run_attempt
from .request import Request
from .waiting import Waiter

DIRECT, FALLBACK, BROADCAST, GATHER, PARALLEL = RoutingStrategy


def run_plan(request: Request, plan: Plan) -> AgentResponse:
    """Direct takes the first step, fallback goes on until one succeeds, broadcast takes all."""
    if plan.is_concurrent:
        return _all_at_once(request, plan)
    strategy, steps = plan.strategy, iter(plan.steps)
    while step := _next_step(request, steps):
        if isinstance(step, Binding):
            if obstacle := request.spend_hop():
                return request.refuse(obstacle)
            response = _try(begin_attempt(request, plan, step), plan)
        elif strategy is DIRECT:
            return request.refuse(request.runtime.table.not_served(request.envelope, step))
        elif obstacle := request.spend_hop():
            return request.refuse(obstacle)
        else:
            response = _not_served(request, step)
        if strategy is DIRECT or (strategy is FALLBACK and (response.ok or _is_final(response))):
            return request.answer(response)
    return _conclude(request, strategy)


def _try(attempt: Attempt, plan: Plan) -> AgentResponse:
    """Run the attempt, and its agent again for as long as a plugin asks for that."""
    request = attempt.request
    while True:
        if attempt.timeout is None or attempt.registration.is_async:
            run_attempt(attempt)
        else:  # plain code can be left behind only on another thread
            Waiter(request).run(attempt)
        response = attempt.end()
        if response.error is None or (delay := _retry_delay(attempt, response)) is None:
            return response
        Waiter(request).pause(delay)
        if not _may_retry(attempt):
            return response
        attempt = begin_attempt(request, plan, attempt.binding, after=response)


def _all_at_once(request: Request, plan: Plan) -> AgentResponse:
    """Gather waits for every agent, and parallel for the first success."""
    waiter, steps, attempts, obstacle = Waiter(request), iter(plan.steps), [], None
    while (step := _next_step(request, steps)) and not (obstacle := request.spend_hop()):
        if isinstance(step, str):
            _not_served(request, step)
        else:
            attempts.append(begin_attempt(request, plan, step))
    for attempt in attempts:  # only now, or the first one's follow-ups could take the others' hops
        waiter.start(attempt)
    winner = None
    retries: list[tuple[float, str, Attempt, AgentResponse]] = []  # a heap, the next one first
    while waiter.running or retries:
        if ended := waiter.next_ended(until=retries[0][0] if retries else inf):
            attempt, response = ended, ended.end()
            if winner is None and response.ok and plan.strategy is PARALLEL:
                winner = response
                waiter.give_up()
            elif winner is None and (delay := _retry_delay(attempt, response)) is not None:
                due = min(perf_counter() + delay, request.limits.expires)
                heappush(retries, (due, attempt.binding.agent, attempt, response))
        if retries and (winner is not None or not request.may_wait()):
            retries.clear()
        while retries and retries[0][0] <= perf_counter():
            _, _, attempt, response = heappop(retries)
            if _may_retry(attempt):
                waiter.start(begin_attempt(request, plan, attempt.binding, after=response))
    if winner is not None:
        return request.answer(winner)
    return request.refuse(obstacle) if obstacle else _conclude(request, plan.strategy)


def _next_step(request: Request, steps: Iterator[Binding | str]) -> Binding | str | None:
    """An agent that a plugin has pinned, or else the plan's next. None has two turns."""
    for name in request.pinned:
        if name not in request.entries:
            intent, payload = request.envelope.intent, request.envelope.payload
            return request.runtime.table.candidates(intent, payload).by_name.get(name, name)
    for step in steps:
        if isinstance(step, Binding):
            if step.agent not in request.entries and step.owner.registered:
                return step
        elif step not in request.entries:
            return step
    return None


def _retry_delay(attempt: Attempt, response: AgentResponse) -> float | None:
    """The seconds that a plugin wants to wait before the agent is tried again, if one does."""
    request = attempt.request
    for hook in request.hooks.retry if not response.ok and request.may_wait() else ():
        try:
            delay = hook.call(arguments := attempt.hook_arguments(response))
            if delay is not None:
                return checks.seconds("The delay that it returned", delay, zero=True)
        except HOOK_FAULTS as error:
            hook.raised(error, arguments)
    return None


def _may_retry(attempt: Attempt) -> bool:
    """Each try costs a hop. If none may start, the last failure stands."""
    request = attempt.request
    return attempt.registration.registered and request.may_wait() and request.spend_hop() is None


def _is_final(response: AgentResponse) -> bool:
    return response.error is not None and response.error.final


def _not_served(request: Request, name: str) -> AgentResponse:
    """The failed attempt of an agent that was asked for by name, and does not serve the intent."""
    error = request.runtime.table.not_served(request.envelope, name)
    stamp = evolve_stamp(request.stamp(name, (name,)), started_at=datetime.now(UTC), duration=0.0)
    response = AgentResponse(error=error, metadata=stamp)
    request.enter(name, response)
    return response


def _conclude(request: Request, strategy: RoutingStrategy) -> AgentResponse:
    """Every step is taken. A fallback answers with its last failure, the others with the first."""
    responses = [each for each in request.entries.values() if isinstance(each, AgentResponse)]
    if not responses:
        return request.refuse(request.runtime.table.not_found(request.envelope))
    if strategy is FALLBACK:
        return request.answer(responses[-1])
    return request.answer(next((each for each in responses if not each.ok), responses[0]))
