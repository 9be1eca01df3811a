"""Following a plan: whom to try, in turn or all at once, and whose response is the answer.

A step of a plan is a `Binding`, which is an agent with the capability that matched, or else the
name of an agent that was asked for and does not serve the intent. `request.answer(response)` makes
one attempt's response the request's, with all attempts listed in it, and `request.refuse(error)`
does the same for an error that no agent gave.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from math import inf
from time import perf_counter

from .._hooks.calling import HOOK_FAULTS
from .._matching.bindings import Binding
from .._matching.plans import Plan, undeclared_in_words
from .._values import checks
from .._values.enums import RoutingStrategy
from .._values.errors import ErrorInfo
from .._values.request import FAN_OUT
from .._values.response import AgentResponse
from .attempt import Attempt
from .effects import cannot_share, stopped_by_effects, stopped_by_payload
from .handler import begin_attempt, end_attempt, run_attempt
from .isolation import readable_once
from .request import Request
from .stamps import new_stamp
from .unused import undo_success, why_not_undoable
from .waiting import Waiter

DIRECT, FALLBACK, BROADCAST, GATHER, PARALLEL = RoutingStrategy


def run_plan(request: Request, plan: Plan) -> AgentResponse:
    """Direct takes the first step, fallback goes on until one succeeds, broadcast takes all."""
    if request.envelope.routing.undo is not None and (refusal := why_not_undoable(request)):
        return request.refuse(refusal)
    if len(plan.steps) > 1 and (refusal := _vet(request, plan)):
        return request.refuse(refusal)
    if plan.is_concurrent:
        return _all_at_once(request, plan)
    strategy, steps, answers = plan.strategy, iter(plan.steps), {}
    while step := _next_step(request, steps):
        if strategy is DIRECT and isinstance(step, str):
            return request.refuse(request.runtime.table.not_served(request.envelope, step))
        if obstacle := request.spend_hop():
            return request.refuse(obstacle)
        if isinstance(step, str):
            _not_served(request, step)
            continue
        attempt, response = _try(begin_attempt(request, plan, step), plan)
        answers[step.agent] = response
        if strategy is DIRECT or (strategy is FALLBACK and _ends_a_fallback(response)):
            return request.answer(response)
        if strategy is FALLBACK and (last := _if_irreplaceable(attempt)) is not None:
            return request.answer(response if _next_step(request, steps) is None else last)
    return _conclude(request, plan, answers)


def _vet(request: Request, plan: Plan) -> ErrorInfo | None:
    """Why several candidates cannot be run as planned."""
    for binding in plan.undeclared:  # now, and not in the first outage
        request.runtime.warn_once(undeclared_in_words(binding))
    can_undo_losers = plan.is_race and request.envelope.routing.undo is not None
    if plan.refusal is not None and not (request.asked.pinned or can_undo_losers):
        return plan.refusal
    if plan.strategy in FAN_OUT and (kind := readable_once(request.envelope.payload)):
        return cannot_share(kind)
    return None


def _try(attempt: Attempt, plan: Plan) -> tuple[Attempt, AgentResponse]:
    """Run the attempt, and its agent again for as long as a plugin asks for that."""
    request = attempt.request
    while True:
        if attempt.timeout is None or attempt.registration.is_async:
            run_attempt(attempt)
        else:  # plain code can be left behind only on another thread
            Waiter(request).run(attempt)
        response = end_attempt(attempt)
        if response.error is None or (delay := _retry_delay(attempt, response)) is None:
            return attempt, response
        if (last := _if_unrepeatable(attempt, response)) is not None:
            return attempt, last
        Waiter(request).pause(delay)
        if not _may_retry(attempt):
            return attempt, response
        attempt = begin_attempt(request, plan, attempt.binding, after=response)


def _ends_a_fallback(response: AgentResponse) -> bool:
    return response.error is None or response.error.final


def _if_irreplaceable(attempt: Attempt) -> AgentResponse | None:
    """The failure with the reason, if no other agent may take the attempt's place."""
    failure = attempt.outcome
    assert failure is not None
    if failure.error is not None and failure.error.may_have_run:
        return stopped_by_effects(
            failure, "no other agent was tried", attempt.request.runtime.table
        )
    return _if_used_up(attempt, failure, "no other agent was tried")


def _if_unrepeatable(attempt: Attempt, failure: AgentResponse) -> AgentResponse | None:
    if not attempt.may_be_repeated(failure):
        return stopped_by_effects(failure, "there was no second try", attempt.request.runtime.table)
    return _if_used_up(attempt, failure, "there was no second try")


def _if_used_up(attempt: Attempt, failure: AgentResponse, instead: str) -> AgentResponse | None:
    has_read = attempt.ran or attempt.abandoned
    kind = readable_once(attempt.request.envelope.payload) if has_read else None
    return None if kind is None else stopped_by_payload(failure, kind, instead)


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
    winner, answers = None, {}
    retries: list[tuple[float, str, Attempt, AgentResponse]] = []  # a heap, the next one first
    while waiter.running or retries:
        if ended := waiter.next_ended(until=retries[0][0] if retries else inf):
            attempt, response = ended, end_attempt(ended)
            if winner is None and response.ok and plan.strategy is PARALLEL:
                winner = response
                waiter.give_up()
            elif winner is not None and response.ok:
                undo_success(attempt, apart=True)
            elif winner is None and (delay := _retry_delay(attempt, response)) is not None:
                due = min(perf_counter() + delay, request.limits.expires)
                if (last := _if_unrepeatable(attempt, response)) is None:
                    heappush(retries, (due, attempt.binding.agent, attempt, response))
                else:
                    answers[attempt.binding.agent] = last
        if retries and (winner is not None or not request.may_wait()):
            retries.clear()
        while retries and retries[0][0] <= perf_counter():
            _, _, attempt, response = heappop(retries)
            if _may_retry(attempt):
                waiter.start(begin_attempt(request, plan, attempt.binding, after=response))
    if winner is not None:
        return request.answer(winner)
    return request.refuse(obstacle) if obstacle else _conclude(request, plan, answers)


def _next_step(request: Request, steps: Iterator[Binding | str]) -> Binding | str | None:
    """An agent that a plugin has pinned, or else the plan's next. None has two turns."""
    for name in request.asked.pinned:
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
        attempt.forget_consent()  # one hook's is not another's
        arguments = attempt.hook_arguments(response)
        try:
            if (delay := hook.call(arguments)) is not None:
                return checks.seconds("The delay that it returned", delay, zero=True)
        except HOOK_FAULTS as error:
            hook.raised(error, arguments)
    return None


def _may_retry(attempt: Attempt) -> bool:
    """Each try costs a hop. If none may start, the last failure stands."""
    request = attempt.request
    return attempt.registration.registered and request.may_wait() and request.spend_hop() is None


def _not_served(request: Request, name: str) -> None:
    """The failed attempt of an agent that was asked for by name, and does not serve the intent."""
    _fail_unrun(request, name, request.runtime.table.not_served(request.envelope, name))


def _fail_unrun(request: Request, name: str, error: ErrorInfo) -> None:
    stamp = new_stamp(request.envelope, name, (name,), perf_counter())
    request.enter(name, AgentResponse(error=error, metadata=stamp))


def _conclude(request: Request, plan: Plan, answers: dict[str, AgentResponse]) -> AgentResponse:
    """Every step is taken. A fallback answers with its last failure, the others with the first.

    `answers` has what stands for an agent's own response, if that was refused a second try.
    """
    for stand_in, error in request.missing.items() if plan.is_topic else ():
        _fail_unrun(request, stand_in, error)
    entries = (answers.get(agent, each) for agent, each in request.entries.items())
    responses = [each for each in entries if isinstance(each, AgentResponse)]
    if not responses and plan.is_topic:
        return request.answer(AgentResponse.success())
    if not responses:
        return request.refuse(request.runtime.table.not_found(request.envelope))
    if plan.strategy is FALLBACK:
        return request.answer(responses[-1])
    return request.answer(next((each for each in responses if not each.ok), responses[0]))
