"""Counting a remote call's tokens once, whether one end reports to OpenTelemetry or both do.

The proxy's end says in a header that it counts. The serving end counts the tokens, since an answer
can be lost on the way, and says so in its answer.
"""

import attrs

from intentrouter import AgentResponse, IntentEnvelope, TokenUsage

SENDER_COUNTS = "intentrouter-otel"
_COUNTED = "usage_counted_by_peer"


def answer_for_sender(envelope: IntentEnvelope, response: AgentResponse) -> AgentResponse:
    if response.usage is None or SENDER_COUNTS not in envelope.metadata.headers:
        return response
    stamp = attrs.evolve(response.metadata, extra={**response.metadata.extra, _COUNTED: True})
    return attrs.evolve(response, metadata=stamp)


def own_usage(response: AgentResponse) -> TokenUsage | None:
    return None if _COUNTED in response.metadata.extra else response.usage
