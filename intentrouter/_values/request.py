"""The parts of an envelope: who asks, under which ids, and how to route it."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from math import inf
from typing import Any, SupportsIndex, TypedDict

import attrs
from attrs import field

from . import checks
from .enums import MessageRole, Priority, RoutingStrategy
from .ids import new_id
from .intents import IntentRef, Named, as_intent
from .mappings import EMPTY, masked_repr
from .text import did_you_mean
from .unchecked import unchecked_evolve, unchecked_new
from .validators import TEXT, TEXT_OR_NONE

FAN_OUT = frozenset({RoutingStrategy.BROADCAST, RoutingStrategy.GATHER, RoutingStrategy.PARALLEL})


def _now() -> datetime:
    return datetime.now(UTC)


def _role(value: MessageRole | str) -> MessageRole:
    return MessageRole(value)


def _timestamp(value: datetime | None) -> datetime:
    return _now() if value is None else checks.moment("timestamp", value)


@attrs.frozen
class AgentMessage:
    """One turn of a conversation."""

    role: MessageRole = field(converter=_role)
    content: str = field(validator=TEXT)
    timestamp: datetime = field(factory=_now, converter=_timestamp)


def _priority(value: Priority | str) -> Priority:
    return value if isinstance(value, Priority) else Priority(value)


def _tags(values: Iterable[str]) -> tuple[str, ...]:
    return () if values == () else checks.instances("tags", values, str)


def _baggage(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return checks.mapping("baggage", value)


def _history(values: Iterable[AgentMessage]) -> tuple[AgentMessage, ...]:
    return () if values == () else checks.instances("history", values, AgentMessage)


@attrs.frozen(kw_only=True)
class IntentContext:
    """On whose behalf and where a request runs. Follow-ups inherit it."""

    tenant_id: str | None = None
    project_id: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    studio_id: str | None = None
    environment: str | None = None
    node_id: str | None = None
    priority: Priority = field(default=Priority.NORMAL, converter=_priority)
    tags: tuple[str, ...] = field(default=(), converter=_tags)
    baggage: Mapping[str, Any] = field(default=EMPTY, converter=_baggage, repr=masked_repr)
    history: tuple[AgentMessage, ...] = field(default=(), converter=_history)

    def __attrs_post_init__(self) -> None:
        for name in _TEXTS_OF_A_CONTEXT:  # in one call, as nearly every request makes a context
            if (value := getattr(self, name)) is not None and type(value) is not str:
                checks.instance(name, value, str)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # A copy of "no context" must be that same object, or it would stop inheriting one.
        return "NO_CONTEXT" if self is NO_CONTEXT else object.__reduce_ex__(self, protocol)


_TEXTS_OF_A_CONTEXT = [each.name for each in attrs.fields(IntentContext) if each.default is None]


def _request_id(value: str | None) -> str:
    return checks.optional("request_id", value, str) or new_id()


def _id(value: str | None) -> str | None:
    return None if value == "" else value


def _created_at(value: datetime | None) -> datetime:
    return _now() if value is None else checks.moment("created_at", value)


def _headers(value: Mapping[str, str] | None) -> Mapping[str, str]:
    return checks.mapping("headers", value, of=str)


@attrs.frozen(kw_only=True)
class IntentMetadata:
    """A request's ids. `headers` is for plumbing such as `traceparent`.

    A follow-up has a new `request_id` and `trace_id`, and the root's `correlation_id`. Its
    `causation_id` and `source` are its emitter's `request_id` and name.

    Under `direct`, an agent gets the request's `Idempotency-Key` header, and under any other
    strategy each agent gets a different one. A follow-up's key comes from its emitter's key, its
    intent and the data in its payload. Steps that differ in nothing but other objects, such as an
    ORM's rows, are told apart by their order.
    """

    request_id: str = field(factory=new_id, converter=_request_id)
    trace_id: str | None = field(default=None, converter=_id, validator=TEXT_OR_NONE)
    correlation_id: str | None = field(default=None, converter=_id, validator=TEXT_OR_NONE)
    causation_id: str | None = field(default=None, converter=_id, validator=TEXT_OR_NONE)
    source: str | None = field(default=None, validator=TEXT_OR_NONE)
    created_at: datetime = field(factory=_now, converter=_created_at)
    headers: Mapping[str, str] = field(default=EMPTY, converter=_headers, repr=masked_repr)

    def __attrs_post_init__(self) -> None:
        if self.correlation_id is None:
            object.__setattr__(self, "correlation_id", self.request_id)


def _strategy(value: RoutingStrategy | str | None) -> RoutingStrategy | None:
    return None if value is None else RoutingStrategy(value)


def _target_agent(value: str | None) -> str | None:
    return None if value is None else checks.name("target_agent", value)


def _fallback_agents(values: Iterable[str]) -> tuple[str, ...]:
    return checks.sequence("fallback_agents", values, checks.name)


def _timeout(value: float | None) -> float | None:
    return value if value is None or value == inf else checks.seconds("timeout", value)


def _deadline(value: float | None) -> float | None:
    return value if value is None or value == inf else checks.seconds("deadline", value, zero=True)


def _undo(value: IntentRef | str | Named | None) -> IntentRef | None:
    return None if value is None else as_intent(value)


def _max_hops(value: float | None) -> Any:
    return value if value is None or value == inf else checks.integer("max_hops", value, 1)


@attrs.frozen(kw_only=True)
class RoutingOptions:
    """How to route one intent. What is left out comes from the router's `routes`.

    `target_agent` names the agent to ask first. `fallback_agents` lists exactly those to ask after
    it, and implies `fallback`. Where several policies apply, these two and `strategy` count as one
    option.

    `timeout` is the seconds for one attempt, and `deadline` those for the request with its
    follow-ups. `max_hops` can lower the router's limit. `undo` is for a follow-up.

    In a policy, a name without a version means all its versions, and a limit of `inf` lifts that of
    a more general policy.
    """

    strategy: RoutingStrategy | None = field(default=None, converter=_strategy)
    target_agent: str | None = field(default=None, converter=_target_agent)
    fallback_agents: tuple[str, ...] = field(default=(), converter=_fallback_agents)
    timeout: float | None = field(default=None, converter=_timeout)
    deadline: float | None = field(default=None, converter=_deadline)
    max_hops: int | None = field(default=None, converter=_max_hops)
    undo: IntentRef | None = field(default=None, converter=_undo)

    def __attrs_post_init__(self) -> None:
        chosen = self.strategy
        if self.fallback_agents and chosen not in (None, RoutingStrategy.FALLBACK):
            raise ValueError(
                f"fallback_agents means the strategy 'fallback', not '{chosen}'. Drop one of them."
            )
        if self.target_agent is not None and chosen in FAN_OUT:
            raise ValueError(
                f"The strategy '{chosen}' runs every candidate, so it takes no target_agent. "
                "Drop one of them."
            )
        if self.fallback_agents:
            object.__setattr__(self, "strategy", RoutingStrategy.FALLBACK)


def decision_path(names: Iterable[str]) -> tuple[str, ...]:
    return checks.sequence("decision_path", names, checks.name)


def _call_chain(names: Iterable[str]) -> tuple[str, ...]:
    return checks.sequence("call_chain", names, checks.name)


@attrs.frozen(kw_only=True)
class RoutingMetadata:
    """The agents that were given this envelope, and the emitters from the root down to it."""

    decision_path: tuple[str, ...] = field(default=(), converter=decision_path)
    call_chain: tuple[str, ...] = field(default=(), converter=_call_chain)


NO_CONTEXT = IntentContext()  # the caller gave none, which differs from giving an empty one
NO_ROUTING = RoutingOptions()
UNROUTED = RoutingMetadata()

evolve_context = unchecked_evolve(IntentContext)
evolve_metadata = unchecked_evolve(IntentMetadata)
new_metadata = unchecked_new(IntentMetadata)
new_path = unchecked_new(RoutingMetadata)
evolve_routing = unchecked_evolve(RoutingOptions)
evolve_path = unchecked_evolve(RoutingMetadata)


class RoutingArguments(TypedDict, total=False):
    """The keyword arguments of every method that sends an intent. See `RoutingOptions`."""

    strategy: RoutingStrategy | str | None
    target_agent: str | None
    fallback_agents: Iterable[str]
    timeout: float | None
    deadline: float | None


_CONVERTERS: dict[str, Any] = {
    name: getattr(attrs.fields(RoutingOptions), name).converter
    for name in RoutingArguments.__optional_keys__
}


def routing_options(given: RoutingArguments, declared: Any = RoutingArguments) -> RoutingOptions:
    """`declared` has all of the method's keyword arguments, to suggest one."""
    if not given:
        return NO_ROUTING
    converted = {}
    for name, value in given.items():  # and not all its fields, as its constructor would
        if name not in _CONVERTERS:
            hint = did_you_mean(name, declared.__optional_keys__)
            raise TypeError(f"There is no keyword argument {name!r}.{hint}")
        converted[name] = _CONVERTERS[name](value)
    options = evolve_routing(NO_ROUTING, **converted)
    options.__attrs_post_init__()
    return options


def follow_up_options(
    given: RoutingArguments, undo: IntentRef | str | Named | None
) -> RoutingOptions:
    options = routing_options(given) if given else NO_ROUTING
    return options if undo is None else evolve_routing(options, undo=as_intent(undo))
