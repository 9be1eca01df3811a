"""One envelope on its way: its place in the tree, its attempts so far, and its response.

A request holds its attempts, and an attempt its follow-ups. So a response can be cut from the
tree at any moment, even while a hung agent is still inside it. `_hooks/views` says which members
plugins may use.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import attrs

from .._hooks.calling import NO_HOOKS, Arguments
from .._hosting.registration import Registration
from .._hosting.runtime import Runtime
from .._matching.plans import Plan
from .._values import checks
from .._values.enums import RoutingStrategy
from .._values.envelope import IntentEnvelope, evolve_envelope, traced
from .._values.errors import ErrorInfo
from .._values.event import Event
from .._values.request import NO_ROUTING, evolve_context
from .._values.response import AgentResponse, evolve_response
from .asked import USUAL_REQUEST
from .cancellation import NOT_AWAITED, Cancellation
from .effects import after_undoing, in_doubt, is_same_error, unless_undone
from .limits import Hops, Limits, seconds_until
from .services import Scope
from .stamps import marked, new_stamp
from .steps import standing, undone_by

if TYPE_CHECKING:
    from .attempt import Attempt


class Reader(Protocol):
    """Who takes a request's events. See `Listener`."""

    @property
    def _blocked_thread(self) -> int | None: ...
    def _offer(self, attempt: "Attempt", event: Event) -> bool: ...
    def _deliver(self, attempt: "Attempt", event: Event) -> None: ...


class Undoing(NamedTuple):
    step: AgentResponse
    apart: bool  # from the services of the attempt that sends it
    by_router: bool = True  # and not by the step's emitter


class Request:
    def __init__(
        self,
        runtime: Runtime,
        envelope: IntentEnvelope,
        services: Mapping[Any, Any],
        only: Registration | None = None,
        caller: "Attempt | None" = None,
        in_order: bool = False,
        undoing: Undoing | None = None,
    ) -> None:
        """`only` is for a direct call of `handle()`: that agent, its guards, and no hooks."""
        self.runtime = runtime
        self.services = services
        self._only = only
        self.hooks = runtime.hooks if only is None else NO_HOOKS
        self.take(envelope)
        self.thread = threading.get_ident()
        self.started = perf_counter()
        self.state: dict[Any, Any] = {}
        self.plan: Plan | None = None
        # Each candidate's entry is its attempt while that runs, and then its response.
        self.entries: dict[str, Attempt | AgentResponse] = {}
        self.succeeded: list[Attempt] = []
        self.response: AgentResponse | None = None
        self.reader: Reader | None = None
        self.scope: Scope | None = None  # the services that are open for it
        self.asked = USUAL_REQUEST

        # Its place in the tree. A root has no emitter, but another router's agent may call it.
        self.caller = caller
        self.emitter: Attempt | None = None
        self._root: Request | None = None
        self.position: int | None = None
        self._task: object = None
        self.has_own_key = False
        self.undoing = undoing
        if caller is None:
            settings, chain = runtime.settings, envelope.routing_metadata.call_chain
            self.limits = Limits(settings, chain, Hops(settings.max_hops))
            self.cancellation = Cancellation(None)
        else:
            self._join(caller, in_order)

    def take(self, envelope: IntentEnvelope) -> None:
        """Make this the request's envelope, with a trace id and the router's own context."""
        context, metadata = envelope.context, traced(envelope.metadata)
        for name, value in self.runtime.own_context:
            if getattr(context, name) is None:
                context = evolve_context(context, **{name: value})
        if context is not envelope.context or metadata is not envelope.metadata:
            envelope = evolve_envelope(envelope, context=context, metadata=metadata)
        self.envelope = envelope

    def _join(self, caller: "Attempt", in_order: bool) -> None:
        """Hang the request under the attempt that waits for it, whose limits hold here too."""
        above, envelope, settings = caller.request, self.envelope, self.runtime.settings
        if above.runtime is self.runtime:
            self.emitter, self._root, self.reader = caller, above._root or above, above.reader
            if self.services is not above.services:
                self.services = {**above.services, **self.services}
            if in_order and self._only is None:
                self.position = caller.follow_ups.next_position()
        if self.undoing is None:
            chain = envelope.routing_metadata.call_chain
            self.limits = above.limits.below(settings, chain, caller.cutoff)
            self.cancellation = Cancellation(above.cancellation if self.emitter else None)
            self._be_awaited_by(caller)
        else:  # nothing that has stopped its emitter stops it
            self.limits, self.cancellation = above.limits.for_undo(settings), Cancellation(None)
        if caller.asked.transaction:
            self.limits.enter_transaction()

    def _be_awaited_by(self, caller: "Attempt") -> None:
        if bar := caller.bars_effects():
            self.limits.bar_effects(bar)
        if caller.follow_ups.has_undo:
            step = undone_by(self.envelope, caller.follow_ups.finished())
            self.undoing = None if step is None else Undoing(step, apart=False, by_router=False)
        if not caller.follow_ups.add(self):
            self.cancellation.give_up()
        # Read after the write: another thread may have aborted without seeing this request.
        if caller.request.cancellation.has_come and (aborted := caller.request.aborted):
            self.cancellation.abort(aborted)

    def note_sender(self, task: object, *, has_own_key: bool) -> None:
        self._task, self.has_own_key = task, has_own_key

    def own_scope(self) -> Scope:
        with self.runtime.lock:
            self.scope = self.scope or Scope()
        return self.scope

    def read_by(self, reader: Reader) -> None:
        self.reader = reader

    def hook_arguments(self, response: AgentResponse | None = None) -> Arguments:
        return {
            "request": self,
            "envelope": self.envelope,
            "is_root": self.emitter is None,
            "response": response,
        }

    def make_plan(self) -> Plan:
        """Which agents to try and how. The plan's deadline and hop limit hold from here on."""
        envelope, table = self.envelope, self.runtime.table
        self.missing = table.missing  # first, since those agents may come at any moment
        if self._only is None:
            candidates, contract = (
                table.candidates(envelope.intent, envelope.payload),
                envelope.intent.contract,
            )
            plan = candidates.plan(envelope.routing, contract is not None and contract.is_topic)
        else:
            plan = table.plan_for(self._only.name, self._only.bindings, envelope)
        self.plan = plan
        if plan.options is not NO_ROUTING:
            self.limits.narrow(plan.options, self.started)
        if envelope.routing is not NO_ROUTING:
            self.limits.narrow(envelope.routing, self.started)
        return plan

    def obstacle(self) -> ErrorInfo | None:
        """Why no attempt may start: the request is cancelled, too deep or too late."""
        return self.cancellation.reason() if self.cancellation.has_come else self.limits.obstacle()

    def spend_hop(self) -> ErrorInfo | None:
        """Pay for one attempt, or say why it may not start."""
        return self.cancellation.reason() if self.cancellation.has_come else self.limits.spend_hop()

    def may_wait(self) -> bool:
        """Is there any point in waiting for another try?"""
        return self.runtime.in_flight.open and self.obstacle() is None

    def leave(self, attempt: "Attempt", response: AgentResponse) -> None:
        self.entries[attempt.binding.agent] = response
        if response.error is None:
            self.succeeded.append(attempt)

    def enter(self, agent: str, entry: "Attempt | AgentResponse") -> None:
        self.entries[agent] = entry

    def answer(
        self, chosen: AgentResponse, entries: Mapping[str, Any] | None = None
    ) -> AgentResponse:
        """The request's response: what `chosen` says, with every attempt. None may still run."""
        entries = self.entries if entries is None else entries
        attempts: tuple[Any, ...] = tuple(entries.values())
        stamp = chosen.metadata
        if len(attempts) != 1 or attempts[0] is not chosen:
            own = (stamp.extra, stamp.effects, stamp._output)
            stamp = new_stamp(self.envelope, stamp.agent, tuple(entries), self.started, None, *own)
            stamp = marked(self.envelope, self.undoes, stamp, chosen.payload)
            chosen = evolve_response(chosen, error=self.judged(chosen.error, attempts))
        return evolve_response(chosen, chosen.payload, chosen.error, chosen.usage, stamp, attempts)

    def with_entries(self, response: AgentResponse) -> AgentResponse:
        """The response with its attempts as they are now, after some were undone."""
        attempts: tuple[Any, ...] = tuple(self.entries.values())
        if all(new is old for new, old in zip_longest(attempts, response.attempts)):
            return response
        if (error := response.error) is not None:
            is_unknown = error.may_have_run and standing(response.attempts) is None  # says a hook
            error = after_undoing(error, attempts, in_doubt=is_unknown)
        return evolve_response(response, error=error, attempts=attempts)

    def judged(
        self, error: ErrorInfo | None, attempts: Sequence[AgentResponse]
    ) -> ErrorInfo | None:
        """The error, saying whether the work of those attempts stands or was undone."""
        # A plugin that aborts with a retryable error knows how to go on from here.
        if error is None or (error.retryable and error is self.aborted):
            return error
        return unless_undone(error, attempts) if standing(attempts) is None else in_doubt(error)

    def refuse(self, error: ErrorInfo) -> AgentResponse:
        """A failure that no agent gave. The work done so far stays in it."""
        self.forget_recorded()
        if self.emitter is not None:
            self.emitter.note_loss(error)
        return self.answer(AgentResponse.failure(error))

    def forget_recorded(self) -> None:
        self._ask(recorded=None)

    def with_abort(self, response: AgentResponse) -> AgentResponse:
        """An aborted root answers with the abort's error, whatever its agents returned."""
        aborted = self.cancellation.aborted
        if aborted is None or self._root is not None or response.error is aborted:
            return response
        if not aborted.retryable and is_same_error(response.error, aborted):
            return response
        by_hooks = response.usage if response.metadata.agent is None else None  # in no attempt
        return self.answer(AgentResponse.failure(aborted, usage=by_hooks))

    def cut_off(self) -> AgentResponse:
        """Give the request up, and return what there is of it so far."""
        self.cancellation.give_up()
        error = self.aborted or NOT_AWAITED
        entries = {
            name: each if isinstance(each, AgentResponse) else each.cut_off(error)
            for name, each in self.entries.copy().items()
        }
        cancelled = (each for each in entries.values() if is_same_error(each.error, error))
        return self.answer(next(cancelled, AgentResponse.failure(error)), entries)

    def end(self, response: AgentResponse) -> None:
        self.response, self.succeeded = response, []  # or the tree would be a cycle
        if self.caller is not None:
            self.caller.follow_ups.settle(self, response)

    def finished(self) -> list[AgentResponse]:
        return [each for each in self.entries.copy().values() if isinstance(each, AgentResponse)]

    def running(self) -> list["Attempt"]:
        entries = self.entries.copy().values()
        return [each for each in entries if not isinstance(each, AgentResponse)]

    def unfinished(self) -> Iterator["Request"]:
        """This request and all that it waits for, parents first."""
        pending = [self]
        while pending:
            request = pending.pop()
            yield request
            for attempt in request.running():
                pending += attempt.waits_for()

    def wake_all(self) -> None:
        for request in self.unfinished():
            request.cancellation.wake()

    # As the place of the running code. See `_current`.

    def outside(self) -> "Request":
        return self

    def held_up(self) -> Iterator[object]:
        return iter(())

    def waiting_threads(self) -> Iterator[int | None]:
        if self.response is None:
            yield self.thread
            yield self.reader._blocked_thread if self.reader else None
            yield from self.caller.waiting_threads() if self.caller else ()

    # For plugins. See `_hooks/views`.

    @property
    def root(self) -> "Request":
        return self._root or self

    @property
    def sender(self) -> object:
        return self._task or self.thread

    @property
    def strategy(self) -> RoutingStrategy | None:
        return None if self.plan is None else self.plan.strategy

    @property
    def aborted(self) -> ErrorInfo | None:
        return self.cancellation.aborted

    @property
    def abandoned(self) -> bool:
        # An attempt above is out of time a moment before its caller wakes up to say so.
        return self.cancellation.given_up or (
            self.limits.expires < self.limits.deadline and self.time_left() == 0
        )

    @property
    def restored(self) -> bool:
        return self.asked.recorded is not None

    @property
    def undoes(self) -> AgentResponse | None:
        return None if self.undoing is None else self.undoing.step

    @property
    def is_undoing(self) -> bool:
        return self.limits.is_undoing

    @property
    def in_transaction(self) -> bool:
        return self.limits.in_transaction

    def time_left(self) -> float | None:
        return seconds_until(self.limits.expires)

    def abort(self, error: ErrorInfo, *, replace: bool = False) -> None:
        checks.instance("error", error, ErrorInfo)
        request: Request | None = self
        while request is not None and request.is_undoing:  # no abort from above reaches these
            request.cancellation.abort(error)
            request = request.emitter.request if request.emitter else None
        if self.root.response is None:
            self.root.cancellation.abort(error, replace=replace)
            for request in self.root.unfinished():
                request.cancellation.abort(error)  # it counts on each router's root
                for attempt in request.running():
                    attempt.tell_cancelled()

    def restore(self, response: AgentResponse) -> AgentResponse:
        self._ask(recorded=checks.instance("response", response, AgentResponse))
        return response

    def pin(self, agent: str) -> None:
        self._ask(pinned=(*self.asked.pinned, checks.name("agent", agent)))

    def skip_admit(self) -> None:
        self._ask(skips_admit=True)

    def admit_as_root(self) -> None:
        self._ask(as_root=True)

    def note_hosts_transaction(self) -> None:
        self.limits.enter_transaction()

    def _ask(self, **changes: Any) -> None:
        self.asked = attrs.evolve(self.asked, **changes)
