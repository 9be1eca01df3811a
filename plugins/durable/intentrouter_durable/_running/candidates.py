"""Who would serve an envelope, for what has to be known before it is routed."""

from intentrouter import Capability, IntentEnvelope, Router, RoutingStrategy


def capabilities_for(router: Router, envelope: IntentEnvelope) -> dict[str, Capability]:
    """Of each agent that may be tried, by its name."""
    way = router.explain(envelope.intent, payload=envelope.payload, routing=envelope.routing)
    tried = way.candidates[:1] if way.strategy is RoutingStrategy.DIRECT else way.candidates
    return {each.agent: each.capability for each in tried if each.capability is not None}
