"""Reading off a tree of responses which work stands, and which of it can be undone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._values.enums import MAY_REPEAT
from .._values.envelope import IntentEnvelope
from .._values.intents import IntentRef
from .._values.response import AgentResponse


class LiveStep:
    """What undoing needs of a step, beyond its response. It stays in this process."""

    def __init__(self, envelope: IntentEnvelope, answer: Any, lingers: bool) -> None:
        self.envelope = envelope
        self.answer = answer  # a copy, since the emitter may edit its own
        self.lingers = lingers  # it was abandoned, and undoes its own work when it ends

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def step_id(attempt: AgentResponse) -> str:
    return step_name(attempt.metadata.request_id, attempt.metadata.agent)


def step_name(request_id: str | None, agent: str | None) -> str:
    """What `metadata.undoes` holds."""
    return f"{request_id}:{agent or ''}"


def standing(responses: Sequence[AgentResponse]) -> AgentResponse | None:
    """A `once` attempt that succeeded and was not undone, or else the deepest that may have run."""
    in_doubt = None
    for each in _not_undone(responses):
        if each.error is not None:
            in_doubt = each if each.error.may_have_run else in_doubt
        elif _has_had_effect(each):
            return each
    return in_doubt


def all_standing(responses: Sequence[AgentResponse]) -> list[AgentResponse]:
    """Every `once` attempt that succeeded or may have run, and was not undone."""
    return [
        each
        for each in _not_undone(responses)
        if _has_had_effect(each) and (each.error is None or each.error.may_have_run)
    ]


def undoable(responses: Sequence[AgentResponse]) -> list[AgentResponse]:
    """The successful attempts that have an undo yet to be sent, the newest first."""
    maybe_sent = {
        each.metadata.undoes for each in _walk(responses) if each.error and each.error.may_have_run
    }
    steps = [
        each
        for each in _not_undone(responses, stop_at=_undoes_all_beneath)
        if each.ok and _undoes_all_beneath(each) and step_id(each) not in maybe_sent
    ]
    return sorted(steps, key=_ended_at)[::-1]


def undone_by(envelope: IntentEnvelope, sent: Sequence[AgentResponse]) -> AgentResponse | None:
    """The step that an emitter settles by sending its undo, with its answer, itself."""
    results = {step_id(each): each.payload for each in sent if each.ok}
    for step in undoable(sent):
        answers = (
            step.payload,
            step.metadata._step.answer if step.metadata._step else step.payload,
            results.get(step_id(step), step.payload),  # as the emitter's contract has built it
        )
        if step.metadata.undo == envelope.intent and _is_among(envelope.payload, answers):
            return step
    return None


def _is_among(payload: Any, answers: tuple[Any, ...]) -> bool:
    try:
        return payload in answers or (None in answers and payload == {})
    except Exception:  # as an array's `==` does
        return False


def has_undone(responses: Sequence[AgentResponse]) -> bool:
    return any(each.metadata.undoes is not None for each in _walk(responses))


def undone_intents(attempts: Sequence[AgentResponse]) -> set[IntentRef]:
    """Those of the steps that they have sent, and that were then undone in whole or in part."""
    undone = {each.metadata.undoes for each in _walk(attempts)}
    return {
        step.metadata.intent
        for attempt in attempts
        for step in attempt.follow_ups
        if step.metadata.intent and any(step_id(each) in undone for each in _walk([step]))
    }


def _has_had_effect(each: AgentResponse) -> bool:
    stamp = each.metadata
    return not each.attempts and stamp.agent is not None and stamp.effects not in MAY_REPEAT


def _undoes_all_beneath(each: AgentResponse) -> bool:
    live = each.metadata._step
    is_its_affair = each.ok or (live is not None and live.lingers)
    return not each.attempts and each.metadata.undo is not None and is_its_affair


def _ended_at(each: AgentResponse) -> float:
    started = each.metadata.started_at
    return (started.timestamp() if started else 0) + each.metadata.duration


def _not_undone(
    responses: Sequence[AgentResponse], stop_at: Callable[[AgentResponse], bool] = lambda _: False
) -> Iterator[AgentResponse]:
    """Without the steps that were undone, their undos, and all beneath either."""
    undone = {each.metadata.undoes for each in _walk(responses) if each.ok} - {None}

    def is_settled(each: AgentResponse) -> bool:
        if not undone or each.attempts:
            return False
        return step_id(each) in undone or (each.ok and each.metadata.undoes is not None)

    walk = _walk(responses, lambda each: is_settled(each) or stop_at(each))
    return (each for each in walk if not is_settled(each))


def _walk(
    responses: Sequence[AgentResponse], stop_at: Callable[[AgentResponse], bool] = lambda _: False
) -> Iterator[AgentResponse]:
    """Requests and attempts alike, parents first."""
    pending = list(reversed(responses))
    while pending:
        yield (each := pending.pop())
        if not stop_at(each):
            pending += reversed(each.attempts or (*each.retried, *each.follow_ups))
