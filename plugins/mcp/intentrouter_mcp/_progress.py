"""Events as progress notifications, and the reverse."""

import json
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
from anyio import from_thread
from anyio.lowlevel import current_token

from intentrouter import Event, WireError

from ._payloads import sendable

if TYPE_CHECKING:
    from cattrs import Converter

MAX_UNSENT = 64
MAX_UNREAD = 10_000

Report = Callable[[float, float | None, str | None], Awaitable[None]]

_CALL_IS_OVER = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.RunFinishedError,
    CancelledError,
)

log = logging.getLogger("intentrouter.mcp")


class Progress(NamedTuple):
    progress: float
    total: float | None = None
    message: str | None = None


@asynccontextmanager
async def events_as_progress(
    report: Report, converter: "Converter"
) -> AsyncIterator[Callable[[Event], None]]:
    """Gives an `on_event` for other threads, which a slow client slows. Ends once all is sent."""
    inlet, outlet = anyio.create_memory_object_stream[Progress](MAX_UNSENT)
    loop, last = current_token(), None

    def on_event(event: Event) -> None:
        nonlocal last
        last = _progress_after(last, _plain_data(event, converter))
        with suppress(*_CALL_IS_OVER):
            from_thread.run(inlet.send, last, token=loop)

    async def report_all() -> None:
        async for progress in outlet:
            await report(*progress)

    with outlet:
        async with anyio.create_task_group() as tasks, inlet:
            tasks.start_soon(report_all)
            yield on_event


def _plain_data(event: Event, converter: "Converter") -> Any:
    try:
        return sendable(event.data, converter)
    except WireError as error:
        log.warning("An event of agent %r is sent without its data: %s", event.agent, error)
        return None


def _progress_after(last: Progress | None, data: Any) -> Progress:
    """MCP wants the number to grow, so where the event has none that does, it counts."""
    counted = Progress(1 if last is None else last.progress + 1)
    if not _has_progress_form(data):
        is_text = isinstance(data, str | None)
        return counted._replace(message=data if is_text else json.dumps(data, ensure_ascii=False))
    own = Progress(**data)
    grows = last is None or own.progress > last.progress
    return own if grows else counted._replace(message=own.message)


def _has_progress_form(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and data.keys() <= set(Progress._fields)
        and type(data.get("progress")) in (int, float)
        and isinstance(data.get("total"), int | float | None)
        and isinstance(data.get("message"), str | None)
    )


class Inbox:
    """Carries one call's progress from the connection's loop to the thread that waits for it.

    The loop serves other calls too, so it cannot wait for a slow reader. The oldest gives way.
    """

    def __init__(self) -> None:
        self._unread: deque[Progress] = deque(maxlen=MAX_UNREAD)
        self._news = threading.Event()
        self.is_cancelled = False

    async def put(self, progress: float, total: float | None, message: str | None) -> None:
        self._unread.append(Progress(progress, total, message))
        self.wake()

    def cancel(self) -> None:
        self.is_cancelled = True
        self.wake()

    def wake(self) -> None:
        self._news.set()

    def wait(self, seconds: float | None) -> None:
        self._news.wait(seconds and min(seconds, threading.TIMEOUT_MAX))
        self._news.clear()

    def publish_to(self, publish: Callable[[Any], None]) -> None:
        """Only what is there now, so that a chatty server cannot keep the caller from its clock."""
        for _ in range(len(self._unread)):
            publish(self._unread.popleft()._asdict())
