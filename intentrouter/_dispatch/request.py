"""The live record of one envelope on its way.

A request holds its attempts, and an attempt its follow-ups. So a response can be cut from the
tree at any moment, even while a hung agent is still inside it. Times are `perf_counter`
readings, with `inf` for never. `_plugins/records` says which members plugins may use.
"""

import queue
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from math import inf
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from .._values import checks
from .._values.enums import RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope, traced
from .._values.errors import ErrorInfo
from .._values.ids import new_id
from .._values.request import RoutingOptions, evolve_context
from .._values.response import (
    UNSTAMPED,
    AgentResponse,
    OutputType,
    ResponseMetadata,
    evolve_response,
    evolve_stamp,
)
from .limits import DEADLINE_PASSED, NOT_AWAITED, Budget, limit_error

if TYPE_CHECKING:
    from .._hosting.registration import Registration
    from .._hosting.runtime import Runtime
    from .attempt import Attempt
    from .listener import Listener


class Request:
    # Few requests set these, and CPython slows down an instance that has 30 attributes or more.
    listener: "Listener | None" = None  # who takes its events and its follow-ups'
    waiting_thread: int | None = None  # its own thread, once that waits for another

    def __init__(
        self,
        runtime: "Runtime",
        envelope: IntentEnvelope,
        caller: "Attempt | None",
        services: Mapping[Any, Any],
    ) -> None:
        self.runtime = runtime
        self.hooks = runtime.hooks
        self.take(envelope)
        self.services = services
        self.only: Registration | None = None  # the agent whose `handle()` was called directly

        # Its place in the tree. A root has no emitter, but another router's agent may call it.
        self.caller = caller
        self.emitter: Attempt | None = None
        self.position: int | None = None
        self._root: Request | None = None
        self._key = ""  # its entry in the caller's `follow_ups`

        # What plugins have asked for.
        self.state: dict[Any, Any] = {}
        self.skips_admit = False
        self.strategy: RoutingStrategy | None = None  # once it is planned
        self.pinned: tuple[str, ...] = ()
        self.recorded: AgentResponse | None = None  # what `restore` was given
        self.root_abort: ErrorInfo | None = None  # it counts only on a root; see `aborted`

        # How far it is. Each candidate's entry is its attempt while that runs, then its response.
        self.entries: dict[str, Attempt | AgentResponse] = {}
        self.response: AgentResponse | None = None
        self.cancelled = False  # nobody waits for the answer any more
        self.inbox: queue.SimpleQueue[Any] | None = None  # what its thread waits on
        self.started = perf_counter()
        self._started_on_clock = time()

        # Its limits.
        self.depth = len(envelope.routing_metadata.call_chain)
        self.max_depth = runtime.settings.max_depth
        self.nesting = 0  # how many hooks, one inside another, have sent a request to get here
        self.deadline = inf
        self.expires = inf  # the deadline, or the timeout of an attempt above if that is sooner
        if caller is None:
            self.budget: Budget = Budget(runtime.settings.max_hops, None)
        else:
            self._inherit_limits(caller)

    def take(self, envelope: IntentEnvelope) -> None:
        """Make this the request's envelope, with a trace id and the router's own context."""
        context, metadata = envelope.context, traced(envelope.metadata)
        for name, value in self.runtime.own_context:
            if getattr(context, name) is None:
                context = evolve_context(context, **{name: value})
        if context is not envelope.context or metadata is not envelope.metadata:
            envelope = evolve_envelope(envelope, context=context, metadata=metadata)
        self.envelope = envelope

    def _inherit_limits(self, caller: "Attempt") -> None:
        above = caller.request
        self.budget = above.budget
        self.nesting = above.nesting
        self.deadline = above.deadline
        self.expires = above.expires if above.expires < caller.cutoff else caller.cutoff
        if self.depth <= above.depth:
            self.depth = above.depth + 1
        if self.max_depth > above.max_depth:
            self.max_depth = above.max_depth

    def join(self, caller: "Attempt", *, as_follow_up: bool) -> None:
        """Hang the request under the attempt that waits for it."""
        above = caller.request
        if as_follow_up:
            self.emitter, self._root = caller, above._root or above
            if above.listener is not None:
                self.listener = above.listener
        request_id = self.envelope.metadata.request_id
        self._key = new_id() if request_id in caller.follow_ups else request_id
        if not caller.ended:
            caller.follow_ups[self._key] = self
        # Read after the write: another thread may have ended things without seeing this request.
        self.cancelled = self.cancelled or caller.ended
        if not as_follow_up:
            self.root_abort = self.root_abort or above.aborted

    def end(self, response: AgentResponse) -> None:
        self.response = response
        # The caller lets go of this record, or each tree would be a cycle for the collector.
        if self.caller is not None and self._key in self.caller.follow_ups:
            if self.emitter is None:
                del self.caller.follow_ups[self._key]
            else:
                self.caller.follow_ups[self._key] = response

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self._started_on_clock, UTC)

    @property
    def root(self) -> "Request":
        return self._root or self

    @property
    def aborted(self) -> ErrorInfo | None:
        return (self._root or self).root_abort

    def abort(self, error: ErrorInfo) -> None:
        checks.instance("error", error, ErrorInfo)
        if self.root.response is None:
            for request in self.root.unfinished():
                request.root_abort = request.root_abort or error  # it counts on each router's root
                request.wake()
                for attempt in request.running():
                    attempt.tell_cancelled()

    @property
    def restored(self) -> bool:
        return self.recorded is not None

    def restore(self, response: AgentResponse) -> AgentResponse:
        self.recorded = checks.instance("response", response, AgentResponse)
        return response

    def pin(self, agent: str) -> None:
        self.pinned += (checks.name("agent", agent),)

    def skip_admit(self) -> None:
        self.skips_admit = True

    @property
    def abandoned(self) -> bool:
        # An attempt above is out of time a moment before its caller wakes up to say so.
        return self.cancelled or (self.expires < self.deadline and perf_counter() >= self.expires)

    def time_left(self) -> float | None:
        return None if self.expires == inf else max(0.0, self.expires - perf_counter())

    def unfinished(self) -> Iterator["Request"]:
        """This request and all that it waits for, parents first."""
        pending = [self]
        while pending:
            request = pending.pop()
            yield request
            for attempt in request.running():
                pending += attempt.waits_for()

    def running(self) -> list["Attempt"]:
        return [
            each for each in self.entries.copy().values() if not isinstance(each, AgentResponse)
        ]

    def may_wait(self) -> bool:
        """Is there any point in waiting for another try?"""
        return self.runtime.in_flight.open and self.obstacle() is None

    def wake(self) -> None:
        """Have the request's thread look up from its wait, if it is in one."""
        if self.inbox is not None:
            self.inbox.put(None)

    def limit(self, options: RoutingOptions) -> None:
        if options.deadline is not None:
            self.deadline = min(self.deadline, self.started + options.deadline)
            self.expires = min(self.expires, self.deadline)
        if options.max_hops is not None:
            self.budget = self.budget.lowered_to(options.max_hops)

    def obstacle(self) -> ErrorInfo | None:
        """Why no attempt may start."""
        if aborted := (self._root or self).root_abort:
            return aborted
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
        self,
        agent: str | None,
        path: tuple[str, ...],
        extra: Mapping[str, Any],
        work: "Request | Attempt | None",
        output: OutputType | None = None,
    ) -> ResponseMetadata:
        """This request's ids, with the times of `work` if there was any."""
        ids = self.envelope.metadata
        return evolve_stamp(
            UNSTAMPED,
            agent,
            self.envelope.intent,
            ids.request_id,
            ids.trace_id,
            ids.correlation_id,
            ids.causation_id,
            path,
            work.started_at if work else datetime.now(UTC),
            perf_counter() - work.started if work else 0.0,
            extra,
            output,
        )

    def answer(
        self, chosen: AgentResponse, entries: Mapping[str, Any] | None = None
    ) -> AgentResponse:
        """The request's response: what `chosen` says, with every attempt. None may still run."""
        entries = self.entries if entries is None else entries
        attempts, stamp = tuple(entries.values()), chosen.metadata
        if len(attempts) != 1 or attempts[0] is not chosen:
            stamp = self.stamp(stamp.agent, tuple(entries), stamp.extra, self, stamp._output)
        return evolve_response(chosen, metadata=stamp, attempts=attempts)

    def refuse(self, error: ErrorInfo) -> AgentResponse:
        """A failure that no agent gave. The work done so far stays in it."""
        return self.answer(AgentResponse.failure(error))

    def with_abort(self, response: AgentResponse) -> AgentResponse:
        """An aborted root answers with the abort's error, whatever its agents returned."""
        if (
            self._root is None
            and self.root_abort is not None
            and response.error is not self.root_abort
        ):
            by_hooks = response.usage if response.metadata.agent is None else None  # in no attempt
            return self.answer(AgentResponse.failure(self.root_abort, usage=by_hooks))
        return response

    def take_over(self, response: AgentResponse) -> None:
        """Count attempts that were made elsewhere or earlier as this request's."""
        self.budget.charge(response)
        self.entries = {each.metadata.agent or "": each for each in response.attempts}

    def cut_off(self) -> AgentResponse:
        """Cancel the request, and return what there is of it so far."""
        self.cancelled = True
        error = self.aborted or NOT_AWAITED
        entries = {
            name: each if isinstance(each, AgentResponse) else each.response or each.abandon(error)
            for name, each in self.entries.copy().items()
        }
        self.wake()
        cancelled = (each for each in entries.values() if each.error is error)
        return self.answer(next(cancelled, AgentResponse.failure(error)), entries)
