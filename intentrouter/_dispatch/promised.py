"""Giving a sender the result that its contract promises, whoever has answered."""

from .._payloads.faults import PayloadError
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, RegistrationError
from .._values.response import AgentResponse, evolve_response, evolve_stamp
from .request import Request
from .unfit import payload_failure


def as_promised(request: Request, response: AgentResponse) -> AgentResponse:
    contract = request.envelope.intent.contract
    if contract is None or contract.is_topic or response.error is not None:
        return response
    try:
        builders = request.runtime.table.builders(contract)
        payload = builders.output(response.payload)
    except RegistrationError as error:
        return request.refuse(ErrorInfo(ErrorCode.INVALID_RESPONSE, str(error), final=True))
    except PayloadError as error:
        lead = f"The answer to {str(contract)!r} does not fit the caller's contract"
        return request.refuse(payload_failure(ErrorCode.INVALID_RESPONSE, lead, error))
    if payload is response.payload and response.metadata._output is not None:
        return response
    stamp = evolve_stamp(response.metadata, _output=builders.output_type)
    return evolve_response(response, payload, metadata=stamp)
