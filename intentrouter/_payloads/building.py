"""Building an agent's input or output type from a payload."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cattrs import Converter

from .._values.errors import RegistrationError
from .._values.text import type_name
from .faults import Fault, PayloadError, collect, payload_error
from .hints import made_hashable, name_of
from .hooks import hook_for
from .strict import StrictConverter


def payload_builder(
    converter: Converter, type_: Any, *, forbid_extra: bool
) -> Callable[[Any], Any]:
    """A function that gives the payload as a `type_`, or raises `PayloadError` and nothing else.

    Raises `RegistrationError` if `type_`, or any type nested in it, cannot be built.
    """
    type_ = made_hashable(type_)
    if forbid_extra:
        converter = converter.copy(forbid_extra_keys=True)
    try:
        hook = hook_for(converter, type_)
    except RegistrationError:
        raise
    except Exception as error:
        raise RegistrationError(
            f"{name_of(type_)} cannot be built ({type_name(error)}: {error}). Check that it is "
            "a type, and the converter's hook factories for it."
        ) from error

    def build(payload: Any) -> Any:
        faults: list[Fault] = []
        try:
            try:
                return hook(payload, type_)
            except Exception as error:
                collect(faults, error)
        except RecursionError:
            raise payload_error("is nested too deeply, or contains itself") from None
        raise PayloadError(faults)

    return build


def contract_builder(
    converter: Converter, type_: Any, *, forbid_extra: bool
) -> Callable[[Any], Any]:
    """As `payload_builder`, but a class that cannot be built, such as an ORM's, is only checked."""
    with suppress(RegistrationError):
        return payload_builder(converter, type_, forbid_extra=forbid_extra)
    if forbid_extra:
        converter = converter.copy(forbid_extra_keys=True)
    assert isinstance(converter, StrictConverter)
    return payload_builder(converter.taking_any_class(), type_, forbid_extra=False)


def no_payload(payload: Any) -> None:
    if payload is not None and not (isinstance(payload, dict) and not payload):
        raise payload_error("expected no payload")
