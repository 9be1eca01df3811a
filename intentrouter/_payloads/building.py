"""Building an agent's input or output type from a payload."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._values.errors import RegistrationError
from .._values.text import type_name
from .faults import Fault, PayloadError, collect, payload_error

if TYPE_CHECKING:
    import cattrs

__all__ = ["PayloadError", "payload_builder"]


def payload_builder(
    converter: "cattrs.Converter", kind: Any, *, forbid_extra: bool
) -> Callable[[Any], Any]:
    """A function that gives the payload as a `kind`, or raises `PayloadError` and nothing else.

    Raises `RegistrationError` if `kind`, or any type nested in it, cannot be built.
    """
    from .hooks import hook_for  # only typed payloads pay for these imports
    from .kinds import kind_name

    if forbid_extra:
        converter = converter.copy(forbid_extra_keys=True)
    try:
        hook = hook_for(converter, kind)
    except RegistrationError:
        raise
    except Exception as error:
        raise RegistrationError(
            f"{kind_name(kind)} cannot be built ({type_name(error)}: {error}). Check that it is "
            "a type, and the converter's hook factories for it."
        ) from error

    def build(payload: Any) -> Any:
        faults: list[Fault] = []
        try:
            try:
                return hook(payload, kind)
            except Exception as error:
                collect(faults, error)
        except RecursionError:
            raise payload_error("is nested too deeply, or contains itself") from None
        raise PayloadError(faults)

    return build
