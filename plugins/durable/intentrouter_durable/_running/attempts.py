"""One try of this run: whether it may start, and what its end means for the record."""

from intentrouter import AgentResponse, Effects, ErrorCode, ErrorInfo, RoutingStrategy
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, printable

from .. import _errors as errors
from .._storage.records import State, StoredAttempt
from .keys import digest
from .steps import Emitter, LiveStep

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
        self._was_cut_off = known is not None and known.state is State.STARTED
        self._was_in_doubt = self._was_cut_off or self.record.in_doubt
        self._is_once = not attempt.capability.may_repeat
        self._started = False

    def admit(self, attempt: Attempt) -> ErrorInfo | None:
        """Restore the attempt, refuse it, or commit its start."""
        run, step, record = self.run, self.step, self.record
        if attempt.capability.output is not None:
            step.outputs[record.agent] = attempt.capability.output
        if step.owed and step.owed[0].started < record.started:
            run.stop(errors.cannot_resume(step.owed[0].agent, None))
            return attempt.request.aborted
        if record in step.owed:
            step.owed.remove(record)
        if not self._failure_stands(attempt):
            if record.id in run.running:
                return errors.still_running(record.agent)
            if record.state is State.FAILED or record.late_answer is not None:
                run.history.reopen_attempt(record)
        if record.answer is None:
            self._start(attempt)
        elif (recorded := run.load(record.answer)) is not None:
            attempt.restore(recorded)
        return attempt.request.aborted

    def with_earlier_doubt(self, attempt: Attempt, error: ErrorInfo) -> ErrorInfo:
        """The router knows nothing of earlier runs, and would let another agent take over."""
        if self._was_in_doubt and self._is_once and self._leaves_doubt(attempt, error):
            return errors.in_doubt(error)
        return error

    def end(self, attempt: Attempt, response: AgentResponse) -> None:
        run, error = self.run, response.error
        if attempt.restored and self.record.error is None and error is not None:
            run.stop(errors.unfit_record(error))
        if not self._started:
            return
        run.has_run = run.has_run or attempt.ran or attempt.abandoned or response.ok
        if not attempt.ran:
            run.note_refusal(error)
        if attempt.abandoned:
            if not (attempt.request.aborted or attempt.request.abandoned):  # else it is cut off
                self._commit(State.FAILED, response, in_doubt=self._is_once)
            return
        if self._was_told_to_stop(attempt, response):
            self._leave_unfinished(attempt, error)
        elif error is None or errors.is_unstorable_answer(error):
            self._succeed(attempt, response)
        elif error.code in errors.UNFINISHED:
            run.stop(error)
        elif self._is_bound() and not _has_run(attempt, error):
            run.stop(errors.cannot_resume(self.record.agent, error))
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

    def _is_bound(self) -> bool:
        return self._was_cut_off or (self._was_in_doubt and self._is_once)

    def _start(self, attempt: Attempt) -> None:
        run, step, record = self.run, self.step.record, self.record
        if step.strategy is None:
            step.strategy = str(attempt.request.strategy)
            run.history.save(step)
        record.state = State.STARTED
        run.history.save(record)
        run.commit()
        run.running.add(record.id)
        self._started = True
        self.emitter = Emitter(run, record)
        attempt.headers[IDEMPOTENCY_KEY] = record.id

    def _was_told_to_stop(self, attempt: Attempt, response: AgentResponse) -> bool:
        # The success of an agent that says `once` may be a receipt, so the router keeps it.
        keeps_success = attempt.capability.effects is Effects.ONCE and response.ok
        return self.lost_a_follow_up or (attempt.saw_stopping and not keeps_success)

    def _leaves_doubt(self, attempt: Attempt, error: ErrorInfo) -> bool:
        """May the work be done, in spite of this failure, by this try or an earlier one?"""
        # An outage says nothing about an earlier try. Only the agent's own plain no does.
        is_outage = (
            errors.is_transient(error) or "raised" in error.details or not _has_run(attempt, error)
        )
        return _may_have_run(error) or (self._was_in_doubt and is_outage)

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
            self.run.stop(errors.diverged(self.record.agent, f"it left out {skipped.intent}"))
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


def _may_have_run(error: ErrorInfo) -> bool:
    return error.may_have_run or error.code in errors.UNFINISHED
