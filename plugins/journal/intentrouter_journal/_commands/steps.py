"""A request's tree as rows, for the terminal and for the page."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from intentrouter import AgentResponse, wire

from .._record import Record


class Step(NamedTuple):
    """A route has an `intent`, and an attempt an `agent`. A route's only attempt shares its row."""

    depth: int
    intent: str | None
    agent: str | None
    response: AgentResponse
    details: dict[str, Any]


def steps_of(record: Record) -> Iterator[Step]:
    pending = [] if record.response is None else [(record.response, 0, True)]
    while pending:
        response, depth, is_route = pending.pop()
        stamp, apart = response.metadata, _has_attempts_apart(response)
        details = {**(_request(record, response) if is_route else {}), **_answer(response)}
        intent = str(stamp.intent) if is_route else None
        yield Step(depth, intent, None if apart else stamp.agent, response, details)
        below = response.attempts if apart else response.follow_ups
        pending += [(each, depth + 1, not apart) for each in reversed(below)]


def arrival(record: Record) -> dict[str, Any]:
    sent = json.loads(record.envelope_json)
    parts = {"Context": sent["context"], "Routing": sent["routing"], "Metadata": sent["metadata"]}
    return {"Sent": sent["payload"], **{name: part for name, part in parts.items() if part}}


def _has_attempts_apart(route: AgentResponse) -> bool:
    agents = [attempt.metadata.agent for attempt in route.attempts]
    return bool(agents) and agents != [route.metadata.agent]


def _request(record: Record, route: AgentResponse) -> dict[str, Any]:
    stamp = route.metadata
    noted = record.routes.get(stamp.trace_id, {})
    details = arrival(record) if route is record.response else {}
    if "payload" in noted:
        details["Sent"] = noted["payload"]
    if noted.get("routing"):
        details["Routing"] = noted["routing"]
    details.setdefault("Metadata", {"requestId": stamp.request_id, "traceId": stamp.trace_id})
    return details


def _answer(response: AgentResponse) -> dict[str, Any]:
    details: dict[str, Any] = (
        {"Answer": response.payload} if response.ok else {"Error": response.error}
    )
    if response.usage:
        details["Tokens"] = response.usage
    if response.metadata.extra:
        details["Extra"] = response.metadata.extra
    return {name: wire.to_dict(value) for name, value in details.items()}
