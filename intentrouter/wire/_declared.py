"""Writing a payload for a receiver that builds it by a type which the sender knows."""

from typing import TYPE_CHECKING, Any

from .._payloads import default_converter
from .._payloads.faults import PayloadError
from .._payloads.hints import made_hashable
from .._payloads.round_trips import input_form, output_form
from .._values.errors import WireError
from ._faults import payload_fault
from ._limits import MAX_NESTING, TOO_DEEP_FOR_PYTHON
from ._plain import Forms, Simplifier

if TYPE_CHECKING:
    from cattrs import Converter


def declared_form(
    payload: Any, type_: Any, forms: Forms, converter: "Converter | None", *, is_built: bool
) -> Any:
    def write(value: Any, as_type: Any) -> Any:
        return Simplifier(forms, converter, MAX_NESTING).simplify_payload(value, as_type)

    form = output_form if is_built else input_form
    try:
        return form(converter or default_converter(), payload, made_hashable(type_), write)
    except PayloadError as error:
        raise payload_fault(error, "payload").as_error() from None
    except RecursionError:
        raise WireError(TOO_DEEP_FOR_PYTHON, "$.payload") from None
