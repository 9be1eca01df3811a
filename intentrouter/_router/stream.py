"""Reading a request's events while it runs on another thread."""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Self

from .._dispatch.attempt import Attempt
from .._dispatch.limits import DEADLINE_PASSED
from .._dispatch.listener import CANCELLED_BY_CALLER, Listener, holding_up
from .._matching.plans import lesser
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, LifecycleError
from .._values.event import Event
from .._values.response import AgentResponse

CAPACITY = 512  # events
GRACE = 0.5  # seconds for a cancelled request to unwind, before its reader goes on without it
_STALLED = 1.0  # seconds without a read, after which a closing router gives the reader up

_READER_STALLED = ErrorInfo(
    ErrorCode.CANCELLED, "The router is closing, and the stream's reader has stopped reading."
)


class EventBuffer(Listener):
    """Holds a request's events until they are read, and then its outcome."""

    def __init__(self) -> None:
        super().__init__()
        self._takes_events = True
        self._events: deque[Event] = deque()
        self._room = self._lock.condition()
        self._wake_reader: Callable[[], object] | None = None
        self._outcome: AgentResponse | BaseException | None = None
        self._wants_room = self._is_left = False
        self.reader_thread: int | None = None  # that of an async reader's loop

    def read_on_this_thread(self, *, blocking: bool) -> None:
        if blocking:
            self._blocked_thread = threading.get_ident()
        else:
            self.reader_thread = threading.get_ident()

    def run(self, route: Callable[[Listener], AgentResponse]) -> None:
        try:
            self.end(route(self))
        except BaseException as error:  # to be raised in the reader
            self.end(error)

    def end(self, outcome: AgentResponse | BaseException) -> None:
        with self._lock:
            if self._outcome is None:
                self._outcome = outcome
            self._tell_reader()

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    def leave(self) -> None:
        self._is_left = True
        self.cancel()

    def take(self) -> Event | None:
        """The oldest event, if there is one."""
        try:
            event = self._events.popleft()
        except IndexError:
            return None
        if self._wants_room:
            self._wake_publishers()
        return event

    def call_on_news(self, wake: Callable[[], object]) -> bool:
        """Have `wake` called once there is an event or an outcome. False if all has been read."""
        with self._lock:
            if self._outcome is not None and not self._events:
                self.response()  # raises what the request raised
                return False
            self._wake_reader = wake
            if self._events:
                self._tell_reader()
            return True

    def response(self) -> AgentResponse:
        if self._outcome is None and self._is_left:  # an agent is slow to stop: take what there is
            request = self._request
            self.end(request.cut_off() if request else AgentResponse.failure(CANCELLED_BY_CALLER))
        if self._outcome is None:
            raise LifecycleError(
                "The stream has no response yet. Read its events to the end, or leave its block."
            )
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _offer(self, attempt: Attempt, event: Event) -> bool:
        with self._lock:
            if len(self._events) >= CAPACITY or not attempt.is_awaited:
                return False
            self._events.append(event)
            if self._wake_reader is not None:
                self._tell_reader()
            return True

    def _deliver(self, attempt: Attempt, event: Event) -> None:
        if self._offer(attempt, event) or not attempt.is_awaited:
            return
        if threading.get_ident() == self.reader_thread:
            raise LifecycleError(
                "publish() would block the event loop that its reader needs. In an async agent, "
                "await the publish() of the agent's own context, or of aio.current_context()."
            )
        attempt.callbacks.forget(self._wake_publishers)  # from an earlier wait
        attempt.on_cancel(self._wake_publishers)
        with holding_up(attempt), self._lock:
            while attempt.is_awaited:
                self._wants_room = True  # before the look, since the reader takes no lock
                if self._offer(attempt, event):
                    return
                root = attempt.request.root
                if self._room.wait(lesser(root.time_left(), _STALLED)):
                    continue
                if root.time_left() == 0:
                    self.cancel(DEADLINE_PASSED)
                elif not root.runtime.in_flight.open:
                    self.cancel(_READER_STALLED)

    def _tell_reader(self) -> None:
        wake, self._wake_reader = self._wake_reader, None
        if wake is not None:
            wake()

    def _wake_publishers(self) -> None:
        with self._lock:
            self._wants_room = False
            self._room.notify_all()


class Stream:
    """What `Router.stream` returns. Enter it, iterate over the events, and read `response`.

    A stream that an agent opens on its own router is a follow-up. Its events go to that agent
    alone, and leaving it gives up only that follow-up.

    The request runs with a copy of your context variables. Leaving the block early cancels it, and
    waits half a second for the agents to stop. A router that is closing waits one second for a slow
    reader.
    """

    def __init__(self, route: Callable[[Listener], AgentResponse]) -> None:
        self._route = route
        self._buffer = EventBuffer()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        if self._thread is not None:
            raise LifecycleError("A stream can be entered once. Call router.stream() again.")
        self._buffer.read_on_this_thread(blocking=True)
        job = (self._buffer.run, self._route)
        self._thread = threading.Thread(
            None, copy_context().run, "intentrouter-stream", job, daemon=True
        )
        Context().run(self._thread.start)  # so that the variables come with the job alone
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._thread is not None
        self._buffer.leave()
        self._thread.join(GRACE)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._thread is None:
            raise LifecycleError("Enter the stream first: `with router.stream(env) as stream:`.")
        while (event := self._buffer.take()) is None:
            news = threading.Event()
            if not self._buffer.call_on_news(news.set):
                raise StopIteration
            # In stretches: a Ctrl-C that lands on another thread is raised only when this wakes.
            news.wait(0.5)
        return event

    def cancel(self) -> None:
        """Abort the request with `CANCELLED`, from any thread. The events end when it does."""
        self._buffer.cancel()

    @property
    def response(self) -> AgentResponse:
        """The request's response, once the events have ended or the block has been left."""
        return self._buffer.response()
