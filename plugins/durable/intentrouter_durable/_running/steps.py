"""A request or follow-up of this run, and its place in the record."""

from collections import Counter
from time import monotonic
from typing import Any

from intentrouter import AgentResponse, ErrorInfo, WireError
from intentrouter.plugin_kit import Request, printable

from .. import _errors as errors
from .._storage.records import State, Step, StoredAttempt
from .keys import digest
from .run import Run

_LOOK_FOR_ABORT_EVERY = 0.05


class LiveStep:
    def __init__(self, run: Run, request: Request, record: Step) -> None:
        self.run = run
        self.record = record
        self.outputs: dict[str | None, Any] = {}
        self.winner: tuple[StoredAttempt, AgentResponse] | None = None  # yet to be recorded
        # Work that is begun or done, which this run has yet to get back to.
        self.owed: list[StoredAttempt] = []
        if record.answer is None:
            for attempt in run.history.attempts_at(record):
                if run.history.binds(attempt) or attempt.agent in run.router.agents:
                    request.pin(attempt.agent)
                if attempt.state in (State.STARTED, State.SUCCEEDED) or attempt.in_doubt:
                    self.owed.append(attempt)
        elif (recorded := run.load(record.answer)) is not None:
            request.restore(recorded)

    def as_restored(self, response: AgentResponse) -> AgentResponse:
        for each in response.attempts:
            if response.payload is each.payload and response.error is each.error:
                return response  # an attempt's answer, which has been through here
        return self.run.codec.as_restored(response, self.outputs)

    def dump(self, response: AgentResponse) -> str:
        return self.run.codec.dump(response, self.outputs)

    def note_answer(self, request: Request, response: AgentResponse) -> None:
        """Put the answer on record, unless the step cannot be said to have finished."""
        run, record, error = self.run, self.record, response.error
        if request.aborted or request.abandoned:
            return
        if not (request.restored or response.attempts):
            run.note_refusal(error)
        if request.restored:
            if record.succeeded and error is not None:
                run.stop(errors.unfit_record(error))
        elif error is not None and run.router.closed:
            run.stop(errors.closing(error), recover=True)
        elif error is not None and self.owed:
            run.stop(errors.cannot_resume(self.owed[0].agent, error))
        else:
            record.answer, record.ended = self.dump(response), run.history.tick()
            record.error = printable(error.code) if error else None
            run.history.save(record)

    def commit(self, request: Request, error: ErrorInfo | None) -> None:
        """The step is over, with an answer on record or without. The root's end is the run's."""
        run = self.run
        if self.winner is not None:
            attempt, response = self.winner
            attempt.state, attempt.in_doubt = State.SUCCEEDED, False
            # Its own answer is needed only if the step will be routed again.
            attempt.answer = None if self.record.succeeded else self.dump(response)
            run.history.save(attempt)
        if request.emitter is None:
            run.end(error)
        elif run.history.changes.saved:
            run.commit()


class Emitter:
    """Matches the follow-ups of one try with those that are recorded for its attempt."""

    def __init__(self, run: Run, attempt: StoredAttempt) -> None:
        self._run = run
        self._attempt = attempt
        self._unclaimed = {step.id: step for step in run.history.steps_of(attempt)}
        self._positions = {step.position: step for step in self._unclaimed.values()}
        self._sent: Counter[str] = Counter()

    def begin_step(
        self, request: Request, position: int | None
    ) -> tuple[LiveStep | None, ErrorInfo | None]:
        """The step, unless the run stops here, and why it is refused if it is."""
        run, envelope, refusal = self._run, request.envelope, None
        try:
            data, payload = run.codec.dump_payload(envelope.payload)
        except WireError as fault:
            data, payload, refusal = None, None, errors.unstorable_payload(fault)
        context, routing, intent = envelope.context, envelope.routing, str(envelope.intent)
        fingerprint = digest(
            *(intent, data, context.tenant_id, context.project_id),
            *(routing.strategy, routing.target_agent, routing.fallback_agents),
        )
        with run.lock:
            id = self._id_of(position, fingerprint)
            record = self._unclaimed.pop(id, None)
            if record is not None:
                run.changed.notify_all()
            elif self._is_new(request, position, intent):
                started = run.history.tick()
                record = Step(id, self._attempt.id, position, intent, fingerprint, payload, started)
                run.history.save(record)
            else:
                return None, None
            return LiveStep(run, request, record), refusal

    def skipped(self) -> Step | None:
        """A step with an effect that this try, which has come to its end, did not send again."""
        for step in self._unclaimed.values():
            if step.position is not None and self._run.history.has_effect(step):
                return step
        return None

    def _id_of(self, position: int | None, fingerprint: str) -> str:
        if position is not None:
            return digest(self._attempt.id, fingerprint, "position", position)
        self._sent[fingerprint] += 1
        return digest(self._attempt.id, fingerprint, "count", self._sent[fingerprint])

    def _is_new(self, request: Request, position: int | None, intent: str) -> bool:
        """Is a step that is not on record one more, and not a changed form of one that is?"""
        if position is not None and (recorded := self._positions.get(position)):
            how = f"it sent {intent} as" if intent != recorded.intent else "it changed"
            return self._diverge(f"{how} step {position + 1}, which was {recorded.intent}")
        # Threads reach their steps in any order, so the recorded ones may be yet to come.
        give_up = monotonic() + self._run.lease.store.lease
        while any(step.intent == intent for step in self._unclaimed.values()):
            if request.aborted or request.abandoned:
                return False
            if monotonic() > give_up:
                return self._diverge(f"it sent a new {intent}, and not the one on record")
            self._run.changed.wait(_LOOK_FOR_ABORT_EVERY)
        return True

    def _diverge(self, how: str) -> bool:
        self._run.stop(errors.diverged(self._attempt.agent, how))
        return False
