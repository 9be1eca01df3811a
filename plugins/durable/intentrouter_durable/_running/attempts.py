"""One try of this run: whether it may start, and what its end means for the record."""

import attrs

from intentrouter import AgentResponse, ContextScope, Effects, ErrorCode, ErrorInfo, RoutingStrategy
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, printable

from .. import _errors as errors
from .._storage.records import Kind, State, StoredAttempt
from .emitter import Emitter
from .keys import digest
from .steps import LiveStep

_IN_TURN = (RoutingStrategy.DIRECT, RoutingStrategy.FALLBACK)
_REFUSALS = (ErrorCode.AGENT_BUSY, ErrorCode.AGENT_NOT_READY)


class LiveAttempt:
    """Hold the run's lock for every method."""

    emitter: Emitter  # once it has started

    def __init__(self, step: LiveStep, attempt: Attempt) -> None:
        self.run, self.step = step.run, step
        history, agent = step.run.history, attempt.definition.name
        id = digest(step.record.id, agent)
        known = history.attempt(step.record, id)
        self.record = known or StoredAttempt(id, step.record.id, agent, history.tick())
        self.lost_a_follow_up = False
        self._was_in_doubt = (
            known is not None and known.state is not State.SUCCEEDED and history.is_owed(known)
        )
        self._is_once = not attempt.capability.may_repeat
        self._started = False

    def admit(self, attempt: Attempt) -> ErrorInfo | None:
        """Restore the attempt, refuse it, or commit its start."""
        run, step, record = self.run, self.step, self.record
        if attempt.capability.output is not None:
            step.outputs[record.agent] = attempt.capability.output
        if step.owed and step.owed[0].started < record.started:
            run.stop(errors.cannot_resume(step.owed[0].agent, None), counts=False)
            return attempt.request.aborted
        if record in step.owed:
            step.owed.remove(record)
        if not self._failure_stands(attempt):
            if record.id in run.activity.running:
                return errors.still_running(record.agent)
            if record.state is State.FAILED or record.late_answer is not None:
                run.history.reopen_attempt(record)
        if record.answer is None and run.lacks and _sees_secrets(attempt):
            run.stop(errors.without_secrets(record.agent, run.lacks), recover=True, counts=False)
        elif record.answer is None:
            self._start(attempt)
        elif (recorded := run.load(record.answer)) is not None:
            attempt.restore(recorded)
        return attempt.request.aborted

    def judge(self, attempt: Attempt, error: ErrorInfo) -> ErrorInfo:
        """The agent's error, with what the record adds. The router knows nothing of other runs."""
        if self._was_in_doubt and self._is_once and self._is_outage(attempt, error):
            error = attrs.evolve(error, may_have_run=True)
        if not self._started or attempt.abandoned:
            return error
        if self.emitter.has_work_to_get_back_to():
            error = attrs.evolve(error, may_have_run=True)
        step = self.emitter.passed_up(error)
        self.record.passed_up = step.id if step else None
        if step and errors.may_pass(error) and self.run.history.failure_stays(self.record, step):
            return errors.for_good(error)
        return error

    def end(self, attempt: Attempt, response: AgentResponse) -> None:
        run, error = self.run, response.error
        if attempt.restored and self.record.error is None and error is not None:
            run.stop(errors.unfit_record(error), counts=False)
        if not self._started:
            return
        run.has_run = run.has_run or attempt.ran or attempt.abandoned or response.ok
        if not attempt.ran:
            run.note_refusal(error)
        if attempt.abandoned:
            run.activity.note_idle([self.record.id])
            if not (attempt.request.aborted or attempt.request.abandoned):  # else it is cut off
                in_doubt = self._is_once or (error is not None and error.may_have_run)
                self._commit(State.FAILED, response, in_doubt=in_doubt)
            return
        if self._was_told_to_stop(attempt, response):
            self._leave_unfinished(attempt, error)
        elif error is None or errors.is_unstorable_answer(error):
            self._succeed(attempt, response)
        elif error.code in errors.UNFINISHED and not self._passes_up_a_request():
            run.stop(error, counts=error.code != "REQUEST_WAITING")
        elif self._was_in_doubt and not _has_run(attempt, error):
            run.stop(errors.cannot_resume(self.record.agent, error), counts=False)
        elif run.is_owed_an_ending and errors.lacks_a_service(error):
            run.stop(errors.stays_due(error), counts=False)  # or its emitter would take it for a no
        elif run.router.closed:  # which may be all that is wrong
            run.stop(errors.closing(error), recover=True)
        elif not attempt.request.aborted:
            self._commit(State.FAILED, response, in_doubt=self._leaves_doubt(attempt, error))
        run.attempt_over(self.record.id)

    def end_late(self, attempt: Attempt, response: AgentResponse) -> None:
        """An abandoned attempt has come to its end. Nobody has seen this answer."""
        run, record, error = self.run, self.record, response.error
        if not self._started:
            return
        if not self._was_told_to_stop(attempt, response):
            if error is None and self.emitter.skipped() is None:
                record.late_answer = self.step.dump(self.step.as_restored(response))
            elif error is not None and attempt.ran and record.state is State.FAILED:
                record.in_doubt = self._leaves_doubt(attempt, error)
            run.history.save(record)
            run.commit()
        run.attempt_over(record.id)

    def _failure_stands(self, attempt: Attempt) -> bool:
        """Is the attempt to fail as it did before, so that the run takes the same way?"""
        record, strategy = self.record, attempt.request.strategy
        if record.state is not State.FAILED or record.answer is None:
            return False
        is_last = record is self.run.history.attempts_at(self.step.record)[-1]
        if strategy is RoutingStrategy.FALLBACK and not is_last:
            return True
        if attempt.number > 1:
            return False
        # Nothing has been built on the last failure in a chain, and a retry may have been due.
        failure = self.run.load(record.answer)
        return not (
            strategy in _IN_TURN and failure is not None and errors.is_transient(failure.error)
        )

    def _passes_up_a_request(self) -> bool:
        step = self.run.history.step(self.record.passed_up or "")
        return step is not None and step.kind is Kind.REQUEST

    def _start(self, attempt: Attempt) -> None:
        run, step, record = self.run, self.step.record, self.record
        if step.strategy is None:
            step.strategy = str(attempt.request.strategy)
            run.history.save(step)
        record.state = State.STARTED
        record.effects = attempt.capability.effects or Effects.ONCE
        run.history.save(record)
        if self._is_once:  # another may run again, whether or not its start is known
            run.commit()
        run.activity.note_start(record.id)
        self._started = True
        self.emitter = Emitter(run, record)
        attempt.headers[IDEMPOTENCY_KEY] = record.id
        attempt.separate_services()  # or a later failure could roll back a step that is on record

    def _was_told_to_stop(self, attempt: Attempt, response: AgentResponse) -> bool:
        # The success of an agent that says `once` may be a receipt, so the router keeps it.
        keeps_success = attempt.capability.effects is Effects.ONCE and response.ok
        return self.lost_a_follow_up or (attempt.saw_stopping and not keeps_success)

    def _leaves_doubt(self, attempt: Attempt, error: ErrorInfo) -> bool:
        """May the work be done, in spite of this failure, by this try or an earlier one?"""
        if error.may_have_run or (self._was_in_doubt and self._is_outage(attempt, error)):
            return True
        # A final error has kept a fallback from going on, and a resend must not do so either.
        is_last_word = error.final and error.code is not ErrorCode.REJECTED
        return is_last_word and self._is_once and _has_run(attempt, error)

    def _is_outage(self, attempt: Attempt, error: ErrorInfo) -> bool:
        """That says nothing about an earlier try. Only the agent's own plain no does."""
        return errors.may_pass(error) or not _has_run(attempt, error)

    def _leave_unfinished(self, attempt: Attempt, error: ErrorInfo | None) -> None:
        """Its answer may be for half of the work, so no emitter may build on it."""
        if attempt.request.abandoned:
            return
        if self.run.router.closed:
            self.run.stop(errors.closing(error), recover=True)
        elif error is not None and error.code is ErrorCode.DEADLINE_EXCEEDED:
            self.run.stop(error)
        else:
            self.run.stop(errors.told_to_stop(self.record.agent, error))

    def _succeed(self, attempt: Attempt, response: AgentResponse) -> None:
        if skipped := self.emitter.skipped():
            how = f"it left out {skipped.intent}"
            self.run.stop(errors.diverged(self.record.agent, how), counts=False)
        elif response.ok and attempt.request.strategy in _IN_TURN:
            self.step.winner = self.record, response  # it ends the step, so one commit will do
        else:
            self._commit(State.SUCCEEDED, response, in_doubt=False)

    def _commit(self, state: State, response: AgentResponse, *, in_doubt: bool) -> None:
        run, record = self.run, self.record
        record.state, record.in_doubt = state, in_doubt
        record.answer = self.step.dump(response)
        record.error = printable(response.error.code) if response.error else None
        run.history.save(record)
        run.commit()


def _has_run(attempt: Attempt, error: ErrorInfo) -> bool:
    """A proxy's handler is entered even if its peer is down, or turns the call away."""
    turned_away = error.code in _REFUSALS or error.details.get("sent") is False
    return attempt.ran and not turned_away


def _sees_secrets(attempt: Attempt) -> bool:
    return attempt.definition.context_scope is ContextScope.FULL
