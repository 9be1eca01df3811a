"""Checking what is given as an agent, and making a `BaseAgent` of it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .._values import checks
from .._values.definition import AgentDefinition
from .._values.text import type_name
from .annotations import with_annotated_input
from .base import HANDLERS, USE_ASYNC_BASE, BaseAgent
from .functions import Decorated
from .protocol import AgentProtocol, AnyAgent, AsyncAgent
from .typed import TypedFunction


class _Adapter(BaseAgent):
    """Gives a function or plain object an id and a state in one router."""

    def __init__(self, wrapped: AgentProtocol) -> None:
        super().__init__(wrapped.definition)
        self._needs = wrapped._needs if isinstance(wrapped, TypedFunction) else ()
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
        raise TypeError(
            f'{given.__name__} is a plain function. Put @agent("intent") on it, or the '
            "@handler() of an Intent."
        )
    if not isinstance(getattr(given, "definition", None), AgentDefinition):
        raise TypeError(
            f"This {kind} is not an agent: it needs `definition = AgentDefinition(name, [...])`."
        )
    if isinstance(given, AsyncAgent):
        given = given._adapt()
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


def definition_of(given: AnyAgent, adapted: BaseAgent) -> AgentDefinition:
    """With what its handler's annotation adds."""
    if isinstance(given, TypedFunction):
        return adapted.definition
    written: Any = given
    handler = written.__wrapped__ if isinstance(given, Decorated) else written.handle_intent
    return with_annotated_input(adapted.definition, handler)
