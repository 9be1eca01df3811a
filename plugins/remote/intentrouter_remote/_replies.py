"""Writing a response for the way back, even one that JSON cannot hold whole."""

from typing import TYPE_CHECKING

import attrs

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, IntentEnvelope, WireError, wire

if TYPE_CHECKING:
    from cattrs import Converter


# Set by a proxy with an `output` type. Others get a model's usual form, with its secrets masked.
TYPED_ANSWER = "Intentrouter-Typed-Answer"


def wants_typed_answer(envelope: IntentEnvelope) -> tuple[IntentEnvelope, bool]:
    """The envelope without that header, which is not the agent's, and whether it had it."""
    headers = dict(envelope.metadata.headers)
    if headers.pop(TYPED_ANSWER, None) is None:
        return envelope, False
    return attrs.evolve(envelope, metadata=attrs.evolve(envelope.metadata, headers=headers)), True


def dump_reply(response: AgentResponse, converter: "Converter | None", exact: bool = False) -> str:
    try:
        return wire.dump_response(response, converter=converter, exact=exact)
    except WireError as error:
        whole = error
    try:
        return wire.dump_response(
            _Salvage(converter).answer(response, exact), converter=converter, exact=exact
        )
    except WireError:
        failure = AgentResponse.failure(_unsendable(whole), usage=response.total_usage)
        return wire.dump_response(failure)


class _Salvage:
    """Keeps the tree. An answer that cannot be sent fails; a follow-up just loses its payload."""

    def __init__(self, converter: "Converter | None") -> None:
        self._converter = converter

    def answer(self, response: AgentResponse, exact: bool) -> AgentResponse:
        kept = self._tree(response)
        fault = self._fault(response, exact)
        return kept if fault is None else attrs.evolve(kept, payload=None, error=_unsendable(fault))

    def _tree(self, response: AgentResponse) -> AgentResponse:
        # On the wire, a response with attempts finds its follow-ups under one of them.
        follow_ups = () if response.attempts else response.follow_ups
        return attrs.evolve(
            response,
            payload=None if self._fault(response) else response.payload,
            attempts=[self._tree(each) for each in response.attempts],
            retried=[self._tree(each) for each in response.retried],
            follow_ups=[self._tree(each) for each in follow_ups],
        )

    def _fault(self, response: AgentResponse, exact: bool = False) -> WireError | None:
        alone = AgentResponse(payload=response.payload, metadata=response.metadata)
        try:
            wire.dump_response(alone, converter=self._converter, exact=exact and response.ok)
        except WireError as error:
            return error
        return None


def _unsendable(fault: WireError) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.TRANSPORT_ERROR,
        f"The call ran, but its answer cannot be sent. {fault}",
        details={"may_have_run": True},
    )
