"""Making a hook's answer a request's or an attempt's own, so that nothing is hidden or doubled."""

from collections.abc import Mapping

from .._matching.bindings import Binding
from .._payloads.faults import PayloadError
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.mappings import read_only
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    Node,
    TokenUsage,
    evolve_response,
    evolve_stamp,
    flatten,
    sum_of,
    unflatten,
)
from .attempt import Attempt
from .request import Request
from .stamps import marked
from .unfit import payload_failure


class RequestAnswers:
    def __init__(self, request: Request) -> None:
        self._request = request

    @property
    def restored(self) -> bool:
        return self._request.asked.recorded is not None

    def take_recorded(self) -> AgentResponse:
        """Answer with what a hook has restored, and count its attempts as this request's."""
        request = self._request
        assert request.asked.recorded is not None
        table, intent = request.runtime.table, request.envelope.intent
        fitting = table.candidates(intent, request.envelope.payload).by_name
        bindings = table.candidates(intent).by_name | fitting  # conditions may have changed since
        response = _restamped(request.asked.recorded, request.envelope, bindings, request.undoes)
        request.limits.charge(response)
        for each in response.attempts:
            request.enter(each.metadata.agent or "", each)
        return response

    def take_answer(self, answer: AgentResponse) -> AgentResponse:
        """Answer with what a hook gave in the agents' place."""
        self._request.forget_recorded()
        return self._from_hook(answer, _own_usage(answer))

    def take_edit(self, answer: AgentResponse, inner: AgentResponse) -> AgentResponse:
        """Answer with what a wrapper has made of `inner`."""
        usage = _own_usage(answer, inner)
        if usage is None and _is_same_outcome(answer, inner):
            extra = read_only({**inner.metadata.extra, **answer.metadata.extra})
            stamp = evolve_stamp(inner.metadata, extra=extra)
            error = self._request.judged(answer.error, [inner])
            return evolve_response(inner, answer.payload, error, metadata=stamp)
        if inner.metadata.agent is None:  # no attempt holds another hook's tokens
            usage = sum_of(inner.usage, usage)
        return self._from_hook(answer, usage)

    def _from_hook(self, answer: AgentResponse, usage: TokenUsage | None) -> AgentResponse:
        stamp = evolve_stamp(UNSTAMPED, extra=answer.metadata.extra)
        return self._request.answer(
            AgentResponse(payload=answer.payload, error=answer.error, usage=usage, metadata=stamp)
        )


class AttemptAnswers:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def restored(self) -> bool:
        return self._attempt.asked.recorded is not None

    def take_recorded(self) -> AgentResponse:
        """End with what a hook has restored."""
        attempt = self._attempt
        recorded, request = attempt.asked.recorded, attempt.request
        assert recorded is not None
        bindings = {recorded.metadata.agent or "": attempt.binding}
        response = _restamped(recorded, request.envelope, bindings, request.undoes)
        return attempt.finish_as_recorded(response)

    def take_answer(self, answer: AgentResponse) -> AgentResponse:
        """End with what a hook gave in the agent's place."""
        self._attempt.forget_recorded()
        return self._attempt.finish_by_hook(answer, _own_usage(answer))

    def take_edit(self, answer: AgentResponse, inner: AgentResponse) -> AgentResponse:
        """End with what a wrapper has made of `inner`."""
        attempt = self._attempt
        if attempt.abandoned and inner is attempt.outcome:  # no edit can count
            return inner
        if inner.ok and not answer.ok:
            attempt.drop(inner)
        if answer.metadata is inner.metadata:
            return attempt.finish_by_hook(answer, answer.usage)
        # The agent's tokens are spent, whoever answers.
        return attempt.finish_by_hook(answer, sum_of(attempt.usage, _own_usage(answer, inner)))


def _restamped(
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


def _own_usage(answer: AgentResponse, inner: AgentResponse | None = None) -> TokenUsage | None:
    """What the hook says that it spent itself. A stamped response's was counted where it arose."""
    passed_on = inner is not None and answer.usage is inner.usage
    return answer.usage if answer.metadata is UNSTAMPED and not passed_on else None


def _is_same_outcome(answer: AgentResponse, inner: AgentResponse) -> bool:
    reworded = answer.metadata is inner.metadata and answer.ok == inner.ok
    return reworded or answer.error is inner.error
