"""Writing a response for the way back, even one that JSON cannot hold whole."""

from typing import TYPE_CHECKING, Any

import attrs

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, WireError, wire

if TYPE_CHECKING:
    from cattrs import Converter


def dump_reply(response: AgentResponse, converter: "Converter | None") -> str:
    try:
        return wire.dump_response(response, converter=converter)
    except WireError as error:
        whole = error
    try:
        return wire.dump_response(_Salvage(converter).answer(response), converter=converter)
    except WireError:
        failure = AgentResponse.failure(_unsendable(whole), usage=response.total_usage)
        return wire.dump_response(failure)


class _Salvage:
    """Keeps the tree. An answer that cannot be sent fails; a follow-up just loses its payload."""

    def __init__(self, converter: "Converter | None") -> None:
        self._converter = converter

    def answer(self, response: AgentResponse) -> AgentResponse:
        kept = self._tree(response)
        fault = self._fault(response.payload)
        return kept if fault is None else attrs.evolve(kept, error=_unsendable(fault))

    def _tree(self, response: AgentResponse) -> AgentResponse:
        # On the wire, a response with attempts finds its follow-ups under one of them.
        follow_ups = () if response.attempts else response.follow_ups
        return attrs.evolve(
            response,
            payload=None if self._fault(response.payload) else response.payload,
            attempts=[self._tree(each) for each in response.attempts],
            retried=[self._tree(each) for each in response.retried],
            follow_ups=[self._tree(each) for each in follow_ups],
        )

    def _fault(self, payload: Any) -> WireError | None:
        try:
            wire.to_dict(payload, converter=self._converter)
        except WireError as error:
            return error
        return None


def _unsendable(fault: WireError) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.TRANSPORT_ERROR,
        f"The call ran, but its answer cannot be sent. {fault}",
        details={"may_have_run": True},
    )
