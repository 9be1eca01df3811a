"""The root requests that the plugin routes itself, and how its hooks know them."""

import contextvars
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import (
    AgentResponse,
    IntentEnvelope,
    LifecycleError,
    Router,
    WireError,
    current_context,
    wire,
)
from intentrouter.plugin_kit import Request

from .._errors import StoreError
from .._storage.records import StoredRequest
from .._terms import Terms

if TYPE_CHECKING:
    from .run import Run

Services = Mapping[Any, Any] | None


@attrs.define
class Resumption:
    """A stored request that is being sent again."""

    id: str
    only_if_due: bool
    concerns_us: bool = False  # it has begun, or could not for want of a service


@attrs.frozen
class OwnKey:
    """A follow-up with a key of its own, which is being routed as a root."""

    envelope: IntentEnvelope  # as it is to be stored, without what is left of its sender's time
    key: str


@attrs.define
class Starting:
    """A request that passes the admit hooks now, and is stored for later."""

    terms: Terms
    started_by: str | None
    request_id: str | None = None  # once it is stored


@attrs.frozen
class Undoing:
    """It stands in for the agents whose steps a run has to undo."""

    run: "Run"


Why = Resumption | OwnKey | Starting | Undoing


class Roots:
    def __init__(self, router: Router) -> None:
        self.router = router
        self._under_way: dict[str | None, Why] = {}  # by an unguessable trace id

    def route(self, envelope: IntentEnvelope, why: Why, services: Services) -> AgentResponse:
        trace_id = uuid.uuid4().hex
        ids = attrs.evolve(envelope.metadata, trace_id=trace_id)
        envelope = attrs.evolve(envelope, metadata=ids)
        self._under_way[trace_id] = why
        try:
            if _is_inside_an_agent():  # where routing would make it that agent's follow-up
                return contextvars.Context().run(self.router.route, envelope, services=services)
            return self.router.route(envelope, services=services)
        finally:
            self._under_way.pop(trace_id, None)

    def route_apart(self, envelope: IntentEnvelope, why: Why, services: Services) -> AgentResponse:
        """From a hook, whose request's limits are not to hold for it."""
        return contextvars.Context().run(self.route, envelope, why, services)

    def resume(self, stored: StoredRequest, why: Resumption, services: Services) -> AgentResponse:
        return self.route(envelope_of(stored), why, services)

    def resume_apart(self, stored: StoredRequest, why: Resumption, services: Services) -> None:
        self.route_apart(envelope_of(stored), why, services)

    def recognise(self, request: Request) -> None:
        """Put why it was sent in its `state`."""
        if why := self._under_way.pop(request.envelope.metadata.trace_id, None):
            request.state[type(why)] = why
            if not isinstance(why, Starting):  # it has passed those hooks already
                request.skip_admit()


def envelope_of(stored: StoredRequest) -> IntentEnvelope:
    try:
        envelope: IntentEnvelope = wire.load_envelope(stored.envelope)
    except WireError as fault:
        raise StoreError(f"Request {stored.request_id} is damaged in the store. {fault}") from None
    ids = attrs.evolve(envelope.metadata, request_id=stored.request_id)
    return attrs.evolve(envelope, metadata=ids)


def _is_inside_an_agent() -> bool:
    try:
        current_context()
    except LifecycleError:
        return False
    return True
