"""Where today's definitions would send a recorded request. Nothing runs."""

from typing import Any

from intentrouter import AgentResponse, ErrorCode, Explanation, Router, RoutingStrategy

from .._record import Record, outcome_of
from .verdicts import Difference, Verdict, agents_of, is_gap

_UNSERVED = (ErrorCode.CAPABILITY_NOT_FOUND, ErrorCode.ROUTING_ERROR)
_LIMITS = (ErrorCode.HOP_LIMIT_EXCEEDED, ErrorCode.DEADLINE_EXCEEDED)


def compare_definitions(router: Router, record: Record) -> Verdict:
    """It takes each agent to answer as it did."""
    if record.response is None:
        return Verdict(skipped="unfinished")
    if not _was_decided(record, record.response):
        return Verdict(skipped="answered or refused before an agent was chosen")
    differences, inexact = [], []
    for route in record.all_routes():
        intent, routing = route.metadata.intent, record.routing_of(route)
        if intent is None or routing is None or not _was_decided(record, route):
            continue
        payload = record.payload_of(route)
        plan = router.explain(intent, routing=routing, payload=payload)
        if unknown := _unknown_paths(plan, payload):
            inexact += [f"what was sent to {intent} at $.{path}" for path in unknown]
            continue
        then, now = agents_of(route), _predicted(plan, route)
        if _was_cut_short(record, route):
            now = now[: len(then)]
        if then != now:
            differences.append(Difference(str(intent), None, "agents", None, then, now))
    return Verdict(differences, list(dict.fromkeys(inexact)))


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
    return bool(route.attempts) or outcome_of(route) in _UNSERVED


def _predicted(plan: Explanation, route: AgentResponse) -> list[str]:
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
        goes_on = attempt is not None and attempt.error is not None and not attempt.error.final
        if plan.strategy is RoutingStrategy.DIRECT or (
            plan.strategy is RoutingStrategy.FALLBACK and not goes_on
        ):
            break
    return path


def _was_cut_short(record: Record, route: AgentResponse) -> bool:
    outcome = outcome_of(route)
    if outcome in (ErrorCode.CANCELLED, "waiting") or record.notes_on(route).get("aborted"):
        return True
    return outcome in _LIMITS and route.metadata.agent is None
