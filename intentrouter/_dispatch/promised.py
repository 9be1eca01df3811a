"""Giving a sender the result that its contract promises, whoever has answered."""

from functools import lru_cache
from typing import Any

from .._payloads.faults import PayloadError
from .._payloads.hints import made_hashable
from .._payloads.instances import Check, checker
from .._values.contracts import Contract
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, RegistrationError
from .._values.response import AgentResponse, evolve_response, evolve_stamp
from .attempt import Attempt
from .request import Request
from .unfit import payload_failure


def as_promised(request: Request, response: AgentResponse) -> AgentResponse:
    contract = request.envelope.intent.contract
    if contract is None or contract.is_topic or response.error is not None:
        return response
    if _is_built(request, response, contract):
        return response
    payload, error = _build(request, response.payload)
    if error is not None:
        return request.refuse(error)
    output = request.runtime.table.builders(contract).output_type
    return evolve_response(
        response, payload, metadata=evolve_stamp(response.metadata, _output=output)
    )


def unpromised(attempt: Attempt, payload: Any) -> ErrorInfo | None:
    """Why an agent's answer will not do for its sender, who may have another contract."""
    contract = attempt.envelope.intent.contract
    if contract is None or contract.is_topic:
        return None
    if contract.output == attempt.binding.capability.output:  # it has been built as that
        return None
    return _build(attempt.request, payload)[1]


def _build(request: Request, payload: Any) -> tuple[Any, ErrorInfo | None]:
    contract = request.envelope.intent.contract
    assert contract is not None
    try:
        return request.runtime.table.builders(contract).output(payload), None
    except RegistrationError as error:
        return None, ErrorInfo(ErrorCode.INVALID_RESPONSE, str(error), final=True)
    except PayloadError as error:
        lead = f"The answer to {str(contract)!r} does not fit the caller's contract"
        return None, payload_failure(ErrorCode.INVALID_RESPONSE, lead, error)


def _is_built(request: Request, response: AgentResponse, contract: Contract[Any, Any]) -> bool:
    """Building it again would run a host's hook or a validator on what that has made."""
    output = response.metadata._output
    if not (request.restored or (output is not None and output.type_ == contract.output)):
        return False
    try:
        _checker(contract)(response.payload)  # a plugin may have answered in the agent's place
    except Exception:
        return False
    return True


@lru_cache(maxsize=1024)
def _checker(contract: Contract[Any, Any]) -> Check:
    return checker(made_hashable(contract.output))
