"""Functions and plain objects as agents."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CoroutineType
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, runtime_checkable

import attrs

from .._values import checks
from .._values.definition import AgentDefinition, Capability
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.intents import IntentRef
from .._values.response import AgentResponse
from .._values.text import did_you_mean, type_name
from .base import HANDLERS, USE_ASYNC_BASE, BaseAgent
from .context import current_context
from .signatures import is_surplus_argument, takes_context

Params = ParamSpec("Params")
Result = TypeVar("Result")

ticks = itertools.count(1)


@runtime_checkable
class AgentProtocol(Protocol):
    """Any object like this is an agent. It may also have the lifecycle hooks of `BaseAgent`."""

    @property
    def definition(self) -> AgentDefinition: ...

    def handle_intent(self, env: IntentEnvelope, /) -> AgentResponse: ...


class AsyncAgent:
    """What the agents of `intentrouter.aio` have in common, so that the core need not import it."""

    definition: AgentDefinition

    def _adapt(self) -> BaseAgent:
        """The plain agent that a router calls in this one's place."""
        raise NotImplementedError


AnyAgent = AgentProtocol | AsyncAgent


class FunctionAgent(Generic[Params, Result]):
    """What `@agent` returns: the function, still callable, with a definition."""

    def __init__(self, function: Callable[Params, Result], definition: AgentDefinition) -> None:
        functools.update_wrapper(self, function)
        self.definition = definition
        self._function: Callable[..., Result] = function
        self._takes_context = takes_context(function, definition.name)
        self._made_at = next(ticks)

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<agent {self.definition.name!r}>"

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        result = self._call(env)
        if isinstance(result, ErrorInfo):
            return AgentResponse.failure(result)
        # A coroutine is passed on as it is, for `handle()` to refuse with the remedy.
        if isinstance(result, (AgentResponse, CoroutineType)):
            return result  # type: ignore[return-value]
        return AgentResponse.success(result)

    def _call(self, env: IntentEnvelope) -> Result:
        if self._takes_context:
            try:
                return self._function(env, current_context())
            except TypeError as error:
                if not is_surplus_argument(error, self._function):
                    raise
                self._takes_context = False
        return self._function(env)


def agent(
    *capabilities: Capability | IntentRef | str,
    name: str | None = None,
    input: Any = None,
    output: Any = None,
    when: Mapping[str, Any] | None = None,
    examples: Iterable[str] | None = None,
    **definition_fields: Any,
) -> Callable[[Callable[Params, Result]], FunctionAgent[Params, Result]]:
    """Make a function of `(env)` or `(env, context)` an agent.

    What it returns is the success payload, unless that is an `AgentResponse` or an `ErrorInfo`.
    `input`, `output`, `forbid_extra`, `when` and `examples` apply to the capabilities that are
    given as names.
    """
    typing = {"input": input, "output": output, "when": when, "examples": examples}
    define = definer(capabilities, name, typing, definition_fields)

    def decorate(function: Callable[Params, Result]) -> FunctionAgent[Params, Result]:
        definition = define(function)
        remedy = "Use @aio.agent, from intentrouter.aio, or make it a plain `def`."
        if inspect.isasyncgenfunction(function):
            remedy += " Send each part with `await context.publish(part)`."
        checks.synchronous(f"Agent {definition.name!r}", function, remedy)
        if inspect.isgeneratorfunction(function):
            raise TypeError(
                f"Agent {definition.name!r} is a generator. Send each part with "
                "context.publish(), or return them all in a list."
            )
        return FunctionAgent(function, definition)

    return decorate


def definer(
    capabilities: Sequence[Capability | IntentRef | str],
    name: str | None,
    typing: dict[str, Any],
    definition_fields: dict[str, Any],
) -> Callable[[Callable[..., Any]], AgentDefinition]:
    """Check the arguments of one `@agent` line. What it returns gives a function's definition."""
    if not capabilities or callable(capabilities[0]):
        raise TypeError('@agent needs the intents that it serves, as in @agent("greet").')
    typing["forbid_extra"] = definition_fields.pop("forbid_extra", False)
    if any(typing.values()) and all(isinstance(each, Capability) for each in capabilities):
        given = " and ".join(f"{field}=" for field, value in typing.items() if value)
        raise TypeError(f"Give {given} to each Capability(...) instead.")
    if typing["examples"] and sum(not isinstance(each, Capability) for each in capabilities) > 1:
        raise TypeError("examples mean one intent. Give each Capability(...) its own instead.")
    served = [
        each if isinstance(each, Capability) else Capability(each, **typing)
        for each in capabilities
    ]
    known = inspect.signature(AgentDefinition).parameters
    for field in definition_fields:
        if field not in known:
            raise TypeError(f"@agent takes no {field!r}.{did_you_mean(field, known)}")
    evaluated_at = next(ticks)

    def define(function: Callable[..., Any]) -> AgentDefinition:
        own_name = name if name is not None else getattr(function, "__name__", None)
        if own_name is None:
            raise TypeError(f"This {type_name(function)} has no name. Give @agent a name=.")
        source = inspect.unwrap(function, stop=inspect.isroutine)
        description = inspect.isroutine(source) and inspect.getdoc(source)
        fields = {"description": description or "", **definition_fields}
        definition = AgentDefinition(own_name, served, **fields)
        # Stacked lines are evaluated from the top and applied from the bottom. An agent that is
        # older than this line is only being reused as a function.
        lower: Any = function
        if getattr(lower, "_made_at", 0) > evaluated_at:
            plain_name = getattr(function, "__name__", own_name)
            plain = AgentDefinition(plain_name, served, description=description or "")
            definition = _merged(lower.definition, definition, plain)
        return definition

    return define


def _merged(
    lower: AgentDefinition, upper: AgentDefinition, plain: AgentDefinition
) -> AgentDefinition:
    """One definition from two stacked `@agent` lines. `plain` has what a line gives unasked."""
    changes: dict[str, Any] = {"capabilities": [*upper.capabilities, *lower.capabilities]}
    for field in inspect.signature(AgentDefinition).parameters.keys() - changes:
        below, above, default = (getattr(each, field) for each in (lower, upper, plain))
        if above != default:
            if below not in (default, above):
                raise TypeError(
                    f"The @agent lines on {plain.name!r} make one agent, but give it two values "
                    f"of {field}=. Keep one, or write two functions."
                )
            changes[field] = above
    return attrs.evolve(lower, **changes)


class _Adapter(BaseAgent):
    """Gives a function or plain object an id and a state in one router."""

    def __init__(self, wrapped: AgentProtocol) -> None:
        super().__init__(wrapped.definition)
        for name in HANDLERS:
            if hasattr(wrapped, name):
                setattr(self, name, getattr(wrapped, name))


def as_base_agent(given: AnyAgent) -> BaseAgent:
    kind = type_name(given)
    if isinstance(given, type):
        raise TypeError(f"{given.__name__} is a class. Register an instance: {given.__name__}().")
    if isinstance(given, list | tuple):
        raise TypeError(f"This {kind} is not an agent. Pass its items one by one, as in (*agents).")
    if hasattr(given, "_made_at") and not hasattr(given, "handle_intent"):
        raise TypeError(
            f"A decorator hides the agent {given.definition.name!r}. Put @agent above it."
        )
    if inspect.isroutine(given):
        raise TypeError(f'{given.__name__} is a plain function. Put @agent("intent") on it.')
    if not isinstance(getattr(given, "definition", None), AgentDefinition):
        raise TypeError(
            f"This {kind} is not an agent: it needs `definition = AgentDefinition(name, [...])`."
        )
    if isinstance(given, AsyncAgent):
        return given._adapt()
    adapted = given if isinstance(given, BaseAgent) else _Adapter(given)
    if getattr(adapted.handle_intent, "__func__", None) is BaseAgent.handle_intent:
        raise TypeError(f"This {kind} is not an agent: it needs a handle_intent(env) method.")
    for name in HANDLERS:
        checks.synchronous(f"{kind}.{name}", getattr(adapted, name), USE_ASYNC_BASE)
    check_parameters(kind, adapted)
    return adapted


def check_parameters(kind: str, agent: object) -> None:
    for name, parameters in HANDLERS.items():
        if not _accepts(getattr(agent, name), len(parameters)):
            raise TypeError(f"{kind}.{name} must take ({', '.join(['self', *parameters])}).")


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


def origin_of(given: AnyAgent) -> str:
    """Where the agent was written, for messages."""
    source: Any = given if hasattr(given, "__qualname__") else type(given)
    return f"{source.__module__}.{source.__qualname__}"
