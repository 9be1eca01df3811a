"""The child's program: a router with one agent, which leaves everything else to the parent."""

import inspect
import itertools
import json
import logging
import os
import queue
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import attrs

from intentrouter import (
    AgentProtocol,
    AgentResponse,
    AgentState,
    BaseAgent,
    ErrorCode,
    ErrorInfo,
    Event,
    IntentContext,
    IntentEnvelope,
    LifecycleError,
    Listener,
    Router,
    WireError,
    hookimpl,
    wire,
)
from intentrouter.plugin_kit import Attempt, Lock, Request

from .._events import dump_event
from .._proxy import TransportError
from .._replies import dump_reply
from . import loading
from .channel import Channel, Frame
from .emitting import Manner, dump_follow_up, step_name
from .logs import ForwardingHandler

_AGENT_METHODS = ("handle_intent", "on_start", "on_pause", "on_resume", "on_error", "on_stop")
_CALL_OVER = AgentResponse.failure(
    ErrorInfo(ErrorCode.CANCELLED, "Cancelled: the call that emitted this has ended.")
)
_NOT_AWAITED = ErrorInfo(ErrorCode.CANCELLED, "Cancelled: nobody waits for the answer any more.")


def main(call_descriptor: int, side_descriptor: int) -> None:
    calls = Channel(socket.socket(fileno=call_descriptor))
    side = Channel(socket.socket(fileno=side_descriptor))
    with suppress(ConnectionError):
        setup = json.loads(calls.receive().body)
        ForwardingHandler(side).install(setup["log_levels"])
        try:
            guest = Guest(calls, side, setup)
        except Exception as error:
            logging.getLogger("intentrouter").exception("Loading %r failed", setup["agent"])
            calls.send("failed", json.dumps(f"Loading the agent raised {type(error).__name__}."))
        else:
            threading.Thread(target=guest.listen, daemon=True).start()
            guest.serve()
    calls.close()


class Guest:
    """It is its router's only plugin, and its checkpoint store."""

    def __init__(self, calls: Channel, side: Channel, setup: dict[str, Any]) -> None:
        self._calls = calls
        self._side = side
        self._numbers = itertools.count(1)
        self._asking: dict[int, queue.SimpleQueue[Frame]] = {}
        self._handlers_turn = Lock()  # on the call channel
        self._attempt: Attempt | None = None
        self._call: tuple[int, Listener] = (0, Listener())  # by its number
        self._last_cancelled = 0
        self._order: Frame | None = None
        self._context: IntentContext | None = None
        self._include_secrets: bool = setup["include_secrets"]
        self._workers: int = setup["workers"]
        self._wrapping_up = False
        self._not_relayed: set[str | None] = set()  # this call's notifications and undos
        self._before_undoing: ErrorInfo | None = None

        loading.importing_in_child = True
        agent = loading.load_agent(setup["agent"])
        self._converter = loading.load_converter(setup["converter"])
        services = loading.built("services", setup["services"])
        loading.importing_in_child = False
        self._name, self._feature = agent.definition.name, agent.definition.feature
        self._router = Router(
            [_without_the_parents_guards(agent)],
            plugins=[self],
            config={"agents": {self._name: setup["overrides"]}},
            services=services,
            has_feature=self._has_feature,
            checkpoints=self,
            converter=self._converter,
            max_depth=sys.maxsize,
            max_hops=sys.maxsize,
        )

    def serve(self) -> None:
        router = self._router
        router.start()
        if self._order is None and router.agents[self._name].state is not AgentState.FAILED:
            self._report_start(takes_state=False)  # the router has not called `load`
        if self._order is None:  # on_start raised
            failures = [each.message for each in router.check() if each.kind == "failed_agent"]
            router.close()
            self._calls.send("failed", json.dumps(" ".join(failures)))
            return
        while self._order.kind != "stop":
            outcome = self._obey(self._order)
            with self._handlers_turn:
                self._calls.send(*outcome)
                self._attempt = None
            self._order = self._calls.receive()
        if not self._wrapping_up:
            router.unregister(self._name, reason=json.loads(self._order.body))
        router.close()

    def _obey(self, order: Frame) -> tuple[str, str, int]:
        router = self._router
        if order.kind in ("call", "stream"):
            return self._handle(order)
        try:
            (router.pause if order.kind == "pause" else router.resume)(self._name)
        except LifecycleError as error:
            if order.kind == "pause":
                logging.getLogger("intentrouter").exception("%s", error)
            return "failed", json.dumps(str(error)), 0
        return "done", "null", 0

    def _handle(self, order: Frame) -> tuple[str, str, int]:
        """The frame's number tells whether the agent saw that it was stopping."""
        envelope = wire.load_envelope(order.body)
        publish = partial(self._publish, envelope.metadata.request_id)
        listener = Listener(publish if order.kind == "stream" else None)
        self._call = (order.number, listener)
        self._heed_a_cancellation()
        self._context = envelope.context
        self._not_relayed, self._before_undoing = set(), None
        response, kind = self._router.route(envelope, listener=listener), "done"
        attempt = self._attempt
        if attempt is not None:
            # What the agent itself answered, even to an abort.
            response = self._for_the_parent(response.attempts[-1])
            abort = attempt.request.aborted
            if abort is not _NOT_AWAITED and _is_same(response.error, abort):
                # Without this router's `may_have_run`: the parent raises it, and judges for itself.
                response, kind = attrs.evolve(response, error=abort), "aborted"
        if not response.ok and self._router.agents[self._name].state is AgentState.FAILED:
            kind = "failed"
        saw_stopping = attempt is not None and attempt.saw_stopping
        return kind, dump_reply(response, self._converter), int(saw_stopping)

    def _for_the_parent(self, response: AgentResponse) -> AgentResponse:
        """Without what the parent sends by itself, and as if nothing had been undone yet."""
        before = self._before_undoing
        if before is not None and response.error is not None and _is_same(before, response.error):
            error = attrs.evolve(before, may_have_run=response.error.may_have_run)
            response = attrs.evolve(response, error=error)
        unsent = self._not_relayed
        sent = [each for each in response.follow_ups if each.metadata.request_id not in unsent]
        return attrs.evolve(response, follow_ups=sent)

    def listen(self) -> None:
        """Read the side channel for as long as the parent lives."""
        with suppress(OSError):
            while True:
                frame = self._side.receive()
                if frame.kind == "wrap_up":  # closing is what makes `is_stopping()` true
                    self._wrapping_up = True
                    threading.Thread(target=self._router.close, daemon=True).start()
                elif frame.kind == "cancel":
                    self._last_cancelled = frame.number
                    self._heed_a_cancellation()
                else:
                    self._asking.pop(frame.number).put(frame)
        os._exit(1)

    def _heed_a_cancellation(self) -> None:
        """It comes on the other channel, so it may be ahead of its call, or behind its end."""
        number, listener = self._call
        if number == self._last_cancelled:
            listener.cancel(_NOT_AWAITED)

    def _publish(self, request_id: str, event: Event) -> None:
        event = attrs.evolve(event, attempt=request_id)  # the parent gives it its own attempt's id
        if (line := dump_event(event, self._converter)) is None:
            return
        # Each waits for its reply, or a later one could overtake it on the other channel.
        if threading.current_thread() is threading.main_thread():
            self._ask_caller("event", line, self._attempt)
        else:  # the parent's caller may be busy with a follow-up
            self._ask("event", line)

    @hookimpl
    def intentrouter_admit_attempt(self, attempt: Attempt) -> None:
        self._attempt = attempt
        attempt.separate_services()  # so that a failed commit is in the attempt's answer

    @hookimpl
    def intentrouter_defer(self, envelope: IntentEnvelope) -> None:
        """Only `notify` asks this. The parent's plugins decide."""
        self._not_relayed.add(envelope.metadata.request_id)

    @hookimpl
    def intentrouter_before_undo(self, response: AgentResponse) -> None:
        self._before_undoing = response.error

    @hookimpl
    def intentrouter_route(
        self, envelope: IntentEnvelope, is_root: bool, request: Request
    ) -> AgentResponse | None:
        if is_root:
            return None
        if request.is_undoing:
            # The parent sends it. Counting it as done here leaves in `may_have_run` only what no
            # undo would settle, and the parent adds the steps that really stand.
            self._not_relayed.add(envelope.metadata.request_id)
            return AgentResponse.success()
        manner = Manner(
            has_own_context=envelope.context is not self._context,
            is_topic=envelope.intent.is_topic,
            is_notified=envelope.metadata.request_id in self._not_relayed,
            undoes=None if request.undoes is None else step_name(request.undoes),
        )
        if not manner.has_own_context:  # it inherits the parent's, which was never cut
            envelope = attrs.evolve(envelope, context=IntentContext())
        try:
            message = dump_follow_up(envelope, manner, self._include_secrets, self._converter)
        except WireError as error:
            self._not_relayed.discard(envelope.metadata.request_id)  # the parent must see this
            unsent = TransportError(f"its follow-up cannot be sent. {error}", retryable=False)
            return AgentResponse.failure(unsent.info(self._name))
        if request.position is None:
            reply: Frame | None = self._ask("route", message)
        else:
            reply = self._ask_caller("route", message, request.emitter)
        if reply is None or reply.body == b"null":
            return _CALL_OVER
        response = wire.load_response(reply.body)
        if reply.kind == "abort" and response.error is not None:
            request.abort(response.error)
        return request.restore(response)  # with its tree, so that its hops count here too

    def _has_feature(self, name: str, context: IntentContext) -> bool:
        if name == self._feature:  # the parent would not have sent the call otherwise
            return True
        # A thread left over from an earlier call must not be answered for this one's tenant.
        if context is not self._context:
            return False
        if threading.current_thread() is threading.main_thread():
            reply = self._ask_caller("feature", json.dumps(name), self._attempt)
        else:
            reply = self._ask("feature", json.dumps(name))
        return reply is not None and reply.body == b"true"

    def load(self, name: str) -> dict[str, Any] | None:
        """First asked right after `on_start`. The parent's next order says if there is a state."""
        order = self._order or self._report_start(takes_state=True)
        return json.loads(order.body) if order.kind == "resume" else None

    def _report_start(self, *, takes_state: bool) -> Frame:
        self._calls.send("done", json.dumps(takes_state))
        self._order = self._calls.receive()
        return self._order

    def save(self, name: str, state: dict[str, Any]) -> None:
        if self._workers > 1:
            raise LifecycleError(loading.one_checkpoint(name, self._workers))
        if fault := json.loads(self._ask("save", json.dumps(state)).body):
            raise LifecycleError(f"The parent's checkpoint store raised {fault}.")

    def delete(self, name: str) -> None:
        raise LifecycleError("Delete a checkpoint through the parent's router.")

    def _ask_caller(self, kind: str, body: str, attempt: Attempt | None) -> Frame | None:
        """The handler's own questions go to the caller's thread, and so into its transaction."""
        with self._handlers_turn:
            if attempt is not self._attempt:  # that call is over
                return None
            self._calls.send(kind, body)
            return self._calls.receive()

    def _ask(self, kind: str, body: str) -> Frame:
        number = next(self._numbers)
        reply = self._asking[number] = queue.SimpleQueue()
        self._side.send(kind, body, number)
        return reply.get()


def _is_same(one: ErrorInfo | None, other: ErrorInfo | None) -> bool:
    if one is None or other is None:
        return False
    return (one.code, one.message) == (other.code, other.message)


def _without_the_parents_guards(agent: AgentProtocol) -> Any:
    """The parent checks `emits`, and enforces `timeout` by killing this process."""
    definition = attrs.evolve(agent.definition, timeout=None, emits=None)
    if isinstance(agent, BaseAgent) or inspect.iscoroutinefunction(agent.handle_intent):
        vars(agent)["definition"] = definition
        return agent
    methods = {name: getattr(agent, name) for name in _AGENT_METHODS if hasattr(agent, name)}
    return SimpleNamespace(definition=definition, **methods)
