"""Writing a payload for a receiver that builds it by a type which the sender knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import attrs
from cattrs import Converter

from .._payloads import default_converter
from .._payloads.faults import PayloadError
from .._payloads.hints import made_hashable
from .._payloads.round_trips import input_form, output_form
from .._values.envelope import IntentEnvelope
from .._values.errors import WireError
from .._values.response import AgentResponse
from ._faults import payload_fault
from ._limits import MAX_NESTING, TOO_DEEP_FOR_PYTHON
from ._plain import Declared, Forms, Simplifier


def with_exact_input(
    envelope: IntentEnvelope[Any], type_: Any, forms: Forms, converter: Converter | None
) -> IntentEnvelope[Any]:
    payload, type_ = envelope.payload, made_hashable(type_)
    simplifier = Simplifier(forms, converter, MAX_NESTING)
    written = simplifier.simplify_payload(Declared(payload, type_), Any)
    with _located():
        form = input_form(converter or default_converter(), payload, written, type_)
    return attrs.evolve(envelope, payload=form)


def with_exact_output(
    response: AgentResponse, forms: Forms, converter: Converter | None
) -> AgentResponse:
    payload, output = response.payload, response.metadata._output
    if output is None or output.type_ is Any:
        simplifier = Simplifier(forms, converter, MAX_NESTING, exact=True)
        form = simplifier.simplify_payload(payload, Any)
    else:
        type_ = made_hashable(output.type_)
        written = Simplifier(forms, converter, MAX_NESTING).simplify_payload(payload, type_)
        with _located():
            form = output_form(converter or default_converter(), payload, written, type_)
    attempts = [
        attrs.evolve(each, payload=form) if each.ok and each.payload is payload else each
        for each in response.attempts
    ]
    return attrs.evolve(response, payload=form, attempts=attempts)


@contextmanager
def _located() -> Iterator[None]:
    try:
        yield
    except PayloadError as error:
        raise payload_fault(error, "payload").as_error() from None
    except RecursionError:
        raise WireError(TOO_DEEP_FOR_PYTHON, "$.payload") from None
