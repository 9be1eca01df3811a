"""Making what a hook restores or answers a request's own, so that nothing is hidden or doubled."""

from collections.abc import Mapping

from .._matching.bindings import Binding
from .._payloads.faults import PayloadError
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    Node,
    TokenUsage,
    evolve_stamp,
    flatten,
    unflatten,
)
from .stamps import marked
from .unfit import payload_failure


def restamped(
    recorded: AgentResponse,
    envelope: IntentEnvelope,
    bindings: Mapping[str, Binding],
    undoes: AgentResponse | None,
) -> AgentResponse:
    """The recorded tree under the envelope's ids, and its own answers built by `output=`."""
    ids, then = envelope.metadata, recorded.metadata.request_id
    nodes = []
    for node in flatten(recorded):
        stamp = evolve_stamp(node.metadata, correlation_id=ids.correlation_id)
        if stamp.request_id == then:
            node = _rebuilt(node, bindings.get(stamp.agent or ""))
            stamp = evolve_stamp(
                marked(envelope, undoes, evolve_stamp(stamp, undo=None), node.payload),
                intent=envelope.intent,
                request_id=ids.request_id,
                trace_id=ids.trace_id,
                causation_id=ids.causation_id,
            )
        elif stamp.causation_id == then:
            stamp = evolve_stamp(stamp, causation_id=ids.request_id)
        nodes.append(node._replace(metadata=stamp))
    return unflatten(nodes)


def _rebuilt(node: Node, binding: Binding | None) -> Node:
    if node.error is not None or binding is None or binding.build_output is None:
        return node
    try:
        return node._replace(payload=binding.build_output(node.payload))
    except PayloadError as error:
        lead = f"What was recorded for {binding.agent!r} does not fit its output type"
        # Final, since the work was done and no fallback may do it again.
        failure = payload_failure(ErrorCode.INVALID_RESPONSE, lead, error, final=True)
        return node._replace(payload=None, error=failure)


def own_usage(answer: AgentResponse, inner: AgentResponse | None = None) -> TokenUsage | None:
    """What the hook says that it spent itself. A stamped response's was counted where it arose."""
    passed_on = inner is not None and answer.usage is inner.usage
    return answer.usage if answer.metadata is UNSTAMPED and not passed_on else None


def is_same_outcome(answer: AgentResponse, inner: AgentResponse) -> bool:
    reworded = answer.metadata is inner.metadata and answer.ok == inner.ok
    return reworded or answer.error is inner.error
