"""One request's steps and attempts, and the rules for what a new try forgets of them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from .._storage.lease import Changes, Record
from .._storage.records import State, Step, StoredAttempt


class History:
    """A tree: a step has attempts, and an attempt has the steps that it emitted."""

    def __init__(self, steps: Iterable[Step] = (), attempts: Iterable[StoredAttempt] = ()) -> None:
        self.changes = Changes()
        self._steps: defaultdict[str | None, dict[str, Step]] = defaultdict(dict)
        self._attempts: defaultdict[str, dict[str, StoredAttempt]] = defaultdict(dict)
        latest = 0
        for step in steps:
            self._steps[step.emitter][step.id] = step
            latest = max(latest, step.started, step.ended or 0)
        for attempt in attempts:
            self._attempts[attempt.step][attempt.id] = attempt
            latest = max(latest, attempt.started)
        self.tick = count(latest + 1).__next__

    @property
    def root(self) -> Step | None:
        return next(iter(self._steps[None].values()), None)

    def steps_of(self, attempt: StoredAttempt) -> list[Step]:
        return list(self._steps[attempt.id].values())

    def attempts_at(self, step: Step) -> list[StoredAttempt]:
        """In the order in which they started."""
        return list(self._attempts[step.id].values())

    def attempt(self, step: Step, id: str) -> StoredAttempt | None:
        return self._attempts[step.id].get(id)

    def save(self, record: Record) -> None:
        if isinstance(record, Step):
            self._steps[record.emitter][record.id] = record
        else:
            self._attempts[record.step][record.id] = record
        self.changes.saved.add(record)

    def has_effect(self, record: Record) -> bool:
        """Has anything in or beneath it succeeded, or may it have?"""
        if isinstance(record, Step):
            return record.succeeded or any(map(self.has_effect, self.attempts_at(record)))
        return (
            record.state in (State.SUCCEEDED, State.STARTED)
            or record.in_doubt
            or any(map(self.has_effect, self.steps_of(record)))
        )

    def binds(self, attempt: StoredAttempt) -> bool:
        """Must its step get back to it, even if its agent is gone? Else it only keeps a place."""
        return attempt.state is not State.REOPENED or self.has_effect(attempt)

    def reopen_step(self, step: Step) -> None:
        """Forget a step's failure, so that its failed attempts run again."""
        step.answer = step.error = step.ended = None
        self.save(step)
        attempts = self.attempts_at(step)
        if step.strategy == "fallback":  # it must not go back behind work that has been done
            with_effect = [at for at, each in enumerate(attempts) if self.has_effect(each)]
            attempts = attempts[max(with_effect, default=0) :]
        # A broadcast answers in the order of its attempts, so the failed ones keep their places.
        keeps_order = step.strategy in ("broadcast", "gather") and self.has_effect(step)
        for attempt in attempts:
            if not (keeps_order or self.has_effect(attempt)):
                self._delete(attempt)
            elif attempt.state is State.FAILED:
                self.reopen_attempt(attempt)

    def reopen_attempt(self, attempt: StoredAttempt) -> None:
        """Forget an attempt's failure, and those of its steps that nothing has been built on.

        A step that started after another had failed may be the agent's reaction to that failure,
        such as a second way to pay. If it has had an effect, the failure must stay.
        """
        self.save(attempt)
        attempt.error = None
        if attempt.late_answer is not None:
            attempt.state, attempt.in_doubt = State.SUCCEEDED, False
            attempt.answer, attempt.late_answer = attempt.late_answer, None
            return
        attempt.state, attempt.answer = State.REOPENED, None
        steps = self.steps_of(attempt)
        last_effect = max((step.started for step in steps if self.has_effect(step)), default=0)
        for step in steps:
            if step.succeeded or (step.ended is not None and step.ended < last_effect):
                continue
            if self.has_effect(step):
                self.reopen_step(step)
            else:
                self._delete(step)

    def _delete(self, record: Record) -> None:
        beneath: Iterable[Record]
        if isinstance(record, Step):
            beneath = self.attempts_at(record)
            del self._steps[record.emitter][record.id]
        else:
            beneath = self.steps_of(record)
            del self._attempts[record.step][record.id]
        for each in beneath:
            self._delete(each)
        self.changes.saved.discard(record)
        self.changes.deleted.add(record)
