"""What a key means for the request that brings it: a first run, a resumed one, or an answer."""

import json
import uuid
from collections.abc import Callable
from typing import Any

import attrs

from intentrouter import ErrorInfo, IntentEnvelope, Router, WireError
from intentrouter.plugin_kit import Request, printable

from .. import _errors as errors
from .._storage import waits
from .._storage.lease import Lease
from .._storage.records import Status, Step, StoredRequest
from .._storage.store import KeyExpired, Store
from . import callers
from .candidates import capabilities_for
from .codec import Codec
from .history import History
from .keeper import Keeper
from .keys import digest
from .roots import Starting
from .run import Run
from .sameness import is_same
from .steps import LiveStep

_MAX_ID_LENGTH = 255  # it goes into an index
# In a root's `state`. The journal links a request's runs by it.
DURABLE_ID = "durable_request_id"

Scope = Callable[[IntentEnvelope], Any]
Verdict = LiveStep | ErrorInfo | None  # None: the stored response has been restored


@attrs.frozen
class Settings:
    store: Store
    keeper: Keeper
    scope: Scope | None
    include_secrets: bool


class Gate:
    """For one root request."""

    def __init__(self, settings: Settings, router: Router, request: Request) -> None:
        self._settings, self._router, self._request = settings, router, request
        self._store = settings.store.within(request.time_left())
        self._codec = Codec(router.converter)
        self._owner = uuid.uuid4().hex
        self._is_recovery = False

    def send(self, envelope: IntentEnvelope, key: str) -> Verdict:
        try:
            new = self._to_store(envelope, key)
            return self._add_or_go_on(new, envelope)
        except WireError as fault:
            return errors.unstorable_payload(fault)
        except KeyExpired:
            return errors.KEY_EXPIRED

    def start(self, envelope: IntentEnvelope, key: str, starting: Starting) -> ErrorInfo:
        """Store it for later. Its answer, for the plugins that watch, is then that it waits."""
        try:
            new = attrs.evolve(self._to_store(envelope, key), started_by=starting.started_by)
            if refusal := self._cannot_run(envelope, new):
                return refusal
            while not self._store.add_for_later(new, starting.terms):
                if (found := self._store.get(new.id)) is not None:
                    conflict = self._conflict(found, new, envelope)
                    starting.request_id = None if conflict else found.request_id
                    return conflict or errors.STARTED_BEFORE
                new = attrs.evolve(new, request_id=uuid.uuid4().hex)
        except WireError as fault:
            return errors.unstorable_payload(fault)
        except KeyExpired:
            return errors.KEY_EXPIRED
        starting.request_id = new.request_id
        return errors.waiting(new.request_id, [])

    def _cannot_run(self, envelope: IntentEnvelope, new: StoredRequest) -> ErrorInfo | None:
        """Now, while there is somebody to tell."""
        served_by = capabilities_for(self._router, envelope).values()
        if not served_by:
            return errors.not_served(new.intent)
        payload = json.loads(new.envelope).get("payload")
        faults = [self._codec.unfit_input(payload, each.input) for each in served_by]
        if all(faults):
            return errors.invalid(f"The payload does not fit {new.intent!r}: {faults[0]}")
        return None

    def resume(self, id: str, *, only_if_due: bool) -> Verdict | Run:
        """A bare run is one that has only to undo."""

        def may_resume(found: StoredRequest) -> bool:
            is_due = found.due and not found.backs_off and found.runs < self._store.max_runs
            return self._may_resume(found, resend=False) and (is_due or not only_if_due)

        self._is_recovery = only_if_due
        found, claimed = self._store.claim(id, self._owner, may_resume, resend=False)
        if found is None:
            return errors.KEY_EXPIRED
        if not claimed:
            return self._without_running(found)
        lacks = json.loads(found.dropped or "[]")
        return self._to_undo(found, lacks) if found.undo_only else self._take_up(found, lacks=lacks)

    def ending_of(self, found: StoredRequest) -> ErrorInfo | None:
        """Answer as a request has ended."""
        if found.status is Status.CANCELLED:
            return errors.with_id(errors.CANCELLED, found.request_id)
        return self._replay(found)

    def _to_undo(self, found: StoredRequest, lacks: list[str]) -> Run:
        self._request.state[DURABLE_ID] = found.request_id
        history = History(*self._store.records(found.id))
        lease = Lease(self._store, found, self._owner, self._is_recovery, undo_only=True)
        keeper = self._settings.keeper
        run = Run(self._router, self._request, lease, history, keeper, is_first=False, lacks=lacks)
        if found.status is Status.CANCELLED:
            run.undos.mark_due(history.undoable())
        return run

    def _add_or_go_on(self, new: StoredRequest, envelope: IntentEnvelope) -> Verdict:
        def may_resume(found: StoredRequest) -> bool:
            is_same_request = self._conflict(found, new, envelope) is None
            return is_same_request and self._may_resume(found, resend=True)

        while not self._store.add(new, self._owner):
            found, claimed = self._store.claim(new.id, self._owner, may_resume, resend=True)
            if found is None:  # another key's request has this request id, or ours was just pruned
                new = attrs.evolve(new, request_id=uuid.uuid4().hex)
            elif claimed:
                dropped = json.loads(found.dropped or "[]")
                lacks = [name for name in dropped if name not in envelope.context.baggage]
                return self._take_up(found, lacks=lacks)
            else:
                return self._conflict(found, new, envelope) or self._without_running(found)
        return self._begin(new, History(), is_first=True, lacks=[])

    def _to_store(self, envelope: IntentEnvelope, key: str) -> StoredRequest:
        codec, context, intent = self._codec, envelope.context, str(envelope.intent)
        has_scope = self._settings.scope is not None
        scope, _ = codec.dump_payload(self._settings.scope and self._settings.scope(envelope))
        payload, _ = codec.dump_payload(envelope.payload)
        text = self._dump(envelope)
        id = digest(context.tenant_id, context.project_id, scope, key)
        if context.user_id is not None and not self._store.is_of_schema_1(id):
            id = digest(id, context.user_id)
        is_anonymous = context.user_id is None and not has_scope
        return StoredRequest(
            id=id,
            request_id=printable(envelope.metadata.request_id)[:_MAX_ID_LENGTH],
            key=key,
            tenant=json.dumps(context.tenant_id),
            user_id=json.dumps(context.user_id),
            intent=intent,
            fingerprint=digest(intent, payload),
            envelope=text,
            caller=callers.caller_of(codec, id, context) if is_anonymous else None,
            services=callers.names_of(self._request.services),
            dropped=callers.dropped_from(codec, context, text),
        )

    def _dump(self, envelope: IntentEnvelope) -> str:
        include_secrets = self._settings.include_secrets
        try:
            return self._codec.dump_envelope(envelope, include_secrets, None)
        except WireError:  # such as for a Decimal in a plain dict, which `input=` may build again
            inputs = [each.input for each in capabilities_for(self._router, envelope).values()]
            if not inputs:
                raise
        # Each agent that may get it must be able to.
        first, *_ = [self._codec.dump_envelope(envelope, include_secrets, it) for it in inputs]
        return first

    def _conflict(
        self, found: StoredRequest, new: StoredRequest, envelope: IntentEnvelope
    ) -> ErrorInfo | None:
        if found.caller not in (None, new.caller) and new.caller is not None:
            return errors.ANOTHER_CALLER
        if found.fingerprint == new.fingerprint:
            return None
        then, now = (json.loads(each.envelope).get("payload") for each in (found, new))
        is_resend = found.intent == new.intent and is_same(then, now, envelope.payload, guess=False)
        return None if is_resend else errors.KEY_CONFLICT

    def _may_resume(self, found: StoredRequest, *, resend: bool) -> bool:
        is_open = found.status in (Status.RUNNING, Status.INTERRUPTED, Status.FAILED)
        is_open |= found.status is Status.WAITING and found.due and not found.backs_off
        is_open |= found.undo_only and not resend
        has_services = not callers.missing_services(found, self._request.services)
        return is_open and has_services and found.crashes < self._store.max_runs

    def _without_running(self, found: StoredRequest) -> ErrorInfo | None:
        self._request.state[DURABLE_ID] = found.request_id
        missing = callers.missing_services(found, self._request.services)
        if found.undo_only and missing and self._is_recovery:
            return errors.without_services(missing)
        if found.status in (Status.SUCCEEDED, Status.CANCELLED):
            return self.ending_of(found)
        if found.status is Status.WAITING and not (missing and found.due and not found.backs_off):
            return errors.waiting(found.request_id, waits.questions(self._store, of=found.id))
        return errors.with_id(self._why_not_now(found, missing), found.request_id)

    def _why_not_now(self, found: StoredRequest, missing: list[str]) -> ErrorInfo:
        if found.leased:
            return errors.IN_PROGRESS
        if found.crashes >= self._store.max_runs:
            return errors.given_up(found.crashes)
        if missing:
            return errors.without_services(missing)
        return errors.IN_PROGRESS

    def _replay(self, found: StoredRequest) -> ErrorInfo | None:
        answers = self._store.answers(found.id)
        if None not in answers:
            return errors.KEY_EXPIRED
        response = self._codec.load(answers[None], answers.get)
        stamp = attrs.evolve(response.metadata, extra={**response.metadata.extra, "replayed": True})
        self._request.restore(attrs.evolve(response, metadata=stamp))
        return None

    def _take_up(self, found: StoredRequest, *, lacks: list[str]) -> LiveStep:
        history = History(*self._store.records(found.id))
        return self._begin(found, history, is_first=False, lacks=lacks)

    def _begin(
        self, stored: StoredRequest, history: History, *, is_first: bool, lacks: list[str]
    ) -> LiveStep:
        self._request.state[DURABLE_ID] = stored.request_id
        step = history.root
        if step is None:
            id = digest(stored.id, stored.fingerprint)
            step = Step(id, None, None, stored.intent, stored.fingerprint, None, history.tick())
            history.save(step)
        elif step.error is not None:
            history.reopen_step(step)
        lease = Lease(self._store, stored, self._owner, self._is_recovery)
        keeper = self._settings.keeper
        run = Run(
            self._router, self._request, lease, history, keeper, is_first=is_first, lacks=lacks
        )
        return LiveStep(run, self._request, step)
