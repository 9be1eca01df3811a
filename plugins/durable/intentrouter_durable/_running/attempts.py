"""One try of this run: whether it may start, and what its end means for the record."""

import attrs

from intentrouter import AgentResponse, ContextScope, Effects, ErrorCode, ErrorInfo, RoutingStrategy
from intentrouter.plugin_kit import IDEMPOTENCY_KEY, Attempt, printable

from .. import _errors as errors
from .._storage.records import Kind, State, StoredAttempt, UndoState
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
        if self.record.sealed:
            error = errors.for_good(error)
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
                if not self.step.record.undo:  # which may yet replace those beneath it
                    self.prepare_to_undo(attempt, response)
                in_doubt = self._is_once or (error is not None and error.may_have_run)
                self._commit(State.FAILED, response, in_doubt=in_doubt)
            return
        if not (self.record.sealed or self._stops_the_run(attempt, response)):
            if error is None or errors.is_unstorable_answer(error):
                self._succeed(attempt, response)
            elif not attempt.request.aborted:
                # The router has not seen the steps that a resumed agent did not get back to.
                self.prepare_to_undo(attempt, response)
                self._commit(State.FAILED, response, in_doubt=self._leaves_doubt(attempt, error))
        run.attempt_over(self.record.id)

    def end_late(self, attempt: Attempt, response: AgentResponse) -> None:
        """An abandoned attempt has come to its end. Nobody has seen this answer."""
        run, record, error = self.run, self.record, response.error
        if not self._started:
            return
        self.prepare_to_undo(attempt, response)
        if not (record.sealed or self._was_told_to_stop(attempt, response)):
            if error is None and self.emitter.skipped() is None:
                record.late_answer = self.step.dump(self.step.as_restored(response))
            elif error is not None and attempt.ran and record.state is State.FAILED:
                record.in_doubt = self._leaves_doubt(attempt, error)
            run.history.save(record)
            run.commit()
        run.attempt_over(record.id)

    def prepare_to_undo(self, attempt: Attempt, response: AgentResponse) -> bool:
        """Commit that its answer is not used, if it has work to undo. May the router go ahead?"""
        run, record = self.run, self.record
        if record.undo_state is not None:
            unused = []
        elif response.ok and self.step.record.undo:
            unused = [record]
        else:
            unused = run.history.undoable(record, run.activity.running)
        if unused and not record.sealed and self._is_to_be_resumed(attempt, response):
            return False
        if unused:
            run.undos.mark_due(unused)
            self._seal(attempt, response, keeps_success=record in unused)
        attempts = [record, *(each for _, each in run.history.beneath(record))]
        return not (run.is_over and any(each.undo_state is UndoState.DUE for each in attempts))

    def _is_to_be_resumed(self, attempt: Attempt, response: AgentResponse) -> bool:
        request = attempt.request
        if attempt.abandoned or request.abandoned:
            return bool(request.aborted) and not self.run.history.is_left_behind(self.record)
        if request.aborted:
            return True
        return self._started and not response.ok and self._stops_the_run(attempt, response)

    def _seal(self, attempt: Attempt, response: AgentResponse, *, keeps_success: bool) -> None:
        """No later run may be handed an answer whose work is undone."""
        run, record = self.run, self.record
        beneath = list(run.history.beneath(record))
        if keeps_success:  # for its undo
            record.late_answer = self.step.dump(self.step.as_restored(response))
        if not record.sealed:
            # An abandoned attempt keeps the failure that its caller has seen.
            seen = record.answer if attempt.abandoned and record.state is State.FAILED else None
            failure = run.load(seen) if seen else response
            error = errors.for_good(
                errors.UNDONE if failure is None or failure.error is None else failure.error
            )
            record.in_doubt = self._stands_after_undoing(attempt, response, keeps_success)
            error = attrs.evolve(error, may_have_run=record.in_doubt or seen is not None)
            steps = () if keeps_success else response.follow_ups
            failure = attrs.evolve(response, payload=None, error=error, follow_ups=steps)
            record.state, record.sealed = State.FAILED, True
            record.answer, record.error = self.step.dump(failure), printable(error.code)
            record.late_answer = record.late_answer if keeps_success else None
        run.history.save(record)
        run.commit_undos()
        run.withdraw(it.id for step, it in beneath if step.kind is Kind.WAIT and not step.answer)

    def _stands_after_undoing(
        self, attempt: Attempt, response: AgentResponse, has_own_undo: bool
    ) -> bool:
        if has_own_undo:
            return False
        history, error = self.run.history, response.error
        if any(map(history.stands, history.steps_of(self.record))):
            return True
        if error is None:
            return self._is_once
        was_cut_off = self._was_in_doubt and self._is_once and self._is_outage(attempt, error)
        return attempt.in_doubt or was_cut_off

    def _stops_the_run(self, attempt: Attempt, response: AgentResponse) -> bool:
        """Stop the run if this is no end of the attempt, which a later run is to take up."""
        run, error = self.run, response.error
        if self._was_told_to_stop(attempt, response):
            self._leave_unfinished(attempt, error)
        elif error is None or errors.is_unstorable_answer(error):
            return False
        elif error.code in errors.UNFINISHED and not self._passes_up_a_request(error):
            run.stop(error, counts=error.code != "REQUEST_WAITING")
        elif self._was_in_doubt and not _has_run(attempt, error):
            run.stop(errors.cannot_resume(self.record.agent, error), counts=False)
        elif run.is_owed_an_ending and errors.lacks_a_service(error):
            run.stop(errors.stays_due(error), counts=False)  # or its emitter would take it for a no
        elif run.router.closed:  # which may be all that is wrong
            run.stop(errors.closing(error), recover=True)
        elif self._is_too_soon_to_undo(attempt, error):
            run.history.reopen_attempt(self.record)  # so that the step that failed runs again
            self.record.state = State.STARTED
            run.stop(errors.stays_due(error), recover=True)
        else:
            return False
        return True

    def _is_too_soon_to_undo(self, attempt: Attempt, error: ErrorInfo) -> bool:
        run, request = self.run, attempt.request
        if request.aborted or request.abandoned or request.is_undoing:
            return False
        if not run.history.undoable(self.record, run.activity.running):
            return False
        if step := self.emitter.passed_up(error):
            self.record.passed_up = step.id
            if run.history.failure_stays(self.record, step):
                return False
            if step.transient:
                return True
        # An exception ends it in any run, unless it came before the agent got back to its work.
        is_early = self.emitter.has_work_to_get_back_to()
        return run.is_owed_an_ending and errors.may_pass(error, exceptions=is_early)

    def _failure_stands(self, attempt: Attempt) -> bool:
        """Is the attempt to fail as it did before, so that the run takes the same way?"""
        record, strategy = self.record, attempt.request.strategy
        if record.sealed:
            return True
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

    def _passes_up_a_request(self, error: ErrorInfo) -> bool:
        step = self.emitter.passed_up(error)
        return step is not None and step.kind is Kind.REQUEST

    def _start(self, attempt: Attempt) -> None:
        run, step, record = self.run, self.step.record, self.record
        if step.strategy is None:
            step.strategy = str(attempt.request.strategy)
            run.history.save(step)
        record.state = State.STARTED
        record.effects = attempt.capability.effects or Effects.ONCE
        run.history.save(record)
        if self._is_once or step.undo:  # another may run again, whether or not its start is known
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
        if record.sealed:
            return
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
