"""Functions and plain objects as agents."""

import functools
import inspect
from collections.abc import Callable
from types import CoroutineType
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, runtime_checkable

from .._values import checks
from .._values.definition import AgentDefinition, Capability
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .._values.response import AgentResponse
from .._values.text import did_you_mean, type_name
from .base import HANDLERS, BaseAgent
from .context import current_context

Params = ParamSpec("Params")
Result = TypeVar("Result")


@runtime_checkable
class AgentProtocol(Protocol):
    """Any object like this is an agent. It may also have the lifecycle hooks of `BaseAgent`."""

    @property
    def definition(self) -> AgentDefinition: ...

    def handle_intent(self, env: IntentEnvelope, /) -> AgentResponse: ...


class FunctionAgent(Generic[Params, Result]):
    """What `@agent` returns: the function, still callable, with a definition."""

    def __init__(self, function: Callable[Params, Result], definition: AgentDefinition) -> None:
        functools.update_wrapper(self, function)
        self.definition = definition
        self._function: Callable[..., Result] = function
        self._takes_context = _takes_context(function, definition.name)

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<agent {self.definition.name!r}>"

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        if self._takes_context:
            result = self._function(env, current_context())
        else:
            result = self._function(env)
        if isinstance(result, ErrorInfo):
            return AgentResponse.failure(result)
        # A coroutine is passed on as it is, for `handle()` to refuse with the remedy.
        if isinstance(result, (AgentResponse, CoroutineType)):
            return result  # type: ignore[return-value]
        return AgentResponse.success(result)


def agent(
    *capabilities: Capability | IntentRef | str,
    name: str | None = None,
    input: Any = None,
    output: Any = None,
    **definition_fields: Any,
) -> Callable[[Callable[Params, Result]], FunctionAgent[Params, Result]]:
    """Make a function of `(env)` or `(env, context)` an agent.

    What it returns is the success payload, unless that is an `AgentResponse` or an `ErrorInfo`.
    `input`, `output` and `forbid_extra` apply to the capabilities that are given as names.
    """
    if not capabilities or callable(capabilities[0]):
        raise TypeError('@agent needs the intents that it serves, as in @agent("greet").')
    typing = {"input": input, "output": output}
    typing["forbid_extra"] = definition_fields.pop("forbid_extra", False)
    if any(typing.values()) and all(isinstance(each, Capability) for each in capabilities):
        raise TypeError("Give input=, output= and forbid_extra= to each Capability(...) instead.")
    served = [
        each if isinstance(each, Capability) else Capability(each, **typing)
        for each in capabilities
    ]
    known = inspect.signature(AgentDefinition).parameters
    for field in definition_fields:
        if field not in known:
            raise TypeError(f"@agent takes no {field!r}.{did_you_mean(field, known)}")

    def decorate(function: Callable[Params, Result]) -> FunctionAgent[Params, Result]:
        own_name = name if name is not None else getattr(function, "__name__", None)
        if own_name is None:
            raise TypeError(f"This {type_name(function)} has no name. Give @agent a name=.")
        checks.synchronous(f"Agent {own_name!r}", function)
        docstring = inspect.getdoc(function) if inspect.isroutine(function) else None
        fields = {"description": docstring or "", **definition_fields}
        return FunctionAgent(function, AgentDefinition(own_name, served, **fields))

    return decorate


def _takes_context(function: Callable[..., Any], name: str) -> bool:
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    if inspect.isclass(function) or (parameters and parameters[0].name == "self"):
        raise TypeError(
            f"@agent is for plain functions, and {name!r} is a class or a method. "
            "Subclass BaseAgent instead."
        )
    if inspect.isgeneratorfunction(function):
        raise TypeError(f"Agent {name!r} is a generator. Return its results in a list instead.")
    # A second parameter with a default, as in `lambda env, n=n`, is the function's own business.
    wanted = any(
        second.default is second.empty or second.name in ("context", "ctx")
        for second in parameters[1:2]
        if second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    )
    try:
        signature.bind(*[None] * (2 if wanted else 1))
    except TypeError:
        raise TypeError(
            f"Agent {name!r} must take (env) or (env, context), not {signature}."
        ) from None
    return wanted


class _Adapter(BaseAgent):
    """Gives a function or plain object an id and a state in one router."""

    def __init__(self, wrapped: AgentProtocol) -> None:
        super().__init__(wrapped.definition)
        for name in HANDLERS:
            if hasattr(wrapped, name):
                setattr(self, name, getattr(wrapped, name))


def as_base_agent(given: AgentProtocol) -> BaseAgent:
    kind = type_name(given)
    if isinstance(given, type):
        raise TypeError(f"{given.__name__} is a class. Register an instance: {given.__name__}().")
    if isinstance(given, list | tuple):
        raise TypeError(f"This {kind} is not an agent. Pass its items one by one, as in (*agents).")
    if inspect.isroutine(given):
        raise TypeError(f'{given.__name__} is a plain function. Put @agent("intent") on it.')
    if not isinstance(getattr(given, "definition", None), AgentDefinition):
        raise TypeError(
            f"This {kind} is not an agent: it needs `definition = AgentDefinition(name, [...])`."
        )
    adapted = given if isinstance(given, BaseAgent) else _Adapter(given)
    if getattr(adapted.handle_intent, "__func__", None) is BaseAgent.handle_intent:
        raise TypeError(f"This {kind} is not an agent: it needs a handle_intent(env) method.")
    for name, parameters in HANDLERS.items():
        handler = checks.synchronous(f"{kind}.{name}", getattr(adapted, name))
        if not _accepts(handler, len(parameters)):
            raise TypeError(f"{kind}.{name} must take ({', '.join(['self', *parameters])}).")
    return adapted


def _accepts(handler: Callable[..., Any], count: int) -> bool:
    # By a method's function, which all instances share: a signature is slow to work out.
    if inspect.ismethod(handler):
        return _function_accepts(handler.__func__, count + 1)
    return _function_accepts.__wrapped__(handler, count)


@functools.lru_cache(maxsize=256)
def _function_accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not tell
        pass
    return True


def origin_of(given: AgentProtocol) -> str:
    """Where the agent was written, for messages."""
    source: Any = given if hasattr(given, "__qualname__") else type(given)
    return f"{source.__module__}.{source.__qualname__}"
