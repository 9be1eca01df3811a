"""The dumpers and loaders."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import attrs
from cattrs import Converter

from .._values import checks
from .._values.contracts import Contract
from .._values.definition import AgentDefinition, Capability, Permission
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, WireError
from .._values.ids import AgentId
from .._values.intents import IntentRef
from .._values.request import (
    AgentMessage,
    IntentContext,
    IntentMetadata,
    RoutingMetadata,
    RoutingOptions,
)
from .._values.response import AgentResponse, ResponseMetadata, TokenUsage
from . import _definitions, _envelopes, _responses
from ._declared import with_exact_input, with_exact_output
from ._faults import Fault
from ._limits import MAX_BYTES, MAX_NESTING, TOO_DEEP_FOR_PYTHON, too_large
from ._parsing import as_text, parse
from ._plain import Forms, Simplifier
from ._readers import Message, Record

T = TypeVar("T")
Data = str | bytes | bytearray | Mapping[str, Any]

_FORMS: Forms = {
    IntentEnvelope: _envelopes.envelope_form,
    IntentContext: _envelopes.context_form,
    IntentMetadata: _envelopes.metadata_form,
    AgentMessage: _envelopes.turn_form,
    RoutingOptions: _envelopes.routing_form,
    RoutingMetadata: _envelopes.path_form,
    AgentResponse: _responses.response_form,
    ResponseMetadata: _responses.stamp_form,
    ErrorInfo: _responses.error_form,
    TokenUsage: _responses.usage_form,
    AgentDefinition: _definitions.definition_form,
    Capability: _definitions.capability_form,
    Permission: _definitions.permission_form,
    IntentRef: str,
    Contract: str,
    AgentId: str,
}
_FORMS_WITH_SECRETS: Forms = {
    **_FORMS,
    IntentEnvelope: partial(_envelopes.envelope_form, secrets=True),
    IntentContext: partial(_envelopes.context_form, secrets=True),
    IntentMetadata: partial(_envelopes.metadata_form, secrets=True),
}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_dict(
    value: object,
    *,
    include_secrets: bool = False,
    converter: Converter | None = None,
    exact: bool = False,
) -> Any:
    """Copy any of the package's values, or any payload, as plain JSON data.

    Raises `WireError`, with the path, for what JSON cannot hold. So does every dumper. With
    `exact`, so it does for an instance that its class would build again with other values, and
    for a value such as a Decimal that is in no instance, and so would arrive as a string.
    """
    forms = _FORMS_WITH_SECRETS if include_secrets else _FORMS
    return Simplifier(forms, converter, MAX_NESTING, exact=exact).simplify(value)


def to_answer(response: AgentResponse, *, converter: Converter | None = None) -> dict[str, Any]:
    """Only what the caller asked for, as plain JSON data, for a client that you do not trust.

    It has the payload or the error, and the trace id. The attempts, the follow-ups, the error's
    causes, the usage and the rest of the metadata are left out.

    A failed follow-up reads "A step of the request failed."
    """
    error = checks.instance("response", response, AgentResponse).error
    answer = {
        "status": "success" if error is None else "error",
        "payload": _responses.declared_payload(response),
        "error": error and _for_a_client(error),
        "metadata": {"traceId": response.metadata.trace_id},
    }
    plain: dict[str, Any] = to_dict(answer, converter=converter)
    return plain


def _for_a_client(error: ErrorInfo) -> ErrorInfo:
    """An uncaught `unwrap()` repeats the follow-up's message, which was meant for the agent."""
    is_inner = error.code is ErrorCode.FOLLOW_UP_FAILED
    message = "A step of the request failed." if is_inner else error.message
    hidden = "state" if error.code is ErrorCode.REJECTED else None  # an exception's attributes
    details = {key: value for key, value in error.details.items() if key != hidden}
    return attrs.evolve(error, message=message, details=details, cause=None)


def dump_envelope(
    envelope: IntentEnvelope[Any],
    *,
    include_secrets: bool = False,
    converter: Converter | None = None,
    exact: bool = False,
    input: Any = None,
) -> str:
    """One line of JSON. Sensitive baggage and headers are left out unless asked for.

    With `exact`, a typed payload is written so that its class builds an equal value, and with
    `input` so that this type of the receiver's does. Where it would not, this raises `WireError`.

    Without `input`, every field is written, so a model's `model_fields_set` is full on arrival.
    With it, unset fields stay unset, the values in a dict count as declared, and a tuple may become
    a list only in a `Sequence`. A field with a `validation_alias` is also written under that name.
    Fields that the class does not compare are not compared here either.

    With neither, a model is written in its usual form, which suits a log: its secrets are masked
    and its excluded fields left out.
    """
    checks.instance("envelope", envelope, IntentEnvelope)
    if input not in (None, Any):
        forms = _FORMS_WITH_SECRETS if include_secrets else _FORMS
        envelope = with_exact_input(envelope, input, forms, converter)
        exact = True
    return _dump(envelope, converter, include_secrets, exact)


def dump_response(
    response: AgentResponse, *, converter: Converter | None = None, exact: bool = False
) -> str:
    """One line of JSON, with every attempt and follow-up, and no `error.exception`.

    With `exact`, the payload is written so that the agent's `output` type, or else its own class,
    builds an equal value. Where it would not, this raises `WireError`.
    """
    checks.instance("response", response, AgentResponse)
    if exact and response.error is None:
        response = with_exact_output(response, _FORMS, converter)
    return _dump(response, converter)


def dump_context(
    context: IntentContext, *, include_secrets: bool = False, converter: Converter | None = None
) -> str:
    """One line of JSON. Sensitive baggage is left out unless asked for."""
    return _dump(checks.instance("context", context, IntentContext), converter, include_secrets)


def dump_definition(definition: AgentDefinition, *, converter: Converter | None = None) -> str:
    """One line of JSON, without the capabilities' types and the permissions' `validate`."""
    return _dump(checks.instance("definition", definition, AgentDefinition), converter)


def load_envelope(
    data: Data,
    *,
    context: IntentContext | None = None,
    routing: RoutingOptions | None = None,
    converter: Converter | None = None,
    max_bytes: int = MAX_BYTES,
    max_nesting: int = MAX_NESTING,
) -> IntentEnvelope[Any]:
    """Read an envelope from text, bytes or a mapping. Bad input raises `WireError`.

    `context` and `routing` replace the message's, and `context` also clears its `source` and
    `call_chain`. Give both when the sender is not trusted.
    """
    checks.optional("context", context, IntentContext)
    checks.optional("routing", routing, RoutingOptions)
    envelope = _load(_envelopes.ENVELOPE, data, converter, max_bytes, max_nesting)
    if context is None and routing is None:
        return envelope
    return _envelopes.as_host_decides(envelope, context, routing)


def load_response(
    data: Data,
    *,
    converter: Converter | None = None,
    max_bytes: int = MAX_BYTES,
    max_nesting: int = MAX_NESTING,
) -> AgentResponse:
    """Read a response from text, bytes or a mapping. Bad input raises `WireError`."""
    return _load(_responses.RESPONSE, data, converter, max_bytes, max_nesting)


def load_context(
    data: Data,
    *,
    converter: Converter | None = None,
    max_bytes: int = MAX_BYTES,
    max_nesting: int = MAX_NESTING,
) -> IntentContext:
    """Read a context from text, bytes or a mapping. Bad input raises `WireError`."""
    return _load(_envelopes.CONTEXT, data, converter, max_bytes, max_nesting)


def load_definition(
    data: Data,
    *,
    converter: Converter | None = None,
    max_bytes: int = MAX_BYTES,
    max_nesting: int = MAX_NESTING,
) -> AgentDefinition:
    """Read a definition from text, bytes or a mapping. Bad input raises `WireError`.

    A permission that was dumped with a `validate` gets one that refuses everything.
    """
    return _load(_definitions.DEFINITION, data, converter, max_bytes, max_nesting, "wireVersion")


def _dump(
    value: object,
    converter: Converter | None,
    include_secrets: bool = False,
    exact: bool = False,
) -> str:
    forms = _FORMS_WITH_SECRETS if include_secrets else _FORMS
    text = _encode(Simplifier(forms, converter, MAX_NESTING, exact=exact).simplify(value))
    if len(text) > MAX_BYTES:
        raise WireError(too_large(MAX_BYTES), "$")
    return text


def _load(
    record: Record[T],
    data: Data,
    converter: Converter | None,
    max_bytes: int,
    max_nesting: int,
    version_key: str = "version",
) -> T:
    try:
        if isinstance(data, str | bytes | bytearray):
            text = as_text(data, max_bytes)
            message = Message(parse(text, max_nesting), text)
        else:
            simplifier = Simplifier(_FORMS_WITH_SECRETS, converter, max_nesting)
            message = Message(simplifier.simplify(data), None)
        return message.read(record, version_key)
    except Fault as fault:
        raise fault.as_error() from None
    except RecursionError:
        raise WireError(TOO_DEEP_FOR_PYTHON, "$") from None
