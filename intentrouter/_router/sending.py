"""The arguments of `send`, which the plain router, the async one and the harness share."""

from collections.abc import Mapping
from typing import Any

from .._values.envelope import IntentEnvelope
from .._values.intents import IntentRef
from .._values.mappings import EMPTY
from .._values.request import IntentContext, RoutingArguments, routing_options
from .._values.text import type_name


class SendArguments(RoutingArguments, total=False):
    context: IntentContext | None
    services: Mapping[Any, Any] | None
    headers: Mapping[str, str] | None
    correlation_id: str | None


def new_envelope(intent: IntentRef | str, payload: Any, options: SendArguments) -> IntentEnvelope:
    """It uses `options` up."""
    options.pop("services", None)
    return IntentEnvelope.create(
        intent,
        payload,
        context=options.pop("context", None),
        headers=options.pop("headers", None),
        correlation_id=options.pop("correlation_id", None),
        routing=routing_options(options, SendArguments),
    )


def checked_services(services: object) -> Mapping[Any, Any]:
    if services is not None and not isinstance(services, Mapping):
        raise TypeError(f"services must be a mapping, not {type_name(services)}.")
    return services or EMPTY
