"""Functions as agents: `@agent`."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CoroutineType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import attrs

from .._values import checks
from .._values.contracts import Name
from .._values.definition import AgentDefinition, Capability
from .._values.enums import Effects
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo
from .._values.response import AgentResponse
from .._values.text import did_you_mean, type_name
from .context import current_context
from .signatures import takes_context

Params = ParamSpec("Params")
Result = TypeVar("Result")

_NO_PAYLOADS = (AgentResponse, ErrorInfo, CoroutineType)
_ticks = itertools.count(1)


class Decorated:
    """A function with a definition. `aio` has the async kind."""

    def __init__(self, function: Callable[..., Any], definition: AgentDefinition) -> None:
        functools.update_wrapper(cast(Any, self), function)
        self.definition = definition
        self._function = function
        self._made_at = next(_ticks)
        self._read_signature()

    def _read_signature(self) -> None:
        self._takes_context = takes_context(self._function, self.definition.name)

    def __repr__(self) -> str:
        return f"<agent {self.definition.name!r}>"


class FunctionAgent(Decorated, Generic[Params, Result]):
    """What `@agent` returns: the function, still callable, with a definition."""

    _function: Callable[..., Result]

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        if self._takes_context:
            return as_response(self._function(env, current_context()))
        return as_response(self._function(env))


def as_response(result: Any) -> AgentResponse:
    """A coroutine is passed on as it is, for `handle()` to refuse with the remedy."""
    if not isinstance(result, _NO_PAYLOADS):
        return AgentResponse.success(result)
    return (
        AgentResponse.failure(result)
        if isinstance(result, ErrorInfo)
        else cast(AgentResponse, result)
    )


def agent(
    *capabilities: Capability | Name,
    name: str | None = None,
    input: Any = None,
    output: Any = None,
    effects: Effects | str | None = None,
    when: Mapping[str, Any] | None = None,
    examples: Iterable[str] | None = None,
    **definition_fields: Any,
) -> Callable[[Callable[Params, Result]], FunctionAgent[Params, Result]]:
    """Make a function of `(env)` or `(env, context)` an agent.

    What it returns is the success payload, unless that is an `AgentResponse` or an `ErrorInfo`.
    `input`, `output`, `forbid_extra`, `when` and `examples` apply to the capabilities that are
    given as names. `effects` applies to all that do not give their own.

    The function gets the context if its second parameter has no default, or is named `context` or
    `ctx`. Under a decorator whose wrapper takes `*args`, it must have such a name, or be annotated
    `AgentContext`. Several `@agent` lines on one function make one agent.

    The function's name and docstring become the agent's, and it stays callable. Put other
    decorators below `@agent`. Annotating `env: IntentEnvelope[Item]` is the same as `input=Item`.
    """
    typing = {
        "input": input,
        "output": output,
        "effects": effects,
        "when": when,
        "examples": examples,
    }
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
    capabilities: Sequence[Capability | Name],
    name: str | None,
    typing: dict[str, Any],
    definition_fields: dict[str, Any],
    default_name: Callable[[Any], str | None] = lambda function: getattr(
        function, "__name__", None
    ),
) -> Callable[[Callable[..., Any]], AgentDefinition]:
    """Check the arguments of one `@agent` line. What it returns gives a function's definition."""
    if not capabilities or callable(capabilities[0]):
        raise TypeError('@agent needs the intents that it serves, as in @agent("greet").')
    effects = typing.pop("effects")
    typing["forbid_extra"] = definition_fields.pop("forbid_extra", False)
    if any(typing.values()) and all(isinstance(each, Capability) for each in capabilities):
        given = " and ".join(f"{field}=" for field, value in typing.items() if value)
        raise TypeError(f"Give {given} to each Capability(...) instead.")
    if (
        typing.get("examples")
        and sum(not isinstance(each, Capability) for each in capabilities) > 1
    ):
        raise TypeError("examples mean one intent. Give each Capability(...) its own instead.")
    served = [
        attrs.evolve(each, effects=each.effects or effects)
        if isinstance(each, Capability)
        else Capability(each, effects=effects, **typing)
        for each in capabilities
    ]
    known = inspect.signature(AgentDefinition).parameters
    for field in definition_fields:
        if field not in known:
            raise TypeError(f"@agent takes no {field!r}.{did_you_mean(field, known)}")
    evaluated_at = next(_ticks)

    def define(function: Callable[..., Any]) -> AgentDefinition:
        own_name = default_name(function) if name is None else name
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
            plain_name = default_name(function) or own_name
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
