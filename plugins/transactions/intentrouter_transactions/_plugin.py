"""What the two hosts have in common: which attempts get a transaction, and what waits for it."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Generic, TypeAlias

import attrs

from intentrouter import (
    AgentResponse,
    Capability,
    ConfigError,
    Effects,
    ErrorCode,
    ErrorInfo,
    Intent,
    IntentRef,
    Problem,
    Router,
    Topic,
    hookimpl,
)
from intentrouter.plugin_kit import Attempt, IntentPattern, Request, is_async

from . import _errors
from ._errors import log
from ._open import Callback, Link, Open, Transaction
from ._running import Running, fault_of

Name: TypeAlias = str | IntentRef | Intent[Any, Any] | Topic[Any]
Names: TypeAlias = Name | Iterable[Name]


@attrs.define
class _Notes(Generic[Link]):
    """About one request."""

    above: Open[Link] | None
    # The transaction of each step that has an undo, by request id and agent. A tree shares it.
    steps: dict[tuple[str | None, str | None], Open[Link]]
    is_hosts: bool  # is `above` the host's, and new to this request?
    committed: deque[Callback] = attrs.Factory(deque)  # to be called once it has its answer
    is_answered: bool = False

    @property
    def holder(self) -> Open[Link] | None:
        return self.above and self.above.holder

    def transaction_of(self, step: AgentResponse | None) -> Open[Link] | None:
        if step is None:
            return None
        return self.steps.get((step.metadata.request_id, step.metadata.agent))


class Transactions(ABC, Generic[Link]):
    def __init__(self, intents: Names, exclude: Names) -> None:
        self._intents = _patterns(intents)
        self._exclude = _patterns(exclude)
        self._propagate: tuple[type[BaseException], ...] = ()
        if not self._intents:
            raise ValueError('intents is empty, so nothing would get a transaction. Give "*".')

    @abstractmethod
    def _hosts_link(self, services: Mapping[Any, Any]) -> Link | None:
        """That of a transaction which other code holds open for a request from this thread."""

    @abstractmethod
    def _begin(self, inside: Link | None) -> Transaction[Link]: ...

    @abstractmethod
    def _after_commit(self, link: Link, callback: Callback) -> bool:
        """Keep it for the outermost commit, unless a rollback comes first. False if none is due."""

    def _equip(self, attempt: Attempt, link: Link | None) -> None:
        """Hand the agent the transaction that it runs in, or say that it runs in none."""

    def _make_way(self) -> None:
        """On the sender's thread, before an attempt with effects that is inside no transaction."""

    def _using_this_thread(self) -> AbstractContextManager[None]:
        return nullcontext()

    @hookimpl
    def intentrouter_started(self, router: Router) -> None:
        self._propagate = router.propagate
        agents = router.agents.values()
        served = {each.intent for agent in agents for each in agent.definition.capabilities}
        for pattern in (*self._intents, *self._exclude):
            if meant := pattern.likely_meant(served):
                raise ConfigError(
                    f"{pattern.text!r} in {type(self).__name__} matches nothing that is served. "
                    f"Did you mean {meant!r}?"
                )
        for agent, capability in self._async_agents(router):
            if capability.is_topic:  # no notifier would see its refusal
                raise ConfigError(_errors.async_agent(agent, capability.intent))

    @hookimpl
    def intentrouter_check(self, router: Router) -> list[Problem]:
        return [
            Problem(kind="async_in_transaction", message=_errors.async_agent(agent, each.intent))
            for agent, each in self._async_agents(router)
        ]

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> ErrorInfo | None:
        above = self._open_at(request.emitter)
        try:
            link = self._hosts_link(request.services) if above is None else None
        except _errors.WrongServiceError as error:
            return ErrorInfo(ErrorCode.SERVICE_ERROR, str(error), final=True)
        if link is not None:
            above = Open(link)
            request.note_hosts_transaction()
        root = request.root.state.get(self)
        request.state[self] = _Notes(above, root.steps if root else {}, link is not None)
        return None

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, attempt: Attempt, request: Request) -> ErrorInfo | None:
        if self._applies_to(attempt):
            if attempt.is_async:
                return _errors.is_async(attempt)
            attempt.begin_transaction()
            if request.emitter is None:
                attempt.separate_services()  # or leaving one could fail it after the commit
        has_effects = attempt.capability.effects is not Effects.NONE
        try:
            if has_effects and self._notes(request).holder is None:
                self._make_way()
        except self._propagate:
            raise
        except Exception as error:
            return _errors.failed(attempt, "could not begin", error)
        return None

    @hookimpl(wrapper=True, tryfirst=True)  # outermost, so that no other wrapper edits after it
    def intentrouter_handle(
        self, attempt: Attempt, request: Request
    ) -> Generator[None, AgentResponse, AgentResponse]:
        notes = self._notes(request)
        above = notes.holder
        step = notes.transaction_of(request.undoes) if request.is_undoing else None
        if above is None and step is not None and not step.wait(request.time_left()):
            return AgentResponse.failure(_errors.step_is_held(attempt))
        can_join = not attempt.is_async and (above is None or above.is_here)
        # The undo of writes that are gone must leave none of its own.
        is_in_vain = can_join and step is not None and step.was_rolled_back
        with self._using_this_thread():
            if not (is_in_vain or self._applies_to(attempt)):
                self._put_in(attempt, above if can_join else None)
                return (yield)
            if not can_join:
                return AgentResponse.failure(_errors.on_another_thread(attempt))
            return (yield from self._in_a_transaction(attempt, above, keep=not is_in_vain))

    @hookimpl
    def intentrouter_before_undo(self, attempt: Attempt, response: AgentResponse) -> bool | None:
        """Put off what cannot be undone from here. The end of the transaction sees to it."""
        if (notes := attempt.request.state.get(self)) is None:
            return None
        own: Open[Link] | None = attempt.state.get(self)
        holder = own.holder if own else notes.holder
        if holder is not None and holder.transaction is not None:
            if holder.is_here:
                return True if fault_of(holder.transaction, self._propagate) else None
            if holder is own:  # it has timed out, and still runs
                return True
        steps = [each for each in response.walk() if each.ok and each.metadata.undo]
        held = [notes.transaction_of(each) for each in steps]
        is_elsewhere = holder is None and all(each and each.is_held_elsewhere for each in held)
        return True if held and is_elsewhere else None

    @hookimpl(trylast=True)  # after those that record the answer
    def intentrouter_routed(self, request: Request) -> None:
        if (notes := request.state.get(self)) is not None:
            if notes.is_hosts:
                self._leave_to_its_owner(request, notes)
            notes.is_answered = True
            self._call_back(notes)

    @hookimpl
    def intentrouter_defer(
        self, attempt: Attempt | None, services: Mapping[Any, Any], deliver: Callback
    ) -> bool | None:
        if (found := self._open_at(attempt)) is None:
            link = self._hosts_link(services)
        else:
            holder = found.holder
            link = None if holder is None else holder.link
        return True if link is not None and self._after_commit(link, deliver) else None

    def _applies_to(self, attempt: Attempt) -> bool:
        intent = attempt.request.envelope.intent
        return (
            attempt.capability.effects is not Effects.NONE
            and not attempt.is_proxy
            and any(each.matches(intent) for each in self._intents)
            and not any(each.matches(intent) for each in self._exclude)
        )

    def _async_agents(self, router: Router) -> Iterator[tuple[str, Capability]]:
        """Those that would be refused, each with what it would be refused for."""
        for name, agent in router.agents.items():
            if not is_async(agent) or agent.is_proxy:
                continue
            for capability in agent.definition.capabilities:
                if (
                    capability.effects is not Effects.NONE
                    and any(each.overlaps(capability.intent) for each in self._intents)
                    and not any(each.overlaps(capability.intent) for each in self._exclude)
                ):
                    yield name, capability

    def _notes(self, request: Request) -> _Notes[Link]:
        notes: _Notes[Link] = request.state[self]
        return notes

    def _open_at(self, sender: Attempt | None) -> Open[Link] | None:
        """The transaction that the sender runs in or beneath."""
        if sender is None:
            return None
        notes = sender.request.state.get(self)  # a direct call of handle() has none
        found: Open[Link] | None = sender.state.get(self) or (notes and notes.above)
        return found

    def _put_in(self, attempt: Attempt, transaction: Open[Link] | None) -> None:
        envelope = attempt.request.envelope
        if transaction is not None and envelope.routing.undo is not None:
            step = (envelope.metadata.request_id, attempt.definition.name)
            self._notes(attempt.request).steps[step] = transaction
        self._equip(attempt, None if transaction is None else transaction.link)

    def _in_a_transaction(
        self, attempt: Attempt, above: Open[Link] | None, *, keep: bool
    ) -> Generator[None, AgentResponse, AgentResponse]:
        try:
            transaction = self._begin(None if above is None else above.link)
        except self._propagate:
            raise
        except Exception as error:
            return AgentResponse.failure(_errors.failed(attempt, "could not begin", error))
        running = Running(attempt, transaction, above, self._propagate)
        attempt.state[self] = running.open
        self._put_in(attempt, running.open)
        response = yield from running.around_the_agent(keep=keep)
        notes = self._notes(attempt.request)
        notes.committed.extend(running.committed)  # called here, they would count against a timeout
        if notes.is_answered:  # read after the write, since the caller may be leaving just now
            self._call_back(notes)
        return response

    def _leave_to_its_owner(self, request: Request, notes: _Notes[Link]) -> None:
        """If an agent opened it by itself, that agent's undos need to know how it ends."""
        assert notes.above is not None
        keep = partial(notes.above.end, kept=True)
        if request.emitter is not None and notes.steps:
            notes.above.end(kept=False)
            if self._after_commit(notes.above.link, keep):
                return
        keep()

    def _call_back(self, notes: _Notes[Link]) -> None:
        while callback := _next_of(notes.committed):
            try:
                with self._using_this_thread():
                    callback()
            except self._propagate:
                raise
            except Exception:
                log.exception("A callback raised after its transaction's commit")


def _next_of(callbacks: deque[Callback]) -> Callback | None:
    try:
        return callbacks.popleft()
    except IndexError:
        return None


def _patterns(given: Names) -> tuple[IntentPattern, ...]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    names: Any = given if is_several else [given]
    return tuple(IntentPattern(name) for name in names)
