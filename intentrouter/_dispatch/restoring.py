"""Making a recorded response the answer of a request or an attempt, with nothing run."""

from .._matching.bindings import Binding
from .._payloads.building import PayloadError
from .._values.enums import ErrorCode
from .._values.response import AgentResponse, Node, evolve_stamp, flatten, unflatten
from .attempt import Attempt
from .failures import payload_failure
from .request import Request


def restored_request(request: Request, recorded: AgentResponse) -> AgentResponse:
    table, intent = request.runtime.table, request.envelope.intent
    fitting = table.candidates(intent, request.envelope.payload).by_name
    bindings = table.candidates(intent).by_name | fitting  # conditions may have changed since
    response = _made_own(request, recorded, bindings)
    request.take_over(response)
    return response


def restore_attempt(attempt: Attempt, recorded: AgentResponse) -> AgentResponse:
    binding = attempt.binding
    response = _made_own(attempt.request, recorded, {recorded.metadata.agent or "": binding})
    attempt.usage, attempt.extra = response.usage, response.metadata.extra
    attempt.retried += response.retried
    attempt.follow_ups = {str(at): each for at, each in enumerate(response.follow_ups)}
    for each in (*response.retried, *response.follow_ups):  # the attempt itself is paid for
        attempt.request.budget.charge(each)
    return attempt.finish(response.payload, response.error)


def _made_own(
    request: Request, recorded: AgentResponse, bindings: dict[str, Binding]
) -> AgentResponse:
    """The recorded tree under this request's ids, and its own answers built by `output=`."""
    ids, then = request.envelope.metadata, recorded.metadata.request_id
    nodes = []
    for node in flatten(recorded):
        stamp = evolve_stamp(node.metadata, correlation_id=ids.correlation_id)
        if stamp.request_id == then:
            node = _rebuilt(node, bindings.get(stamp.agent or ""))
            stamp = evolve_stamp(
                stamp,
                intent=request.envelope.intent,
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
