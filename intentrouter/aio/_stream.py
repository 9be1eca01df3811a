"""Reading a request's events from a task."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Self

from .._router.stream import GRACE, EventBuffer
from .._values.errors import LifecycleError
from .._values.event import Event
from .._values.response import AgentResponse
from ._loop import call_soon


class Stream:
    """What `AsyncRouter.stream` returns. Enter it, iterate over the events, and read `response`."""

    def __init__(self, start: Callable[[EventBuffer], Awaitable["asyncio.Future[Any]"]]) -> None:
        self._start = start
        self._buffer = EventBuffer()
        self._ended: asyncio.Future[Any] | None = None
        self._news = asyncio.Event()  # it wakes every task that reads

    async def __aenter__(self) -> Self:
        if self._buffer.reader_thread is not None:
            raise LifecycleError("A stream can be entered once. Call router.stream() again.")
        self._buffer.read_on_this_thread(blocking=False)
        self._ended = await self._start(self._buffer)
        return self

    async def __aexit__(self, *exception: object) -> None:
        assert self._ended is not None
        self._buffer.leave()
        if not self._buffer.has_ended:
            await asyncio.wait([self._ended], timeout=GRACE)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._ended is None:
            raise LifecycleError("Enter the stream first: `async with router.stream(env) as s:`.")
        while (event := self._buffer.take()) is None:
            self._news.clear()
            if not self._buffer.call_on_news(self._wake_readers):
                raise StopAsyncIteration
            await self._news.wait()
        return event

    def cancel(self) -> None:
        """Abort the request with `CANCELLED`, from any thread. The events end when it does."""
        self._buffer.cancel()

    @property
    def response(self) -> AgentResponse:
        """The request's response, once the events have ended or the block has been left."""
        return self._buffer.response()

    def _wake_readers(self) -> None:
        assert self._ended is not None
        if threading.get_ident() == self._buffer.reader_thread:  # it needs no system call here
            self._news.set()
        else:
            call_soon(self._ended.get_loop(), self._news.set)
