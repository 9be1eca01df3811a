"""One request's steps and attempts, and the rules for what a new try forgets of them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import count

from intentrouter import Effects

from .._storage.lease import Changes, Record
from .._storage.records import Kind, State, Step, StoredAttempt, UndoState


class History:
    """A tree: a step has attempts, and an attempt has the steps that it emitted."""

    def __init__(self, steps: Iterable[Step] = (), attempts: Iterable[StoredAttempt] = ()) -> None:
        self.changes = Changes()
        self._steps: defaultdict[str | None, dict[str, Step]] = defaultdict(dict)
        self._attempts: defaultdict[str, dict[str, StoredAttempt]] = defaultdict(dict)
        self._by_id: dict[str, Step] = {}
        latest = 0
        for step in steps:
            self._by_id[step.id] = self._steps[step.emitter][step.id] = step
            latest = max(latest, step.started, step.ended or 0)
        for attempt in attempts:
            self._attempts[attempt.step][attempt.id] = attempt
            latest = max(latest, attempt.started)
        self.tick = count(latest + 1).__next__

    @property
    def root(self) -> Step | None:
        return next(iter(self._steps[None].values()), None)

    def step(self, id: str) -> Step | None:
        return self._by_id.get(id)

    def answer_of(self, id: str) -> str | None:
        return step.answer if (step := self.step(id)) else None

    def steps_of(self, attempt: StoredAttempt) -> list[Step]:
        return list(self._steps[attempt.id].values())

    def attempts_at(self, step: Step) -> list[StoredAttempt]:
        """In the order in which they started."""
        return list(self._attempts[step.id].values())

    def attempt(self, step: Step, id: str) -> StoredAttempt | None:
        return self._attempts[step.id].get(id)

    def success_of(self, attempt: StoredAttempt) -> str | None:
        """Its successful answer, or its step's, which holds that."""
        if attempt.state is not State.SUCCEEDED:
            return attempt.late_answer
        return attempt.answer or self.answer_of(attempt.step)

    def save(self, record: Record) -> None:
        if isinstance(record, Step):
            self._by_id[record.id] = self._steps[record.emitter][record.id] = record
        else:
            self._attempts[record.step][record.id] = record
        self.changes.saved.add(record)

    def has_effect(self, record: Record) -> bool:
        """Has anything in or beneath it succeeded, or may it have?"""
        if isinstance(record, Step):
            if record.succeeded or record.kind is Kind.REQUEST:
                return True
            return any(map(self.has_effect, self.attempts_at(record)))
        return (
            record.state in (State.SUCCEEDED, State.STARTED)
            or record.in_doubt
            or record.sealed
            or any(map(self.has_effect, self.steps_of(record)))
        )

    def has_work(self) -> bool:
        """Does a follow-up's work stand? Then the request is owed an ending."""
        return any(self.stands(step) for it in self._at_the_root() for step in self.steps_of(it))

    def stands(self, step: Step, to_undo: Container[StoredAttempt] = ()) -> bool:
        """May `once` or undoable work in or beneath it have succeeded, and not be undone?"""
        attempts = self.attempts_at(step)
        if step.kind is Kind.REQUEST and not attempts:
            return True
        return any(
            _may_stand(step, each) or any(self.stands(it, to_undo) for it in self.steps_of(each))
            for each in attempts
            if each.undo_state in (None, UndoState.FAILED) and each not in to_undo
        )

    def beneath(self, attempt: StoredAttempt) -> Iterator[tuple[Step, StoredAttempt]]:
        for step in self.steps_of(attempt):
            for each in self.attempts_at(step):
                yield step, each
                yield from self.beneath(each)

    def undoable(
        self, attempt: StoredAttempt | None = None, running: Container[str] = ()
    ) -> list[StoredAttempt]:
        """The successes beneath it, or in the whole request, that nobody has begun to undo.

        A step's undo replaces those beneath it, and may yet do so while its attempt is `running`.
        """
        found = []
        for emitter in self._at_the_root() if attempt is None else [attempt]:
            for step in self.steps_of(emitter):
                for each in (it for it in self.attempts_at(step) if it.undo_state is None):
                    has_answer = each.state is State.SUCCEEDED and each.error is None
                    if step.undo and (has_answer or each.late_answer is not None):
                        found.append(each)
                    elif not (step.undo and each.id in running):
                        found += self.undoable(each, running)
        return found

    def steps_with_an_undo(self) -> list[Step]:
        return [step for step in self._by_id.values() if step.undo]

    def undos_due(self) -> list[StoredAttempt]:
        attempts = (it for step in self.steps_with_an_undo() for it in self.attempts_at(step))
        return [each for each in attempts if each.undo_state is UndoState.DUE]

    def sealed_at_the_root(self) -> list[StoredAttempt]:
        return [each for each in self._at_the_root() if each.sealed]

    def is_left_behind(self, attempt: StoredAttempt) -> bool:
        """Has a step or an attempt above ended without it, so that no run will come back to it?"""
        step = self._by_id.get(attempt.step)
        if attempt.sealed or step is None or (step.emitter and step.answer is not None):
            return True
        attempts = (each for at in self._attempts.values() for each in at.values())
        return any(self.is_left_behind(each) for each in attempts if each.id == step.emitter)

    def _at_the_root(self) -> list[StoredAttempt]:
        return self.attempts_at(self.root) if self.root else []

    def must_match(self, step: Step) -> bool:
        """Would it be wrong to run a changed form of it, or to go on without it?"""
        attempts = self.attempts_at(step)
        if step.kind is not Kind.CALL or (step.answer is not None and not attempts):
            return True  # the effects of a step that no agent has answered are unknown
        return any(map(self._is_irreplaceable, attempts))

    def keeps_its_answer(self, emitter: StoredAttempt, step: Step) -> bool:
        """For a changed step that need not match: may a later one that must be built on it?"""
        is_repeatable = any(each.effects is not Effects.NONE for each in self.attempts_at(step))
        later = (each for each in self.steps_of(emitter) if _came_after(each, step))
        return is_repeatable and step.answer is not None and any(map(self.must_match, later))

    def failure_stays(self, emitter: StoredAttempt, step: Step) -> bool:
        """Has something been built on a step's failure, so that a new try must see it again?

        A step that started after another had failed may be the agent's reaction to that failure,
        such as a second way to pay. If it has had an effect, the failure must stay.
        """
        steps, later = self.steps_of(emitter), self._effects_after(emitter, step)
        if step.error is None or not later:
            return False
        return not _is_item_of_a_batch(step, later, steps, passed_up=emitter.passed_up == step.id)

    def _effects_after(self, emitter: StoredAttempt, step: Step) -> list[Step]:
        steps = self.steps_of(emitter)
        return [each for each in steps if _came_after(each, step) and self.has_effect(each)]

    def is_owed(self, attempt: StoredAttempt) -> bool:
        """Is its work done, or begun and of a kind that no other agent may take over?"""
        if attempt.state is State.SUCCEEDED or attempt.in_doubt:
            return True
        return attempt.state is State.STARTED and self._is_irreplaceable(attempt)

    def _is_irreplaceable(self, attempt: StoredAttempt) -> bool:
        if attempt.effects is Effects.ONCE or self._by_id[attempt.step].undo:
            return True
        return any(map(self.must_match, self.steps_of(attempt)))

    def binds(self, attempt: StoredAttempt) -> bool:
        """Must its step get back to it, even if its agent is gone? Else it only keeps a place."""
        if attempt.state is State.STARTED:
            return self.is_owed(attempt)
        return attempt.state is not State.REOPENED or self.has_effect(attempt)

    def reopen_step(self, step: Step) -> None:
        """Forget a step's failure, so that its failed attempts run again."""
        step.answer = step.error = step.ended = None
        step.transient = False
        self.save(step)
        attempts = self.attempts_at(step)
        if step.strategy == "fallback":  # it must not go back behind work that has been done
            with_effect = [at for at, each in enumerate(attempts) if self.has_effect(each)]
            attempts = attempts[max(with_effect, default=0) :]
        # A broadcast answers in the order of its attempts, so the failed ones keep their places.
        keeps_order = step.strategy in ("broadcast", "gather") and self.has_effect(step)
        for attempt in attempts:
            if not (keeps_order or self.has_effect(attempt)):
                self.delete(attempt)
            elif attempt.state is State.FAILED and not attempt.sealed:
                self.reopen_attempt(attempt)

    def reopen_attempt(self, attempt: StoredAttempt) -> None:
        """Forget an attempt's failure, and those of its steps that nothing has been built on."""
        self.save(attempt)
        attempt.error = None
        if attempt.late_answer is not None:
            attempt.state, attempt.in_doubt = State.SUCCEEDED, False
            attempt.answer, attempt.late_answer = attempt.late_answer, None
            return
        attempt.state, attempt.answer = State.REOPENED, None
        open_steps = [
            (step, bool(self._effects_after(attempt, step)))
            for step in self.steps_of(attempt)
            if not (step.succeeded or self.failure_stays(attempt, step))
        ]
        attempt.passed_up = None
        for step, keeps_its_place in open_steps:
            if keeps_its_place:  # an item of a batch, whose answer had let later ones start
                ended = step.ended
                self.reopen_step(step)
                step.ended = ended
            elif self.has_effect(step):
                self.reopen_step(step)
            else:
                self.delete(step)

    def delete(self, record: Record) -> None:
        beneath: Iterable[Record]
        if isinstance(record, Step):
            beneath = self.attempts_at(record)
            del self._steps[record.emitter][record.id], self._by_id[record.id]
        else:
            beneath = self.steps_of(record)
            del self._attempts[record.step][record.id]
        for each in beneath:
            self.delete(each)
        self.changes.saved.discard(record)
        self.changes.deleted.add(record)


def _may_stand(step: Step, attempt: StoredAttempt) -> bool:
    has_begun = attempt.state in (State.SUCCEEDED, State.STARTED) or attempt.in_doubt
    return has_begun and (attempt.effects is Effects.ONCE or step.undo is not None)


def _came_after(step: Step, answered: Step) -> bool:
    return step is not answered and answered.ended is not None and step.started >= answered.ended


def _is_item_of_a_batch(
    failed: Step, later: list[Step], steps: list[Step], *, passed_up: bool
) -> bool:
    """Are the `later` steps only the other items' work, which a passing failure did not cause?"""
    if not failed.transient or any(each.position is not None for each in [failed, *later]):
        return False
    first_failure = min(each.ended or 0 for each in steps if each.error is not None)
    routine = {failed.intent, *(each.intent for each in steps if each.started < first_failure)}
    if any(each.intent not in routine for each in later):
        return False
    next_in_its_branch = [each for each in later if each.follows == failed.id]
    if passed_up:  # the agent did not get over it, and a pool's thread goes on to the next item
        return all(each.intent == failed.intent for each in next_in_its_branch)
    beside_it = (each for each in steps if each is not failed and each.intent == failed.intent)
    return not next_in_its_branch and any(
        not (_came_after(each, failed) or _came_after(failed, each)) for each in beside_it
    )
