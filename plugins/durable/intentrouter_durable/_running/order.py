"""Handing an agent its answers in the order in which it first got them."""

from collections.abc import Callable, Iterable
from time import monotonic, sleep

from intentrouter.plugin_kit import Request

from .._storage.records import Step
from .run import Run

A_MOMENT = 1.0  # seconds without progress, for what may well never come
_LOOK_FOR_ABORT_EVERY = 0.05
_HEAD_START = 0.005  # for an answer to reach its thread or task, before another's sets out


class Order:
    """The recorded sends and answers of one attempt that have yet to recur. Hold the run's lock."""

    def __init__(self, run: Run, recorded: Iterable[Step]) -> None:
        steps = [step for step in recorded if step.kind is not None]
        answered = [step for step in steps if step.ended is not None]
        self._run = run
        self._unsent = {it.id: it for it in sorted(steps, key=lambda step: step.started)}
        self._unanswered = {it.id: it for it in sorted(answered, key=lambda step: step.ended or 0)}
        self._new_intents: set[str] = set()
        self._last_got: dict[object, Step] = {}
        self._progress_at = 0.0
        self._last_sender: object = None

    def last_got(self, request: Request) -> Step | None:
        return self._last_got.get(request.sender)

    def note_sent(self, step: Step) -> None:
        if self._unsent.pop(step.id, None):
            self._note_progress()

    def note_new(self, step: Step) -> None:
        self._new_intents.add(step.intent)

    def forget(self, step: Step) -> None:
        self._unanswered.pop(step.id, None)
        self.note_sent(step)

    def wait(self, request: Request, goes_on: Callable[[], object], patience: float) -> bool:
        """Wait while `goes_on` is true. False if nothing has recurred for `patience` seconds."""
        began = monotonic()
        while goes_on() and not (request.aborted or request.abandoned):
            if monotonic() > max(began, self._progress_at) + patience:
                return False
            self._run.changed.wait(_LOOK_FOR_ABORT_EVERY)
        return True

    def hand_over(self, request: Request, step: Step) -> None:
        """Return once it is this answer's turn."""
        if step.id in self._unanswered:
            self._wait_for_what_came_before(request, step)
        elif step.kind is not None and step.answer is not None and self._next_before(step):
            self._wait_for_the_record(request, step)
        if self._last_sender not in (None, request.sender):
            sleep(max(0.0, self._progress_at + _HEAD_START - monotonic()))
        self._last_got[request.sender], self._last_sender = step, None
        if self._unanswered.pop(step.id, None):
            self._last_sender = request.sender
            self._note_progress()

    def _wait_for_what_came_before(self, request: Request, step: Step) -> None:
        def has_changed(other: Step | None) -> bool:
            """Has a new step probably taken its place, so that it will never come?"""
            return (
                other is not None
                and other.id in self._unsent
                and other.intent in self._new_intents
                and not self._run.history.must_match(other)
            )

        def waits_for_another() -> bool:
            return (other := self._next_before(step)) is not None and not has_changed(other)

        while self._next_before(step) and not (request.aborted or request.abandoned):
            if not self.wait(request, waits_for_another, self._run.lease.store.lease):
                # The agent takes its steps in another order now. They are still matched.
                self._unsent, self._unanswered = {}, {}
            elif not self.wait(request, lambda: has_changed(self._next_before(step)), A_MOMENT):
                for each in list(filter(has_changed, self._unsent.values())):
                    self.forget(each)

    def _wait_for_the_record(self, request: Request, step: Step) -> None:
        """A new answer comes after the recorded ones, unless they are waiting for it."""
        in_line = step.position is not None and any(
            each.position is not None for each in self._unsent.values()
        )
        if not in_line:
            self.wait(request, lambda: self._next_before(step), A_MOMENT)
        if waiting := next(iter(self._unsent.values()), None):
            step.ended = waiting.started
            self._run.history.save(step)

    def _next_before(self, step: Step) -> Step | None:
        """A step whose send or answer came before this one's answer, and has yet to recur."""
        ended = step.ended or 0
        unsent = next(iter(self._unsent.values()), None)
        if unsent is not None and unsent.started < ended:
            return unsent
        unanswered = next(iter(self._unanswered.values()), None)
        return unanswered if unanswered is not None and (unanswered.ended or 0) < ended else None

    def _note_progress(self) -> None:
        self._progress_at = monotonic()
        self._run.changed.notify_all()
