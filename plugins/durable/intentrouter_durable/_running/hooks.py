"""The hooks, which find each request's and attempt's live record and hand over to it."""

import json
from collections.abc import Generator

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
    hookimpl,
)
from intentrouter.plugin_kit import Attempt, Request

from .. import _errors as errors
from .._errors import StoreError
from .attempts import LiveAttempt
from .gate import Gate
from .keeper import log
from .keys import read_key
from .steps import LiveStep

Wrapper = Generator[None, AgentResponse, AgentResponse]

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
    has_begun: bool = False


class Hooks:
    """All go first, so that a record answers before other plugins act, and holds what they did."""

    def __init__(self, router: Router, gate: Gate) -> None:
        self.resumptions: dict[str | None, Resumption] = {}  # by a trace id that nobody can guess
        self.router = router
        self._gate = gate

    @hookimpl
    def intentrouter_agents(self) -> list[BaseAgent]:
        return [Human()]

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> ErrorInfo | None:
        if request.emitter is None:
            if resumption := self.resumptions.pop(request.envelope.metadata.trace_id, None):
                request.state[Resumption] = resumption
                request.skip_admit()
            return None
        emitter = _recorded_emitter(request)
        if emitter is None:
            return None
        position = request.position if LiveAttempt in request.emitter.state else None
        step, refusal = emitter.emitter.begin_step(request, position)
        if step is None:
            return request.aborted or _NOT_AWAITED
        request.state[LiveStep] = step
        return request.aborted or (None if request.restored else refusal)

    @hookimpl(tryfirst=True)
    def intentrouter_after_admit(self, request: Request) -> ErrorInfo | None:
        if request.emitter is not None:
            return None
        resumption = request.state.get(Resumption)
        try:
            if resumption is not None:
                verdict = self._gate.resume(
                    self.router, request, resumption.id, only_if_due=resumption.only_if_due
                )
                resumption.has_begun = isinstance(verdict, LiveStep)
            elif isinstance(key := read_key(request.envelope.metadata.headers), str):
                verdict = self._gate.send(self.router, request, key)
            else:
                return key
        except StoreError as error:
            log.error("A durable request was refused. %s", error)
            return errors.store_failed(error)
        if not isinstance(verdict, LiveStep):
            return verdict
        request.state[LiveStep] = verdict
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
        error = live.with_earlier_doubt(attempt, response.error)
        if request.emitter is not None:
            # Its emitter finds it in `attempts`. Logs and traces have yet to see the exception.
            error = live.run.codec.error_as_restored(error, keep_exception=True)
        return attrs.evolve(response, error=error)

    @hookimpl(specname="intentrouter_handle", trylast=True)
    def intentrouter_handle_question(self, attempt: Attempt) -> AgentResponse | None:
        live: LiveAttempt | None = attempt.state.get(LiveAttempt)
        if live is None or attempt.definition.name != Human.definition.name:
            return None
        request = attempt.request
        if request.emitter is None:
            return AgentResponse.failure(errors.NOT_A_FOLLOW_UP)
        _, question = live.run.codec.dump_payload(request.envelope.payload)
        answer = None if request.aborted else live.run.ask(live.record.id, question)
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
        _tell_an_abandoned_emitter(request)
        if step := request.state.get(LiveStep):
            with step.run.lock:
                step.note_answer(request, response)
                step.commit(request, response.error)

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        for run in self._gate.keeper.stop():
            run.stop(errors.closing(), recover=True)
        self._gate.store.database.close()


def _recorded_emitter(request: Request) -> LiveAttempt | None:
    """An agent whose `handle()` was called directly meets no hook, and is part of its caller."""
    emitter = request.emitter
    while emitter is not None and LiveAttempt not in emitter.state:
        emitter = emitter.request.emitter
    return None if emitter is None else emitter.state[LiveAttempt]


def _tell_an_abandoned_emitter(request: Request) -> None:
    if request.abandoned and (emitter := _recorded_emitter(request)):
        emitter.lost_a_follow_up = True


def _cut_off(step: LiveStep, request: Request, exception: BaseException) -> None:
    """An exception is no answer, so an emitter that catches it must not go on."""
    _tell_an_abandoned_emitter(request)
    error = errors.interrupted(f"{type(exception).__name__} has cut the request off.")
    with step.run.lock:
        if not request.abandoned or request.emitter is None:
            # Ctrl-C and `sys.exit()` end the process. A `propagate` type is the host's affair.
            step.run.stop(error, recover=not isinstance(exception, Exception))
        step.commit(request, error)
