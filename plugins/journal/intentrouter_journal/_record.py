"""A recorded request, read back."""

import json
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from intentrouter import AgentResponse, IntentEnvelope, RoutingOptions, wire

from ._recording.documents import Document, Routes, load_response
from ._storage import requests
from ._storage.database import Database
from ._storage.requests import WAITING, Summary


class Record:
    def __init__(
        self, summary: Summary, envelope: str, response: str | None, routes: str | None
    ) -> None:
        self.summary = summary
        self.envelope_json = envelope
        self.response_json = response
        self.routes: Routes = json.loads(routes or "{}")

    @cached_property
    def envelope(self) -> IntentEnvelope:
        return wire.load_envelope(self.envelope_json, max_bytes=sys.maxsize)

    @cached_property
    def response(self) -> AgentResponse | None:
        text = self.response_json
        return None if text is None else load_response(text)

    def notes_on(self, route: AgentResponse) -> Document:
        return self.routes.get(route.metadata.trace_id, {})

    def notes_on_try(self, attempt: AgentResponse, number: int) -> Document:
        found: Document = {}
        for noted in self.notes_on(attempt).get("attempts", ()):
            if (noted["agent"], noted["try"]) == (attempt.metadata.agent, number):
                found |= noted
        return found

    def routing_of(self, route: AgentResponse) -> RoutingOptions | None:
        """What a route asked for once admitted. None for one that another router served."""
        if noted := self.notes_on(route):
            return wire.load_envelope({"intent": "any", "routing": noted["routing"]}).routing
        root = self.response
        is_root = root is not None and route.metadata.trace_id == root.metadata.trace_id
        return self.envelope.routing if is_root else None

    def payload_of(self, route: AgentResponse) -> Any:
        """What a route was sent, once admitted."""
        return self.notes_on(route).get("payload", self.envelope.payload)

    def all_routes(self) -> Iterator[AgentResponse]:
        """The response to the request and to each follow-up, parents first."""
        pending = [] if self.response is None else [self.response]
        while pending:
            yield (route := pending.pop())
            tries = [each for attempt in route.attempts for each in tries_of(attempt)]
            pending += reversed([each for one in tries for each in one.follow_ups])


def read(database: Database, summary: Summary) -> Record | None:
    found = requests.documents(database, summary)
    return None if found is None else Record(summary, *found)


def tries_of(attempt: AgentResponse) -> list[AgentResponse]:
    return [*attempt.retried, attempt]


def outcome_named(code: str | None) -> str:
    return "waiting" if code == WAITING else code or "ok"


def outcome_of(response: AgentResponse) -> str:
    return outcome_named(str(response.error.code) if response.error else None)


def may_have_run(response: AgentResponse) -> bool:
    return response.error is not None and has_failed(response) and response.error.may_have_run


def has_failed(response: AgentResponse) -> bool:
    return response.error is not None and response.error.code != WAITING


def step_name(attempt: AgentResponse) -> str:
    """As in the `metadata.undoes` of its undo."""
    return f"{attempt.metadata.request_id}:{attempt.metadata.agent or ''}"
