"""What plain and async typed handlers share: reading a signature, and calling by it."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from inspect import Parameter
from types import NoneType
from typing import Any, ClassVar, NamedTuple

from .._dispatch.services import UnfitServiceError
from .._logs import describe
from .._payloads import hints
from .._payloads.fitting import fits, members
from .._values.contracts import Contract
from .._values.definition import AgentDefinition
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, RegistrationError
from .._values.exception_groups import raise_if_propagated
from .._values.response import AgentResponse
from .annotations import innermost, resolved
from .base_context import BaseContext
from .functions import Decorated

_PAYLOAD, _CONTEXT, _ENVELOPE = object(), object(), object()
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _Argument(NamedTuple):
    source: Hashable  # a service's key, or one of the three above
    default: Any
    keyword: str | None  # None if it goes by position


class TypedFunction(Decorated):
    _context_type: ClassVar[type[BaseContext]]

    def _read_signature(self) -> None:
        """Not until it is registered, when the names in its annotations have all been defined."""
        for name in ("_arguments", "_services"):  # `functools.wraps` copies another handler's
            vars(self).pop(name, None)

    @cached_property
    def _arguments(self) -> list[_Argument]:
        """Raises `RegistrationError`."""
        return [
            _Argument(source, each.default, each.name if each.kind is each.KEYWORD_ONLY else None)
            for each, source in _sources(self._function, self.definition, self._context_type)
        ]

    @cached_property
    def _services(self) -> list[tuple[Hashable, bool]]:
        """Each one's key, and whether the function can do without it."""
        return [
            (source, default is not Parameter.empty)
            for source, default, _ in self._arguments
            if source not in (_PAYLOAD, _CONTEXT, _ENVELOPE)
        ]

    @property
    def _needs(self) -> tuple[Hashable, ...]:
        return tuple(key for key, is_optional in self._services if not is_optional)

    def _services_at_hand(self, context: BaseContext) -> list[Hashable]:
        return [key for key, is_optional in self._services if not is_optional or context._has(key)]

    def _call(self, env: IntentEnvelope, context: BaseContext, given: dict[Hashable, Any]) -> Any:
        given[_PAYLOAD], given[_CONTEXT], given[_ENVELOPE] = env.payload, context, env
        args, kwargs = [], {}
        for source, default, keyword in self._arguments:
            if keyword is None:
                args.append(given.get(source, default))
            else:
                kwargs[keyword] = given.get(source, default)
        return self._function(*args, **kwargs)

    def _not_opened(self, context: BaseContext, error: Exception) -> AgentResponse:
        """A returned error, since the function has not been called."""
        registration = context._registration
        settings = registration.runtime.settings
        raise_if_propagated(error, settings.propagate)
        lead = f"Agent {registration.name!r} was not called: opening a service raised"
        context.logger.error("%s %s", lead, type(error).__name__, exc_info=error)
        message = (
            f"{lead} {describe(error, settings.debug or isinstance(error, UnfitServiceError))}"
        )
        return AgentResponse.failure(ErrorInfo(ErrorCode.SERVICE_ERROR, message, exception=error))


def _sources(
    function: Callable[..., Any], definition: AgentDefinition, context_type: type
) -> Iterator[tuple[Parameter, Hashable]]:
    name, signature = definition.name, inspect.signature(function)
    contracts = [each.contract for each in definition.capabilities if each.contract is not None]
    if len(contracts) < len(definition.capabilities):
        raise _refused(name, "@agent passes an envelope, and @handler a payload. Keep one kind.")
    known = {
        each.__name__: each
        for contract in contracts
        for each in (contract.input, contract.output)
        if isinstance(each, type)
    }

    def annotation(label: str, written: Any) -> Any:
        return resolved(name, innermost(function), label, written, known)

    takes_payload = not all(each.takes_nothing for each in contracts)
    if takes_payload and not signature.parameters:
        raise _refused(name, "it has no parameter. The first is the payload.")
    for at, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in _VARIADIC or parameter.annotation is Parameter.empty:
            what = (
                "the payload's type" if at == 0 and takes_payload else "the type of what it wants"
            )
            reason = f"its parameter {str(parameter)!r} cannot be filled. Name it, with {what}."
            raise _refused(name, reason)
        wanted = annotation(parameter.name, parameter.annotation)
        if at == 0 and (takes_payload or wanted is NoneType):
            _check_payload(name, parameter.name, wanted, contracts)
            yield parameter, _PAYLOAD
        else:
            yield parameter, _source(name, parameter, wanted, context_type)
    if signature.return_annotation is not Parameter.empty:
        _check_result(name, annotation("return", signature.return_annotation), contracts)


def _source(agent: str, parameter: Parameter, wanted: Any, context_type: type) -> Hashable:
    if parameter.default is None and hints.is_union(wanted):
        others = [each for each in hints.union_members(wanted) if each is not NoneType]
        wanted = others[0] if len(others) == 1 else wanted
    if hints.class_of(wanted) is IntentEnvelope:
        return _ENVELOPE
    if wanted is context_type:
        return _CONTEXT
    if isinstance(wanted, type) and issubclass(wanted, BaseContext):
        raise _refused(
            agent,
            f"{parameter.name!r} is the wrong kind of context. A plain function takes "
            "intentrouter.AgentContext, and an async one aio.AgentContext.",
        )
    key: Hashable = hints.made_hashable(wanted)
    return key


def _check_payload(agent: str, name: str, wanted: Any, contracts: list[Contract[Any, Any]]) -> None:
    for contract in contracts:
        if not fits(contract.input, wanted):
            raise _refused(
                agent,
                f"{name!r} is annotated {hints.name_of(wanted)}, but {str(contract)!r} sends "
                f"{hints.name_of(contract.input)}. The first parameter is the payload: give it "
                "the contract's type.",
            )


def _check_result(agent: str, returned: Any, contracts: list[Contract[Any, Any]]) -> None:
    for contract in contracts:
        for each in members(returned):
            is_ours = hints.class_of(each) in (ErrorInfo, AgentResponse)
            if not (is_ours or fits(each, contract.output)):
                raise _refused(
                    agent,
                    f"it returns {hints.name_of(returned)}, but {str(contract)!r} gives "
                    f"{hints.name_of(contract.output)}. Return that, or an ErrorInfo.",
                )


def _refused(agent: str, reason: str) -> RegistrationError:
    return RegistrationError(f"Agent {agent!r}: {reason}")
