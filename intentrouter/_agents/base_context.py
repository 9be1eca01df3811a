"""What plain and async agents alike can ask of their router, since it never blocks."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar, overload

from .._dispatch import envelopes, guards
from .._dispatch.attempt import Attempt
from .._dispatch.rejections import exception_for
from .._dispatch.service_scopes import scope_of
from .._dispatch.services import ABSENT, MissingServiceError, PerRequest, missing
from .._dispatch.topics import checked_news, is_deferred
from .._hosting.registration import Registration
from .._logs import FieldLogger, request_fields
from .._values import checks
from .._values.contracts import Name, News
from .._values.definition import Capability
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, LifecycleError
from .._values.ids import AgentId
from .._values.intents import as_intent
from .._values.mappings import EMPTY
from .._values.request import NO_ROUTING
from .._values.response import (
    AgentResponse,
    IntentError,
    TokenUsage,
    evolve_stamp,
    flatten,
    unflatten,
)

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
        """Logs to `intentrouter.agents.<name>`, with the call's ids on each record.

        The router writes there too: starts and stops at INFO, state that was not saved at WARNING,
        and the agent's exceptions at ERROR. `logging` never frees a logger, so if you keep
        registering new agents, reuse their names.
        """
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
        """Is it time to wrap up, because time is out, nobody waits, or the agent is stopping?

        An answer given after this was true may be incomplete, so it becomes `DEADLINE_EXCEEDED` or
        `CANCELLED`. Only an agent that declares `effects="once"` keeps its success.
        """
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
        """Fail the call with UNAUTHORIZED, unless the agent may do this with these parameters.

        The call fails even if the agent catches the `IntentError` that this raises.
        """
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


def no_call_error(method: str, agent: str) -> LifecycleError:
    return LifecycleError(
        f"{method}() needs a call under way, and agent {agent!r} has none here. For a thread of "
        "your own, take the context inside handle_intent and hand it over. To start a new "
        "request, use router.send()."
    )
