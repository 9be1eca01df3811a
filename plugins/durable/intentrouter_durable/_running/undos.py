"""Undos on the record. The router sends them, and finds what to undo in a tree of responses."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import attrs

from intentrouter import AgentResponse, Effects, ErrorCode, ErrorInfo, IntentRef
from intentrouter.plugin_kit import Request

from .. import _errors as errors
from .._storage.records import Kind, State, Step, StoredAttempt, UndoState
from .keys import digest

if TYPE_CHECKING:
    from .run import Run


def is_routers_undo(request: Request) -> bool:
    """And not one that its step's emitter sends itself."""
    return request.undoes is not None and request.is_undoing and request.position is None


class Undos:
    """Hold the run's lock for every method."""

    def __init__(self, run: "Run") -> None:
        self._run: Run = weakref.proxy(run)  # a run that nothing holds must lose its lease
        self._history = run.history
        self._steps: dict[str | None, Step] = {}  # by the request ids that their responses have
        self._tried: set[StoredAttempt] = set()

    def note_sent(self, request: Request, step: Step) -> None:
        """A step takes the undo that it is sent with now, as in the router."""
        given = request.envelope.routing.undo
        undo = None if given is None else str(given)
        if step.undo != undo:
            step.undo = undo
            self._history.save(step)
        if undo is not None:
            self._steps[request.envelope.metadata.request_id] = step

    def attempt_of(self, success: AgentResponse) -> StoredAttempt | None:
        stamp = success.metadata
        if stamp.request_id not in self._steps:
            self._learn_stored_ids()
        if (step := self._steps.get(stamp.request_id)) is None:
            return None
        return self._history.attempt(step, digest(step.id, stamp.agent))

    def step_for(self, undone: StoredAttempt, intent: str, payload: str | None) -> Step:
        """Its id, and so its agent's key, is the same whoever sends it."""
        history, id = self._history, digest(undone.id, "undo")
        self._tried.add(undone)
        if (step := history.step(id)) is None:
            step = Step(id, undone.id, None, intent, id, payload, history.tick(), kind=Kind.UNDO)
            history.save(step)
        elif step.error == ErrorCode.AGENT_BUSY:  # the router tries until the agent is free
            history.reopen_step(step)
        return step

    def note_outcome(self, undone: StoredAttempt, step: Step, error: ErrorInfo | None) -> None:
        if step.answer is None:
            return
        if step.kind is not Kind.UNDO:
            is_sent = error is None or error.may_have_run
            undone.undo_state = UndoState.SETTLED if is_sent else undone.undo_state
        elif error is None or errors.is_unstorable_answer(error):
            undone.undo_state = UndoState.DONE
        else:
            undone.undo_state = UndoState.DUE if errors.may_pass(error) else UndoState.FAILED
        self._history.save(undone)

    def mark_due(self, attempts: Sequence[StoredAttempt]) -> None:
        for attempt in attempts:
            attempt.undo_state = UndoState.DUE
            self._history.save(attempt)

    def has_untried(self) -> bool:
        return any(each not in self._tried for each in self._history.undos_due())

    def unfinished(self) -> AgentResponse:
        """A failure with the steps whose undos are due, for the router to undo. They try anew."""
        steps = []
        for attempt in self._history.undos_due():
            undo = self._history.step(digest(attempt.id, "undo"))
            if undo is not None and undo.error is not None:
                self._history.reopen_step(undo)
            if (success := self._success_of(attempt)) is not None:
                steps.append(success)
        return AgentResponse(error=errors.UNDONE, follow_ups=steps)

    def adopt(self, step: Step, response: AgentResponse) -> None:
        """Record what can be undone in an answer that came whole, such as a transaction's."""
        for each in response.attempts:
            attempt = self._history.attempt(step, digest(step.id, each.metadata.agent))
            if not each.ok or (attempt is not None and self._history.steps_of(attempt)):
                continue
            inner = list(_undoable(each.follow_ups))
            if attempt is None and (inner or step.undo):
                attempt = self._add_success(step, each)
            for number, success in enumerate(inner):
                assert attempt is not None
                stamp, id = success.metadata, digest(attempt.id, "adopted", number)
                adopted = Step(id, attempt.id, None, str(stamp.intent), id, None, attempt.started)
                adopted.undo = str(stamp.undo)
                adopted.answer = self._add_success(adopted, success).answer
                self._history.save(adopted)

    def _add_success(self, step: Step, success: AgentResponse) -> StoredAttempt:
        agent = success.metadata.agent or ""
        attempt = StoredAttempt(
            digest(step.id, agent),
            step.id,
            agent,
            self._history.tick(),
            State.SUCCEEDED,
            answer=self._run.dump(success, {agent: None}),
            effects=success.metadata.effects or Effects.ONCE,
        )
        self._history.save(attempt)
        return attempt

    def _learn_stored_ids(self) -> None:
        """Deep in a restored tree, a step has the id of the run that recorded it."""
        for step in self._history.steps_with_an_undo():
            attempts = self._history.attempts_at(step)
            for answer in {step.answer, *map(self._history.success_of, attempts)}:
                if answer is not None and (response := self._run.load(answer)) is not None:
                    self._steps[response.metadata.request_id] = step

    def _success_of(self, attempt: StoredAttempt) -> AgentResponse | None:
        step, answer = self._history.step(attempt.step), self._history.success_of(attempt)
        if step is None or answer is None or (response := self._run.load(answer)) is None:
            return None
        own = (each for each in response.attempts if each.metadata.agent == attempt.agent)
        success = next(own, response)
        payload, router = success.payload, self._run.router
        for each in router.explain(step.intent).candidates:
            if each.agent == attempt.agent and each.capability and each.capability.output:
                with suppress(Exception):  # the type has changed, so the undo gets the data
                    payload = router.converter.structure(payload, each.capability.output)
        stamp = attrs.evolve(success.metadata, undo=IntentRef(str(step.undo)))
        return AgentResponse(payload=payload, metadata=stamp)


def _undoable(follow_ups: Sequence[AgentResponse]) -> Iterator[AgentResponse]:
    """The successful attempts with an undo that was not sent. That replaces those beneath it."""
    sent = {each.metadata.undoes for follow_up in follow_ups for each in follow_up.walk()}
    pending = list(follow_ups)
    while pending:
        each = pending.pop()
        if each.attempts or not each.ok or each.metadata.undo is None:
            pending += each.attempts or each.follow_ups
        elif f"{each.metadata.request_id}:{each.metadata.agent}" not in sent:
            yield each
