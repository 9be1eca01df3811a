"""What a router does for other routers, over HTTP and Celery alike."""

import json
import re
from collections.abc import Hashable

import attrs

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    IntentEnvelope,
    Listener,
    Router,
    RoutingMetadata,
    WireError,
    wire,
)

from ._follow_ups import as_listed
from ._peers import PeerAgent, Scout
from ._replies import dump_reply

# Only an agent may send these, from inside a durable request of this router.
_DURABLES_OWN = re.compile(r"(human\.ask|durable\.(sleep|wait_for|start|undo))(@.*)?")


def listing(router: Router) -> str:
    """The agents that run here. Two routers that list each other must not get their own back."""
    forms, agents = [], list(router.agents.values())
    served = [_reachable(agent) for agent in agents]
    for agent in agents:
        definition = _offered(agent.definition)
        if definition.capabilities and not isinstance(agent, PeerAgent):
            try:
                form = wire.to_dict(as_listed(definition, served), converter=router.converter)
            except WireError:  # ranking needs neither, and they are used only where it runs
                bare = attrs.evolve(definition, metadata={}, permissions=())
                form = wire.to_dict(as_listed(bare, served))
            forms.append(form)
    return json.dumps({"agents": forms})


def _reachable(agent: BaseAgent) -> AgentDefinition:
    """A peer that is still down may turn out to serve anything."""
    if isinstance(agent, Scout) and agent.is_searching:
        return attrs.evolve(agent.definition, capabilities=["*@*"])
    return agent.definition


def _offered(definition: AgentDefinition) -> AgentDefinition:
    kept = [each for each in definition.capabilities if not _DURABLES_OWN.fullmatch(each.intent)]
    return attrs.evolve(definition, capabilities=kept)


class Received:
    """A host's call, as this router is to route it and to answer it."""

    def __init__(self, router: Router, envelope: IntentEnvelope) -> None:
        self._router = router
        target = envelope.routing.target_agent
        if target is not None and isinstance(router.agents.get(target), PeerAgent):
            envelope = _relayed(envelope, target)
        self.envelope = envelope

    def answer(self, listener: Listener) -> str:
        return self.reply(self._router.route(self.envelope, listener=listener))

    def reply(self, response: AgentResponse) -> str:
        if response.error and response.usage is None and response.attempts:
            # An abort's response has no usage of its own, and the host takes it from there.
            response = attrs.evolve(response, usage=response.attempts[-1].usage)
        return dump_reply(response, self._router.converter)


def kind_of(envelope: IntentEnvelope) -> Hashable:
    """Calls of one kind are expected to take about as long."""
    return envelope.routing.target_agent, envelope.intent


def with_deadline(envelope: IntentEnvelope, seconds: float) -> IntentEnvelope:
    routing = attrs.evolve(envelope.routing, deadline=max(0.0, seconds))
    return attrs.evolve(envelope, routing=routing)


def _relayed(envelope: IntentEnvelope, proxy: str) -> IntentEnvelope:
    """Forwarding is free, so a ring of proxies would never end. Passing on adds to the depth."""
    so_far = envelope.routing_metadata
    path = RoutingMetadata(
        decision_path=so_far.decision_path, call_chain=(*so_far.call_chain, proxy)
    )
    return attrs.evolve(envelope, routing_metadata=path)
