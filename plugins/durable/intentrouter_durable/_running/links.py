"""A stored answer names its follow-ups' steps, so that each answer is stored only once."""

from collections.abc import Callable

import attrs

from intentrouter import AgentResponse, ResponseMetadata

_STEP = "step"

StepOf = Callable[[AgentResponse], str | None]  # the id of the step that has a follow-up's answer
AnswerOf = Callable[[str], AgentResponse | None]


def linked(response: AgentResponse, step_of: StepOf) -> AgentResponse:
    """The response with a link in place of each follow-up that is on record."""
    if not (response.follow_ups or response.retried or len(response.attempts) > 1):
        return response
    if response.attempts:
        return attrs.evolve(response, attempts=[linked(it, step_of) for it in response.attempts])

    def success_of(each: AgentResponse) -> str | None:
        return step_of(each) if each.ok else None  # the next try has forgotten the failures

    return attrs.evolve(
        response,
        follow_ups=[_link(each, step_of) for each in response.follow_ups],
        retried=[linked(each, success_of) for each in response.retried],
    )


def whole(response: AgentResponse, answer_of: AnswerOf) -> AgentResponse:
    """The response with what each link stands for."""
    attempts = [whole(each, answer_of) for each in response.attempts]
    for each in attempts:
        if each.metadata.agent == response.metadata.agent:
            follow_ups, retried = each.follow_ups, each.retried
            return attrs.evolve(response, attempts=attempts, follow_ups=follow_ups, retried=retried)
    found = (_follow(each, answer_of) for each in response.follow_ups)
    return attrs.evolve(
        response,
        attempts=attempts,
        follow_ups=[_caused_by(response, each) for each in found if each is not None],
        retried=[whole(each, answer_of) for each in response.retried],
    )


def _link(follow_up: AgentResponse, step_of: StepOf) -> AgentResponse:
    if (id := step_of(follow_up)) is None:
        return linked(follow_up, step_of)
    return AgentResponse(metadata=ResponseMetadata(extra={_STEP: id}))


def _follow(follow_up: AgentResponse, answer_of: AnswerOf) -> AgentResponse | None:
    stamp = follow_up.metadata
    if stamp.request_id is None and _STEP in stamp.extra:
        follow_up_on_record = answer_of(stamp.extra[_STEP])
        return None if follow_up_on_record is None else whole(follow_up_on_record, answer_of)
    return whole(follow_up, answer_of)


def _caused_by(emitter: AgentResponse, follow_up: AgentResponse) -> AgentResponse:
    """A step that an earlier run finished names that run's request as its cause."""
    cause = emitter.metadata.request_id
    if follow_up.metadata.causation_id == cause:
        return follow_up
    return attrs.evolve(
        follow_up,
        metadata=attrs.evolve(follow_up.metadata, causation_id=cause),
        attempts=[_caused_by(emitter, each) for each in follow_up.attempts],
    )
