"""Writing a response for the way back, even one that JSON cannot hold whole."""

from typing import TYPE_CHECKING

import attrs

from intentrouter import AgentResponse, ErrorCode, ErrorInfo, WireError, wire

from ._effects import has_work_standing

if TYPE_CHECKING:
    from cattrs import Converter


def dump_reply(response: AgentResponse, converter: "Converter | None") -> str:
    """A payload that would arrive as another value makes it a failure."""
    try:
        return wire.dump_response(response, converter=converter, exact=True)
    except WireError as error:
        whole = error
    try:
        kept = _Salvage(converter).answer(response)
        return wire.dump_response(kept, converter=converter, exact=True)
    except WireError:
        failure = AgentResponse.failure(_unsendable(response, whole), usage=response.total_usage)
        return wire.dump_response(failure)


class _Salvage:
    """Keeps the tree. An answer that cannot be sent fails; a follow-up just loses its payload."""

    def __init__(self, converter: "Converter | None") -> None:
        self._converter = converter

    def answer(self, response: AgentResponse) -> AgentResponse:
        kept = self._tree(response)
        if (fault := self._fault(response, exact=response.ok)) is None:
            return kept
        return attrs.evolve(kept, payload=None, error=_unsendable(response, fault))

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
            wire.dump_response(alone, converter=self._converter, exact=exact)
        except WireError as error:
            return error
        return None


def _unsendable(response: AgentResponse, fault: WireError) -> ErrorInfo:
    return ErrorInfo(
        ErrorCode.TRANSPORT_ERROR,
        f"The call ran, but its answer cannot be sent. {fault}",
        retryable=False,
        may_have_run=has_work_standing(response),
        details={"sent": True},
    )
