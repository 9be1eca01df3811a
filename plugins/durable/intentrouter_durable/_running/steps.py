"""A request or follow-up of this run, and its place in the record."""

from typing import Any

from intentrouter import AgentResponse, ErrorInfo
from intentrouter.plugin_kit import Request, printable

from .. import _errors as errors
from .._storage.records import Kind, State, Step, StoredAttempt
from .run import Run

_PATIENT_RECOVERIES = 5


class LiveStep:
    def __init__(self, run: Run, request: Request, record: Step) -> None:
        self.run = run
        self.record = record
        self.outputs: dict[str | None, Any] = {}
        self.winner: tuple[StoredAttempt, AgentResponse] | None = None  # yet to be recorded
        # Work that is begun or done, which this run has yet to get back to.
        self.owed: list[StoredAttempt] = []
        self._was_finished = record.answer is not None
        if record.answer is None and not self._restore_without_its_agent(request):
            for attempt in run.history.attempts_at(record):
                if run.history.binds(attempt) or attempt.agent in run.router.agents:
                    request.pin(attempt.agent)
                if run.history.is_owed(attempt):
                    self.owed.append(attempt)
        elif record.answer is not None and (recorded := run.load(record.answer)) is not None:
            request.restore(recorded)

    def _restore_without_its_agent(self, request: Request) -> bool:
        """A failure that stands for good needs no code."""
        run, attempts = self.run, self.run.history.attempts_at(self.record)
        if self.record.strategy != "direct" or not (attempts and attempts[0].sealed):
            return False
        if attempts[0].agent in run.router.agents or not attempts[0].answer:
            return False
        if (failure := run.load(attempts[0].answer)) is not None:
            request.restore(failure)
        return True

    def as_restored(self, response: AgentResponse) -> AgentResponse:
        for each in response.attempts:
            if response.payload is each.payload and response.error is each.error:
                return response  # an attempt's answer, which has been through here
        return self.run.codec.as_restored(response, self.outputs)

    def dump(self, response: AgentResponse) -> str:
        return self.run.dump(response, self.outputs)

    def note_answer(self, request: Request, response: AgentResponse) -> None:
        """Put the answer on record, unless the step cannot be said to have finished."""
        run, record, error = self.run, self.record, response.error
        if request.aborted or request.abandoned:
            return
        if not (request.restored or response.attempts):
            run.note_refusal(error)
        if self._was_finished:
            if record.succeeded and error is not None:
                run.stop(errors.unfit_record(error), counts=False)
        elif error is not None and run.router.closed:
            run.stop(errors.closing(error), recover=True)
        elif error is not None and self.owed:
            run.stop(errors.cannot_resume(self.owed[0].agent, error), counts=False)
        elif record.kind is Kind.REQUEST and error is not None and error.code in errors.CUT_OFF:
            run.stop(error)
        else:
            record.answer, record.ended = self.dump(response), record.ended or run.history.tick()
            record.error = printable(error.code) if error else None
            record.transient = errors.is_transient(error)
            run.history.save(record)
            if request.emitter is not None:
                run.undos.adopt(record, response)
            if error is not None and self._is_worth_waiting_out(request, error):
                run.history.reopen_step(record)
                run.stop(error, counts=False)
        if record.answer is not None:
            run.note_on_record(response, record)

    def _is_worth_waiting_out(self, request: Request, error: ErrorInfo) -> bool:
        """Other branches would go on beside a failure, and it might then have to stay for good."""
        lease = self.run.lease
        if request.emitter is None or request.position is not None or not lease.is_recovery:
            return False
        if request.is_undoing:
            return False
        is_passing = errors.is_transient(error) or errors.retry_after(error) is not None
        return is_passing and lease.request.setbacks < _PATIENT_RECOVERIES

    def commit(self, request: Request, error: ErrorInfo | None) -> None:
        """The step is over, with an answer on record or without. The root's end is the run's."""
        run = self.run
        if self.winner is not None and not self.winner[0].sealed:
            attempt, response = self.winner
            attempt.state, attempt.in_doubt = State.SUCCEEDED, False
            # Its own answer is needed only if the step will be routed again.
            attempt.answer = None if self.record.succeeded else self.dump(response)
            run.history.save(attempt)
        if request.emitter is None:
            run.end(error)
        elif run.history.changes.saved and not self._was_finished:
            run.commit()
