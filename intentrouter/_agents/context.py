"""What an agent can ask of its router."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar, Unpack, overload

from .._current import here
from .._dispatch import envelopes, guards
from .._dispatch.attempt import Attempt
from .._dispatch.pipeline import emit
from .._dispatch.rejections import exception_for
from .._dispatch.replacing import with_replaced
from .._dispatch.service_scopes import scope_of
from .._dispatch.services import ABSENT, MissingServiceError, PerRequest, missing
from .._dispatch.topics import checked_news, is_deferred, log_failures
from .._hosting.checkpoints import json_object
from .._hosting.hosted import InHook
from .._hosting.registration import Registration
from .._logs import FieldLogger, request_fields
from .._values import checks
from .._values.contracts import Call, Contract, Name, News, called
from .._values.definition import Capability
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, LifecycleError
from .._values.event import BLANK_EVENT, Event, evolve_event
from .._values.ids import AgentId
from .._values.intents import IntentRef, as_intent
from .._values.mappings import EMPTY
from .._values.request import NO_ROUTING, RoutingArguments, follow_up_options
from .._values.response import (
    AgentResponse,
    IntentError,
    TokenUsage,
    evolve_stamp,
    flatten,
    unflatten,
)
from .protocol import AnyAgent

P = TypeVar("P")
R = TypeVar("R")


def error_info(
    message: str,
    *,
    code: ErrorCode | str = ErrorCode.INTERNAL_AGENT_ERROR,
    retryable: bool | None = None,
    final: bool | None = None,
    may_have_run: bool = False,
    details: Mapping[str, Any] | None = None,
    retry_after: float | None = None,
) -> ErrorInfo:
    """Describe a failure, for `AgentResponse.failure`.

    It means that the agent did nothing, unless `may_have_run` says otherwise.
    `retry_after` says in how many seconds another try may succeed, and makes it retryable.
    """
    if retry_after is not None:
        if retryable is False:
            raise ValueError("retry_after makes an error retryable. Drop retryable=False.")
        seconds = checks.seconds("retry_after", retry_after, zero=True)
        retryable, details = True, {**checks.mapping("details", details), "retry_after": seconds}
    return ErrorInfo(
        code, message, retryable=retryable, final=final, may_have_run=may_have_run, details=details
    )


class BaseContext:
    """What never blocks, and so is the same for plain and async agents."""

    __slots__ = ("_attempt", "_registration")

    def __init__(self, registration: Registration, attempt: Attempt | None) -> None:
        self._registration = registration
        self._attempt = attempt

    @property
    def agent_id(self) -> AgentId:
        return self._registration.agent.id

    @property
    def parent_id(self) -> AgentId | None:
        parent = self._registration.parent
        return None if parent is None else parent.agent.id

    @property
    def router_id(self) -> str:
        return self._registration.runtime.id

    @property
    def config(self) -> Mapping[str, Any]:
        """The host's `config` table for this agent."""
        return self._registration.config

    @property
    def logger(self) -> FieldLogger:
        """Logs to `intentrouter.agents.<name>`, with the call's ids on each record."""
        attempt = self._attempt
        fields = request_fields(attempt.envelope) if attempt else {}
        return FieldLogger(self._registration.log, {"agent": self._registration.name, **fields})

    @overload
    def service(self, key: Callable[..., R]) -> R: ...
    @overload
    def service(self, key: Hashable) -> Any: ...
    def service(self, key: Any) -> Any:
        """The request's service of that key, else the router's. Raises `KeyError` if neither."""
        found = self._find(key)
        if found is ABSENT:
            raise MissingServiceError(missing(self._registration.name, key))
        return self._opened(key, found) if isinstance(found, PerRequest) else found

    def _find(self, key: Hashable) -> Any:
        if self._attempt is None:
            return self._registration.runtime.services.get(key, ABSENT)
        return self._attempt.find_service(key)

    def _has(self, key: Hashable) -> bool:
        return self._find(key) is not ABSENT

    def _opened(self, key: Hashable, service: PerRequest) -> Any:
        return scope_of(self._attempt_for("service")).get(key, service)

    def _result_of(self, intent: Name, response: AgentResponse) -> Any:
        if response.error is None:
            return response.payload
        converter = self._registration.runtime.settings.converter
        exception = exception_for(response, as_intent(intent).contract, converter)
        self._attempt_for("call").follow_ups.note_raised(exception, response)
        raise exception

    def _news(self, topic: News[Any], payload: Any) -> IntentEnvelope | None:
        """The notification's envelope, unless a plugin has taken it for later."""
        attempt, runtime = self._attempt_for("notify"), self._registration.runtime
        payload = checked_news(runtime, topic, payload)
        envelope = envelopes.new_follow_up(attempt, topic, payload, NO_ROUTING)
        return None if is_deferred(runtime, envelope, EMPTY, attempt) else envelope

    error = staticmethod(error_info)

    def is_stopping(self) -> bool:
        """Is it time to wrap up, because time is out, nobody waits, or the agent is stopping?"""
        attempt, stopping = self._attempt, self._registration.stopping
        if attempt is not None and attempt.request.is_undoing:  # a closing router waits for it
            stopping = False
        if attempt is not None and (stopping or not attempt.is_awaited or attempt.time_left() == 0):
            attempt.note_stopping()
            return True
        return stopping

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Have `callback()` called once if the call is abandoned or its request aborted.

        Any thread may call it, so it must not block. If that has happened, it is called now.
        If the work is in fact cut short, also call `is_stopping()`.
        """
        self._attempt_for("on_cancel").on_cancel(checks.synchronous("The callback", callback))

    def is_streaming(self) -> bool:
        """Does anyone take the events that this call publishes?"""
        return self._attempt is not None and self._attempt.request.reader is not None

    def time_left(self) -> float | None:
        """Seconds until the nearest timeout or deadline, or None if there is neither."""
        return None if self._attempt is None else self._attempt.time_left()

    def hops_left(self) -> int:
        """How many more attempts this request may make."""
        return self._attempt_for("hops_left").request.limits.hops_left()

    def add_metadata(self, key: str, value: Any) -> None:
        """Add an entry to `metadata.extra` of this call's response."""
        self._attempt_for("add_metadata").add_extra(checks.instance("key", key, str), value)

    def add_usage(self, usage: TokenUsage) -> None:
        """Count tokens as they are spent, so that they outlive an exception or a timeout.

        They add to the usage that the agent returns.
        """
        self._attempt_for("add_usage").add_usage(checks.instance("usage", usage, TokenUsage))

    def has_feature(self, name: str) -> bool:
        """Does the host grant this feature to the request?"""
        context = self._attempt_for("has_feature").envelope.context
        return guards.has_feature(self._registration, name, context)

    def can_access(self, resource_type: str, resource_id: str | None = None) -> bool:
        """Would `require("access:<resource_type>", resource=resource_id)` pass?"""
        name, params = f"access:{resource_type}", {"resource": resource_id}
        return guards.objection(self._registration, name, params) is None

    def require(self, permission: str, /, **params: Any) -> None:
        """Fail the call with UNAUTHORIZED, unless the agent may do this with these parameters."""
        attempt = self._attempt_for("require")
        reason = guards.objection(self._registration, permission, params)
        if reason is not None:
            refusal = ErrorInfo(
                ErrorCode.UNAUTHORIZED,
                f"Agent {self._registration.name!r} is refused {permission!r}: {reason}",
                details={"permission": permission},
            )
            raise IntentError(AgentResponse.failure(attempt.note_refusal(refusal)))

    @property
    def capability(self) -> Capability:
        """The one of the agent's capabilities that this call matched."""
        return self._attempt_for("capability").binding.capability

    def forward(self) -> IntentEnvelope:
        """For a proxy: the envelope to send elsewhere, with the time and hops that remain.

        It is addressed to the agent that has the proxy's name. Its payload is unconverted, and only
        `max_scope` limits its context.
        """
        return envelopes.forwarded(self._attempt_for("forward"))

    def adopt(self, response: AgentResponse) -> AgentResponse:
        """For a proxy: take in a remote response's follow-ups, and return it to answer with."""
        attempt = self._attempt_for("adopt")
        checks.instance("response", response, AgentResponse)
        for each in response.attempts or [response]:
            for earlier in each.retried:  # here they are all one attempt
                _adopt(attempt, earlier.follow_ups)
                if earlier.usage is not None:
                    attempt.add_usage(earlier.usage)
            _adopt(attempt, each.follow_ups)
        for key, value in response.metadata.extra.items():
            self.add_metadata(key, value)
        return AgentResponse(payload=response.payload, error=response.error, usage=response.usage)

    def _attempt_for(self, method: str) -> Attempt:
        if self._attempt is None:
            raise no_call_error(method, self._registration.name)
        return self._attempt


class AgentContext(BaseContext):
    """An agent's view of its router.

    One obtained during a call stays bound to that call, so hand it to your own threads.
    """

    __slots__ = ()

    def checkpoint(self, state: Mapping[str, Any]) -> None:
        """Save a JSON object now. `on_resume` gets it when the agent next starts or resumes."""
        registration = self._registration
        if registration.is_gone:
            raise LifecycleError(
                f"Agent {registration.name!r} has been unregistered, so its checkpoint may be a "
                "successor's by now. Return as soon as is_stopping() is true."
            )
        registration.runtime.checkpoints.save(registration.name, json_object(state))

    def register(self, agent: AnyAgent) -> None:
        """Add an agent to the router as this one's child, so that it stops when this one does."""
        self._registration.runtime.register(agent, parent=self._registration.name)

    def note_missing_agents(self, error: ErrorInfo | None) -> None:
        """For a peer's stand-in: subscribers may be missing, until it says None.

        Till then each topic fails with `error`, once those that are here have had their turn.
        """
        checks.optional("error", error, ErrorInfo)
        self._registration.runtime.table.note_missing(self._registration.name, error)

    @overload
    def emit_intent(
        self,
        intent: Contract[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: Contract[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse[R]: ...
    @overload
    def emit_intent(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse: ...
    def emit_intent(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> AgentResponse:
        """Route a follow-up, and return its response.

        `undo` is sent with its answer if that goes unused. The other options are `strategy`,
        `target_agent`, `fallback_agents`, `timeout` and `deadline`.
        """
        attempt = self._attempt_for("emit_intent")
        return emit(
            attempt,
            envelopes.new_follow_up(attempt, intent, payload, follow_up_options(routing, undo)),
        )

    @overload
    def call(
        self,
        intent: Call[None, R],
        payload: None = None,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> R: ...
    @overload
    def call(
        self,
        intent: Call[P, R],
        payload: P,
        *,
        undo: Call[R, Any] | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> R: ...
    @overload
    def call(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Any: ...
    def call(
        self,
        intent: Name,
        payload: Any = None,
        *,
        undo: Name | None = None,
        **routing: Unpack[RoutingArguments],
    ) -> Any:
        """A follow-up's result. A failure raises what the contract lists, or `IntentError`."""
        return self._result_of(
            intent, self.emit_intent(called(intent), payload, undo=undo, **routing)
        )

    @overload
    def notify(self, topic: News[None], payload: None = None) -> None: ...
    @overload
    def notify(self, topic: News[P], payload: P) -> None: ...
    def notify(self, topic: News[Any], payload: Any = None) -> None:
        """Tell a topic's subscribers. Only a wrong payload raises; their failures are logged."""
        if envelope := self._news(topic, payload):
            log_failures(envelope, emit(self._attempt_for("notify"), envelope))

    def publish(self, data: Any) -> None:
        """Send an event to whoever streams the request, if anyone does. A slow reader slows it."""
        attempt = self._attempt_for("publish")
        if (reader := attempt.request.reader) is not None:
            reader._deliver(attempt, new_event(attempt, data))

    def route(self, envelope: IntentEnvelope) -> AgentResponse:
        """For a proxy: route a follow-up that was built elsewhere."""
        attempt = self._attempt_for("route")
        checks.instance("envelope", envelope, IntentEnvelope)
        return emit(attempt, envelopes.as_follow_up(attempt, envelope))

    def relay(self, event: Event) -> None:
        """For a proxy: publish an event that was made elsewhere, under its own names."""
        attempt = self._attempt_for("relay")
        checks.instance("event", event, Event)
        if (reader := attempt.request.reader) is not None:
            reader._deliver(attempt, with_replaced(attempt, event))


def _adopt(attempt: Attempt, follow_ups: Iterable[AgentResponse]) -> None:
    for each in follow_ups:
        if attempt.follow_ups.adopt(_out_of_reach(each)):
            attempt.request.limits.charge(each)
            for failure in each.failures:
                attempt.note_loss(failure.error)


def _out_of_reach(response: AgentResponse) -> AgentResponse:
    """A peer's steps cannot be undone from here."""
    if not any(each.metadata.undo for each in response.walk()):
        return response
    nodes = flatten(response)
    return unflatten(
        [each._replace(metadata=evolve_stamp(each.metadata, undo=None)) for each in nodes]
    )


def new_event(attempt: Attempt, data: Any) -> Event:
    agent, intent = attempt.binding.agent, attempt.envelope.intent
    return with_replaced(attempt, evolve_event(BLANK_EVENT, data, agent, intent, attempt.id))


def no_call_error(method: str, agent: str) -> LifecycleError:
    return LifecycleError(
        f"{method}() needs a call under way, and agent {agent!r} has none here. For a thread of "
        "your own, take the context inside handle_intent and hand it over. To start a new "
        "request, use router.send()."
    )


def current_attempt() -> Attempt | None:
    place = here()
    return place if isinstance(place, Attempt) else None


def current_context() -> AgentContext:
    """The context of the agent whose handler or lifecycle hook is running."""
    place = here()
    if isinstance(place, Attempt):
        return AgentContext(place.registration, place)
    if isinstance(place, InHook):
        return AgentContext(place.owner, None)
    raise LifecycleError(
        "current_context() works only inside an agent's handler or lifecycle hooks. "
        "For a thread of your own, take the context there and hand it over."
    )
