"""Work in flight. A `Request` is one envelope's way; a `Attempt` is one agent's attempt at it.

Routes hold their calls and calls their follow-up routes, so the tree can be read at any moment,
even while a hung agent is still inside it.
"""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from math import inf
from time import perf_counter, time
from typing import TYPE_CHECKING, Any, TypeVar

from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope, traced
from .._values.errors import ErrorInfo
from .._values.mappings import EMPTY
from .._values.request import RoutingOptions
from .._values.response import (
    BLANK_RESPONSE,
    UNSTAMPED,
    AgentResponse,
    ResponseMetadata,
    TokenUsage,
    evolve_response,
    evolve_stamp,
)
from .limits import DEADLINE_PASSED, NOT_AWAITED, Budget, limit_error
from .runtime import Settings

if TYPE_CHECKING:
    from .registration import Binding, Registration

T = TypeVar("T")

current_attempt: ContextVar["Attempt | None"] = ContextVar("intentrouter_call", default=None)


class Request:
    """Times are `perf_counter` readings, with `inf` for never."""

    __slots__ = (
        "attempts", "budget", "caller", "cancelled", "deadline", "depth", "envelope", "expires",
        "is_follow_up", "max_depth", "metadata", "only", "response", "running", "services",
        "started", "started_on_clock",
    )  # fmt: skip

    def __init__(
        self,
        envelope: IntentEnvelope,
        caller: "Attempt | None",
        settings: Settings,
        services: Mapping[Any, Any] = EMPTY,
        only: "Registration | None" = None,
    ) -> None:
        self.envelope = envelope
        self.metadata = traced(envelope.metadata)
        self.caller = caller
        self.services = services
        self.only = only  # the agent whose `handle()` was called directly
        self.is_follow_up = False  # a route on another router has a caller, but is not in its tree
        self.attempts: tuple[AgentResponse, ...] = ()
        self.running: tuple[Attempt, ...] = ()
        self.response: AgentResponse | None = None
        self.cancelled = False
        self.started = perf_counter()
        self.started_on_clock = time()
        self.depth: int = len(envelope.routing_metadata.call_chain)
        self.max_depth: int = settings.max_depth
        if caller is None:
            self.budget: Budget = Budget(settings.max_hops, None)
            self.deadline: float = inf
            self.expires: float = inf  # the deadline, or the timeout of a call above if sooner
        else:
            above = caller.request
            self.budget = above.budget
            self.deadline = above.deadline
            self.expires = above.expires if above.expires < caller.cutoff else caller.cutoff
            if self.depth <= above.depth:
                self.depth = above.depth + 1
            if self.max_depth > above.max_depth:
                self.max_depth = above.max_depth

    def limit(self, options: RoutingOptions) -> None:
        if options.deadline is not None:
            self.deadline = min(self.deadline, self.started + options.deadline)
            self.expires = min(self.expires, self.deadline)
        if options.max_hops is not None:
            self.budget = self.budget.lowered_to(options.max_hops)

    def obstacle(self) -> ErrorInfo | None:
        """Why no attempt may start."""
        if self.cancelled:
            return NOT_AWAITED
        if self.depth > self.max_depth:
            return self._limit_error("max_depth", self.max_depth)
        if self.expires is not inf and (now := perf_counter()) >= self.expires:
            return DEADLINE_PASSED if now >= self.deadline else NOT_AWAITED
        return None

    def spend_hop(self) -> ErrorInfo | None:
        """Pay for one attempt, or say why it may not start."""
        if obstacle := self.obstacle():
            return obstacle
        spent = self.budget.spend()
        if spent is None:
            return None
        # The first to run out has the chain that spent the hops. Those above it would not.
        spent.error = spent.error or self._limit_error("max_hops", spent.limit)
        return spent.error

    def _limit_error(self, setting: str, limit: int) -> ErrorInfo:
        return limit_error(setting, limit, self.envelope.routing_metadata.call_chain)

    def stamp(
        self, agent: str | None, path: tuple[str, ...], started: float, extra: Mapping[str, Any]
    ) -> ResponseMetadata:
        at, took = self.started_on_clock + (started - self.started), perf_counter() - started
        ids, when = self.metadata, datetime.fromtimestamp(at, UTC)
        named = ids.request_id, ids.trace_id, ids.correlation_id, ids.causation_id
        return evolve_stamp(UNSTAMPED, agent, self.envelope.intent, *named, path, when, took, extra)

    def answer(self, chosen: AgentResponse, attempts: tuple[AgentResponse, ...]) -> AgentResponse:
        """The route's response: what `chosen` says, with every attempt."""
        stamp = chosen.metadata
        if len(attempts) != 1 or attempts[0] is not chosen:
            stamp = self.stamp(stamp.agent, agents_of(attempts), self.started, stamp.extra)
        return evolve_response(chosen, metadata=stamp, attempts=attempts)

    def refuse(self, error: ErrorInfo) -> AgentResponse:
        """A failure that no agent gave. The work done so far stays in it."""
        return self.answer(AgentResponse.failure(error), self.attempts)

    def cut_off(self) -> AgentResponse:
        """Cancel the route, and return what there is of it so far."""
        self.cancelled = True
        running = [attempt.response or attempt.abandon(NOT_AWAITED) for attempt in self.running]
        # Its own thread may be moving a call from `running` to `attempts` just now.
        attempts = {each.metadata.agent: each for each in (*self.attempts, *running)}
        cancelled = (each for each in attempts.values() if each.error is NOT_AWAITED)
        chosen = next(cancelled, AgentResponse.failure(NOT_AWAITED))
        return self.answer(chosen, tuple(attempts.values()))


class Attempt:
    __slots__ = (
        "abandoned",
        "begun",
        "binding",
        "cutoff",
        "ended",
        "envelope",
        "extra",
        "follow_ups",
        "refusal",
        "registration",
        "request",
        "response",
        "seen_context",
        "started",
        "timeout",
    )  # fmt: skip

    def __init__(self, request: Request, binding: "Binding", envelope: IntentEnvelope) -> None:
        self.request = request
        self.binding = binding
        self.registration = binding.registration
        self.envelope = envelope
        self.follow_ups: list[Request | AgentResponse] = []  # a proxy adds finished responses
        self.extra = EMPTY
        self.seen_context = envelope.context
        self.refusal: ErrorInfo | None = None  # from `require`; stands even if the agent catches it
        self.response: AgentResponse | None = None
        self.begun = self.ended = self.abandoned = False
        self.timeout: float | None = None
        self.cutoff = inf
        self.started = perf_counter()

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        self.cutoff = min(self.started + seconds, self.request.deadline)

    def time_left(self) -> float | None:
        expires = min(self.cutoff, self.request.expires)
        return None if expires == inf else max(0.0, expires - perf_counter())

    @property
    def timed_out(self) -> bool:
        return self.time_left() == 0

    def is_waiting(self) -> bool:
        return any(type(each) is Request and each.response is None for each in self.follow_ups)

    def await_request(self, request: Request) -> None:
        if not self.ended:
            self.follow_ups.append(request)
        # Read again: another thread may have ended the call without seeing this route.
        if self.ended:
            request.cancelled = True

    def finish(
        self, payload: Any, error: ErrorInfo | None, usage: TokenUsage | None = None
    ) -> AgentResponse:
        """End the call with the agent's answer, unless that comes too late."""
        if self.abandoned:
            return self.response or self.abandon(NOT_AWAITED)
        if self.timeout is not None and perf_counter() >= self.cutoff:
            return self.abandon(self.timeout_error(), usage)
        return self._end(payload, error, usage)

    def abandon(self, error: ErrorInfo, usage: TokenUsage | None = None) -> AgentResponse:
        """End the call without waiting for the agent."""
        self.abandoned = True
        response = self._end(None, error, usage)
        self.registration.in_flight.recount()
        return response

    def _end(
        self, payload: Any, error: ErrorInfo | None, usage: TokenUsage | None
    ) -> AgentResponse:
        self.ended = True
        follow_ups = self._collect_follow_ups() if self.follow_ups else ()
        registration = self.registration
        stamp = self.request.stamp(registration.name, registration.path, self.started, self.extra)
        self.response = response = evolve_response(
            BLANK_RESPONSE, payload, error, usage, stamp, (), follow_ups
        )
        return response

    def _collect_follow_ups(self) -> tuple[AgentResponse, ...]:
        responses = []
        for each in self.follow_ups:
            if isinstance(each, Request):
                response = each.response or each.cut_off()
                if each.is_follow_up:
                    responses.append(response)
            else:
                responses.append(each)
        return tuple(responses)

    def finished_follow_ups(self) -> Iterator[AgentResponse]:
        for each in self.follow_ups:
            if isinstance(each, AgentResponse):
                yield each
            elif each.is_follow_up and each.response is not None:
                yield each.response

    def timeout_error(self) -> ErrorInfo:
        if self.cutoff == self.request.deadline:
            return DEADLINE_PASSED
        return ErrorInfo(
            ErrorCode.AGENT_TIMEOUT,
            f"Agent {self.registration.name!r} did not answer within "
            f"timeout={self.timeout:g} seconds.",
        )


def agents_of(attempts: tuple[AgentResponse, ...]) -> tuple[str, ...]:
    return tuple(name for each in attempts for name in each.metadata.decision_path)


def outside_any_attempt(function: Callable[..., T], *args: Any) -> T:
    """Run a hook, which is no part of the call that happened to set it off."""
    attempt = current_attempt.get()
    try:
        current_attempt.set(
            None
        )  # inside the `try`, since a signal's exception can come at any call
        return function(*args)
    finally:
        current_attempt.set(attempt)


def attempts_on_this_stack() -> list[Attempt]:
    """The current call and those that wait for it. Waiting for one of them would never end."""
    attempts = []
    attempt = current_attempt.get()
    while attempt is not None and not attempt.ended:
        attempts.append(attempt)
        attempt = attempt.request.caller
    return attempts
