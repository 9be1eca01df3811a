"""The two ways to write an async agent: a function, or a class."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

from .._agents import base
from .._agents.adapters import check_parameters
from .._agents.base_context import error_info
from .._agents.functions import Decorated, as_response, definer
from .._agents.protocol import AsyncAgent
from .._agents.typed import TypedFunction
from .._values import checks
from .._values.contracts import Call, Contract, Name
from .._values.definition import AgentDefinition, Capability
from .._values.enums import AgentState, Effects, ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.ids import AgentId
from .._values.intents import IntentRef, as_intent
from .._values.request import RoutingArguments
from .._values.response import AgentResponse
from ._adapter import Adapter
from ._context import AgentContext, current_context

Params = ParamSpec("Params")
Result = TypeVar("Result")
P = TypeVar("P")
R = TypeVar("R")


class FunctionAgent(Decorated, AsyncAgent, Generic[Params, Result]):
    """What `@aio.agent` returns: the function, still callable, with a definition."""

    _function: Callable[..., Coroutine[Any, Any, Result]]

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Coroutine[Any, Any, Result]:
        return self._function(*args, **kwargs)

    async def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        if self._takes_context:
            return as_response(await self._function(env, current_context()))
        return as_response(await self._function(env))

    def _adapt(self) -> base.BaseAgent:
        return Adapter(self, is_instance=False).serving(
            self.definition, {"handle_intent": self.handle_intent}
        )


class AsyncHandler(TypedFunction, FunctionAgent[Any, Any]):
    """What a contract's `@handler()` makes of an `async def`."""

    _context_type = AgentContext

    async def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        context = current_context()
        try:
            keys = self._services_at_hand(context)
            services = {key: await context.open_service(key) for key in keys}
        except Exception as error:
            return self._not_opened(context, error)
        return as_response(await self._call(env, context, services))

    def _adapt(self) -> base.BaseAgent:
        handlers = {"handle_intent": self.handle_intent}
        return Adapter(self, is_instance=False, needs=self._needs).serving(
            self.definition, handlers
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
) -> Callable[[Callable[Params, Coroutine[Any, Any, Result]]], FunctionAgent[Params, Result]]:
    """As `intentrouter.agent`, for an `async def` of `(env)` or `(env, context)`."""
    typing = {
        "input": input,
        "output": output,
        "effects": effects,
        "when": when,
        "examples": examples,
    }
    define = definer(capabilities, name, typing, definition_fields)

    def decorate(
        function: Callable[Params, Coroutine[Any, Any, Result]],
    ) -> FunctionAgent[Params, Result]:
        definition = define(function)
        _check_async(f"Agent {definition.name!r}", function, "use intentrouter.agent")
        return FunctionAgent(function, definition)

    return decorate


def _check_async(what: str, function: Callable[..., Any], alternative: str) -> None:
    """A plain decorator may stand in front of it, and pass its coroutine on."""
    source = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    if inspect.isasyncgenfunction(source) or inspect.isgeneratorfunction(source):
        raise TypeError(
            f"{what} is a generator. Send each part with `await context.publish(part)`, and "
            "return the whole."
        )
    if not any(map(inspect.iscoroutinefunction, (source, type(source).__call__))):
        raise TypeError(f"{what} is a plain `def`. Make it `async def`, or {alternative}.")


class BaseAgent(AsyncAgent):
    """As `intentrouter.BaseAgent`, with an `async def handle_intent`. A hook may be either kind.

    Its coroutine is cancelled when the attempt times out or loses a race, when its request is
    cancelled, and when the timeout of `close()` passes. It then gets a tenth of a second to clean
    up, and the router goes on without it. When a `deadline` passes, `is_stopping()` turns true, and
    the coroutine is cancelled only if it also has a `timeout`.
    """

    is_proxy: bool = False

    def __init__(self, definition: AgentDefinition | None = None) -> None:
        if definition is not None:
            self.definition = checks.instance("definition", definition, AgentDefinition)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        alternative = "subclass intentrouter.BaseAgent"
        _check_async(f"{cls.__name__}.handle_intent", cls.handle_intent, alternative)

    async def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        """Do the work. Many tasks may be in here at once, up to `max_concurrency`."""
        raise NotImplementedError

    def on_start(self) -> Awaitable[None] | None:
        """Open what the agent needs. Runs before the first call, and again in a forked child.

        In a forked child, the agent keeps the child agents that it had registered.
        """

    def on_pause(self) -> Awaitable[dict[str, Any] | None] | dict[str, Any] | None:
        """Return the state to checkpoint. Runs on a pause and before a clean close."""

    def on_resume(self, state: dict[str, Any]) -> Awaitable[None] | None:
        """Take up a checkpoint. Runs on a resume, and after `on_start` if there is one."""

    def on_error(self, error: Exception, env: IntentEnvelope) -> Awaitable[None] | None:
        """Runs when `handle_intent` has raised. The call fails all the same."""

    def on_stop(self, reason: ShutdownReason) -> Awaitable[None] | None:
        """Close what `on_start` opened. Runs once, even if `on_start` raised."""

    @property
    def id(self) -> AgentId:
        return self._adapter.id

    @property
    def state(self) -> AgentState:
        return self._adapter.state

    @property
    def context(self) -> AgentContext:
        """The agent's view of its router, bound to the call under way if there is one."""
        if self._adapter._registered_as is None:
            self._adapter.definition = self.definition  # for the refusal to name
        return AgentContext(self._adapter.context)

    @overload
    def emit_intent(
        self,
        intent: Contract[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, AgentResponse[R]]: ...
    @overload
    def emit_intent(
        self,
        intent: Contract[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, AgentResponse[R]]: ...
    @overload
    def emit_intent(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, AgentResponse]: ...
    def emit_intent(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, AgentResponse]:
        """Route a follow-up from the top, and return its response."""
        name, undoing = as_intent(intent), None if undo is None else as_intent(undo)
        return self.context.emit_intent(name, payload, undo=undoing, **routing)

    error = staticmethod(error_info)

    @functools.cached_property
    def _adapter(self) -> Adapter:
        return Adapter(self, is_instance=True)

    def _adapt(self) -> base.BaseAgent:
        if self._adapter._registered_as is None:
            written = {
                name: handler
                for name in base.HANDLERS
                if getattr(handler := getattr(self, name), "__func__", None)
                is not getattr(BaseAgent, name)
            }
            if "handle_intent" not in written:
                raise TypeError(
                    f"This {type(self).__name__} is not an agent: it needs an "
                    "`async def handle_intent(self, env)`."
                )
            check_parameters(type(self).__name__, self)
            self._adapter.serving(self.definition, written).is_proxy = self.is_proxy
        return self._adapter
