"""What an async agent can ask of its router. All that may block is awaited."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Mapping
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from .._agents import context as plain
from .._agents.base_context import BaseContext
from .._agents.protocol import AnyAgent
from .._dispatch import envelopes
from .._dispatch.attempt import Attempt
from .._dispatch.listener import Listener
from .._dispatch.pipeline import emit
from .._dispatch.replacing import with_replaced
from .._dispatch.service_scopes import scope_of
from .._dispatch.services import PerRequest, name_of
from .._dispatch.topics import log_failures
from .._hosting.checkpoints import json_object
from .._values import checks
from .._values.contracts import Call, Contract, Name, News, called
from .._values.envelope import IntentEnvelope
from .._values.errors import LifecycleError
from .._values.event import Event
from .._values.intents import IntentRef
from .._values.request import RoutingArguments, follow_up_options
from .._values.response import AgentResponse
from ._crossing import TIME_TO_UNWIND, current_call, on_a_thread, start_on_a_thread
from ._loop import loop_of
from ._services import open_in, opened_in

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")


class AgentContext(BaseContext):
    """As `intentrouter.AgentContext`, but that the methods below are awaited.

    Await `call`, `notify`, `emit_intent`, `publish`, `checkpoint` and `register`. An agent that
    returns without awaiting a follow-up fails with `INVALID_RESPONSE`.
    """

    __slots__ = ("_call", "_plain")

    def __init__(self, context: plain.AgentContext) -> None:
        super().__init__(context._registration, context._attempt)
        self._plain = context
        self._call = current_call.get()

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
        """Route a follow-up from the top. Cancelling the wait gives the follow-up up."""
        envelope = self._follow_up(intent, payload, routing, undo)
        return self._owed(envelope.intent, self._emit(envelope))

    @overload
    def call(
        self,
        intent: Call[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def call(
        self,
        intent: Call[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, R]: ...
    @overload
    def call(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, Any]: ...
    def call(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Coroutine[Any, Any, Any]:
        """A follow-up's result. A failure raises what the contract lists, or `IntentError`."""
        envelope = self._follow_up(called(intent), payload, routing, undo)

        async def result() -> Any:
            return self._result_of(intent, await self._emit(envelope))

        return self._owed(envelope.intent, result())

    @overload
    def notify(self, topic: News[None], payload: None = None) -> Coroutine[Any, Any, None]: ...
    @overload
    def notify(self, topic: News[P], payload: P) -> Coroutine[Any, Any, None]: ...
    def notify(self, topic: News[Any], payload: Any = None) -> Coroutine[Any, Any, None]:
        """Tell a topic's subscribers. Only a wrong payload raises; their failures are logged."""

        async def tell() -> None:
            if envelope := self._news(topic, payload):
                log_failures(envelope, await self._emit(envelope))

        return self._owed(topic, tell())

    @overload
    async def open_service(self, key: Callable[..., R]) -> R: ...
    @overload
    async def open_service(self, key: Hashable) -> Any: ...
    async def open_service(self, key: Any) -> Any:
        """As `service`, for one that is `per_request` and may have yet to be entered."""
        if not isinstance(found := self._find(key), PerRequest):
            return self.service(key)
        scope = scope_of(self._attempt_for("open_service"))
        return await open_in(scope, loop_of(self._registration.runtime), key, found)

    def _opened(self, key: Hashable, service: PerRequest) -> Any:
        scope = scope_of(self._attempt_for("service"))
        if outcome := opened_in(scope, loop_of(self._registration.runtime), service):
            return outcome.unwrap()
        raise LifecycleError(
            f"The service {name_of(key)} has yet to be entered. In an async agent, get it with "
            "`await context.open_service(...)`, or as a typed handler's parameter."
        )

    def _follow_up(
        self, intent: Name, payload: Any, routing: RoutingArguments, undo: Name | None
    ) -> IntentEnvelope:
        attempt = self._attempt_for("emit_intent")
        return envelopes.new_follow_up(attempt, intent, payload, follow_up_options(routing, undo))

    def _emit(self, envelope: IntentEnvelope) -> Coroutine[Any, Any, AgentResponse]:
        attempt = self._attempt_for("emit_intent")
        return follow_up(attempt, partial(emit, attempt, envelope))

    def _owed(self, intent: Name, wait: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        if self._call is not None and self._call.attempt is self._attempt:
            self._call.owe(str(intent), wait)
        return wait

    async def publish(self, data: Any) -> None:
        """Send an event to whoever streams the request, if anyone does. A slow reader slows it."""
        attempt = self._attempt_for("publish")
        await self._send(attempt, plain.new_event(attempt, data))

    async def checkpoint(self, state: Mapping[str, Any]) -> None:
        """Save a JSON object now. `on_resume` gets it when the agent next starts or resumes."""
        # Copied here, since other tasks may change it while the thread works.
        save = partial(self._plain.checkpoint, json_object(state))
        await on_a_thread(self._registration.runtime, save)

    async def register(self, agent: AnyAgent) -> None:
        """Add an agent to the router as this one's child, so that it stops when this one does."""
        await on_a_thread(self._registration.runtime, partial(self._plain.register, agent))

    def route(self, envelope: IntentEnvelope) -> Coroutine[Any, Any, AgentResponse]:
        """For a proxy: route a follow-up that was built elsewhere."""
        attempt = self._attempt_for("route")
        checks.instance("envelope", envelope, IntentEnvelope)
        envelope = envelopes.as_follow_up(attempt, envelope)
        return self._owed(envelope.intent, self._emit(envelope))

    async def relay(self, event: Event) -> None:
        """For a proxy: publish an event that was made elsewhere, under its own names."""
        attempt = self._attempt_for("relay")
        await self._send(attempt, with_replaced(attempt, checks.instance("event", event, Event)))

    async def _send(self, attempt: Attempt, event: Event) -> None:
        reader = attempt.request.reader
        turn = self._call.publishing if self._call else asyncio.Lock()
        if reader is not None and not turn.locked() and reader._offer(attempt, event):
            return
        if reader is None or not attempt.is_awaited:
            await asyncio.sleep(0)  # or a loop that only publishes could never be cancelled
            return
        await turn.acquire()
        deliver = partial(reader._deliver, attempt, event)
        (await start_on_a_thread(self._registration.runtime, deliver, turn)).unwrap()


def current_context() -> AgentContext:
    """The context of the async agent whose handler or lifecycle hook is running."""
    return AgentContext(plain.current_context())


class _Awaiting(Listener):
    """For a follow-up from a task. The handler's own counts as the handler's thread does."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__()
        call, self._task = current_call.get(), asyncio.current_task()
        self._in_order = call is not None and call.attempt is attempt and call.task is self._task


async def follow_up(attempt: Attempt, route: Callable[[Listener], AgentResponse]) -> AgentResponse:
    listener = _Awaiting(attempt)
    ended = start_on_a_thread(attempt.request.runtime, partial(route, listener))
    try:
        return (await asyncio.shield(ended)).unwrap()
    except asyncio.CancelledError:
        if attempt.request.aborted:  # the follow-up is ending too, unless it hangs
            await asyncio.wait([ended], timeout=TIME_TO_UNWIND)
        else:
            listener.cancel()
        raise
