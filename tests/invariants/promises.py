"""What the core promises of every run."""

from collections import Counter

from .draws import MAX_DEPTH, MAX_HOPS, expected_candidates, meets
from .witness import eventually

NOT_CALLED = {"AGENT_NOT_READY", "PLUGIN_ERROR", "CIRCUIT_OPEN", "UNAUTHORIZED", "AGENT_TIMEOUT"}


def every_attempt_ends_once(run):
    assert eventually(lambda: Counter(run.ended[:]) == Counter(run.tries[:]))
    assert eventually(lambda: not any(each.in_handler for each in run.tries))


def limits_hold(run):
    assert len(run.tries) <= MAX_HOPS
    assert all(len(each.envelope.routing_metadata.call_chain) <= MAX_DEPTH for each in run.ran)


def the_tree_shows_every_attempt(run):
    def counted(responses):
        stamps = [each.metadata for each in responses]
        return Counter((each.request_id, each.agent) for each in stamps if each.agent)

    shown = counted(run.response.walk())
    assert shown >= counted(each.response for each in run.ran)
    if not run.aborted:
        assert shown == counted(each.response for each in run.tries)
        assert all(each.spec or each.code in NOT_CALLED for each in run.tries)


def the_strategy_decides(run):
    response, (intent, strategy, payload, *_) = run.response, run.order
    candidates = expected_candidates(run.specs.values(), intent, payload)
    path = list(response.metadata.decision_path)
    assert path == [each.metadata.agent for each in response.attempts] == candidates[: len(path)]
    if run.aborted:
        return
    if response.metadata.agent is None:
        reasons = ["HOP_LIMIT_EXCEEDED", "PLUGIN_ERROR", "UNAUTHORIZED", "ROUTING_ERROR"]
        assert response.error.code in reasons + ["CAPABILITY_NOT_FOUND"] * (not candidates)
    elif strategy == "direct":
        assert len(path) == 1
    elif strategy == "fallback":
        ends = [
            each.ok or each.error.final or each.error.may_have_run for each in response.attempts
        ]
        assert not any(ends[:-1])
        assert ends[-1] or path == candidates
        assert response.metadata.agent == path[-1]
    else:
        assert path == candidates
        assert response.ok == all(each.ok for each in response.attempts)


def agents_get_only_payloads_that_meet_their_conditions(run):
    assert all(meets(each.envelope.payload, each.spec.when) for each in run.ran)


def an_abort_ends_the_whole_request(run):
    if run.aborter:
        assert not run.response.ok
        # A durable request may have stopped itself first, on another thread.
        first = run.aborter.request.aborted
        assert run.response.error.code == first.code
        assert run.is_durable or first.code == ("CANCELLED" if run.cancel else "ABORTED")
        assert "is_stopping" in run.aborter.signs_of_abort
        if run.aborter.spec.emits and not run.aborter.spec.is_async:
            assert "RequestAborted" in run.aborter.signs_of_abort
    elif not run.is_durable:
        assert not run.aborted
    if not run.is_concurrent:  # else one may have passed the check just before the abort
        assert not any(each.began_after_abort for each in run.tries)


def an_abort_cancels_a_coroutine(run):
    if run.aborter and run.aborter.spec.is_async:
        assert "CancelledError" in run.aborter.signs_of_abort


def a_reader_gets_each_event_once_and_in_order(run):
    assert all(each.is_streaming == bool(run.order.reader) for each in run.ran if not run.aborted)
    if not run.order.reader:
        return
    read = [(each.data, each.agent, each.intent, each.attempt) for each in run.events]
    if not run.aborted:
        assert Counter(read) == Counter(run.published)
        assert run.is_concurrent or read == run.published
    for attempt in {event[-1] for event in read}:
        got, sent = ([e for e in events if e[-1] == attempt] for events in (read, run.published))
        assert got == sent[: len(got)]
