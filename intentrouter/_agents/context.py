"""What an agent can ask of its router."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .._dispatch import follow_ups
from .._dispatch.registration import Member
from .._dispatch.tree import Call, current_call
from .._logs import FieldLogger, request_fields
from .._values import checks
from .._values.enums import ErrorCode, RoutingStrategy
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, IntentError, IntentRouterError, LifecycleError
from .._values.ids import AgentId
from .._values.intents import IntentRef
from .._values.mappings import read_only
from .._values.request import routing_options
from .._values.response import AgentResponse
from .checkpoints import json_object
from .lifecycle import in_lifecycle_hook

if TYPE_CHECKING:
    from .adapters import AgentProtocol


class MissingServiceError(IntentRouterError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


def error_info(
    message: str,
    *,
    code: ErrorCode | str = ErrorCode.INTERNAL_AGENT_ERROR,
    retryable: bool | None = None,
    final: bool | None = None,
    details: Mapping[str, Any] | None = None,
) -> ErrorInfo:
    """Describe a failure, for `AgentResponse.failure`."""
    return ErrorInfo(code, message, retryable=retryable, final=final, details=details)


class AgentContext:
    """An agent's view of its router.

    One obtained during a call stays bound to that call, so hand it to your own threads.
    """

    __slots__ = ("_call", "_member")

    def __init__(self, member: Member, call: Call | None) -> None:
        self._member = member
        self._call = call

    @property
    def agent_id(self) -> AgentId:
        return self._member.agent.id

    @property
    def parent_id(self) -> AgentId | None:
        parent = self._member.parent
        return None if parent is None else parent.agent.id

    @property
    def router_id(self) -> str:
        return self._member.host.id

    @property
    def config(self) -> Mapping[str, Any]:
        """The host's `config` table for this agent."""
        return self._member.config

    @property
    def logger(self) -> FieldLogger:
        """Logs to `intentrouter.agents.<name>`, with the call's ids on each record."""
        call = self._call
        fields = request_fields(call.envelope.intent, call.route.metadata) if call else {}
        return FieldLogger(self._member.log, {"agent": self._member.name, **fields})

    def service(self, key: Hashable) -> Any:
        """The request's service of that key, else the router's. Raises `KeyError` if neither."""
        if self._call is not None and key in self._call.route.services:
            return self._call.route.services[key]
        if key in self._member.host.settings.services:
            return self._member.host.settings.services[key]
        raise MissingServiceError(
            f"Agent {self._member.name!r} needs the service {key!r}. "
            "Pass it as services={...} to Router(), route() or send()."
        )

    def checkpoint(self, state: Mapping[str, Any]) -> None:
        """Save a JSON object now. `on_resume` gets it when the agent next starts or resumes."""
        member = self._member
        if member.lifecycle.over and not member.registered:
            raise LifecycleError(
                f"Agent {member.name!r} has been unregistered, so its checkpoint may be a "
                "successor's by now. Return as soon as is_stopping() is true."
            )
        member.host.checkpoints.save(member.name, json_object(state))

    def register(self, agent: "AgentProtocol") -> None:
        """Add an agent to the router as this one's child, so that it stops when this one does."""
        self._member.host.register(agent, parent=self._member.name)

    def emit_intent(
        self,
        intent: IntentRef | str,
        payload: Any = None,
        *,
        strategy: RoutingStrategy | str | None = None,
        target_agent: str | None = None,
        fallback_agents: Iterable[str] = (),
        timeout: float | None = None,
        deadline: float | None = None,
    ) -> AgentResponse:
        """Route a follow-up from the top, and return its response."""
        routing = routing_options(strategy, target_agent, fallback_agents, timeout, deadline)
        return follow_ups.emit(self._call_for("emit_intent"), intent, payload, routing)

    error = staticmethod(error_info)

    def is_stopping(self) -> bool:
        """Is it time to wrap up, because time is out, nobody waits, or the agent is stopping?"""
        call = self._call
        return self._member.lifecycle.stopping or (
            call is not None and (call.ended or call.timed_out)
        )

    def time_left(self) -> float | None:
        """Seconds until the nearest timeout or deadline, or None if there is neither."""
        return None if self._call is None else self._call.time_left()

    def hops_left(self) -> int:
        """How many more attempts this request may make."""
        return self._call_for("hops_left").route.budget.left()

    def add_metadata(self, key: str, value: Any) -> None:
        """Add an entry to `metadata.extra` of this call's response."""
        call = self._call_for("add_metadata")
        with self._member.lock:
            call.extra = read_only({**call.extra, checks.instance("key", key, str): value})

    def has_feature(self, name: str) -> bool:
        """Does the host grant this feature to the request?"""
        return self._member.has_feature(name, self._call_for("has_feature").envelope.context)

    def can_access(self, resource_type: str, resource_id: str | None = None) -> bool:
        """Does the agent hold `access:<resource_type>`, and does that cover the resource?"""
        return any(
            permission.name == f"access:{resource_type}"
            and resource_id in permission.constraints.get("resources", [resource_id])
            for permission in self._member.definition.permissions
        )

    def require(self, permission: str, /, **params: Any) -> None:
        """Fail the call with UNAUTHORIZED, unless the agent may do this with these parameters."""
        call = self._call_for("require")
        reason = self._objection(permission, params)
        if reason is not None:
            call.refusal = call.refusal or ErrorInfo(
                ErrorCode.UNAUTHORIZED,
                f"Agent {self._member.name!r} is refused {permission!r}: {reason}",
                details={"permission": permission},
            )
            raise IntentError(AgentResponse.failure(call.refusal))

    def _objection(self, name: str, params: Mapping[str, Any]) -> str | None:
        member = self._member
        reason = "it does not hold that permission. Add it to the agent's `permissions`."
        for held in member.definition.permissions:
            if held.name != name:
                continue
            if held.validate is None:
                return None
            verdict = member.guarded("validate", "its validate raised.", held.validate, params)
            if verdict is None:
                return None
            reason = verdict if isinstance(verdict, str) else "its validate did not return None."
        return reason

    def forward(self) -> IntentEnvelope:
        """For a proxy: the envelope to send elsewhere, with the time and hops that remain."""
        return follow_ups.forwarded(self._call_for("forward"))

    def route(self, envelope: IntentEnvelope) -> AgentResponse:
        """For a proxy: route a follow-up that was built elsewhere."""
        call = self._call_for("route")
        checks.instance("envelope", envelope, IntentEnvelope)
        return self._member.host.follow_up(follow_ups.as_follow_up(call, envelope), call)

    def adopt(self, response: AgentResponse) -> AgentResponse:
        """For a proxy: take in a remote response's follow-ups, and return it to answer with."""
        call = self._call_for("adopt")
        checks.instance("response", response, AgentResponse)
        for attempt in response.attempts or [response]:
            follow_ups.adopt(call, attempt.follow_ups)
        for key, value in response.metadata.extra.items():
            self.add_metadata(key, value)
        return AgentResponse(payload=response.payload, error=response.error, usage=response.usage)

    def _call_for(self, method: str) -> Call:
        if self._call is None:
            raise no_call_error(method, self._member.name)
        return self._call


def no_call_error(method: str, agent: str) -> LifecycleError:
    return LifecycleError(
        f"{method}() needs a call under way, and agent {agent!r} has none here. For a thread of "
        "your own, take the context inside handle_intent and hand it over. To start a new "
        "request, use router.send()."
    )


def current_context() -> AgentContext:
    """The context of the agent whose handler or lifecycle hook is running."""
    if call := current_call.get():
        return AgentContext(call.member, call)
    if member := in_lifecycle_hook.get():
        return AgentContext(member, None)
    raise LifecycleError(
        "current_context() works only inside an agent's handler or lifecycle hooks. "
        "For a thread of your own, take the context there and hand it over."
    )
