"""What a key means for the request that brings it: a first run, a resumed one, or an answer."""

import uuid
from collections.abc import Callable
from typing import Any

import attrs

from intentrouter import ErrorInfo, IntentEnvelope, Router, RoutingStrategy, WireError
from intentrouter.plugin_kit import Request, printable

from .. import _errors as errors
from .._storage.lease import Lease
from .._storage.records import Status, Step, StoredRequest
from .._storage.store import Store
from .codec import Codec
from .history import History
from .keeper import Keeper
from .keys import digest
from .run import Run
from .steps import LiveStep

_MAX_ID_LENGTH = 255  # it goes into an index

Scope = Callable[[IntentEnvelope], Any]
Verdict = LiveStep | ErrorInfo | None  # None: the stored response has been restored


@attrs.frozen
class Gate:
    store: Store
    keeper: Keeper
    scope: Scope | None
    include_secrets: bool

    def send(self, router: Router, request: Request, key: str) -> Verdict:
        try:
            new = self._to_store(router, request.envelope, key)
        except WireError as fault:
            return errors.unstorable_payload(fault)

        def may_resume(found: StoredRequest) -> bool:
            return found.fingerprint == new.fingerprint and self._may_resume(found)

        owner = uuid.uuid4().hex
        while not self.store.add(new, owner):
            found, claimed = self.store.claim(new.id, owner, may_resume)
            if found is None:  # another key's request has this request id, or ours was just pruned
                new = attrs.evolve(new, request_id=uuid.uuid4().hex)
            elif found.fingerprint != new.fingerprint:
                return errors.KEY_CONFLICT
            else:
                return self._go_on(router, request, found, owner if claimed else None)
        return self._begin(router, request, Lease(self.store, new, owner), History(), is_first=True)

    def resume(self, router: Router, request: Request, id: str, *, only_if_due: bool) -> Verdict:
        def may_resume(found: StoredRequest) -> bool:
            is_due = found.due and found.runs < self.store.max_runs
            return self._may_resume(found) and (is_due or not only_if_due)

        owner = uuid.uuid4().hex
        found, claimed = self.store.claim(id, owner, may_resume)
        if found is None:
            return errors.PRUNED
        return self._go_on(router, request, found, owner if claimed else None)

    def _to_store(self, router: Router, envelope: IntentEnvelope, key: str) -> StoredRequest:
        codec, context, intent = Codec(router.converter), envelope.context, str(envelope.intent)
        scope, _ = codec.dump_payload(self.scope and self.scope(envelope))
        id = digest(context.tenant_id, context.project_id, scope, key)
        payload, _ = codec.dump_payload(envelope.payload)
        return StoredRequest(
            id=id if context.user_id is None else digest(id, context.user_id),
            request_id=printable(envelope.metadata.request_id)[:_MAX_ID_LENGTH],
            key=key,
            tenant=codec.dump_payload(context.tenant_id)[1],
            intent=intent,
            fingerprint=digest(intent, payload),
            envelope=self._dump(router, codec, envelope),
        )

    def _dump(self, router: Router, codec: Codec, envelope: IntentEnvelope) -> str:
        try:
            return codec.dump_envelope(envelope, self.include_secrets, None)
        except WireError:  # such as for a Decimal in a plain dict, which `input=` may build again
            way = router.explain(
                envelope.intent, payload=envelope.payload, routing=envelope.routing
            )
            inputs = [each.capability.input for each in way.candidates if each.capability]
            if not inputs:
                raise
        if way.strategy is RoutingStrategy.DIRECT:
            del inputs[1:]
        # Each agent that may get it must be able to.
        return [codec.dump_envelope(envelope, self.include_secrets, each) for each in inputs][0]  # noqa: RUF015

    def _may_resume(self, found: StoredRequest) -> bool:
        is_open = found.status in (Status.RUNNING, Status.INTERRUPTED, Status.FAILED)
        return is_open and found.crashes < self.store.max_runs

    def _go_on(
        self, router: Router, request: Request, found: StoredRequest, owner: str | None
    ) -> Verdict:
        if owner is not None:
            history = History(*self.store.records(found.id))
            lease = Lease(self.store, found, owner)
            return self._begin(router, request, lease, history, is_first=False)
        if found.status is Status.SUCCEEDED:
            return self._replay(router, request, found)
        if found.status is Status.CANCELLED:
            return errors.CANCELLED
        if found.status is Status.WAITING:
            return errors.waiting(found.request_id, self.store.questions(of=found.id))
        if found.crashes >= self.store.max_runs and not found.leased:
            return errors.given_up(found.crashes)
        return errors.IN_PROGRESS

    def _replay(self, router: Router, request: Request, found: StoredRequest) -> ErrorInfo | None:
        answer = self.store.response(found.id)
        if answer is None:
            return errors.PRUNED
        response = Codec(router.converter).load(answer)
        stamp = attrs.evolve(response.metadata, extra={**response.metadata.extra, "replayed": True})
        request.restore(attrs.evolve(response, metadata=stamp))
        return None

    def _begin(
        self, router: Router, request: Request, lease: Lease, history: History, *, is_first: bool
    ) -> LiveStep:
        step, stored = history.root, lease.request
        if step is None:
            id = digest(stored.id, stored.fingerprint)
            step = Step(id, None, None, stored.intent, stored.fingerprint, None, history.tick())
            history.save(step)
        elif step.error is not None:
            history.reopen_step(step)
        run = Run(router, request, lease, history, self.keeper, is_first=is_first)
        return LiveStep(run, request, step)
