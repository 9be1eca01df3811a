"""The response, and the tree of attempts and follow-ups behind it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, SupportsIndex, TypeVar

import attrs
from attrs import field

from . import checks
from .enums import Effects, as_effects
from .errors import ErrorInfo, IntentRouterError
from .intents import IntentRef, as_intent
from .mappings import EMPTY
from .request import decision_path
from .unchecked import unchecked_evolve, unchecked_new
from .validators import TEXT_OR_NONE, is_a, whole_number

if TYPE_CHECKING:
    import typing_extensions

    # With a default, a bare `AgentResponse` passes `mypy --strict`.
    R = typing_extensions.TypeVar("R", default=Any, covariant=True)
else:
    R = TypeVar("R", covariant=True)


def _count_or_sum(value: int | None) -> Any:
    """Lets None through, for `__attrs_post_init__` to replace."""
    return value


@attrs.frozen(kw_only=True)
class TokenUsage:
    """Model tokens spent. The total defaults to input plus output. Usages add with `+`."""

    input_tokens: int = field(default=0, validator=whole_number(0))
    output_tokens: int = field(default=0, validator=whole_number(0))
    cached_tokens: int = field(default=0, validator=whole_number(0))
    total_tokens: int = field(
        default=None, converter=_count_or_sum, validator=whole_number(0, or_none=True)
    )

    def __attrs_post_init__(self) -> None:
        if self.total_tokens is None:
            object.__setattr__(self, "total_tokens", self.input_tokens + self.output_tokens)

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        if not isinstance(other, TokenUsage):
            return NotImplemented
        return TokenUsage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            total_tokens=self.total_tokens + other.total_tokens,
        )


def sum_of(one: TokenUsage | None, other: TokenUsage | None) -> TokenUsage | None:
    return one + other if one and other else one or other


def _agent(value: str | None) -> str | None:
    return checks.optional_name("agent", value)


def _intent(value: IntentRef | str | None) -> IntentRef | None:
    return None if value is None else as_intent(value)


def _started_at(value: datetime | None) -> datetime | None:
    return None if value is None else checks.moment("started_at", value)


def _duration(value: float) -> float:
    return checks.seconds("duration", value, zero=True)


def _extra(value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return checks.mapping("extra", value)


class OutputType:
    """An answer's `output=`, by which the wire writes its sets and numeric keys."""

    def __init__(self, type_: Any) -> None:
        self.type_ = type_

    def __reduce__(self) -> tuple[Any, ...]:
        return OutputType, (Any,)  # not every type can be pickled


@attrs.frozen(kw_only=True)
class ResponseMetadata:
    """Who answered which request, and when. `agent` is None where no agent gave the answer.

    `undo` is the intent that would undo this step. On such an undo, `undoes` names the step, as
    `request_id:agent`.
    """

    agent: str | None = field(default=None, converter=_agent)
    intent: IntentRef | None = field(default=None, converter=_intent)
    request_id: str | None = field(default=None, validator=TEXT_OR_NONE)
    trace_id: str | None = field(default=None, validator=TEXT_OR_NONE)
    correlation_id: str | None = field(default=None, validator=TEXT_OR_NONE)
    causation_id: str | None = field(default=None, validator=TEXT_OR_NONE)
    decision_path: tuple[str, ...] = field(default=(), converter=decision_path)
    started_at: datetime | None = field(default=None, converter=_started_at)
    duration: float = field(default=0.0, converter=_duration)
    extra: Mapping[str, Any] = field(default=EMPTY, converter=_extra)
    effects: Effects | None = field(default=None, converter=as_effects)
    undo: IntentRef | None = field(default=None, converter=_intent)
    undoes: str | None = field(default=None, validator=TEXT_OR_NONE)
    _output: OutputType | None = field(default=None, init=False, eq=False, repr=False)
    _step: Any = field(default=None, init=False, eq=False, repr=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # By this one object the router knows that a response's usage has not been counted yet.
        return "UNSTAMPED" if self is UNSTAMPED else object.__reduce_ex__(self, protocol)


UNSTAMPED = ResponseMetadata()


def _responses(values: Iterable["AgentResponse"]) -> tuple["AgentResponse", ...]:
    return checks.instances("attempts, follow_ups and retried", values, AgentResponse)


@attrs.frozen(kw_only=True, eq=False, repr=False)
class AgentResponse(Generic[R]):
    """The outcome of a request. An agent builds one with `success` or `failure`.

    It is true only if it is `ok`. `attempts` has each candidate's last try, in rank order, and
    `retried` the tries before that one. `follow_ups` has the responses to what the answering agent
    sent.
    """

    payload: R = None  # type: ignore[assignment]
    error: ErrorInfo | None = field(default=None, validator=is_a(ErrorInfo, or_none=True))
    usage: TokenUsage | None = field(default=None, validator=is_a(TokenUsage, or_none=True))
    metadata: ResponseMetadata = field(default=UNSTAMPED, validator=is_a(ResponseMetadata))
    attempts: tuple["AgentResponse", ...] = field(default=(), converter=_responses)
    follow_ups: tuple["AgentResponse", ...] = field(default=(), converter=_responses)
    retried: tuple["AgentResponse", ...] = field(default=(), converter=_responses)

    @staticmethod
    def success(payload: Any = None, *, usage: TokenUsage | None = None) -> "AgentResponse":
        if usage is not None:
            checks.instance("usage", usage, TokenUsage)
        return new_response(payload, None, usage, UNSTAMPED, (), (), ())

    @staticmethod
    def failure(error: ErrorInfo, *, usage: TokenUsage | None = None) -> "AgentResponse":
        checks.instance("error (build one with self.error(...))", error, ErrorInfo)
        checks.optional("usage", usage, TokenUsage)
        return new_response(None, error, usage, UNSTAMPED, (), (), ())

    @property
    def ok(self) -> bool:
        return self.error is None

    def __bool__(self) -> bool:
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
        """Every attempt in the tree, once, parents first, and an agent's tries in their order.

        An answer that no agent gave (a refusal, a limit, a hook's) counts as one, with
        `metadata.agent` None.
        """
        pending = list(reversed(_tries(self)))
        while pending:
            response = pending.pop()
            if not response.attempts or response.metadata.agent is None:
                yield response
            for child in reversed(response.attempts or response.follow_ups):
                pending.extend(reversed(_tries(child)))

    def unwrap(self) -> R:
        """The payload. Raises `IntentError` if the request failed."""
        if self.error is not None:
            raise IntentError(self) from self.error.exception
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


class IntentError(IntentRouterError):
    """A request has failed in `call`, `notify`, `unwrap` or `require`. See its `response`.

    If an agent raised, that exception is the `__cause__`.
    """

    def __init__(self, response: AgentResponse) -> None:
        if not isinstance(getattr(response, "error", None), ErrorInfo):
            raise TypeError("IntentError takes a failed response. To fail, return an error(...).")
        super().__init__(response)
        self.response = response

    def __str__(self) -> str:
        return str(self.response.error)


def _tries(response: AgentResponse) -> tuple[AgentResponse, ...]:
    """A request's response only repeats the `retried` of the attempt that answered."""
    return (response,) if response.attempts else (*response.retried, response)


new_response = unchecked_new(AgentResponse)
new_response_metadata = unchecked_new(ResponseMetadata)
evolve_response = unchecked_evolve(AgentResponse)
evolve_stamp = unchecked_evolve(ResponseMetadata)


class Link(IntEnum):
    """What a response is to its parent."""

    ATTEMPT = auto()
    FOLLOW_UP = auto()
    EARLIER_TRY = auto()


class Node(NamedTuple):
    """One response in a flat tree. `parent` is an earlier node's index, or -1 for the root."""

    parent: int
    link: Link
    payload: Any
    error: ErrorInfo | None
    usage: TokenUsage | None
    metadata: ResponseMetadata


def flatten(root: AgentResponse) -> list[Node]:
    nodes: list[Node] = []
    pending = [(-1, Link.FOLLOW_UP, root)]
    while pending:
        parent, link, each = pending.pop()
        index = len(nodes)
        nodes.append(Node(parent, link, each.payload, each.error, each.usage, each.metadata))
        if each.attempts:
            pending += [(index, Link.ATTEMPT, child) for child in reversed(each.attempts)]
        elif each.follow_ups or each.retried:
            pending += [(index, Link.FOLLOW_UP, child) for child in reversed(each.follow_ups)]
            pending += [(index, Link.EARLIER_TRY, child) for child in reversed(each.retried)]
    return nodes


def unflatten(nodes: list[Node]) -> AgentResponse:
    children: dict[tuple[int, Link], list[AgentResponse]] = {}

    def take(index: int, link: Link) -> tuple[AgentResponse, ...]:
        return tuple(reversed(children.pop((index, link), ())))

    for index in reversed(range(len(nodes))):
        parent, link, payload, error, usage, metadata = nodes[index]
        attempts = take(index, Link.ATTEMPT)
        follow_ups, retried = take(index, Link.FOLLOW_UP), take(index, Link.EARLIER_TRY)
        for attempt in attempts:
            if attempt.metadata.agent == metadata.agent:
                follow_ups, retried = attempt.follow_ups, attempt.retried
        response = new_response(payload, error, usage, metadata, attempts, follow_ups, retried)
        children.setdefault((parent, link), []).append(response)
    return response
