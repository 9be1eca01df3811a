"""The hooks, which find each request's and attempt's live record and hand over to it."""

import copy
from collections.abc import Generator
from math import inf
from time import monotonic
from typing import cast

import attrs

from intentrouter import AgentResponse, BaseAgent, ErrorInfo, IntentEnvelope, Problem, hookimpl
from intentrouter.plugin_kit import Attempt, Request

from .. import _errors as errors
from .._errors import StoreError, log
from .._storage.records import Kind, Status, StoredAttempt
from .._terms import START
from .._watcher import Watcher
from . import own_keys, waits
from .attempts import LiveAttempt
from .candidates import capabilities_for
from .codec import Codec
from .emitter import Asked
from .gate import Gate, Settings, Verdict
from .keys import key_headers, read_key
from .roots import OwnKey, Resumption, Roots, Starting, Undoing
from .run import Run
from .starting import start
from .steps import LiveStep
from .undoing import finish_undos, undo_what_is_left
from .undos import is_routers_undo

Wrapper = Generator[None, AgentResponse, AgentResponse]

_LOOK_FOR_A_WATCHER_EVERY = 60  # seconds


class Hooks:
    """Most go first, so that a record answers before other plugins act, and holds what they did."""

    def __init__(self, roots: Roots, settings: Settings, watcher: Watcher | None) -> None:
        self.router = roots.router
        self._roots = roots
        self._settings = settings
        self._watcher = watcher
        self._looked_for_a_watcher = -inf

    @hookimpl
    def intentrouter_agents(self) -> list[BaseAgent]:
        return [waits.StandIn()]

    @hookimpl
    def intentrouter_started(self) -> None:
        if self._watcher is not None:
            self._watcher.start()

    @hookimpl
    def intentrouter_check(self) -> list[Problem]:
        store = self._settings.store
        if self._watcher is not None or not store.database.may_exist():
            return []
        try:
            is_unwatched = store.has_unwatched_timers()
        except StoreError as error:
            return [Problem(kind="unusable_store", message=str(error))]
        return [Problem(kind="unwatched_timers", message=errors.UNWATCHED)] if is_unwatched else []

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request) -> ErrorInfo | None:
        if request.emitter is None:
            self._roots.recognise(request)
            self.intentrouter_started()  # this may be a fork, or the plugin have been added late
            return None
        if is_routers_undo(request):
            return _admit_undo(request)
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
                return request.aborted or errors.NOT_AWAITED
            live.run.undos.note_sent(request, record)
            if request.undoes is not None:
                request.state[StoredAttempt] = live.run.undos.attempt_of(request.undoes)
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
        try:
            finish_undos(verdict.run, request, self._roots)
        except BaseException as error:
            _cut_off(verdict, request, error)
            raise
        return None

    def _only_undo(self, run: Run, request: Request, gate: Gate) -> ErrorInfo | None:
        try:
            finish_undos(run, request, self._roots)
        finally:
            run.end(None)
        return gate.ending_of(run.lease.request)

    def _verdict(self, request: Request) -> Verdict:
        if Undoing in request.state:
            return None
        if resumption := request.state.get(Resumption):
            gate = Gate(self._settings, self.router, request)
            verdict = gate.resume(resumption.id, only_if_due=resumption.only_if_due)
            is_refused = isinstance(verdict, ErrorInfo) and verdict.code == "REQUEST_INTERRUPTED"
            resumption.concerns_us = isinstance(verdict, LiveStep | Run) or is_refused
            return self._only_undo(verdict, request, gate) if isinstance(verdict, Run) else verdict
        if own := request.state.get(OwnKey):
            return Gate(self._settings, self.router, request).send(own.envelope, own.key)
        key = read_key(request.envelope.metadata.headers)
        if not isinstance(key, str):
            return key
        if starting := request.state.get(Starting):
            return Gate(self._settings, self.router, request).start(request.envelope, key, starting)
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
        response = self._roots.route_apart(envelope, own, request.services)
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
        if undoing := request.state.get(Undoing):
            with undoing.run.lock:
                attempt.restore(undoing.run.undos.unfinished())
        if step := request.state.get(LiveStep):
            with step.run.lock:
                live = attempt.state[LiveAttempt] = LiveAttempt(step, attempt)
                refusal = live.admit(attempt)
            if refusal is not None or attempt.restored:
                return refusal
        # Here, since a `handle` wrapper may open a transaction, which a root must not be inside.
        if attempt.definition.name == waits.AGENT and request.envelope.intent.name == START:
            return start(attempt, self._roots)
        return None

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
    def intentrouter_handle_wait(self, attempt: Attempt) -> AgentResponse | None:
        if attempt.definition.name != waits.AGENT or not waits.is_a_wait(attempt.request):
            return None
        return waits.wait(attempt, attempt.state.get(LiveAttempt))

    @hookimpl
    def intentrouter_before_undo(self, attempt: Attempt, response: AgentResponse) -> bool:
        if (live := attempt.state.get(LiveAttempt)) is None:
            return False
        with live.run.lock:
            may_go_ahead = live.prepare_to_undo(attempt, response)
        undo_what_is_left(live.run, self._roots, attempt.request.services)
        return not may_go_ahead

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
            undo_what_is_left(live.run, self._roots, attempt.request.services)

    @hookimpl(tryfirst=True)
    def intentrouter_routed(self, request: Request, response: AgentResponse) -> None:
        is_withdrawn = request.abandoned and not request.aborted and waits.is_a_wait(request)
        if step := request.state.get(LiveStep):
            with step.run.lock:
                step.note_answer(request, response)
                if undone := request.state.get(StoredAttempt):
                    step.run.undos.note_outcome(undone, step.record, response.error)
                step.commit(request, response.error)
                if emitter := _recorded_emitter(request):
                    emitter.emitter.hand_over(request, step.record, response)
                    step.run.activity.note_step()
                if is_withdrawn and step.record.kind is Kind.WAIT:
                    step.run.withdraw(it.id for it in step.run.history.attempts_at(step.record))
            undo_what_is_left(step.run, self._roots, request.services)
        # `router.send` returns an abort's error, where `emit_intent` raises it.
        if (request.abandoned and not is_withdrawn) or (request.aborted and not response.ok):
            _tell_its_emitter(request)
        if request.emitter is None and _leaves_a_timer(request):
            self._warn_if_unwatched(request)

    def _warn_if_unwatched(self, request: Request) -> None:
        if monotonic() < self._looked_for_a_watcher + _LOOK_FOR_A_WATCHER_EVERY:
            return
        if request.services:
            self._looked_for_a_watcher = monotonic()
            log.warning(
                "A durable request that came with services waits for a time. No watcher has "
                "those, so only recover(services=...) will wake it. Or give them to the router."
            )
        elif self._watcher is None:
            self._looked_for_a_watcher = monotonic()
            for problem in self.intentrouter_check():
                log.warning("%s", problem.message)

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        if self._watcher is not None:
            self._watcher.stop()
        for run in self._settings.keeper.stop():
            run.stop(errors.closing(), recover=True)
        self._settings.store.database.close()


def _admit_undo(request: Request) -> ErrorInfo | None:
    """It is a step of the attempt that it undoes, unless that is inside a transaction."""
    holder = request.root.state.get(LiveStep) or request.root.state.get(Undoing)
    if holder is None or request.undoes is None:
        return None
    run: Run = holder.run
    asked = Asked(run.codec, request.envelope, None)
    with run.lock:
        undone = run.undos.attempt_of(request.undoes)
        if undone is None or (request.in_transaction and undone.undo_state is None):
            return None
        if refusal := run.admit_undo(request):
            return refusal
        record = run.undos.step_for(undone, asked.intent, asked.payload)
        request.state[StoredAttempt] = undone
        request.state[LiveStep] = LiveStep(run, request, record)
    return None


def _leaves_a_timer(root: Request) -> bool:
    if starting := root.state.get(Starting):
        return starting.request_id is not None
    ending = root.state[LiveStep].run.ending if LiveStep in root.state else None
    return ending is not None and ending.status is Status.WAITING and ending.due


def _would_be_recorded(request: Request) -> bool:
    if request.emitter is None:
        return Resumption in request.state or bool(key_headers(request.envelope.metadata.headers))
    # A plugin may tell of an agent's own transaction only after the step was begun.
    return request.has_own_key or (LiveStep in request.state and not is_routers_undo(request))


def _recorded_emitter(request: Request) -> LiveAttempt | None:
    """An agent whose `handle()` was called directly meets no hook, and is part of its caller."""
    while (emitter := request.emitter) is not None and not is_routers_undo(request):
        if live := emitter.state.get(LiveAttempt):
            return cast(LiveAttempt, live)
        request = emitter.request
    return None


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
