"""The response, and the tree of attempts and follow-ups behind it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from . import checks
from .errors import ErrorInfo, IntentError
from .intents import IntentRef, as_intent
from .moments import as_datetime
from .request import ID_READERS
from .slots import Packed, blank, fill, pack, packed
from .value import Value


@attrs.frozen(init=False, eq=False, repr=False)
class TokenUsage(Value):
    """Model tokens spent. The total defaults to input plus output. Usages add with `+`."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    total_tokens: int

    def __init__(
        self,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cached_tokens: int = 0,
        total_tokens: int | None = None,
    ) -> None:
        fill(
            self,
            input_tokens=checks.integer("input_tokens", input_tokens, 0),
            output_tokens=checks.integer("output_tokens", output_tokens, 0),
            cached_tokens=checks.integer("cached_tokens", cached_tokens, 0),
            total_tokens=input_tokens + output_tokens
            if total_tokens is None
            else checks.integer("total_tokens", total_tokens, 0),
        )

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        if not isinstance(other, TokenUsage):
            return NotImplemented
        return TokenUsage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            total_tokens=self.total_tokens + other.total_tokens,
        )


@packed(**ID_READERS, started_at=as_datetime)
@attrs.frozen(init=False, slots=False, eq=False, repr=False)
class ResponseMetadata(Packed):
    """Who answered which request, and when. `agent` is None where no agent gave the answer."""

    __slots__ = ()

    agent: str | None
    intent: IntentRef | None
    request_id: str | None
    trace_id: str | None
    correlation_id: str | None
    causation_id: str | None
    decision_path: tuple[str, ...]
    started_at: datetime | None
    duration: float
    extra: Mapping[str, Any]

    def __init__(
        self,
        *,
        agent: str | None = None,
        intent: IntentRef | str | None = None,
        request_id: str | None = None,
        trace_id: str | None = None,
        correlation_id: str | None = None,
        causation_id: str | None = None,
        decision_path: Iterable[str] = (),
        started_at: datetime | None = None,
        duration: float = 0.0,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        parts = (
            checks.optional_name("agent", agent),
            None if intent is None else as_intent(intent),
            checks.optional("request_id", request_id, str),
            checks.optional("trace_id", trace_id, str),
            checks.optional("correlation_id", correlation_id, str),
            checks.optional("causation_id", causation_id, str),
            checks.sequence("decision_path", decision_path, checks.name),
            None if started_at is None else checks.moment("started_at", started_at),
            checks.seconds("duration", duration, zero=True),
            checks.mapping("extra", extra),
        )
        pack(self, parts)


UNSTAMPED = ResponseMetadata()


@packed()
@attrs.frozen(init=False, eq=False, repr=False, slots=False)
class AgentResponse(Packed):
    """The outcome of a request. An agent builds one with `success` or `failure`."""

    __slots__ = ()

    payload: Any
    error: ErrorInfo | None
    usage: TokenUsage | None
    metadata: ResponseMetadata
    attempts: tuple["AgentResponse", ...]
    follow_ups: tuple["AgentResponse", ...]

    def __init__(
        self,
        *,
        payload: Any = None,
        error: ErrorInfo | None = None,
        usage: TokenUsage | None = None,
        metadata: ResponseMetadata = UNSTAMPED,
        attempts: Iterable["AgentResponse"] = (),
        follow_ups: Iterable["AgentResponse"] = (),
    ) -> None:
        parts = (
            payload,
            checks.optional("error", error, ErrorInfo),
            checks.optional("usage", usage, TokenUsage),
            checks.instance("metadata", metadata, ResponseMetadata),
            checks.instances("attempts", attempts, AgentResponse),
            checks.instances("follow_ups", follow_ups, AgentResponse),
        )
        pack(self, parts)

    @staticmethod
    def success(payload: Any = None, *, usage: TokenUsage | None = None) -> "AgentResponse":
        if usage is not None:
            checks.instance("usage", usage, TokenUsage)
        return build_response(payload, None, usage, UNSTAMPED, (), ())

    @staticmethod
    def failure(error: ErrorInfo, *, usage: TokenUsage | None = None) -> "AgentResponse":
        checks.instance("error (build one with self.error(...))", error, ErrorInfo)
        checks.optional("usage", usage, TokenUsage)
        return build_response(None, error, usage, UNSTAMPED, (), ())

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def failures(self) -> tuple["AgentResponse", ...]:
        """Every failed attempt in the tree, those that a fallback or an emitter got over too."""
        return tuple(attempt for attempt in self.walk() if attempt.error is not None)

    @property
    def total_usage(self) -> TokenUsage:
        """The tokens spent in the whole tree."""
        return sum((attempt.usage for attempt in self.walk() if attempt.usage), TokenUsage())

    def walk(self) -> Iterator["AgentResponse"]:
        """Every attempt in the tree, once, parents first.

        An answer that no agent gave (a refusal, a limit, a hook's) counts as one, with
        `metadata.agent` None.
        """
        pending = [self]
        while pending:
            response = pending.pop()
            if not response.attempts or response.metadata.agent is None:
                yield response
            pending.extend(reversed(response.attempts or response.follow_ups))

    def unwrap(self) -> Any:
        """The payload. Raises `IntentError` if the request failed."""
        if self.error is not None:
            raise IntentError(self)
        return self.payload

    # A response shares its follow-ups with its answering attempt. The generated methods would
    # visit them twice on every level, so these three work on the flat tree.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AgentResponse):
            return NotImplemented
        return flatten(self) == flatten(other)

    def __hash__(self) -> int:
        return hash((self.metadata.request_id, self.metadata.agent))

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, ([tuple(node) for node in flatten(self)],)

    def __repr__(self) -> str:
        outcome = f"payload={self.payload!r}" if self.ok else f"error={self.error!r}"
        return (
            f"<AgentResponse {outcome} agent={self.metadata.agent!r} "
            f"attempts={len(self.attempts)} follow_ups={len(self.follow_ups)}>"
        )


class Node(NamedTuple):
    """One response in a flat tree. `parent` is an earlier node's index, or -1 for the root."""

    parent: int
    is_attempt: bool
    payload: Any
    error: ErrorInfo | None
    usage: TokenUsage | None
    metadata: ResponseMetadata


def flatten(root: AgentResponse) -> list[Node]:
    nodes: list[Node] = []
    pending = [(-1, False, root)]
    while pending:
        parent, is_attempt, each = pending.pop()
        payload, error, usage, metadata, attempts, follow_ups = each._parts
        for child in reversed(attempts or follow_ups):
            pending.append((len(nodes), bool(attempts), child))
        nodes.append(Node(parent, is_attempt, payload, error, usage, metadata))
    return nodes


def unflatten(nodes: list[Node]) -> AgentResponse:
    children: list[tuple[list[AgentResponse], list[AgentResponse]]] = [([], []) for _ in nodes]
    for index in reversed(range(len(nodes))):
        parent, is_attempt, payload, error, usage, metadata = nodes[index]
        follow_ups, attempts = (tuple(reversed(each)) for each in children[index])
        for attempt in attempts:
            if attempt.metadata.agent == metadata.agent:
                follow_ups = attempt.follow_ups
        response = build_response(payload, error, usage, metadata, attempts, follow_ups)
        children[parent][is_attempt].append(response)
    return response


def build_response(
    payload: Any,
    error: ErrorInfo | None,
    usage: TokenUsage | None,
    metadata: ResponseMetadata,
    attempts: tuple[AgentResponse, ...],
    follow_ups: tuple[AgentResponse, ...],
) -> AgentResponse:
    new = blank(AgentResponse)
    pack(new, (payload, error, usage, metadata, attempts, follow_ups))
    return new
