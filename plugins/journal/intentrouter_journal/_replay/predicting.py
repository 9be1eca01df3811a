"""Where today's definitions would send a recorded request. Nothing runs."""

from collections.abc import Iterator
from typing import Any

from intentrouter import AgentResponse, Effects, ErrorCode, Explanation, Router, RoutingStrategy

from .._record import Record, outcome_of, tries_of
from .today import Today
from .verdicts import Difference, Verdict, agents_of, is_gap

_UNSERVED = (ErrorCode.CAPABILITY_NOT_FOUND, ErrorCode.ROUTING_ERROR)
_LIMITS = (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.DEADLINE_EXCEEDED)


def compare_definitions(router: Router, record: Record) -> Verdict:
    """It takes each agent to answer as it did."""
    if record.response is None:
        return Verdict(skipped="unfinished")
    if not _was_decided(record, record.response):
        return Verdict(skipped="answered or refused before an agent was chosen")
    today, differences, inexact = Today(router, record), list[Difference](), []
    for route in record.all_routes():
        intent, plan = str(route.metadata.intent), today.plan(route)
        if plan is None or not _was_decided(record, route):
            continue
        if unknown := _unknown_paths(plan, record.payload_of(route)):
            inexact += [f"what was sent to {intent} at $.{path}" for path in unknown]
        elif plan.refusal is None or _can_undo_losers(plan, route):
            then, now = agents_of(route), _predicted(today, plan, route)
            if _was_cut_short(record, route):
                now = now[: len(then)]
            if then != now:
                differences.append(Difference(intent, None, "agents", None, then, now))
            differences += _barred_follow_ups(today, plan, route)
        elif route.attempts:
            differences.append(Difference(intent, None, "refused", None, None, plan.refusal))
    return Verdict(differences, list(dict.fromkeys(inexact)))


def _can_undo_losers(plan: Explanation, route: AgentResponse) -> bool:
    return plan.strategy is RoutingStrategy.PARALLEL and route.metadata.undo is not None


def _barred_follow_ups(
    today: Today, plan: Explanation, route: AgentResponse
) -> Iterator[Difference]:
    """The `once` work that ran beneath this route, and that the router would now refuse."""
    is_race = plan.strategy is RoutingStrategy.PARALLEL and len(plan.candidates) > 1
    is_race = is_race and not _can_undo_losers(plan, route)
    for attempt in route.attempts:
        if not is_race and today.effects(attempt) is not Effects.NONE:
            continue
        why = "is in a race" if is_race else 'has effects="none"'
        message = f"Its work must be done only once, and {attempt.metadata.agent!r} above it {why}."
        follow_ups = [each for one in tries_of(attempt) for each in one.follow_ups]
        beneath = [each for follow_up in follow_ups for each in follow_up.walk()]
        for below in _not_undoable(beneath) if is_race else beneath:
            if today.effects(below) is Effects.ONCE and outcome_of(below) != ErrorCode.UNAUTHORIZED:
                stamp = below.metadata
                yield Difference(str(stamp.intent), stamp.agent, "refused", None, None, message)


def _not_undoable(responses: list[AgentResponse]) -> list[AgentResponse]:
    """A race allows a step with an undo, that undo, and all beneath either."""
    tops = [each for each in responses if each.metadata.undo or each.metadata.undoes]
    allowed = {each.metadata.request_id for top in tops for each in top.walk()}
    return [each for each in responses if each.metadata.request_id not in allowed]


def _unknown_paths(plan: Explanation, payload: Any) -> list[str]:
    """Where a condition may have failed only because the journal does not have the value."""
    paths = [path for each in plan.ruled_out if each.capability for path in each.capability.when]
    return [path for path in paths if _leads_to_a_gap(payload, path.split("."))]


def _leads_to_a_gap(data: Any, keys: list[str]) -> bool:
    if isinstance(data, list):
        return any(_leads_to_a_gap(item, keys) for item in data)
    if isinstance(data, dict) and keys:
        return _leads_to_a_gap(data.get(keys[0]), keys[1:])
    return is_gap(data)


def _was_decided(record: Record, route: AgentResponse) -> bool:
    if record.notes_on(route).get("restored"):
        return False
    had_no_subscriber = route.ok and bool(record.notes_on(route).get("topic"))
    return bool(route.attempts) or had_no_subscriber or outcome_of(route) in _UNSERVED


def _predicted(today: Today, plan: Explanation, route: AgentResponse) -> list[str]:
    """An agent's last try decides whether a fallback goes on."""
    recorded = {attempt.metadata.agent: attempt for attempt in route.attempts}
    path = []
    for candidate in plan.candidates:
        name, attempt = candidate.agent, recorded.get(candidate.agent)
        if not candidate.serves:
            if plan.strategy is RoutingStrategy.DIRECT:
                break
            as_before = attempt is not None and outcome_of(attempt) == ErrorCode.ROUTING_ERROR
            path.append(name if as_before else f"{name} (does not serve it)")
            continue
        path.append(name)
        if plan.strategy is RoutingStrategy.DIRECT or (
            plan.strategy is RoutingStrategy.FALLBACK and _ends_a_fallback(today, attempt)
        ):
            break
    return path


def _ends_a_fallback(today: Today, attempt: AgentResponse | None) -> bool:
    """An agent that was not tried then is taken to succeed."""
    if attempt is None or attempt.error is None:
        return True
    return attempt.error.final or today.may_have_run(attempt)


def _was_cut_short(record: Record, route: AgentResponse) -> bool:
    outcome = outcome_of(route)
    if outcome in (ErrorCode.CANCELLED, "waiting") or record.notes_on(route).get("aborted"):
        return True
    if (error := route.error) and "stopped_by" in error.details and not error.may_have_run:
        return True  # the agent had used up a file or an iterator in the payload
    return outcome in _LIMITS and route.metadata.agent is None
