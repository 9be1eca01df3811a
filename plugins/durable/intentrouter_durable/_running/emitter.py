"""Matching the follow-ups of one try with those that are recorded for its attempt."""

import json
from collections import Counter
from itertools import count
from typing import Any

from intentrouter import AgentResponse, Effects, ErrorInfo, IntentEnvelope, WireError
from intentrouter.plugin_kit import Request

from .. import _errors as errors
from .._storage.records import Kind, Step, StoredAttempt
from .candidates import capabilities_for
from .codec import Codec
from .keys import digest
from .order import A_MOMENT, Order
from .run import Run
from .sameness import is_same


class Asked:
    """What a follow-up asks for. `key` is its own, if it has brought one."""

    def __init__(self, codec: Codec, envelope: IntentEnvelope, key: str | None) -> None:
        self.envelope, self.intent, self.key = envelope, str(envelope.intent), key
        self.refusal: ErrorInfo | None = None
        self.payload: str | None = None
        self._data = None
        try:
            self._data, self.payload = codec.dump_payload(envelope.payload)
        except WireError as fault:
            self.refusal = errors.unstorable_payload(fault)
        self.fingerprint = self._fingerprint(self._data, key)

    def is_in(self, step: Step, *, guess: bool) -> bool:
        if step.fingerprint == self.fingerprint:
            return True
        if step.intent != self.intent or step.payload is None or self.payload is None:
            return False
        recorded = json.loads(step.payload)
        if not is_same(recorded, self._data, self.envelope.payload, guess=guess):
            return False
        return step.fingerprint == self._fingerprint(recorded, step.kind and self.key)

    def _fingerprint(self, data: Any, key: str | None) -> str:
        context, routing = self.envelope.context, self.envelope.routing
        return digest(
            *(self.intent, data, context.tenant_id, context.project_id),
            *(routing.strategy, routing.target_agent, routing.fallback_agents),
            *([] if key is None else [key]),
        )


class Diverged(Exception):
    """Its text says how."""


class Emitter:
    """Hold the run's lock for every method."""

    def __init__(self, run: Run, attempt: StoredAttempt) -> None:
        recorded = sorted(run.history.steps_of(attempt), key=lambda step: step.started)
        self.order = Order(run, recorded)
        self._run = run
        self._attempt = attempt
        self._unclaimed = {step.id: step for step in recorded}
        self._sent: Counter[str] = Counter()
        self._failures: list[tuple[Step, ErrorInfo]] = []
        self._branches_recur = True  # a pool may deal its work out to other threads this time

    def step_for(self, request: Request, asked: Asked, position: int | None) -> Step | None:
        """The recorded step, or a new one. None if the run stops here."""
        self._sent[asked.fingerprint] += position is None
        try:
            step = self._recorded(request, asked, position) if self._unclaimed else None
        except Diverged as how:
            self._run.stop(errors.diverged(self._attempt.agent, str(how)), counts=False)
            return None
        if step is not None:
            del self._unclaimed[step.id]
            self.order.note_sent(step)
            return step
        if self._unclaimed and (request.aborted or request.abandoned):
            return None
        return self._new(request, asked, position)

    def hand_over(self, request: Request, step: Step, response: AgentResponse) -> None:
        self.order.hand_over(request, step)
        if response.error is not None and step.error is not None:
            self._failures.append((step, response.error))

    def passed_up(self, error: ErrorInfo) -> Step | None:
        """The step whose failure this is, or has caused it."""
        for cause in errors.causes(error):
            same = [step for step, failure in self._failures if failure is cause] or [
                step
                for step, failure in self._failures
                if (failure.code, failure.message) == (cause.code, cause.message)
            ]
            if len(same) == 1:
                return same[0]
        return None

    def skipped(self) -> Step | None:
        """A step with an effect that this try, which has come to its end, did not send again."""
        history = self._run.history
        for step in self._unclaimed.values():
            if step.position is not None and history.must_match(step) and history.has_effect(step):
                return step
        return None

    def has_work_to_get_back_to(self) -> bool:
        return any(map(self._run.history.stands, self._unclaimed.values()))

    def _recorded(self, request: Request, asked: Asked, position: int | None) -> Step | None:
        step = self._of_schema_1(asked, position)
        if step is None and position is not None:
            step = self._next_in_line(asked, position)
        elif step is None:
            step = self._of_its_branch(request, asked)
        if step is None:
            self._wait_until_surely_new(request, asked)
        return step

    def _of_schema_1(self, asked: Asked, position: int | None) -> Step | None:
        """Those may come in any order."""
        equal = [
            step
            for step in self._unclaimed.values()
            if step.kind is None and asked.is_in(step, guess=False)
        ]
        return min(equal, key=lambda step: step.position != position, default=None)

    def _next_in_line(self, asked: Asked, position: int) -> Step | None:
        """For the handler's own thread or task."""
        history = self._run.history
        line = [step for step in self._unclaimed.values() if step.position is not None]
        line.sort(key=lambda step: (step.position, -step.started))
        for at, step in enumerate(line):
            if asked.is_in(step, guess=True):
                for left_out in line[:at]:
                    self._drop(left_out)
                return self._moved(step, position)
            if history.must_match(step):
                break
        if line and line[0].intent == asked.intent and not history.must_match(line[0]):
            if history.keeps_its_answer(self._attempt, line[0]):
                return self._moved(line[0], position)
            self._drop(line.pop(0))
            return None
        owed = next(filter(history.must_match, line), None)
        if owed is not None and (owed.intent == asked.intent or not self._changes_nothing(asked)):
            how = f"it sent {asked.intent} as" if asked.intent != owed.intent else "it changed"
            raise Diverged(f"{how} step {position + 1}, which was {owed.intent}")
        return None

    def _of_its_branch(self, request: Request, asked: Asked) -> Step | None:
        """For another thread or task. Of equal steps, its own follows the one that it last got."""
        last = self.order.last_got(request)

        def equal(*, guess: bool) -> list[Step]:
            steps = self._unclaimed.values()
            return [it for it in steps if it.position is None and asked.is_in(it, guess=guess)]

        def own(steps: list[Step]) -> Step | None:
            return next((step for step in steps if step.follows == (last and last.id)), None)

        if step := own(equal(guess=False)):
            return step
        # Those that are left may be another branch's, which then comes for them.
        if self._branches_recur and not self.order.wait(
            request, lambda: equal(guess=False), A_MOMENT
        ):
            self._branches_recur = False
        if steps := equal(guess=False):
            return steps[0]
        self.order.wait(request, lambda: equal(guess=True), A_MOMENT)
        steps = equal(guess=True)
        return own(steps) or next(iter(steps), None)

    def _wait_until_surely_new(self, request: Request, asked: Asked) -> None:
        """Is it one more step, or a changed one? Threads may yet send those that are on record."""

        def is_owed(step: Step) -> bool:
            return step.intent == asked.intent and self._run.history.must_match(step)

        def any_is_owed() -> bool:
            return any(map(is_owed, self._unclaimed.values()))

        if not self.order.wait(request, any_is_owed, self._run.lease.store.lease):
            raise Diverged(f"it sent a new {asked.intent}, and not the one on record")

    def _changes_nothing(self, asked: Asked) -> bool:
        served_by = capabilities_for(self._run.router, asked.envelope).values()
        return bool(served_by) and all(each.effects is Effects.NONE for each in served_by)

    def _moved(self, step: Step, position: int) -> Step:
        if step.position != position:
            step.position = position
            self._run.history.save(step)
        return step

    def _drop(self, step: Step) -> None:
        del self._unclaimed[step.id]
        self.order.forget(step)
        self._run.history.delete(step)

    def _new(self, request: Request, asked: Asked, position: int | None) -> Step:
        history, emitter, last = self._run.history, self._attempt.id, self.order.last_got(request)
        # A step that is forgotten and sent again gets the same id, and so its agent the same key.
        by, first = ("position", position)
        if first is None:
            by, first = "count", self._sent[asked.fingerprint]
        ids = (digest(emitter, asked.fingerprint, by, number) for number in count(first))
        step = Step(
            id=next(id for id in ids if history.step(id) is None),
            emitter=emitter,
            position=position,
            intent=asked.intent,
            fingerprint=asked.fingerprint,
            payload=asked.payload,
            started=history.tick(),
            kind=Kind.CALL if asked.key is None else Kind.REQUEST,
            follows=last.id if last else None,
        )
        history.save(step)
        self.order.note_new(step)
        return step
