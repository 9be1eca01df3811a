"""Opening a request's services for async agents, on the loop."""

import asyncio
import queue
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, suppress
from contextvars import copy_context
from typing import Any

from .._dispatch.services import PerRequest, Scope, exception_info, no_manager, too_late
from .._hosting.in_flight import LONGEST_WAIT
from ._crossing import Outcome
from ._loop import Loop, call_soon, settle


class OpenService:
    """One task enters it and leaves it, as what is built on anyio needs."""

    def __init__(self, scope: Scope, loop: Loop, key: Hashable, service: PerRequest) -> None:
        self._scope = scope
        self._loop = loop
        self.entered: asyncio.Future[Outcome[Any]] = loop.asyncio.create_future()
        self._failure: asyncio.Future[BaseException | None] = loop.asyncio.create_future()
        self._left: queue.SimpleQueue[Outcome[Any]] = queue.SimpleQueue()
        self._task = loop.asyncio.create_task(self._hold(key, service), context=copy_context())
        loop.keep(self._task)

    async def _hold(self, key: Hashable, service: PerRequest) -> None:
        stack = AsyncExitStack()
        try:
            value = await _enter(stack, key, service)
            self._scope.note_entered(self.leave)
            self.entered.set_result(Outcome(value))
        except BaseException as error:  # to be raised in each agent that waits for it
            self.entered.set_result(Outcome(error=error))
        try:
            try:
                failure = await self._failure
            except asyncio.CancelledError as cancelled:  # the loop is ending, so it must not commit
                await stack.__aexit__(*exception_info(cancelled))
                raise
            await stack.__aexit__(*exception_info(failure))
            self._left.put(Outcome())
        except BaseException as error:
            self._left.put(Outcome(error=error))

    def leave(self, failure: BaseException | None) -> None:
        """From the thread of the request or the attempt that it belongs to."""
        call_soon(self._loop.asyncio, self.end, failure)
        while self._loop.is_alive:
            with suppress(queue.Empty):
                outcome = self._left.get(timeout=LONGEST_WAIT)
                break
        else:
            raise RuntimeError("The event loop closed before the service was left.")
        outcome.unwrap()

    def end(self, failure: BaseException | None) -> None:
        if not self.entered.done():  # nobody waits for it any more
            self._task.cancel()
        settle(self._failure, failure)


async def _enter(stack: AsyncExitStack, key: Hashable, service: PerRequest) -> Any:
    manager = service.open()
    if isinstance(manager, AbstractAsyncContextManager):
        return await stack.enter_async_context(manager)
    if isinstance(manager, AbstractContextManager):
        return stack.enter_context(manager)
    raise no_manager(key, manager)


async def open_in(scope: Scope, loop: Loop, key: Hashable, service: PerRequest) -> Any:
    """Plain agents have one of their own, since they are on other threads."""
    name = loop, service
    opening: OpenService | None = scope.opened.get(name)
    if opening is None:
        opening = OpenService(scope, loop, key, service)
        if not scope.add(name, opening, opening.leave):
            opening.end(error := too_late(key))  # before its task has begun
            raise error
    outcome = await asyncio.shield(opening.entered)
    if outcome.error is not None:
        scope.forget(name, opening)
    return outcome.unwrap()


def opened_in(scope: Scope, loop: Loop, service: PerRequest) -> Outcome[Any] | None:
    opening: OpenService | None = scope.opened.get((loop, service))
    return opening.entered.result() if opening and opening.entered.done() else None
