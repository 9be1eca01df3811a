"""The parts of an envelope: who asks, under which ids, and how to route it."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

from . import checks
from .enums import MessageRole, Priority, RoutingStrategy
from .ids import id_text, new_id
from .mappings import masked_repr
from .moments import as_datetime
from .slots import Packed, fill, pack, packed
from .value import Value

FAN_OUT = frozenset({RoutingStrategy.BROADCAST, RoutingStrategy.GATHER, RoutingStrategy.PARALLEL})


@attrs.frozen(init=False, eq=False, repr=False)
class AgentMessage(Value):
    """One turn of a conversation."""

    role: MessageRole
    content: str
    timestamp: datetime

    def __init__(
        self, role: MessageRole | str, content: str, timestamp: datetime | None = None
    ) -> None:
        fill(
            self,
            role=MessageRole(role),
            content=checks.instance("content", content, str),
            timestamp=_moment_or_now("timestamp", timestamp),
        )


@attrs.frozen(init=False, eq=False, repr=False)
class IntentContext(Value):
    """On whose behalf and where a request runs. Follow-ups inherit it."""

    tenant_id: str | None
    project_id: str | None
    studio_id: str | None
    environment: str | None
    node_id: str | None
    priority: Priority
    tags: tuple[str, ...]
    baggage: Mapping[str, Any] = attrs.field(repr=masked_repr)
    history: tuple[AgentMessage, ...]

    def __init__(
        self,
        *,
        tenant_id: str | None = None,
        project_id: str | None = None,
        studio_id: str | None = None,
        environment: str | None = None,
        node_id: str | None = None,
        priority: Priority | str = Priority.NORMAL,
        tags: Iterable[str] = (),
        baggage: Mapping[str, Any] | None = None,
        history: Iterable[AgentMessage] = (),
    ) -> None:
        fill(
            self,
            tenant_id=checks.optional("tenant_id", tenant_id, str),
            project_id=checks.optional("project_id", project_id, str),
            studio_id=checks.optional("studio_id", studio_id, str),
            environment=checks.optional("environment", environment, str),
            node_id=checks.optional("node_id", node_id, str),
            priority=Priority(priority),
            tags=checks.instances("tags", tags, str),
            baggage=checks.mapping("baggage", baggage),
            history=checks.instances("history", history, AgentMessage),
        )


ID_READERS = dict.fromkeys(("request_id", "trace_id", "correlation_id", "causation_id"), id_text)


@packed(**ID_READERS, created_at=as_datetime)
@attrs.frozen(init=False, slots=False, eq=False, repr=False)
class IntentMetadata(Packed):
    """A request's ids. `headers` is for plumbing such as `traceparent`."""

    __slots__ = ()

    request_id: str
    trace_id: str | None
    correlation_id: str | None
    causation_id: str | None
    source: str | None
    created_at: datetime
    headers: Mapping[str, str] = attrs.field(repr=masked_repr)

    def __init__(
        self,
        *,
        request_id: str | None = None,
        trace_id: str | None = None,
        correlation_id: str | None = None,
        causation_id: str | None = None,
        source: str | None = None,
        created_at: datetime | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        request_id = checks.optional("request_id", request_id, str) or new_id()
        parts = (
            request_id,
            checks.optional("trace_id", trace_id, str) or None,
            checks.optional("correlation_id", correlation_id, str) or request_id,
            checks.optional("causation_id", causation_id, str) or None,
            checks.optional("source", source, str),
            _moment_or_now("created_at", created_at),
            checks.mapping("headers", headers, of=str),
        )
        pack(self, parts)


@attrs.frozen(init=False, eq=False, repr=False)
class RoutingOptions(Value):
    """How to route one intent. What is left out comes from the router's `routes`."""

    strategy: RoutingStrategy | None
    target_agent: str | None
    fallback_agents: tuple[str, ...]
    timeout: float | None
    deadline: float | None
    max_hops: int | None

    def __init__(
        self,
        *,
        strategy: RoutingStrategy | str | None = None,
        target_agent: str | None = None,
        fallback_agents: Iterable[str] = (),
        timeout: float | None = None,
        deadline: float | None = None,
        max_hops: int | None = None,
    ) -> None:
        chosen = None if strategy is None else RoutingStrategy(strategy)
        backups = checks.sequence("fallback_agents", fallback_agents, checks.name)
        if backups and chosen not in (None, RoutingStrategy.FALLBACK):
            raise ValueError(
                f"fallback_agents means the strategy 'fallback', not '{chosen}'. Drop one of them."
            )
        if target_agent is not None and chosen in FAN_OUT:
            raise ValueError(
                f"The strategy '{chosen}' runs every candidate, so it takes no target_agent. "
                "Drop one of them."
            )
        fill(
            self,
            strategy=RoutingStrategy.FALLBACK if backups else chosen,
            target_agent=checks.optional_name("target_agent", target_agent),
            fallback_agents=backups,
            timeout=None if timeout is None else checks.seconds("timeout", timeout),
            deadline=None if deadline is None else checks.seconds("deadline", deadline, zero=True),
            max_hops=None if max_hops is None else checks.integer("max_hops", max_hops, 1),
        )


@attrs.frozen(init=False, eq=False, repr=False)
class RoutingMetadata(Value):
    """The agents that were given this envelope, and the emitters from the root down to it."""

    decision_path: tuple[str, ...]
    call_chain: tuple[str, ...]

    def __init__(
        self, *, decision_path: Iterable[str] = (), call_chain: Iterable[str] = ()
    ) -> None:
        fill(
            self,
            decision_path=checks.sequence("decision_path", decision_path, checks.name),
            call_chain=checks.sequence("call_chain", call_chain, checks.name),
        )


def _moment_or_now(what: str, value: datetime | None) -> datetime:
    return datetime.now(UTC) if value is None else checks.moment(what, value)


# Shared defaults: identity with one of these means that the caller gave nothing.
NO_CONTEXT = IntentContext()
NO_ROUTING = RoutingOptions()
UNROUTED = RoutingMetadata()


def routing_options(
    strategy: RoutingStrategy | str | None,
    target_agent: str | None,
    fallback_agents: Iterable[str],
    timeout: float | None,
    deadline: float | None,
) -> RoutingOptions:
    """The options for the keyword arguments that `send` and `emit_intent` share."""
    if strategy is target_agent is None and timeout is deadline is None and fallback_agents == ():
        return NO_ROUTING
    return RoutingOptions(
        strategy=strategy,
        target_agent=target_agent,
        fallback_agents=fallback_agents,
        timeout=timeout,
        deadline=deadline,
    )
