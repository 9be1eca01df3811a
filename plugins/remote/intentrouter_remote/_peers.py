"""The agents of another router, whatever carries the calls to it."""

import json
import logging
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import attrs

from intentrouter import (
    AgentContext,
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ConfigError,
    Effects,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    LifecycleError,
    RegistrationError,
    ShutdownReason,
    WireError,
    wire,
)
from intentrouter.plugin_kit import check_seconds, check_type

from . import _arguments as arguments
from ._calls import Call, Misconfigured, Peer, Refused
from ._effects import has_work_standing, in_doubt
from ._events import load_event
from ._follow_ups import as_given, reasons
from ._overload import notice
from ._proxy import (
    GRACE,
    Cancellation,
    OutOfTime,
    Proxy,
    TransportError,
    note_cut_short,
    senders_type,
)

if TYPE_CHECKING:
    from cattrs import Converter

_START_UP_PATIENCE, _LATER_PATIENCE = 3.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class PeerAgent(Proxy):
    def __init__(
        self,
        definition: AgentDefinition,
        *,
        peer: Peer,
        prefix: str,
        timeout: float,
        include_secrets: bool,
        converter: "Converter | None",
    ) -> None:
        # With a node_id, it ranks behind a local agent that is as specific.
        node_id = definition.node_id or peer.label
        own = attrs.evolve(definition, name=prefix + definition.name, node_id=node_id)
        super().__init__(own, include_secrets, converter)
        self._peer = peer
        self._remote_name = definition.name
        self._timeout = timeout
        self.misconfiguration: str | None = None  # what the last call ran into

    def __repr__(self) -> str:
        return f"<agent {self.definition.name!r} at {self._peer.label}>"

    def on_start(self) -> None:
        definition = self.definition
        counted_as_once = reasons(definition)
        for capability in definition.capabilities:
            if capability.may_repeat and (reason := counted_as_once.get(capability.intent)):
                raise ConfigError(f"{reason} The host's config cannot overrule that.")
        if definition.emits is None:  # now, and not when a fallback stops in an outage
            for reason in set(counted_as_once.values()):
                self.context.logger.warning("%s", reason)

    def on_stop(self, reason: ShutdownReason) -> None:
        self._peer.hang_up()

    def _failure(self, error: TransportError, capability: Capability) -> ErrorInfo:
        failure = super()._failure(error, capability)
        if failure.may_have_run and (reason := reasons(self.definition).get(capability.intent)):
            return attrs.evolve(failure, message=f"{failure.message} {reason}")
        return failure

    def _call(self, context: AgentContext, env: IntentEnvelope) -> AgentResponse:
        envelope = context.forward()
        routing = envelope.routing
        if routing.target_agent != self._remote_name:
            routing = attrs.evolve(routing, target_agent=self._remote_name)
            envelope = attrs.evolve(envelope, routing=routing)
        cancellation = Cancellation(context)
        call = partial(
            Call,
            self._dump(envelope, context.capability.input or senders_type(env)),
            # Of the time the agent knows by itself, and what it answers then is still of use.
            is_cancelled=lambda: context.time_left() != 0 and cancellation.has_come(),
            on_event=partial(self._relay, context) if context.is_streaming() else None,
            may_repeat=context.capability.may_repeat,
        )
        if routing.deadline is not None:
            allowed = min(routing.deadline, arguments.LONGEST_WAIT)
            # At a timeout the router stops waiting, but at a deadline it does not.
            timed = self.definition.timeout or env.routing.timeout or not env.routing.deadline
            return self._send(
                context, call(allowed, grace=GRACE, notice=notice(allowed) if timed else 0)
            )
        try:
            return self._send(context, call(self._timeout))
        except OutOfTime as error:
            remedy = f"For more than timeout={self._timeout:g} seconds, give the call a deadline"
            raise OutOfTime(f"{error}. {remedy}", sent=error.sent) from error

    def _relay(self, context: AgentContext, line: bytes) -> None:
        event = load_event(line)
        if event.agent == self._remote_name:
            event = attrs.evolve(event, agent=self.definition.name)
        context.relay(event)

    def _send(self, context: AgentContext, call: Call) -> AgentResponse:
        try:
            response = self._load(self._peer.send(call))
        except TransportError as error:
            error.sent |= call.sent_before
            if isinstance(error, Misconfigured):
                self.misconfiguration = str(error)
            raise
        self.misconfiguration = None
        if response.error is None:
            # The peer's router has failed any other success that came after `is_stopping()`.
            if context.capability.effects is Effects.ONCE and context.time_left() == 0:
                note_cut_short(context)
            return response
        if context.time_left() == 0 or call.is_cancelled():
            note_cut_short(context)
        # A retryable abort has no such mark. It ends the request there, but no fallback here.
        if has_work_standing(response):
            return attrs.evolve(response, error=in_doubt(response.error))
        return response


class Scout(BaseAgent):
    """Stands in for a peer that was down, and registers its agents when it is back."""

    def __init__(
        self,
        name: str,
        peer: Peer,
        proxy: Callable[[AgentDefinition], Proxy],
        error: TransportError,
    ) -> None:
        description = f"Registers the agents at {peer.label}, which was down at start-up."
        super().__init__(AgentDefinition(name, [], description=description))
        self._peer = peer
        self._proxy = proxy
        self._done = threading.Event()
        self._error: TransportError | None = error

    @property
    def is_searching(self) -> bool:
        return not self._done.is_set()

    @property
    def misconfiguration(self) -> str | None:
        return str(self._error) if isinstance(self._error, Misconfigured) else None

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        return AgentResponse.failure(self.error(f"{self.definition.name!r} serves no intent."))

    def on_start(self) -> None:
        message = f"{self._peer.label} has not listed its agents yet, so nobody there was told."
        self.context.note_missing_agents(
            ErrorInfo(ErrorCode.TRANSPORT_ERROR, message, retryable=True, details={"sent": False})
        )
        threading.Thread(None, self._search, "intentrouter-scout", daemon=True).start()

    def on_stop(self, reason: ShutdownReason) -> None:
        self._done.set()
        self.context.note_missing_agents(None)
        self._peer.hang_up()

    def _search(self) -> None:
        context, pause = self.context, _FIRST_PAUSE
        while not self._done.wait(pause):
            pause = min(2 * pause, _LONGEST_PAUSE)
            try:
                found = _discover(self._peer, _LATER_PATIENCE)
            except TransportError as error:
                if isinstance(error, Refused) and str(error) != str(self._error):
                    context.logger.error("Cannot list the peer's agents: %s", error)
                self._error = error
                continue
            self._error = None
            for definition in found:
                try:
                    context.register(self._proxy(definition))
                except (RegistrationError, LifecycleError, ValueError) as error:
                    if not context.is_stopping():
                        context.logger.error("Leaving out %r: %s", definition.name, error)
            if not self._done.is_set():  # else a successor may have its name by now
                context.note_missing_agents(None)
            self._done.set()


def peer_agents(
    peer: Peer,
    *,
    definitions: Iterable[AgentDefinition] | None,
    prefix: str,
    timeout: float,
    include_secrets: bool,
    converter: "Converter | None",
) -> list[BaseAgent]:
    """A proxy for each of the peer's agents, or a scout if it does not say which it has."""
    scout_name = f"{check_type('prefix', prefix, str)}peer:{peer.label}"[:200]
    proxy = partial(
        PeerAgent,
        peer=peer,
        prefix=prefix,
        timeout=check_seconds("timeout", timeout, most=arguments.LONGEST_WAIT),
        include_secrets=check_type("include_secrets", include_secrets, bool),
        converter=None if converter is None else arguments.converter("converter", converter),
    )
    if definitions is not None:
        return [proxy(as_given(each)) for each in _checked(definitions)]
    try:
        return [proxy(each) for each in _discover(peer, _START_UP_PATIENCE)]
    except Refused as error:
        raise ConfigError(f"Cannot list the peer's agents: {error}") from error
    except TransportError as error:
        logging.getLogger("intentrouter").warning(
            "A peer is down: %s. Its agents will be registered when it is back.", error
        )
        return [Scout(scout_name, peer, proxy, error)]
    finally:
        peer.hang_up()  # these agents may never be started, and so never stopped


def _checked(definitions: object) -> list[AgentDefinition]:
    if isinstance(definitions, Iterable):
        given = list(definitions)
        if all(isinstance(each, AgentDefinition) for each in given):
            return given
    raise TypeError("definitions must be a list of AgentDefinitions, as in [my_agent.definition].")


def _discover(peer: Peer, seconds: float) -> list[AgentDefinition]:
    listing = peer.describe(seconds)
    try:
        return [wire.load_definition(each) for each in json.loads(listing)["agents"]]
    except (WireError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise Refused(f"{peer.label} sent no list of agents. Is it an intentrouter?") from error
