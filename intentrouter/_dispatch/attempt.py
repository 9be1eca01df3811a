"""One agent's try at a request: what it is given, what it has done so far, and its outcome."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from datetime import UTC, datetime
from math import inf
from time import perf_counter
from typing import Any

import attrs

from .._hooks.calling import Arguments
from .._hosting.registration import Registration
from .._matching.bindings import Binding
from .._values import checks
from .._values.definition import AgentDefinition, Capability
from .._values.enums import Effects
from .._values.envelope import IntentEnvelope, evolve_envelope
from .._values.errors import ErrorInfo, LifecycleError
from .._values.ids import new_id
from .._values.mappings import EMPTY, read_only, with_headers
from .._values.request import evolve_metadata
from .._values.response import AgentResponse, TokenUsage, evolve_response, new_response, sum_of
from .asked import USUAL_ATTEMPT
from .cancellation import NOT_AWAITED, Callbacks
from .effects import after_undoing, in_doubt, is_from_follow_up, unless_undone
from .follow_ups import FollowUps
from .limits import Bar, Owner, Timeout, seconds_until
from .request import Request
from .services import ABSENT, Scope
from .stamps import marked, new_stamp
from .steps import has_undone, standing, step_name

_NO_EFFECTS = Effects.NONE
_FATE = object()  # a key in `state`, for `settle` and `abandon` to decide which came first


class Attempt:
    """It ends by `finish`, with the agent's answer, or by `abandon`, without it."""

    def __init__(
        self,
        request: Request,
        binding: Binding,
        envelope: IntentEnvelope,
        retried: tuple[AgentResponse, ...],
    ) -> None:
        self.request = request
        self.binding = binding
        self.registration: Registration = binding.owner
        self.envelope = envelope
        self.retried = retried  # the same agent's earlier tries
        self.started = perf_counter()
        self.started_at = datetime.now(UTC)
        self.thread: int | None = None  # that of `handle()`, once it has begun
        self.state: dict[Any, Any] = {}
        self.headers: dict[str, str] = {}
        self.follow_ups: FollowUps[Request] = FollowUps()
        self.callbacks = Callbacks()
        self._is_last = [True, False]  # one each for the caller and the thread that runs it
        self.timeout: Timeout | None = None
        self.cutoff = inf
        self._id: str | None = None
        self.asked = USUAL_ATTEMPT
        self.scope: Scope | None = None  # the services that are open for it alone

        # What the agent has done so far.
        self.ran = False  # has `handle_intent` been called?
        self.saw_stopping = False
        self.extra = EMPTY
        self.usage: TokenUsage | None = None
        self.refusal: ErrorInfo | None = None  # it fails with this, even if the agent has caught it
        self._in_doubt = False  # its own work may stand, whatever error it ends with

        # Two threads may end it at once. Each writes only its own of these, so they need no lock.
        self._answer: AgentResponse | None = None
        self._abandonment: AgentResponse | None = None
        request.enter(binding.agent, self)

    @property
    def outcome(self) -> AgentResponse | None:
        return self._answer if self._abandonment is None else self._abandonment

    @property
    def abandoned(self) -> bool:
        return self._abandonment is not None

    @property
    def is_running(self) -> bool:
        return self._answer is None

    @property
    def is_caller(self) -> bool:
        """Is what its code sends a follow-up? An abandoned one's is, so as to be turned away."""
        return self._answer is None or self._abandonment is not None

    @property
    def is_awaited(self) -> bool:
        return self.follow_ups.is_open and self.request.cancellation.reason() is None

    def hook_arguments(self, response: AgentResponse | None = None) -> Arguments:
        return {
            "attempt": self,
            "request": self.request,
            "definition": self.binding.definition,
            "envelope": self.envelope,
            "response": response,
        }

    def add_headers(self, headers: Mapping[str, str]) -> None:
        ids = self.envelope.metadata
        metadata = evolve_metadata(ids, headers=with_headers(ids.headers, headers))
        self.envelope = evolve_envelope(self.envelope, metadata=metadata)

    def limit_to(self, seconds: float) -> None:
        owner: Owner = "agent"
        if seconds != self.definition.timeout:
            owner = "caller" if seconds == self.envelope.routing.timeout else "route"
        self.timeout = Timeout(seconds, owner, self.request.limits.deadline)
        self.cutoff = self.timeout.cutoff

    def claim(self, agent: object) -> bool:
        """Is this the attempt's own call of `handle()`, and not a second one from inside it?"""
        if self.thread is not None or self.registration.agent is not agent:
            return False
        self.thread = threading.get_ident()
        return True

    def enter_handler(self) -> bool:
        """False if it has been abandoned, and so counted as one that never ran."""
        self.ran = True
        if not self.follow_ups.is_open:  # read after the write, which `abandon` reads in turn
            self.ran = False
        return self.ran

    def bars_effects(self) -> Bar | None:
        """Why no `once` agent may run beneath it, if none may."""
        request, agent = self.request, self.binding.agent
        if self.binding.effects is _NO_EFFECTS:
            return Bar(f'agent {agent!r} above it has effects="none"', is_race=False)
        is_race = request.plan is not None and request.plan.is_race
        if is_race and request.limits.bar is None:
            reason = f"agent {agent!r} above it is in a race, and the step has no undo="
            return Bar(reason, is_race=True)
        return request.limits.bar

    @property
    def _has_begun(self) -> bool:
        """On work that must be done only once."""
        return self.ran and self.binding.is_once

    def note_doubt(self) -> None:
        """The agent has not ended by returning an error, so nobody knows what it has done."""
        self._in_doubt |= self._has_begun

    def note_loss(self, error: ErrorInfo | None) -> None:
        """Work that the router's own limit has cut fails all who asked for it."""
        attempt = self if error and self.request.limits.is_routers_own(error) else None
        while attempt is not None:
            attempt.refusal = attempt.refusal or error
            attempt = attempt.request.emitter

    def note_stopping(self) -> None:
        # A thread that the agent left behind says nothing about the answer that it gave.
        self.saw_stopping |= self.is_running

    def note_refusal(self, error: ErrorInfo) -> ErrorInfo:
        self.refusal = self.refusal or error
        return self.refusal

    def own_scope(self) -> Scope:
        with self.registration.lock:
            self.scope = self.scope or Scope()
        return self.scope

    def find_service(self, key: Hashable) -> Any:
        """A plugin's for this attempt or one above, else the request's, else the router's."""
        attempt: Attempt | None = self
        while attempt is not None:
            if key in attempt.asked.services:
                return attempt.asked.services[key]
            attempt = attempt.request.emitter
        found = self.request.services.get(key, ABSENT)
        return self.request.runtime.services.get(key, ABSENT) if found is ABSENT else found

    def add_usage(self, usage: TokenUsage) -> None:
        with self.registration.lock:
            self.usage = sum_of(self.usage, usage)

    def add_extra(self, key: str, value: Any) -> None:
        with self.registration.lock:
            self.extra = read_only({**self.extra, key: value})

    def on_cancel(self, callback: Callable[[], object]) -> None:
        self.callbacks.add(callback)
        if self.abandoned or self.request.aborted:
            self.tell_cancelled()

    @property
    def runs_on_to_be_undone(self) -> bool:
        """A race's loser. Cancelled half-way, its work could stand with no answer to undo it by."""
        request, plan = self.request, self.request.plan
        if not (self.abandoned and self._has_begun) or self.envelope.routing.undo is None:
            return False
        is_in_race = request.limits.bar is not None or (plan is not None and plan.is_race)
        return is_in_race and not request.aborted and self.time_left() != 0

    def tell_cancelled(self) -> None:
        if (self.abandoned or self.follow_ups.is_open) and not self.runs_on_to_be_undone:
            self.callbacks.call(self.registration.log_exception)

    def refuse(self, error: ErrorInfo) -> None:
        self.forget_recorded()
        self.finish(None, error)

    def finish(self, payload: Any, error: ErrorInfo | None) -> AgentResponse:
        """End with the agent's answer. If that comes too late, the outcome is the timeout."""
        if self.timeout is not None and perf_counter() >= self.cutoff:
            self.time_out()
        if error is not None and error.may_have_run:
            self._in_doubt = True
        self._answer = answer = self._respond(payload, error)
        return answer if self._abandonment is None else self._abandonment

    def finish_as_recorded(self, recorded: AgentResponse) -> AgentResponse:
        self.usage, self.extra = recorded.usage, recorded.metadata.extra
        self.retried += recorded.retried
        self.follow_ups.restore(recorded.follow_ups)
        for each in (*recorded.retried, *recorded.follow_ups):  # the attempt itself is paid for
            self.request.limits.charge(each)
        return self.finish(recorded.payload, recorded.error)

    def finish_by_hook(self, answer: AgentResponse, usage: TokenUsage | None) -> AgentResponse:
        self.usage, self.extra = usage, read_only({**self.extra, **answer.metadata.extra})
        return self.finish(answer.payload, answer.error)

    def fail(self, error: ErrorInfo) -> AgentResponse:
        """End by an exception, an unfit answer or the like."""
        self.note_doubt()
        return self.finish(None, error)

    def abandon(self, error: ErrorInfo) -> AgentResponse:
        """End without waiting for the agent. The first reason stands."""
        first: ErrorInfo | None = self.state.setdefault(_FATE, error)
        if first is None:
            assert self._answer is not None  # it has been settled
            return self._answer
        if self._abandonment is None:
            self.follow_ups.shut()
            error = in_doubt(first) if self._has_begun else first
            response = self._respond(None, error, lingers=True)
            with self.registration.lock:  # its own request and an emitter above may both be here
                if self._abandonment is None:
                    self._abandonment = response
            self.registration.in_flight.recount()
            self.tell_cancelled()
        return self._abandonment

    def time_out(self) -> None:
        if self.abandoned:
            self.tell_cancelled()  # it may have been left to run on
        elif self.timeout is not None:
            self.abandon(self.timeout.run_out(self.binding.agent))

    def cut_off(self, error: ErrorInfo) -> AgentResponse:
        """Its outcome, now."""
        if self._answer is None or self._abandonment is not None:
            return self.abandon(error)
        return self._answer

    def _respond(
        self, payload: Any, error: ErrorInfo | None, lingers: bool = False
    ) -> AgentResponse:
        follow_ups, binding, request = self.follow_ups.close(), self.binding, self.request
        # A restored error stays as it was, so that a resumed request takes the same way.
        if error is not None and not self.restored:
            is_standing = self._has_work_standing(follow_ups)
            error = in_doubt(error) if is_standing else unless_undone(error, follow_ups)
        effects = Effects.ONCE if self.follow_ups.elsewhere else binding.effects
        stamp = new_stamp(
            request.envelope,
            binding.agent,
            binding.path,
            self.started,
            self.started_at,
            self.extra,
            effects,
            binding.output,
        )
        if request.undoing is not None or self.envelope.routing.undo is not None:
            stamp = marked(self.envelope, request.undoes, stamp, payload, lingers)
        return new_response(payload, error, self.usage, stamp, (), follow_ups, self.retried)

    def _has_work_standing(self, follow_ups: tuple[AgentResponse, ...]) -> bool:
        own = step_name(self.envelope.metadata.request_id, self.binding.agent)
        if any(each.ok and each.metadata.undoes == own for each in follow_ups):
            return False  # its own undo has replaced those of its steps
        is_unknown = self._in_doubt or self.follow_ups.elsewhere
        return is_unknown or standing([*self.retried, *follow_ups]) is not None

    def add_undos(self, response: AgentResponse, undos: list[AgentResponse]) -> None:
        """Put them in that response, which is its answer or its abandonment."""
        for each in undos:
            self.follow_ups.adopt(each)
        follow_ups, error = (*response.follow_ups, *undos), response.error
        is_abandonment = response is self._abandonment
        if error is not None:
            is_unknown = self._is_in_doubt(as_abandoned=is_abandonment)
            error = after_undoing(error, [*self.retried, *follow_ups], in_doubt=is_unknown)
        amended = evolve_response(response, error=error, follow_ups=follow_ups)
        if is_abandonment:
            self._abandonment = amended
        else:
            self._answer = amended

    def _is_in_doubt(self, *, as_abandoned: bool) -> bool:
        return (self._has_begun if as_abandoned else self._in_doubt) or self.follow_ups.elsewhere

    def drop(self, success: AgentResponse) -> None:
        """Its work is done, but its answer will not be used."""
        if success.metadata.undo is not None:
            self.request.runtime.undo(self, success, apart=True)
        self._in_doubt |= self.binding.is_once and standing([self.cut_off(NOT_AWAITED)]) is not None

    def expect_another_side(self) -> None:
        """For a coroutine that is left behind, which calls `let_go` too when it ends."""
        self._is_last.append(False)

    def let_go(self) -> AgentResponse | None:
        """The late outcome, for the side that is done last: it never comes before the end."""
        if not (self._is_last.pop() and self._abandonment is not None):
            return None
        # If there is no answer, it never ran or an exception left it.
        answer = self._respond(None, NOT_AWAITED) if self._answer is None else self._answer
        if answer.ok and self.asked.transaction:  # it was never settled, so it was rolled back
            self.note_doubt()
            answer = self._respond(None, NOT_AWAITED)
        self._answer = evolve_response(answer, usage=self.usage)
        return self._answer

    def may_be_repeated(self, failure: AgentResponse) -> bool:
        if (self._in_doubt or (self.abandoned and self._has_begun)) and not self.asked.may_repeat:
            return False
        steps = failure.follow_ups
        return not self.follow_ups.elsewhere and standing(steps) is None and not has_undone(steps)

    def forget_consent(self) -> None:
        self._ask(may_repeat=False)

    def forget_recorded(self) -> None:
        self._ask(recorded=None)

    def waits_for(self) -> list[Request]:
        return self.follow_ups.running()

    def time_left(self) -> float | None:
        return seconds_until(min(self.cutoff, self.request.limits.expires))

    # As the place of the running code. See `_current`.

    def outside(self) -> Request:
        return self.request

    def held_up(self) -> Iterator[object]:
        attempt: Attempt | None = self
        while attempt is not None and attempt.follow_ups.is_open:
            yield from (attempt, attempt.request, attempt.request.runtime)
            attempt = attempt.request.caller

    def waiting_threads(self) -> Iterator[int | None]:
        if self.is_running:
            yield self.thread
            yield from self.request.waiting_threads()

    # For plugins. See `_hooks/views`.

    @property
    def definition(self) -> AgentDefinition:
        return self.binding.definition

    @property
    def capability(self) -> Capability:
        return self.binding.capability

    @property
    def is_proxy(self) -> bool:
        return self.registration.agent.is_proxy

    @property
    def is_async(self) -> bool:
        return self.registration.is_async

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
    def timeout_from(self) -> Owner | None:
        return None if self.timeout is None else self.timeout.owner

    @property
    def failed_by_follow_up(self) -> bool:
        return self.outcome is not None and is_from_follow_up(self.outcome)

    @property
    def in_doubt(self) -> bool:
        return self._is_in_doubt(as_abandoned=self.abandoned)

    @property
    def restored(self) -> bool:
        return self.asked.recorded is not None

    def restore(self, response: AgentResponse) -> AgentResponse:
        self._ask(recorded=checks.instance("response", response, AgentResponse))
        return response

    def allow_repeat(self) -> None:
        self._ask(may_repeat=True)

    def provide(self, key: Hashable, value: Any) -> None:
        self._ask(services={**self.asked.services, key: value})

    def separate_services(self) -> None:
        self._ask(separate_services=True)

    def begin_transaction(self) -> None:
        self._ask(transaction=True)

    def settle(self) -> ErrorInfo | None:
        if self._answer is None:
            raise LifecycleError("attempt.settle() is for a wrapper, after its `yield`.")
        reason = self.request.aborted or (NOT_AWAITED if self.request.abandoned else None)
        fate: ErrorInfo | None = reason or self.state.setdefault(_FATE, None)
        return fate

    def undo(self) -> AgentResponse:
        if self._answer is None:
            raise LifecycleError("attempt.undo() is for a wrapper, after its `yield`.")
        self.request.runtime.undo(self, self._answer, apart=False, ask=False)
        return self._answer if self._abandonment is None else self._abandonment

    def _ask(self, **changes: Any) -> None:
        self.asked = attrs.evolve(self.asked, **changes)
