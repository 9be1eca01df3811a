"""The hooks, which find each request's and attempt's live record and hand over to it."""

import contextvars
import copy
import json
import uuid
from collections.abc import Generator, Mapping
from typing import Any

import attrs

from intentrouter import (
    AgentDefinition,
    AgentResponse,
    BaseAgent,
    Capability,
    ErrorCode,
    ErrorInfo,
    IntentEnvelope,
    Router,
    RoutingStrategy,
    hookimpl,
)
from intentrouter.plugin_kit import Attempt, Request

from .. import _errors as errors
from .._errors import StoreError
from .._storage.records import Kind
from . import own_keys
from .attempts import LiveAttempt
from .candidates import capabilities_for
from .codec import Codec
from .emitter import Asked
from .gate import Gate, Settings, Verdict
from .keeper import log
from .keys import key_headers, read_key
from .steps import LiveStep

Wrapper = Generator[None, AgentResponse, AgentResponse]

_AT_ONCE = (RoutingStrategy.GATHER, RoutingStrategy.PARALLEL)
_NOT_AWAITED = ErrorInfo(ErrorCode.CANCELLED, "Nobody waits for this step any more.")


class Human(BaseAgent):
    """Within a durable request, the `intentrouter_handle` hook answers in its place."""

    definition = AgentDefinition(
        name="durable-ask",
        description="Asks a person, and has the request wait for the answer.",
        capabilities=[Capability("human.ask", effects="repeatable")],
        node_priority=1_000_000,  # so that a test's stand-in ranks first
    )

    def handle_intent(self, env: IntentEnvelope) -> AgentResponse:
        return AgentResponse.failure(errors.NOT_DURABLE)


@attrs.define
class Resumption:
    """A stored request that `answer` or `recover` is sending again."""

    id: str
    only_if_due: bool
    concerns_us: bool = False  # it has begun, or could not for want of a service


@attrs.frozen
class OwnKey:
    """A follow-up with a key of its own, which is being routed as a root."""

    envelope: IntentEnvelope  # as it is to be stored, without what is left of its sender's time
    key: str


class Hooks:
    """Most go first, so that a record answers before other plugins act, and holds what they did."""

    def __init__(self, router: Router, settings: Settings) -> None:
        self.router = router
        self._settings = settings
        self._admitted: dict[str | None, Resumption | OwnKey] = {}  # by an unguessable trace id

    def route_as_root(
        self,
        envelope: IntentEnvelope,
        why: Resumption | OwnKey,
        services: Mapping[Any, Any] | None,
        *,
        inside_an_agent: bool,
    ) -> AgentResponse:
        """For an envelope that has passed the admit hooks already."""
        trace_id = uuid.uuid4().hex
        ids = attrs.evolve(envelope.metadata, trace_id=trace_id)
        envelope = attrs.evolve(envelope, metadata=ids)
        self._admitted[trace_id] = why
        try:
            if inside_an_agent:  # where routing would make it that agent's follow-up
                return contextvars.Context().run(self.router.route, envelope, services=services)
            return self.router.route(envelope, services=services)
        finally:
            self._admitted.pop(trace_id, None)

    @hookimpl
    def intentrouter_agents(self) -> list[BaseAgent]:
        return [Human()]

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> ErrorInfo | None:
        if request.emitter is None:
            if why := self._admitted.pop(request.envelope.metadata.trace_id, None):
                request.state[type(why)] = why
                request.skip_admit()
            return None
        key = own_keys.own_key(request)
        if isinstance(key, ErrorInfo):
            return key
        live = _recorded_emitter(request)
        if live is None or request.in_transaction:  # its record would outlive a rollback
            return None
        position = request.position if LiveAttempt in request.emitter.state else None
        asked = Asked(live.run.codec, request.envelope, key)
        with live.run.lock:
            live.run.activity.note_step()
            record = live.emitter.step_for(request, asked, position)
            if record is None:
                return request.aborted or _NOT_AWAITED
            request.state[LiveStep] = LiveStep(live.run, request, record)
        return request.aborted or (None if request.restored else asked.refusal)

    @hookimpl(trylast=True)
    def intentrouter_admit(self, request: Request) -> IntentEnvelope | None:
        """An agent's edit must not reach the sender, who would see it on the first run alone."""
        envelope = request.envelope
        # Each step of a keyed request has a key. What a transaction sends is no step.
        if request.in_transaction or not key_headers(envelope.metadata.headers):
            return None
        try:
            return attrs.evolve(envelope, payload=copy.deepcopy(envelope.payload))
        except Exception:  # nor can it be stored, and that refusal says why
            return None

    @hookimpl(tryfirst=True)
    def intentrouter_after_admit(self, request: Request) -> ErrorInfo | None:
        if request.in_transaction and _would_be_recorded(request):
            return errors.IN_TRANSACTION
        if request.emitter is not None:
            key = own_keys.own_key(request)
            return self._route_apart(request, key) if isinstance(key, str) else key
        try:
            verdict = self._verdict(request)
        except StoreError as error:
            log.error("A durable request was refused. %s", error)
            return errors.store_failed(error)
        if not isinstance(verdict, LiveStep):
            return verdict
        request.state[LiveStep] = verdict
        return None

    def _verdict(self, request: Request) -> Verdict:
        if resumption := request.state.get(Resumption):
            gate = Gate(self._settings, self.router, request)
            verdict = gate.resume(resumption.id, only_if_due=resumption.only_if_due)
            is_refused = isinstance(verdict, ErrorInfo) and verdict.code == "REQUEST_INTERRUPTED"
            resumption.concerns_us = isinstance(verdict, LiveStep) or is_refused
            return verdict
        if own := request.state.get(OwnKey):
            return Gate(self._settings, self.router, request).send(own.envelope, own.key)
        key = read_key(request.envelope.metadata.headers)
        if not isinstance(key, str):
            return key
        return Gate(self._settings, self.router, request).send(request.envelope, key)

    def _route_apart(self, request: Request, key: str) -> ErrorInfo | None:
        """As a root, so that its waiting or its lost lease does not abort its sender."""
        step: LiveStep | None = request.state.get(LiveStep)
        if step is not None and step.record.kind is None:  # it was begun as a step like any other
            return None
        if refusal := own_keys.barred(request):
            return refusal
        if step is not None:
            served_by = capabilities_for(self.router, request.envelope)
            step.outputs |= {name: it.output for name, it in served_by.items() if it.output}
            with step.run.lock:
                step.run.commit()
        if request.aborted:
            return request.aborted
        own = OwnKey(own_keys.as_root(request), key)
        routing = attrs.evolve(own.envelope.routing, deadline=request.time_left())
        envelope = attrs.evolve(own.envelope, routing=routing)
        response = self.route_as_root(envelope, own, request.services, inside_an_agent=True)
        if response.error is not None:
            error = Codec(self.router.converter).error_as_restored(response.error)
            response = attrs.evolve(response, error=error)
        request.restore(response)
        return None

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_route(self, request: Request) -> Wrapper:
        step: LiveStep | None = request.state.get(LiveStep)
        if step is None:
            return (yield)
        try:
            response = step.as_restored((yield))
        except BaseException as error:
            _cut_off(step, request, error)
            raise
        if response.error is None or request.emitter is None or request.aborted:
            return response
        return attrs.evolve(response, error=step.run.codec.error_as_restored(response.error))

    @hookimpl(tryfirst=True)
    def intentrouter_admit_attempt(self, request: Request, attempt: Attempt) -> ErrorInfo | None:
        step: LiveStep | None = request.state.get(LiveStep)
        if step is None:
            return None
        with step.run.lock:
            live = attempt.state[LiveAttempt] = LiveAttempt(step, attempt)
            return live.admit(attempt)

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_handle(self, attempt: Attempt) -> Wrapper:
        live: LiveAttempt | None = attempt.state.get(LiveAttempt)
        if live is None:
            return (yield)
        response, request = live.step.as_restored((yield)), attempt.request
        if response.error is None or request.aborted:
            return response
        with live.run.lock:
            error = live.judge(attempt, response.error)
        if request.emitter is not None:
            # Its emitter finds it in `attempts`. Logs and traces have yet to see the exception.
            error = live.run.codec.error_as_restored(error, keep_exception=True)
        return attrs.evolve(response, error=error)

    @hookimpl(specname="intentrouter_handle", trylast=True)
    def intentrouter_handle_question(self, attempt: Attempt) -> AgentResponse | None:
        live: LiveAttempt | None = attempt.state.get(LiveAttempt)
        if attempt.definition.name != Human.definition.name:
            return None
        request = attempt.request
        if request.in_transaction:
            return AgentResponse.failure(errors.WAITS_IN_TRANSACTION)
        if live is None:
            return None
        if request.emitter is None:
            return AgentResponse.failure(errors.NOT_A_FOLLOW_UP)
        _, question = live.run.codec.dump_payload(request.envelope.payload)
        with live.run.lock:
            answer = None if request.aborted else _ask(attempt, live, question)
        if answer is None:
            return AgentResponse.failure(request.aborted or _NOT_AWAITED)
        return AgentResponse.success(json.loads(answer))

    @hookimpl(tryfirst=True)
    def intentrouter_attempted(self, attempt: Attempt, response: AgentResponse) -> None:
        if live := attempt.state.get(LiveAttempt):
            with live.run.lock:
                live.end(attempt, response)

    @hookimpl(tryfirst=True)
    def intentrouter_late_outcome(self, attempt: Attempt, response: AgentResponse) -> None:
        if live := attempt.state.get(LiveAttempt):
            with live.run.lock:
                live.end_late(attempt, response)

    @hookimpl(tryfirst=True)
    def intentrouter_routed(self, request: Request, response: AgentResponse) -> None:
        if step := request.state.get(LiveStep):
            with step.run.lock:
                step.note_answer(request, response)
                step.commit(request, response.error)
                if emitter := _recorded_emitter(request):
                    emitter.emitter.hand_over(request, step.record, response)
                    step.run.activity.note_step()
        # `router.send` returns an abort's error, where `emit_intent` raises it.
        if request.abandoned or (request.aborted and not response.ok):
            _tell_its_emitter(request)

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        for run in self._settings.keeper.stop():
            run.stop(errors.closing(), recover=True)
        self._settings.store.database.close()


def _ask(attempt: Attempt, live: LiveAttempt, question: str) -> str | None:
    """A person's answer. If there is none yet, the run stops to wait for it."""
    run, request, step = live.run, attempt.request, live.step.record
    if step.kind is Kind.CALL:
        step.kind = Kind.WAIT
        run.history.save(step)
    answer = run.ask(live.record.id, question)
    if answer is None and not request.aborted:
        path = _path_to(attempt)
        run.activity.note_idle(
            it.state[LiveAttempt].record.id for it in path if LiveAttempt in it.state
        )
        in_a_branch = any(_is_a_branch(each.request) for each in path)
        run.activity.let_others_settle(request, run.lease.store.lease, in_a_branch=in_a_branch)
        if not request.abandoned:
            run.wait_for_a_person()
    return answer


def _path_to(attempt: Attempt | None) -> list[Attempt]:
    return [] if attempt is None else [*_path_to(attempt.request.emitter), attempt]


def _is_a_branch(request: Request) -> bool:
    is_from_a_thread = request.emitter is not None and request.position is None
    return is_from_a_thread or request.strategy in _AT_ONCE


def _would_be_recorded(request: Request) -> bool:
    if request.emitter is None:
        return Resumption in request.state or bool(key_headers(request.envelope.metadata.headers))
    # A plugin may tell of an agent's own transaction only after the step was begun.
    return request.has_own_key or LiveStep in request.state


def _recorded_emitter(request: Request) -> LiveAttempt | None:
    """An agent whose `handle()` was called directly meets no hook, and is part of its caller."""
    emitter = request.emitter
    while emitter is not None and LiveAttempt not in emitter.state:
        emitter = emitter.request.emitter
    return None if emitter is None else emitter.state[LiveAttempt]


def _tell_its_emitter(request: Request) -> None:
    if emitter := _recorded_emitter(request):
        emitter.lost_a_follow_up = True


def _cut_off(step: LiveStep, request: Request, exception: BaseException) -> None:
    """An exception is no answer, so an emitter that catches it must not go on."""
    if request.abandoned:
        _tell_its_emitter(request)
    error = errors.interrupted(f"{type(exception).__name__} has cut the request off.")
    with step.run.lock:
        if not request.abandoned or request.emitter is None:
            # Ctrl-C and `sys.exit()` end the process. A `propagate` type is the host's affair.
            step.run.stop(error, recover=not isinstance(exception, Exception))
        step.commit(request, error)
