"""What the annotation of a handler's first parameter says about its payload."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import attrs

from .._payloads import hints
from .._values.definition import AgentDefinition
from .._values.envelope import IntentEnvelope
from .._values.errors import RegistrationError
from .._values.mappings import EMPTY
from .signatures import deciding_signature


def with_annotated_input(
    definition: AgentDefinition, handler: Callable[..., Any]
) -> AgentDefinition:
    """`env: IntentEnvelope[Order]` is `input=Order`, for each capability that gives none."""
    source = inspect.unwrap(handler)
    if not getattr(source, "__annotations__", True):  # as is quickly seen
        return definition
    first = next(iter(deciding_signature(handler).parameters.values()), None)
    if first is None or first.annotation is first.empty:
        return definition
    untyped = [each for each in definition.capabilities if each.input is None]
    try:
        annotation = resolved(definition.name, source, first.name, first.annotation)
    except RegistrationError:
        if untyped and "IntentEnvelope[" in str(first.annotation):
            raise
        return definition
    cls = typing.get_origin(annotation) or annotation
    if _is_a_payloads(annotation):
        name = hints.name_of(annotation)
        raise RegistrationError(
            f"Agent {definition.name!r} gets an envelope, but its parameter {first.name!r} is "
            f"annotated {name}. Write `env: IntentEnvelope[{name}]`, or declare an "
            "Intent and use its @handler(), which passes the payload."
        )
    if cls is not IntentEnvelope or annotation is cls:
        return definition
    (payload,) = typing.get_args(annotation)
    if payload in (Any, object) or isinstance(payload, TypeVar):
        return definition
    capabilities = [
        attrs.evolve(each, input=payload) if each in untyped else each
        for each in definition.capabilities
    ]
    return attrs.evolve(definition, capabilities=capabilities)


def _is_a_payloads(annotation: Any) -> bool:
    """Is it plain that an envelope does not fit it?"""
    members = hints.union_members(hints.without_wrappers(annotation))
    classes = [hints.instance_class(hints.without_wrappers(each)) for each in members]
    return all(cls is not None and cls not in IntentEnvelope.__mro__ for cls in classes)


def innermost(function: Any, stop: Callable[[Any], bool] | None = None) -> Any:
    """The function behind decorators, a `partial` or a callable object."""
    function = inspect.unwrap(function, stop=stop or (lambda _: False))
    if isinstance(function, partial):
        return innermost(function.func, stop)
    is_object = callable(function) and not (
        inspect.isroutine(function) or inspect.isclass(function)
    )
    return inspect.unwrap(type(function).__call__) if is_object else function


def resolved(
    agent: str, function: Any, name: str, annotation: Any, known: Mapping[str, Any] = EMPTY
) -> Any:
    """One annotation, so that another cannot get in the way. `known` has names to fall back on."""
    holder = SimpleNamespace(__annotations__={name: annotation})
    names = {**known, **getattr(function, "__globals__", {})}
    try:
        return typing.get_type_hints(holder, names, include_extras=True)[name]
    except Exception as error:
        raise RegistrationError(
            f"Agent {agent!r}: the annotation of {name!r} cannot be resolved ({error}). "
            "Import or define its types at the top of the module, and not under TYPE_CHECKING."
        ) from error
