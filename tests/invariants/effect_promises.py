"""What the router promises of work that must be done once, and of the keys that guard it.

Whether work stands is judged by what the agents wrote down, and never by `may_have_run`.
"""

from itertools import combinations
from typing import NamedTuple

from .draws import REFUSALS, must_be_refused, serving

# What ends a request before its plan is looked at, or replaces its answer.
BEFORE_THE_PLAN = {"PLUGIN_ERROR", "UNAUTHORIZED", "HOP_LIMIT_EXCEEDED"}


class RetrySettings(NamedTuple):
    attempts: int = 1
    timeouts: bool = False
    on: tuple = ()

    def plugin(self):
        from intentrouter_resilience import Retry

        return Retry("*", **self._asdict(), delay=0, throttle=False)

    def covers(self, record):
        """Has the host asked for a second try after this mishap?"""
        raised = record.outcome == "raise" and record.code == "INTERNAL_AGENT_ERROR"
        return (self.timeouts and record.was_lost) or (bool(self.on) and raised)


def all_hold(run, retry, *, has_history=False):
    work_that_stands_is_neither_repeated_nor_replaced(run, retry)
    no_once_agent_runs_beneath_none_or_a_race(run)
    what_may_have_run_is_not_retryable(run)
    a_failure_says_so_if_work_stands(run)
    if not has_history:  # else earlier work stands too, and its agents are pinned
        a_failure_says_so_only_if_work_may_stand(run)
        ties_and_races_with_a_once_agent_are_refused(run)


def stands(record):
    """Has the attempt, or one beneath it, done work that must not be done again?"""
    was_heard = record.outcome == "unsure" and not is_cut_off(record)
    did_work = record.spec and record.spec.is_once and record.outcome not in REFUSALS
    return was_heard or did_work or any(map(stands, record.below))


def may_stand(record):
    """Also what the router cannot know: whether an agent that it gave up began, or refused."""
    is_unknown = is_cut_off(record) and (record.declared.is_once or record.outcome == "unsure")
    return is_unknown or stands(record) or any(map(may_stand, record.below))


def is_cut_off(record):
    return record.abandoned or record.ended_after_abort


def work_that_stands_is_neither_repeated_nor_replaced(run, retry):
    for first, later in combinations(run.tries, 2):
        if first.request is not later.request or not stands(first):
            continue
        if first.agent == later.agent:
            assert retry.covers(first)
            assert not any(map(stands, first.below))
        else:
            assert first.request.strategy in ("broadcast", "gather") or is_in_a_race(first)


def is_in_a_race(record):
    rivals = serving(record.run.specs.values(), *asked_by(record.request))
    return record.request.strategy == "parallel" and len(rivals) > 1


def asked_by(request):
    return request.envelope.intent.name, request.envelope.payload


def no_once_agent_runs_beneath_none_or_a_race(run):
    def is_barred(record):
        above = record.above
        return above and (above.spec.effects == "none" or is_in_a_race(above) or is_barred(above))

    for each in run.tries:
        if each.declared.is_once and (is_in_a_race(each) or is_barred(each)):
            assert not each.spec
        elif not each.restored:
            assert each.spec or each.code != "UNAUTHORIZED"


def failures(run):
    """The error of each attempt and each request that failed, with the tries that it speaks for."""
    for each in run.tries:
        own = [other for other in run.tries_of(each.request) if other.agent == each.agent]
        if not each.response.ok:
            yield each.response.error, own[: own.index(each) + 1]
    for request, response in run.answers:
        # A durable request that has stopped itself says how to go on, by a retryable error.
        is_resumable = request.aborted and request.aborted.retryable
        if not (response.ok or is_resumable):
            yield response.error, run.tries_of(request)


def a_failure_says_so_if_work_stands(run):
    for error, tries in failures(run):
        assert error.may_have_run or not any(map(stands, tries))


def a_failure_says_so_only_if_work_may_stand(run):
    for error, tries in failures(run):
        assert not error.may_have_run or any(map(may_stand, tries))


def what_may_have_run_is_not_retryable(run):
    assert not any(error.may_have_run and error.retryable for error, _ in failures(run))


def ties_and_races_with_a_once_agent_are_refused(run):
    for request, response in run.answers:
        intent, payload = asked_by(request)
        if must_be_refused(run.specs.values(), intent, request.strategy, payload):
            assert not run.tries_of(request)
            is_wanted = not (request.aborted or request.abandoned)
            assert response.error.code in {"ROUTING_ERROR", *BEFORE_THE_PLAN} or not is_wanted
        else:
            assert response.ok or response.error.code != "ROUTING_ERROR"


class StepKeys:
    """The `Idempotency-Key` that each step has had, over all retries and resends."""

    def __init__(self):
        self.by_step = {}

    def each_step_has_a_key_of_its_own_and_keeps_it(self, run):
        for each in run.ran:
            key = each.envelope.metadata.headers.get("Idempotency-Key")
            if run.order.key is None or step_of(each) == run.order.key:
                assert key == run.order.key
            else:
                assert key not in (None, run.order.key)
                assert self.by_step.setdefault(step_of(each), key) == key
        assert len(set(self.by_step.values())) == len(self.by_step)


def step_of(record):
    """All that an attempt's key may depend on."""
    step = request_of(record)
    return step if record.request.strategy == "direct" else (step, record.agent)


def request_of(record):
    above = record.above
    if above is None:
        return record.run.order.key
    intent, payload = asked_by(record.request)
    # One that has failed with nothing done leaves its key to the next.
    earlier = [
        asked_by(request)[0]
        for request, response in record.run.answers
        if request.emitter is record.request.emitter
        and request.position < record.request.position
        and (response.ok or response.error.may_have_run)
    ]
    # The agents of a fallback stand in for each other, so their equal steps are one.
    emitter = request_of(above) if above.request.strategy == "fallback" else step_of(above)
    return emitter, intent, repr(payload), earlier.count(intent)
