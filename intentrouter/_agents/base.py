"""The base class of agents. Its `handle()`, the only way into one, is in `_dispatch/handler`."""

from collections.abc import Hashable
from typing import Any, TypeVar, Unpack, overload

from .._dispatch.envelopes import new_follow_up
from .._dispatch.handler import Handler
from .._dispatch.pipeline import emit, route
from .._hosting.registration import Registration
from .._values import checks
from .._values.contracts import Call, Contract, Name
from .._values.definition import AgentDefinition
from .._values.enums import AgentState, ErrorCode, ShutdownReason
from .._values.envelope import IntentEnvelope, traced
from .._values.errors import ErrorInfo, LifecycleError, RegistrationError
from .._values.ids import AgentId
from .._values.intents import IntentRef
from .._values.request import RoutingArguments, follow_up_options
from .._values.response import AgentResponse, ResponseMetadata
from .base_context import error_info, no_call_error
from .context import AgentContext, current_attempt

P = TypeVar("P")
R = TypeVar("R")

HANDLERS = {
    "handle_intent": ["env"],
    "on_start": [],
    "on_pause": [],
    "on_resume": ["state"],
    "on_error": ["error", "env"],
    "on_stop": ["reason"],
}
USE_ASYNC_BASE = "Subclass aio.BaseAgent, from intentrouter.aio, or make it a plain `def`."


class BaseAgent(Handler):
    """Subclass it, give it a `definition`, and write `handle_intent`.

    An instance can be given to one router only. Its hooks have no timeout, and can read
    `self.context.config`. If `on_start` or `on_resume` raises, the agent fails, and its checkpoint
    is kept. If `on_pause` raises, `pause` raises and the agent keeps serving, while `close` logs
    it. An exception from `on_error` or `on_stop` is logged.

    For an agent whose work is done elsewhere, set `is_proxy = True`, send `context.forward()` to
    the other side, and return `context.adopt(response)`. The tree, hops and usage then come out as
    in a local run. Give follow-ups that come back to `context.route`. For events and cancelling,
    use the context's `is_streaming`, `relay` and `on_cancel`, with a `Listener` on the other side.
    """

    definition: AgentDefinition
    is_proxy: bool = False  # true for an agent that has its work done in another process
    _registered_as: Registration | None = None
    _needs: tuple[Hashable, ...] = ()  # the services that a typed handler takes
    _runs_on_loop = False  # true for the adapter of an async agent

    def __init__(self, definition: AgentDefinition | None = None) -> None:
        if definition is not None:
            self.definition = checks.instance("definition", definition, AgentDefinition)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in cls.__mro__:
            if base is not Handler and "handle" in vars(base):
                how = "defines" if base is cls else f"inherits from {base.__name__}"
                raise TypeError(
                    f"{cls.__name__} {how} handle(), which only BaseAgent may define. Put the "
                    "work in handle_intent(), or wrap calls with the intentrouter_handle hook."
                )
        for name in HANDLERS:
            checks.synchronous(f"{cls.__name__}.{name}", getattr(cls, name), USE_ASYNC_BASE)

    def _belong_to(self, registration: Registration | None) -> None:
        if registration is not None and self._registered_as is not None:
            raise RegistrationError(
                f"This instance of agent {registration.name!r} has been given to a router before. "
                "An instance serves one router, once: make a new one."
            )
        self._registered_as = registration
        if registration is not None and registration.definition is not self.definition:
            vars(self)["definition"] = registration.definition  # with the config's overrides

    def _handle_without_router(self, env: IntentEnvelope) -> AgentResponse:
        """Someone else called `handle()`: have the router set up an attempt, without hooks."""
        checks.instance("env", env, IntentEnvelope)
        registration = self._registered_as
        if registration and (registration.in_flight.open or registration.finish_start()):
            return route(registration.runtime, env, only=registration)
        ids, name = traced(env.metadata), self.definition.name
        stamp = ResponseMetadata(
            agent=name,
            intent=env.intent,
            request_id=ids.request_id,
            trace_id=ids.trace_id,
            correlation_id=ids.correlation_id,
            causation_id=ids.causation_id,
            decision_path=(name,),
        )
        if registration is not None:
            return AgentResponse(error=registration.not_ready(), metadata=stamp)
        error = ErrorInfo(ErrorCode.AGENT_NOT_READY, self.__no_router())
        return AgentResponse(error=error, metadata=stamp)

    def on_start(self) -> None:
        """Open what the agent needs. Runs once, before the first call.

        `register`, `unregister`, `close` and other threads' first requests wait for it. So it may
        send requests, but must not wait for another thread that does. A long one should check
        `self.context.is_stopping()`.
        """

    def on_pause(self) -> dict[str, Any] | None:
        """Return the state to checkpoint. Runs on a pause and before a clean close.

        None leaves the last checkpoint as it is.
        """
        return None

    def on_resume(self, state: dict[str, Any]) -> None:
        """Take up a checkpoint. Runs on a resume, and after `on_start` if there is one.

        On a resume without a checkpoint, `state` is empty.
        """

    def on_error(self, error: Exception, env: IntentEnvelope) -> None:
        """Runs when `handle_intent` has raised. The call fails all the same."""

    def on_stop(self, reason: ShutdownReason) -> None:
        """Close what `on_start` opened. Runs once, even if `on_start` raised."""

    @property
    def _keeps_state(self) -> bool:
        return getattr(self.on_pause, "__func__", None) is not BaseAgent.on_pause

    @property
    def _takes_state(self) -> bool:
        return getattr(self.on_resume, "__func__", None) is not BaseAgent.on_resume

    @property
    def id(self) -> AgentId:
        # Made on first use, since a subclass's constructor need not call ours.
        own = vars(self)
        agent_id: AgentId = own.get("_agent_id") or own.setdefault("_agent_id", AgentId.new())
        return agent_id

    @property
    def state(self) -> AgentState:
        return AgentState.INITIALIZING if self._registered_as is None else self._registered_as.state

    @property
    def context(self) -> AgentContext:
        """The agent's view of its router, bound to the call under way if there is one."""
        if self._registered_as is None:
            raise LifecycleError(self.__no_router())
        attempt = current_attempt()
        return AgentContext(
            self._registered_as,
            attempt if attempt and attempt.registration is self._registered_as else None,
        )

    @overload
    def emit_intent(
        self,
        intent: Contract[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: Contract[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse: ...
    def emit_intent(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse:
        """Route a follow-up from the top, and return its response."""
        attempt = current_attempt()
        if attempt is None or attempt.registration is not self._registered_as:
            if self._registered_as is None:
                raise LifecycleError(self.__no_router())
            raise no_call_error("emit_intent", self._registered_as.name)
        return emit(
            attempt, new_follow_up(attempt, intent, payload, follow_up_options(routing, undo))
        )

    error = staticmethod(error_info)

    def __no_router(self) -> str:
        return (
            f"Agent {self.definition.name!r} belongs to no router yet. Start it with "
            "`with Router([agent]):`, or in a test with intentrouter.testing.Harness(agent)."
        )
