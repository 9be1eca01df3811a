"""Running the calls that come over HTTP: in their turn, and until their host hangs up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING

from intentrouter import AgentResponse, IntentEnvelope, Listener, Router, wire
from intentrouter.plugin_kit import check_seconds

from .. import _arguments as arguments
from .. import _serving as serving
from .._events import dump_event
from .._overload import Line, Pace, Patience, notice
from .._proxy import TransportError

if TYPE_CHECKING:
    from wsgiref.types import WSGIEnvironment

PATIENCE_HEADER = "Intentrouter-Patience"  # the seconds for which a host will wait
ON_HANG_UP = "intentrouter.on_hang_up"  # in the environ under `serve`: takes a callback
MOST_WAITING = 500


class Execution:
    """With `threads`, that many calls run at once, and the others wait here."""

    def __init__(self, router: Router, threads: int | None = None) -> None:
        self.router = router
        self._line = None if threads is None else Line(f"--threads={threads}", [True] * threads)
        self._pace = Pace()

    def stop_admitting(self) -> None:
        if line := self._line:
            line.refusal = "its server is closing"
            line.turn_away(line.refusal)

    def answer(
        self, envelope: IntentEnvelope, environ: "WSGIEnvironment"
    ) -> tuple[AgentResponse, str]:
        """The response, and its text."""
        listener = Listener()
        if (patience := _patience(environ)) is not None:  # other clients' calls run on
            _cancel_on_hang_up(environ, listener.cancel, patience)
        try:
            with self._turn(envelope, environ) as in_time:
                call = serving.Received(self.router, in_time)
                response = self.router.route(call.envelope, listener=listener)
                return response, call.reply(response)
        except TransportError as error:
            response = _not_run(envelope, error)
            return response, wire.dump_response(response)

    def stream(self, envelope: IntentEnvelope, environ: "WSGIEnvironment") -> Iterator[bytes]:
        """A line for each event, and then the response. Closing it cancels the call."""
        router = self.router
        try:
            with self._turn(envelope, environ) as in_time:
                call = serving.Received(router, in_time)
                with router.stream(call.envelope) as stream:
                    _cancel_on_hang_up(environ, stream.cancel, None)
                    for event in stream:
                        if line := dump_event(event, router.converter):
                            yield f"{line}\n".encode()
            reply = call.reply(stream.response)
        except TransportError as error:
            reply = wire.dump_response(_not_run(envelope, error))
        yield f"{reply}\n".encode()

    @contextmanager
    def _turn(
        self, envelope: IntentEnvelope, environ: "WSGIEnvironment"
    ) -> Iterator[IntentEnvelope]:
        """Gives the envelope, less the time that it has waited."""
        if (line := self._line) is None:
            yield envelope
            return
        if line.waiting >= MOST_WAITING:
            raise TransportError(f"its server has {MOST_WAITING} calls waiting already")
        kind, deadline, began = serving.kind_of(envelope), envelope.routing.deadline, monotonic()
        allowed = _patience(environ) if deadline is None else deadline
        has_gone = environ["waitress.client_disconnected"]
        line.take(Patience(self._pace, kind, allowed, lambda: not has_gone()))
        try:
            if deadline is not None:
                envelope = serving.with_deadline(envelope, deadline - (monotonic() - began))
            with self._pace.timing(kind):
                yield envelope
        finally:
            line.offer(True)


def _patience(environ: "WSGIEnvironment") -> float | None:
    with suppress(KeyError, ValueError):
        seconds = float(environ["HTTP_" + PATIENCE_HEADER.upper().replace("-", "_")])
        return check_seconds(PATIENCE_HEADER, seconds, most=arguments.LONGEST_WAIT)
    return None


def _cancel_on_hang_up(
    environ: "WSGIEnvironment", cancel: Callable[[], None], patience: float | None
) -> None:
    """A host that has waited out its `patience` has cancelled nothing."""
    began = monotonic()

    def on_hang_up() -> None:
        if patience is None or monotonic() - began < patience - notice(patience):
            cancel()

    if register := environ.get(ON_HANG_UP):
        register(on_hang_up)


def _not_run(envelope: IntentEnvelope, error: TransportError) -> AgentResponse:
    failure = error.info(envelope.routing.target_agent or str(envelope.intent))
    return AgentResponse.failure(failure)
