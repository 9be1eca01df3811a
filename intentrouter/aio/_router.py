"""The router, as an async host meets it."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar, Unpack, overload

import attrs

from .._agents.protocol import AnyAgent
from .._dispatch.listener import Listener
from .._dispatch.pipeline import current_caller
from .._router.router import Router
from .._router.sending import SendArguments, new_envelope, news_for_now, result_of
from .._router.stream import EventBuffer
from .._values import checks
from .._values.contracts import Call, Contract, Name, News, called
from .._values.enums import ShutdownReason
from .._values.envelope import IntentEnvelope
from .._values.intents import IntentRef
from .._values.response import AgentResponse
from ._context import follow_up
from ._crossing import Outcome, on_a_thread, start_on_a_thread
from ._loop import loop_of
from ._stream import Stream

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")

_MAX_REFUSALS = 8  # the threads for requests whose deadline passed while they waited


class AsyncRouter:
    """Runs a router's requests on threads of its own, at most `max_requests` at a time.

    `async with` starts and closes the router, and puts its async agents on the running loop.
    What never blocks, such as `explain` and `agents`, is on `router`.

    Await its methods from one loop. Requests over `max_requests` wait their turn until their
    `deadline`.

    If one of the async agents has already run, or the router is used without this class, they run
    on a loop that the router keeps on a thread of its own. They take none of the router's workers.
    """

    def __init__(self, router: Router, *, max_requests: int = 512) -> None:
        self._router = checks.instance("router", router, Router)
        self._runtime = router._runtime
        self._turns = asyncio.Semaphore(checks.integer("max_requests", max_requests, 1))
        self._refusals = asyncio.Semaphore(_MAX_REFUSALS)

    @property
    def router(self) -> Router:
        return self._router

    async def route(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> AgentResponse:
        """As `Router.route`. Cancelling the task that awaits it aborts the request."""
        checks.instance("envelope", envelope, IntentEnvelope)
        route = partial(self._router.route, services=services)
        if emitter := current_caller(self._runtime):
            return await follow_up(emitter, lambda listener: route(envelope, listener=listener))
        listener = Listener()
        ended = await self._start(envelope, partial(route, listener=listener))
        try:
            return (await ended).unwrap()
        except asyncio.CancelledError:
            listener.cancel()
            raise

    @overload
    async def send(
        self, intent: Contract[None, R], payload: None = None, **options: Unpack[SendArguments]
    ) -> AgentResponse[R]: ...
    @overload
    async def send(
        self, intent: Contract[P, R], payload: P, **options: Unpack[SendArguments]
    ) -> AgentResponse[R]: ...
    @overload
    async def send(
        self, intent: IntentRef | str, payload: Any = None, **options: Unpack[SendArguments]
    ) -> AgentResponse: ...
    async def send(
        self, intent: Name, payload: Any = None, **options: Unpack[SendArguments]
    ) -> AgentResponse:
        """Create an envelope and route it."""
        services = options.get("services")
        return await self.route(new_envelope(intent, payload, options), services=services)

    @overload
    async def call(
        self, intent: Call[None, R], payload: None = None, **options: Unpack[SendArguments]
    ) -> R: ...
    @overload
    async def call(self, intent: Call[P, R], payload: P, **options: Unpack[SendArguments]) -> R: ...
    @overload
    async def call(
        self, intent: IntentRef | str, payload: Any = None, **options: Unpack[SendArguments]
    ) -> Any: ...
    async def call(
        self, intent: Name, payload: Any = None, **options: Unpack[SendArguments]
    ) -> Any:
        """As `Router.call`."""
        response = await self.send(called(intent), payload, **options)
        return result_of(self._runtime, intent, response)

    @overload
    async def notify(
        self, topic: News[None], payload: None = None, **options: Unpack[SendArguments]
    ) -> None: ...
    @overload
    async def notify(
        self, topic: News[P], payload: P, **options: Unpack[SendArguments]
    ) -> None: ...
    async def notify(
        self, topic: News[Any], payload: Any = None, **options: Unpack[SendArguments]
    ) -> None:
        """As `Router.notify`."""
        services = options.get("services")
        if envelope := news_for_now(self._runtime, topic, payload, options):
            (await self.route(envelope, services=services)).unwrap()

    def stream(
        self, envelope: IntentEnvelope, *, services: Mapping[Any, Any] | None = None
    ) -> Stream:
        """Route an envelope inside an `async with` block, and read its events."""
        checks.instance("envelope", envelope, IntentEnvelope)

        def run(buffer: EventBuffer, envelope: IntentEnvelope) -> None:
            buffer.run(lambda it: self._router.route(envelope, services=services, listener=it))

        return Stream(lambda buffer: self._start(envelope, partial(run, buffer)))

    async def register(self, agent: AnyAgent, *, parent: AnyAgent | str | None = None) -> None:
        """As `Router.register`."""
        await on_a_thread(self._runtime, lambda: self._router.register(agent, parent=parent))

    async def unregister(
        self, name: str, *, reason: ShutdownReason | str = ShutdownReason.REQUESTED
    ) -> None:
        """As `Router.unregister`."""
        await on_a_thread(self._runtime, lambda: self._router.unregister(name, reason=reason))

    async def pause(self, name: str, timeout: float = 30) -> None:
        """As `Router.pause`."""
        await on_a_thread(self._runtime, lambda: self._router.pause(name, timeout))

    async def resume(self, name: str) -> None:
        """As `Router.resume`."""
        await on_a_thread(self._runtime, lambda: self._router.resume(name))

    async def close(self, timeout: float = 30) -> None:
        """As `Router.close`."""
        # Under an anyio cancellation every `await` raises again, unless it is shielded.
        anyio = sys.modules.get("anyio")
        with anyio.CancelScope(shield=True) if anyio else nullcontext():
            await on_a_thread(self._runtime, lambda: self._router.close(timeout))

    async def __aenter__(self) -> Self:
        loop_of(self._runtime, host=asyncio.get_running_loop())
        try:
            await on_a_thread(self._runtime, self._router.start)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _start(
        self, envelope: IntentEnvelope, run: Callable[[IntentEnvelope], T]
    ) -> "asyncio.Future[Outcome[T]]":
        """Wait for a turn, which then lasts until the thread is done, whoever still waits."""
        if current_caller(
            self._runtime
        ):  # it could wait for ever for the turn that its own root holds
            return start_on_a_thread(self._runtime, partial(run, envelope))
        turns = self._turns
        if turns.locked():
            turns, envelope = await self._wait_in_line(envelope)
        else:
            await turns.acquire()
        return start_on_a_thread(self._runtime, partial(run, envelope), turns)

    async def _wait_in_line(
        self, envelope: IntentEnvelope
    ) -> tuple[asyncio.Semaphore, IntentEnvelope]:
        """The turn that was taken, and the envelope with what is left of its deadline."""
        deadline = self._router.explain(envelope.intent, routing=envelope.routing).routing.deadline
        turns, started = self._turns, perf_counter()
        try:
            async with asyncio.timeout(deadline):
                await turns.acquire()
        except TimeoutError:
            # It is routed all the same, to be refused where the journal and the metrics see it.
            turns, deadline = self._refusals, 0
            await turns.acquire()
        if deadline is None:
            return turns, envelope
        left = max(0.0, deadline - (perf_counter() - started))
        return turns, attrs.evolve(envelope, routing=attrs.evolve(envelope.routing, deadline=left))
