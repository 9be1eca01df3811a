"""A request's tree as rows, for the terminal and for the page."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from intentrouter import AgentResponse, wire

from .._record import (
    Record,
    has_failed,
    may_have_run,
    outcome_named,
    outcome_of,
    step_name,
    tries_of,
)
from . import terminal


class Step(NamedTuple):
    """A route has an `intent`, and an attempt an `agent`. A route's only attempt shares its row."""

    depth: int
    intent: str | None
    agent: str | None
    response: AgentResponse
    details: dict[str, Any]
    notes: dict[str, Any]

    @property
    def remark(self) -> str | None:
        """What sets it apart from a first try that ran."""
        parts = [
            self.notes.get("label"),
            self.notes.get("restored") and "restored",
            self.notes.get("undo"),
        ]
        return ", ".join(filter(None, parts)) or None

    @property
    def effects(self) -> str | None:
        """Those of the row's agent, as they were then."""
        return self.response.metadata.effects if self.agent else None

    @property
    def outcome(self) -> str:
        return outcome_of(self.response) + (
            " (may have run)" if may_have_run(self.response) else ""
        )

    @property
    def traceback(self) -> list[str]:
        lines = []
        for index, raised in enumerate(self.notes.get("raised", ())):
            lines.append(f"{'from ' if index else ''}{raised['type']}")
            lines += ["  {file}:{line} in {function}".format_map(each) for each in raised["frames"]]
        return lines

    @property
    def late_outcome(self) -> str | None:
        """How an abandoned attempt ended after all."""
        if not (late := self.notes.get("late")):
            return None
        spent = late["usage"] and f", {terminal.counted(late['usage']['totalTokens'], 'token')}"
        took = terminal.duration(late["duration"])
        return f"{outcome_named(late['errorCode'])} after {took}{spent or ''}"

    @property
    def late_tokens(self) -> int:
        """Those that the response does not have."""
        usage, known = self.notes.get("late", {}).get("usage"), self.response.usage
        return max(usage["totalTokens"] - (known.total_tokens if known else 0), 0) if usage else 0


def steps_of(record: Record) -> Iterator[Step]:
    pending = [] if record.response is None else [_route(record, record.response, 0)]
    undos = _undos(record)
    while pending:
        step = pending.pop()
        yield step._replace(notes=step.notes | {"undo": _part_in_undoing(step, undos)})
        response, depth = step.response, step.depth + 1
        if step.intent is not None and _has_attempts_apart(response):
            below = [each for one in response.attempts for each in _tries(record, one, depth)]
        else:
            below = [_route(record, each, depth) for each in response.follow_ups]
        pending += reversed(below)


def late_undos(record: Record) -> list[str]:
    """Those that the tree does not have, since nobody waited for their steps any more."""
    noted = () if record.response is None else record.notes_on(record.response).get("undos", ())
    shown = {each.metadata.request_id for each in record.all_routes()}
    return [
        f"Late undo of {each['step']}: {each['intent']}  {outcome_named(each['errorCode'])}"
        for each in noted
        if each["requestId"] not in shown
    ]


def _undos(record: Record) -> dict[str | None, bool]:
    """Whether it has succeeded, for each step that an undo was sent for."""
    routes = [each for each in record.all_routes() if each.metadata.undoes]
    return {each.metadata.undoes: each.ok for each in sorted(routes, key=lambda each: each.ok)}


def _part_in_undoing(step: Step, undos: dict[str | None, bool]) -> str | None:
    if step.response.metadata.undoes is not None:
        return step.intent and "undo"
    if step.agent is None or step_name(step.response) not in undos:
        return None
    return "undone" if undos[step_name(step.response)] else "its undo failed"


def _route(record: Record, route: AgentResponse, depth: int) -> Step:
    stamp, apart = route.metadata, _has_attempts_apart(route)
    notes = record.notes_on(route) | ({} if apart else record.notes_on_try(route, 1))
    details = _request(record, route) | _answer(route)
    return Step(depth, str(stamp.intent), None if apart else stamp.agent, route, details, notes)


def _tries(record: Record, attempt: AgentResponse, depth: int) -> Iterator[Step]:
    for number, each in enumerate(tries_of(attempt), 1):
        notes = record.notes_on_try(each, number)
        if attempt.retried:
            notes["label"] = f"try {number}"
        yield Step(depth, None, each.metadata.agent, each, _answer(each), notes)


def arrival(record: Record) -> dict[str, Any]:
    sent = json.loads(record.envelope_json)
    parts = {"Context": sent["context"], "Routing": sent["routing"], "Metadata": sent["metadata"]}
    return {"Sent": sent["payload"], **{name: part for name, part in parts.items() if part}}


def _has_attempts_apart(route: AgentResponse) -> bool:
    agents = [attempt.metadata.agent for attempt in route.attempts]
    return bool(route.retried) or (bool(agents) and agents != [route.metadata.agent])


def _request(record: Record, route: AgentResponse) -> dict[str, Any]:
    stamp, noted = route.metadata, record.notes_on(route)
    details = arrival(record) if route is record.response else {}
    if "payload" in noted:
        details["Admitted" if route is record.response else "Sent"] = noted["payload"]
    if noted.get("routing"):
        details["Routing"] = noted["routing"]
    details.setdefault("Metadata", {"requestId": stamp.request_id, "traceId": stamp.trace_id})
    return details


def _answer(response: AgentResponse) -> dict[str, Any]:
    details: dict[str, Any] = {"Answer": response.payload}
    if not response.ok:
        details = {"Error" if has_failed(response) else "Waiting": response.error}
    if response.usage:
        details["Tokens"] = response.usage
    if response.metadata.extra:
        details["Extra"] = response.metadata.extra
    return {name: wire.to_dict(value) for name, value in details.items()}
