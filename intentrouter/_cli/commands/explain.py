"""`intentrouter explain`."""

from typing import Any

import click

from ..._matching.conditions import NO_PAYLOAD
from ..._matching.explain import Candidate, Explanation
from ..._router.router import Router
from ..._values.enums import RoutingStrategy
from ..._values.text import did_you_mean
from ...wire import to_dict
from ..payloads import read_payload
from ..routers import RouterSource
from ..routing import read_request, routing_options
from ..status import Status
from ..terminal import Output, json_option

_WHO_RUNS = {
    RoutingStrategy.DIRECT: "only the first runs",
    RoutingStrategy.FALLBACK: "one after another, until one succeeds",
    RoutingStrategy.BROADCAST: "all run, one after another",
    RoutingStrategy.GATHER: "all run at once",
    RoutingStrategy.PARALLEL: "all run at once, and the first success wins",
}


@click.command()
@click.argument("intent")
@click.argument("payload", nargs=-1)
@routing_options
@json_option
@click.pass_obj
def explain(
    get_router: RouterSource,
    /,
    intent: str,
    payload: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Show where an intent would go, and why.

    Nothing runs. A PAYLOAD, given as to send, is tested against the agents' conditions.
    Exits with 1 if no agent would get it.

    --json prints {intent, strategy, policy, routing, candidates, ruledOut, suggestions, refusal}. A
    candidate is {agent, reason, serves, effects}, with "when" if it has a condition.
    """
    asked, routing = read_request(intent, options)
    given = read_payload(payload) if payload else NO_PAYLOAD
    out = Output()
    router = get_router()
    explanation = router.explain(asked, payload=given, routing=routing)
    if as_json:
        out.json(_as_data(explanation))
    else:
        _write(out, explanation, _serving(router, explanation))
    served = any(each.serves for each in explanation.candidates) and not explanation.refusal
    raise click.exceptions.Exit(Status.OK if served else Status.FAILED)


def _serving(router: Router, explanation: Explanation) -> list[str]:
    """All who serve the intent, those that the routing leaves out too."""
    return list(router._table.candidates(explanation.intent).by_name)


def _as_data(explanation: Explanation) -> dict[str, Any]:
    return {
        "intent": str(explanation.intent),
        "strategy": explanation.strategy,
        "policy": explanation.policy,
        "routing": to_dict(explanation.routing),
        "candidates": [_candidate_data(each) for each in explanation.candidates],
        "ruledOut": [_candidate_data(each) for each in explanation.ruled_out],
        "suggestions": explanation.suggestions,
        "refusal": explanation.refusal,
    }


def _candidate_data(candidate: Candidate) -> dict[str, Any]:
    data = {"agent": candidate.agent, "reason": candidate.reason, "serves": candidate.serves}
    if candidate.capability is not None:
        data["effects"] = _effects(candidate)
    when = candidate.capability and candidate.capability.when
    return {**data, "when": to_dict(when)} if when else data


def _effects(candidate: Candidate) -> str:
    return "" if candidate.capability is None else str(candidate.capability.effects or "once")


def _write(out: Output, explanation: Explanation, serving: list[str]) -> None:
    routing, policy = explanation.routing, explanation.policy
    limits = [
        f"{name} {value:g}{unit}"
        for name, unit in (("timeout", " s"), ("deadline", " s"), ("max_hops", ""))
        if (value := getattr(routing, name)) is not None
    ]
    facts = {
        "Intent": str(explanation.intent),
        "Policy": "none" if policy is None else f'[routes."{policy}"]',
        "Strategy": f"{explanation.strategy} ({_WHO_RUNS[explanation.strategy]})",
        "Limits": ", ".join(limits),
    }
    for label, fact in facts.items():
        if fact:
            out.paragraph(f"{label:<10}{fact}", hang=" " * 10)
    out.write("")
    rows = [
        (str(n), each.agent, _effects(each), each.reason)
        for n, each in enumerate(explanation.candidates, 1)
    ]
    rows += [("-", each.agent, _effects(each), each.reason) for each in explanation.ruled_out]
    if rows:
        out.table(["#", "Agent", "Effects", "Why"], rows)
    else:
        out.write("No agent serves it. 'intentrouter agents' lists what is served.")
    for name in (each.agent for each in explanation.candidates if not each.serves):
        if name not in serving:
            out.paragraph(f"No agent named {name!r} serves it.{did_you_mean(name, serving)}")
    if explanation.refusal:
        out.paragraph(f"None would run. {explanation.refusal}")
    if explanation.suggestions:
        out.paragraph(f"Did you mean {' or '.join(map(repr, explanation.suggestions))}?")
