"""A wait's attempt: it gets its answer from the store, or stops the run until there is one."""

import json

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    Effects,
    ErrorInfo,
    IntentEnvelope,
    RoutingStrategy,
)
from intentrouter.plugin_kit import Attempt, Request

from .. import _errors as errors
from .._storage.records import Kind, Outcome, StoredWait, WaitKind
from .._storage.waits import NewWait
from .._terms import ASK, SLEEP, START, WAIT_FOR, Terms
from .._waiting import check_signal
from .attempts import LiveAttempt

AGENT = "durable-ask"  # stored attempts have this name
UNDO = "durable.undo"

_KINDS = {ASK: WaitKind.QUESTION, SLEEP: WaitKind.SLEEP, WAIT_FOR: WaitKind.SIGNAL}
_AT_ONCE = (RoutingStrategy.GATHER, RoutingStrategy.PARALLEL)


class StandIn(BaseAgent):
    """Where one of its intents can be served, a hook answers in its place."""

    definition = AgentDefinition(
        name=AGENT,
        description="Has a durable request wait for a person, a time or a signal.",
        capabilities=[
            *(Capability(intent, effects="repeatable") for intent in (*_KINDS, UNDO)),
            Capability(START, effects="once"),
        ],
        node_priority=1_000_000,  # so that a test's stub ranks first
    )

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        return AgentResponse.failure(errors.NOT_DURABLE)


def is_a_wait(request: Request) -> bool:
    return request.envelope.intent.name in _KINDS


def terms_of(request: Request) -> Terms:
    assert request.emitter is not None
    inherited = request.emitter.request.envelope.metadata.headers
    return Terms.read(request.envelope.metadata.headers, inherited=inherited)


def wait(attempt: Attempt, live: LiveAttempt | None) -> AgentResponse:
    request = attempt.request
    if refusal := _refusal(request, live):
        return AgentResponse.failure(refusal)
    assert live is not None
    try:
        new = _new_wait(request, live)
    except (TypeError, ValueError, LookupError):
        name = request.envelope.intent.name
        message = f"Send {name!r} with the function that intentrouter_durable has for it."
        return AgentResponse.failure(errors.invalid(message))
    is_new = live.step.record.kind is Kind.CALL  # for one on record, the code has run again already
    if is_new and (agent := _must_not_run_again(attempt, new)):
        return AgentResponse.failure(errors.waits_beneath_once(agent))
    with live.run.lock:
        found = None if request.aborted else _see_through(attempt, live, new)
    if found is None:
        return AgentResponse.failure(request.aborted or errors.NOT_AWAITED)
    if found.answer is not None:
        return AgentResponse.success(json.loads(found.answer))
    if found.kind is WaitKind.SLEEP:
        return AgentResponse.success()
    return AgentResponse.failure(errors.expired(found.signal))


def _refusal(request: Request, live: LiveAttempt | None) -> ErrorInfo | None:
    if request.in_transaction:
        return errors.WAITS_IN_TRANSACTION
    if live is None:
        return errors.NOT_DURABLE
    if request.emitter is None:
        return errors.NOT_A_FOLLOW_UP
    if request.is_undoing:
        return errors.WAITS_IN_UNDO
    routing = request.envelope.routing
    is_of_schema_1 = live.step.record.kind is None  # it has been asked, and its answer counts
    if (routing.timeout, routing.deadline) != (None, None) and not is_of_schema_1:
        return errors.NO_TIMEOUT
    return None


def _new_wait(request: Request, live: LiveAttempt) -> NewWait:
    kind, terms = _KINDS[request.envelope.intent.name], terms_of(request)
    data, text = live.run.codec.dump_payload(request.envelope.payload)
    if kind is WaitKind.SLEEP and terms.moment(0) is None:
        raise ValueError
    signal = check_signal(data["signal"]) if kind is WaitKind.SIGNAL else None
    return NewWait(live.record.id, kind, text, signal, terms)


def _must_not_run_again(attempt: Attempt, new: NewWait) -> str | None:
    """The nearest agent above the wait whose own code would run twice, against its `effects`."""
    is_a_plain_question = new.kind is WaitKind.QUESTION and new.terms.answer_type is None
    for above in reversed(_path_to(attempt.request.emitter)):
        effects = above.capability.effects
        if effects is Effects.ONCE or (effects is None and not is_a_plain_question):
            return above.definition.name
    return None


def _see_through(attempt: Attempt, live: LiveAttempt, new: NewWait) -> StoredWait | None:
    """The wait once it is over. None if the run stops for it, or its agent has withdrawn it."""
    run, request, step = live.run, attempt.request, live.step.record
    if step.kind is Kind.CALL:
        step.kind = Kind.WAIT
        run.history.save(step)
    found = run.look_at(new)
    if found is None or _is_over(found):
        return found
    run.note_open_wait(found, request)
    path = _path_to(attempt)
    held_up = [it.state[LiveAttempt].record.id for it in path if LiveAttempt in it.state]
    run.activity.note_idle(held_up)
    # An async agent may have made a task that has not come to its first step yet.
    in_a_branch = any(each.is_async or _is_a_branch(each.request) for each in path)
    # An agent that withdrew it in an earlier run is about to do so again.
    is_alone = not (in_a_branch or run.activity.is_busy or found.outcome is Outcome.WITHDRAWN)
    if not (is_alone and run.activity.stays_quiet()):
        run.activity.let_others_settle(request, run.lease.store.lease)
        if request.aborted or request.abandoned:
            return None
        if (found := run.look_at(new)) is None or _is_over(found):
            run.activity.note_busy(held_up)
            return found
    run.stop_to_wait()
    return None


def _is_over(wait: StoredWait) -> bool:
    return wait.answer is not None or wait.outcome is Outcome.EXPIRED


def _path_to(attempt: Attempt | None) -> list[Attempt]:
    return [] if attempt is None else [*_path_to(attempt.request.emitter), attempt]


def _is_a_branch(request: Request) -> bool:
    is_from_a_thread = request.emitter is not None and request.position is None
    return is_from_a_thread or request.strategy in _AT_ONCE
