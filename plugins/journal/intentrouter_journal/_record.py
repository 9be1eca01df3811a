"""A recorded request, read back."""

import json
import sys
from collections.abc import Iterator
from functools import cached_property

from intentrouter import AgentResponse, IntentEnvelope, RoutingOptions, wire

from ._recording.documents import Routes, load_response
from ._storage import requests
from ._storage.database import Database
from ._storage.requests import Summary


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

    def routing_of(self, route: AgentResponse) -> RoutingOptions | None:
        """What a route asked for once admitted. None for one that another router served."""
        if noted := self.routes.get(route.metadata.trace_id):
            return wire.load_envelope({"intent": "any", "routing": noted["routing"]}).routing
        return self.envelope.routing if route is self.response else None

    def all_routes(self) -> Iterator[AgentResponse]:
        """The response to the request and to each follow-up, parents first."""
        pending = [] if self.response is None else [self.response]
        while pending:
            yield (route := pending.pop())
            pending += reversed([each for one in route.attempts for each in one.follow_ups])


def read(database: Database, summary: Summary) -> Record | None:
    found = requests.documents(database, summary)
    return None if found is None else Record(summary, *found)


def outcome_of(response: AgentResponse) -> str:
    return "ok" if response.error is None else str(response.error.code)
