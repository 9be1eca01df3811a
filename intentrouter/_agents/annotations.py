"""What the annotation of a handler's first parameter says about its payload."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import attrs

from .._values.definition import AgentDefinition
from .._values.envelope import IntentEnvelope
from .._values.errors import RegistrationError


def with_annotated_input(
    definition: AgentDefinition, handler: Callable[..., Any]
) -> AgentDefinition:
    """`env: IntentEnvelope[Order]` is `input=Order`, for each capability that gives none."""
    source = inspect.unwrap(handler)
    if not getattr(source, "__annotations__", True):  # as is quickly seen
        return definition
    untyped = [each for each in definition.capabilities if each.input is None]
    first = next(iter(inspect.signature(handler).parameters.values()), None)
    if not untyped or first is None:
        return definition
    annotation = first.annotation
    if "IntentEnvelope[" in str(annotation):
        annotation = resolved(definition.name, source, first)
    if typing.get_origin(annotation) is not IntentEnvelope:
        return definition
    (payload,) = typing.get_args(annotation)
    if payload in (Any, object) or isinstance(payload, TypeVar):
        return definition
    capabilities = [
        attrs.evolve(each, input=payload) if each in untyped else each
        for each in definition.capabilities
    ]
    return attrs.evolve(definition, capabilities=capabilities)


def resolved(agent: str, function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One parameter's annotation, so that another's cannot get in the way."""
    holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    names = getattr(function, "__globals__", {})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)[parameter.name]
    except Exception as error:
        raise RegistrationError(
            f"Agent {agent!r}: the annotation of {parameter.name!r} cannot be resolved ({error}). "
            "Import or define its types at the top of the module, and not under TYPE_CHECKING."
        ) from error
