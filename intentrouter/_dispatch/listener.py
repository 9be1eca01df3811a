"""A caller's hold on a request in flight: it takes the events, and can cancel."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .._current import outside_any_attempt
from .._locks import Lock
from .._logs import log_exception, request_fields, router_log
from .._values import checks
from .._values.enums import ErrorCode
from .._values.errors import ErrorInfo, LifecycleError
from .._values.event import Event
from .attempt import Attempt
from .request import Request

CANCELLED_BY_CALLER = ErrorInfo(ErrorCode.CANCELLED, "The caller cancelled the request.")


class Listener:
    """Give one to `Router.route`, to take that request's events or to cancel it.

    `on_event` is called on the publisher's thread, with one event at a time, and the publisher
    waits for it. If it raises, the request is cancelled. Without it, nobody streams.

    For an async agent, that thread is one of the router's and never the loop's. A call for an
    attempt that timed out may still be running when `route()` returns.

    A listener serves one request. A subclass of `Router` that overrides `route()` must pass
    `listener` on, since streams, `AsyncRouter` and the command line give one.
    """

    _request: Request | None = None
    _cancellation: ErrorInfo | None = None
    _blocked_thread: int | None = None  # one that waits for the request without running it
    _task: object = None  # for a follow-up: the task that awaits it
    _in_order = False  # and whether that is the handler's own

    def __init__(self, on_event: Callable[[Event], object] | None = None) -> None:
        self._on_event = None if on_event is None else checks.synchronous("on_event", on_event)
        self._takes_events = on_event is not None
        self._lock = Lock()

    def cancel(self, error: ErrorInfo | None = None) -> None:
        """Abort the request, with `CANCELLED` unless told otherwise. Any thread may, at any time.

        Where the request is a follow-up, it alone is given up, and its emitter goes on.
        """
        error = checks.optional("error", error, ErrorInfo) or CANCELLED_BY_CALLER
        self._cancellation = self._cancellation or error
        request = self._request
        if request is None or request.response is not None:
            return
        if request.emitter is None:
            request.abort(error)
        else:
            request.cut_off()

    def _attach(self, request: Request) -> None:
        if self._request is not None:
            raise LifecycleError("A Listener serves one request. Make a new one for each.")
        self._request = request
        if self._takes_events:
            request.read_by(self)
        # Read after the write: another thread may have cancelled without seeing the request.
        if self._cancellation is not None:
            self.cancel(self._cancellation)

    def _offer(self, attempt: Attempt, event: Event) -> bool:
        """Take the event if that is sure not to block, which no callback is."""
        return False

    def _deliver(self, attempt: Attempt, event: Event) -> None:
        assert self._on_event is not None
        try:
            # Asked under the lock, so that a loser's event never comes after its successor's.
            with holding_up(attempt), self._lock:
                if attempt.is_awaited:
                    outside_any_attempt(self._on_event, event)
        except Exception as error:
            fields = request_fields(attempt.envelope)
            log_exception(router_log, "on_event raised, so its request is cancelled", error, fields)
            self.cancel()


@contextmanager
def holding_up(publisher: Attempt) -> Iterator[None]:
    """Book the wait to the publisher and to its emitters, whose timeouts run on meanwhile."""
    with ExitStack() as waits:
        attempt: Attempt | None = publisher
        while attempt is not None:
            if attempt.timeout is not None:
                waits.enter_context(attempt.timeout.waiting_for_reader())
            attempt = attempt.request.emitter
        yield
