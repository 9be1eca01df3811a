"""The live record of one agent's try at a request."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from .._matching.bindings import Binding
from .._values import checks
from .._values.definition import AgentDefinition, Capability
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, RequestAborted, causes
from .._values.ids import new_id
from .._values.mappings import EMPTY
from .._values.response import (
    BLANK_RESPONSE,
    UNSTAMPED,
    AgentResponse,
    TokenUsage,
    evolve_response,
    sum_of,
)
from .limits import DEADLINE_PASSED, NOT_AWAITED
from .request import Request

if TYPE_CHECKING:
    from .._hosting.registration import Registration


class Attempt:
    # Few attempts set these, and CPython slows down an instance that has 30 attributes or more.
    held_up = 0.0  # the seconds that it, or a follow-up, has waited for a reader of events
    cancel_callbacks: list[Callable[[], object]] | None = None

    def __init__(
        self,
        request: Request,
        binding: Binding,
        registration: "Registration",
        envelope: IntentEnvelope,
    ) -> None:
        self.request = request
        self.binding = binding
        self.registration = registration
        self.envelope = envelope
        self.seen_context = envelope.context  # what the agent's scope leaves of it
        self.retried: tuple[AgentResponse, ...] = ()  # the same agent's earlier tries
        self._id: str | None = None

        # What plugins have asked for.
        self.state: dict[Any, Any] = {}
        self.headers: dict[str, str] = {}
        self.recorded: AgentResponse | None = None  # what `restore` was given

        # Its time.
        self.started = perf_counter()
        self.started_at = datetime.now(UTC)
        self.timeout: float | None = None
        self.timeout_from: Literal["agent", "route", "caller"] | None = None
        self.cutoff = inf

        # What the agent has done so far.
        self.thread: int | None = None  # that of `handle()`, once it has begun
        self.ran = False  # has `handle_intent` been called?
        self.emitted = 0  # the follow-ups from that thread
        self.follow_ups: dict[str, Request | AgentResponse] = {}  # by request id, oldest first
        self.extra = EMPTY
        self.usage: TokenUsage | None = None
        self.refusal: ErrorInfo | None = None  # from `require`; it stands even if that is caught

        # How it ended.
        self.ended = self.abandoned = self.saw_stopping = False
        self.agents_response: AgentResponse | None = None  # however late it came
        self.response: AgentResponse | None = None  # the one that counts
        self._abandonment: AgentResponse | None = None
        self.sides_done: list[str] = []  # of the caller and the thread that runs it

    @property
    def definition(self) -> AgentDefinition:
        return self.binding.definition

    @property
    def is_proxy(self) -> bool:
        return self.registration.agent.is_proxy

    @property
    def capability(self) -> Capability:
        return self.binding.capability

    @property
    def number(self) -> int:
        return len(self.retried) + 1

    @property
    def id(self) -> str:
        if self._id is None:  # made on first use, which most attempts never see
            with self.registration.lock:
                self._id = self._id or new_id()
        return self._id

    @property
    def restored(self) -> bool:
        return self.recorded is not None

    def restore(self, response: AgentResponse) -> AgentResponse:
        self.recorded = checks.instance("response", response, AgentResponse)
        return response

    @property
    def failed_by_follow_up(self) -> bool:
        if self.response is None or self.response.error is None:
            return False
        below = [each.error for each in self.response.follow_ups]
        return any(
            error.code is ErrorCode.FOLLOW_UP_FAILED or error in below
            for error in causes(self.response.error)
        )

    def add_usage(self, usage: TokenUsage) -> None:
        with self.registration.lock:
            self.usage = sum_of(self.usage, usage)

    def has_counted(self, response: AgentResponse) -> bool:
        """Is this a follow-up's response, whose usage is in the tree already?"""
        return response.metadata is not UNSTAMPED and any(
            each.metadata.request_id == response.metadata.request_id
            for follow_up in self.follow_ups.copy().values()
            if isinstance(follow_up, AgentResponse)
            for each in follow_up.walk()
        )

    def time_left(self) -> float | None:
        expires = min(self.cutoff, self.request.expires)
        return None if expires == inf else max(0.0, expires - perf_counter())

    @property
    def timed_out(self) -> bool:
        return self.time_left() == 0

    @property
    def is_awaited(self) -> bool:
        return not (self.ended or self.request.cancelled or self.request.aborted)

    def on_cancel(self, callback: Callable[[], object]) -> None:
        with self.registration.lock:
            if self.cancel_callbacks is None:
                self.cancel_callbacks = []
            self.cancel_callbacks.append(callback)
        if self.abandoned or self.request.aborted:
            self.tell_cancelled()

    def forget_on_cancel(self, callback: Callable[[], object]) -> None:
        with suppress(ValueError):  # it has been called
            (self.cancel_callbacks or []).remove(callback)

    def tell_cancelled(self) -> None:
        while self.cancel_callbacks and (self.abandoned or not self.ended):
            try:
                callback = self.cancel_callbacks.pop()
            except IndexError:  # another thread took the last one
                return
            try:
                callback()
            except (Exception, RequestAborted) as error:  # or the abort would stop half-way
                self.registration.log_exception("An on_cancel callback raised", error)

    def waits_for(self) -> list[Request]:
        return [each for each in self.follow_ups.copy().values() if isinstance(each, Request)]

    def finish(self, payload: Any, error: ErrorInfo | None) -> AgentResponse:
        """End with the agent's answer. If that comes too late, the response is the timeout."""
        if self.timeout is not None and perf_counter() >= self.cutoff:
            self.abandon(self.timeout_error())
        self.agents_response = answer = self._respond(payload, error)
        if self.abandoned:
            return self.abandon(NOT_AWAITED)
        self.response = answer
        return answer

    def abandon(self, error: ErrorInfo) -> AgentResponse:
        """End without waiting for the agent. The first reason stands."""
        if self._abandonment is None:
            self.abandoned = True
            self._abandonment = self._respond(None, error)
            self.registration.in_flight.recount()
            self.tell_cancelled()
        self.response = self._abandonment
        return self._abandonment

    def _respond(self, payload: Any, error: ErrorInfo | None) -> AgentResponse:
        self.ended = True
        follow_ups = self._collect_follow_ups() if self.follow_ups else ()
        registration = self.registration
        stamp = self.request.stamp(
            registration.name, registration.path, self.extra, self, self.binding.output
        )
        return evolve_response(
            BLANK_RESPONSE, payload, error, self.usage, stamp, (), follow_ups, self.retried
        )

    def _collect_follow_ups(self) -> tuple[AgentResponse, ...]:
        responses = []
        for each in self.follow_ups.copy().values():
            if isinstance(each, AgentResponse):
                responses.append(each)
                continue
            response = each.response or each.cut_off()
            if each.emitter is not None:  # a request to another router is no part of this tree
                responses.append(response)
        return tuple(responses)

    def timeout_error(self) -> ErrorInfo:
        if self.cutoff == self.request.deadline:
            return DEADLINE_PASSED
        listener = self.request.listener
        if listener and not self.abandoned and listener._is_to_blame(self, self.timeout or 0):
            self.timeout_from = "caller"
        return ErrorInfo(
            ErrorCode.AGENT_TIMEOUT,
            f"Agent {self.binding.agent!r} did not answer within timeout={self.timeout:g} seconds.",
        )
