"""A typed handler: an ordinary agent, whose function gets its arguments by their annotations."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from .._agents.annotations import innermost
from .._agents.context import AgentContext, current_context
from .._agents.functions import FunctionAgent, as_response, definer
from .._agents.typed import TypedFunction
from .._values.contracts import Contract, Name
from .._values.definition import Permission
from .._values.enums import ContextScope, Effects
from .._values.envelope import IntentEnvelope
from .._values.response import AgentResponse


class DefinitionArguments(TypedDict, total=False):
    """`effects` and `when` are the capability's, and the others the `AgentDefinition`'s."""

    name: str
    effects: Effects | str
    when: Mapping[str, Any]
    version: str
    description: str
    kind: str
    node_id: str | None
    node_priority: int
    context_scope: ContextScope | str
    permissions: Iterable[Permission | str]
    emits: Iterable[Name] | None
    feature: str | None
    timeout: float | None
    max_concurrency: int | None
    metadata: Mapping[str, Any]


class Handler(TypedFunction, FunctionAgent[Any, Any]):
    _context_type = AgentContext

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        context = current_context()
        try:
            services = {key: context.service(key) for key in self._services_at_hand(context)}
        except Exception as error:
            return self._not_opened(context, error)
        return as_response(self._call(env, context, services))


def decorator(
    contract: Contract[Any, Any], method: str, misplaced: tuple[object, ...], fields: dict[str, Any]
) -> Callable[[Any], Any]:
    if misplaced:
        raise TypeError(f"Write the decorator with parentheses, and keywords only: .{method}().")
    typing = {"effects": fields.pop("effects", None), "when": fields.pop("when", None)}
    define = definer([contract], fields.pop("name", None), typing, fields, default_name=_full_name)

    def decorate(function: Any) -> Any:
        definition = define(function)
        if isinstance(function, TypedFunction):  # under another such line
            function = function._function
        source = innermost(function, stop=inspect.iscoroutinefunction)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise TypeError(
                f"Agent {definition.name!r} is a generator. Send each part with "
                "context.publish(), or return them all in a list."
            )
        if not inspect.iscoroutinefunction(source):
            return Handler(function, definition)
        from ..aio._agents import AsyncHandler  # only a host with async code pays for asyncio

        return AsyncHandler(function, definition)

    return decorate


def _full_name(function: Any) -> str | None:
    """With its package, so that two packages do not clash."""
    if not hasattr(function, "__name__"):
        return None
    return f"{function.__module__.partition('.')[0]}.{function.__name__}"
