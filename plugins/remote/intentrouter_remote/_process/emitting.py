"""A child's follow-up on its way to the parent, with what its envelope cannot carry."""

import json
from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import AgentContext, AgentResponse, IntentEnvelope, Topic, wire

from .._proxy import senders_type

if TYPE_CHECKING:
    from cattrs import Converter


@attrs.frozen
class Manner:
    """How the agent has sent it."""

    has_own_context: bool
    is_topic: bool
    is_notified: bool
    undoes: str | None  # the step that the agent settles with it


def step_name(attempt: AgentResponse) -> str:
    return f"{attempt.metadata.request_id}:{attempt.metadata.agent}"


def dump_follow_up(
    envelope: IntentEnvelope, manner: Manner, include_secrets: bool, converter: "Converter | None"
) -> str:
    """Raises `WireError`."""
    message = wire.dump_envelope(
        envelope,
        include_secrets=include_secrets,
        converter=converter,
        exact=True,
        input=senders_type(envelope),
    )
    return f"{json.dumps(attrs.asdict(manner))}\t{message}"


def load_follow_up(body: bytes) -> tuple[IntentEnvelope, Manner]:
    manner, _, message = body.partition(b"\t")
    return wire.load_envelope(message), Manner(**json.loads(manner))


class Emitter:
    """Sends the follow-ups of one call, as the agent would if it ran in the parent."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._answers: dict[str, Any] = {}  # of the steps that can be undone

    def send(self, envelope: IntentEnvelope, manner: Manner) -> AgentResponse:
        if manner.is_topic:
            topic = Topic[Any](str(envelope.intent))
            if manner.is_notified:  # a transaction may keep it for later
                self._context.notify(topic, envelope.payload)
                return AgentResponse.success()
            envelope = attrs.evolve(envelope, intent=topic.ref)
        if manner.has_own_context:  # an empty one is read as none, and would inherit
            envelope = attrs.evolve(envelope, context=attrs.evolve(envelope.context))
        if manner.undoes in self._answers:  # the router knows an undo by the answer, not its JSON
            envelope = attrs.evolve(envelope, payload=self._answers[manner.undoes])
        response = self._context.route(envelope)
        if envelope.routing.undo is not None:
            self._answers |= {step_name(each): each.payload for each in response.attempts}
        return response
