"""One router's hooks: a root is written when it arrives, and again with its tree."""

import json
from time import time
from typing import Any

from intentrouter import (
    AgentResponse,
    ErrorCode,
    IntentEnvelope,
    ResponseMetadata,
    Router,
    hookimpl,
    wire,
)
from intentrouter.plugin_kit import Attempt, Lock, Request, printable

from .._errors import JournalError
from .._storage.requests import End, Start, key
from .documents import Document, Documents, Routes, encode, holds_an_instance
from .redaction import Redactor
from .tracebacks import tracebacks
from .writer import Writer

_OWN, _SHARED = 0, 1
_DURABLE_ID = "durable_request_id"  # the durable plugin's note in a root's `state`


class _Root:
    """A request's row, and `routes`: what its response will not say of each route in it."""

    number: int | None = None
    finished = False

    def __init__(self, arrival: IntentEnvelope, start: Start) -> None:
        self.arrival = arrival
        self.start = start
        self.is_typed = holds_an_instance(arrival.payload)
        self.routes: Routes = {}
        self.lock = Lock()  # an abandoned attempt may end as the row is being written

    def route(self, request: Request) -> Document:
        envelope = request.envelope
        trace_id = envelope.metadata.trace_id
        return self.routes.get(trace_id) or self.routes.setdefault(
            trace_id, {"routing": wire.to_dict(envelope.routing)}
        )

    def note(self, attempt: Attempt, **facts: Any) -> None:
        which = {"agent": attempt.definition.name, "try": attempt.number}
        self.route(attempt.request).setdefault("attempts", []).append(which | facts)


class Recorder:
    """A fault of its own must fail no request, so only the router's `propagate` types leave it."""

    def __init__(self, router: Router, writer: Writer, redactor: Redactor, payloads: bool) -> None:
        self._explain = router.explain
        self._passing = router.propagate
        self._writer = writer
        self._documents = Documents(router, redactor, payloads, writer.left_out)

    @hookimpl
    def intentrouter_state_changed(self) -> None:
        self._writer.open()

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        self._writer.close()

    @hookimpl(tryfirst=True)
    def intentrouter_before_admit(self, request: Request, is_root: bool) -> None:
        if not is_root or self._writer.muted:
            return
        envelope = request.envelope
        try:
            request.state[self] = root = self._new_root(envelope)
            root.number = self._writer.begin(root.start, lambda: self._deadline(envelope))
        except Exception as error:
            self._fail("missed the start", error, envelope)

    @hookimpl(tryfirst=True)
    def intentrouter_after_admit(self, request: Request) -> None:
        self._note_admitted(request)  # before an agent can edit the payload

    @hookimpl
    def intentrouter_attempted(self, attempt: Attempt, response: AgentResponse) -> None:
        exception = response.error.exception if response.error else None
        if root := self._root(attempt.request):
            if attempt.restored:
                root.note(attempt, restored=True)
            elif exception is not None and not attempt.failed_by_follow_up:
                root.note(attempt, raised=tracebacks(exception))

    @hookimpl
    def intentrouter_late_outcome(self, attempt: Attempt, response: AgentResponse) -> None:
        root, error = self._root(attempt.request), response.error
        if root is None or (error and error.code is ErrorCode.CANCELLED and not response.usage):
            return
        late = {
            "errorCode": error and str(error.code),
            "duration": response.metadata.duration,
            "usage": wire.to_dict(response.usage),
        }
        raised = {"raised": tracebacks(error.exception)} if error and error.exception else {}
        try:
            with root.lock:
                root.note(attempt, late=late, **raised)
                if root.finished and root.number is not None:
                    self._writer.amend(root.number, root.start, encode(root.routes))
        except Exception as fault:
            self._fail("missed a late outcome", fault, attempt.request.envelope)

    @hookimpl
    def intentrouter_routed(self, request: Request, response: AgentResponse, is_root: bool) -> None:
        if self._writer.muted:
            return
        try:
            if is_root and self not in request.state:  # refused or restored before we were asked
                request.state[self] = self._new_root(request.envelope)
            if root := self._root(request):
                self._note_admitted(request)  # one that was refused or restored earlier
                _note_end(root, request, response)
                if is_root:
                    self._finish(root, request, response)
                elif request.undoes is not None:
                    self._note_undo(root, request, request.undoes, response)
        except Exception as error:
            self._fail("missed the response", error, request.envelope)

    def _note_undo(
        self, root: _Root, request: Request, step: AgentResponse, response: AgentResponse
    ) -> None:
        """That of a late answer is in no response."""
        undo = {
            "requestId": response.metadata.request_id,
            "intent": str(request.envelope.intent),
            "step": str(step.metadata.intent),
            "errorCode": response.error and str(response.error.code),
        }
        with root.lock:
            root.route(request.root).setdefault("undos", []).append(undo)
            if root.finished and root.number is not None:
                self._writer.amend(root.number, root.start, encode(root.routes))

    def _root(self, request: Request) -> _Root | None:
        return request.root.state.get(self)

    def _fail(self, what: str, error: Exception, envelope: IntentEnvelope) -> None:
        if isinstance(error, self._passing) and not isinstance(error, JournalError):
            raise error
        self._writer.fail(what, error, envelope)

    def _deadline(self, envelope: IntentEnvelope) -> float | None:
        return self._explain(envelope.intent, routing=envelope.routing).routing.deadline

    def _new_root(self, envelope: IntentEnvelope) -> _Root:
        ids, intent = envelope.metadata, envelope.intent
        document = encode(self._documents.envelope(envelope))
        trace_id = key(ids.trace_id or "")
        found_by = {key(ids.correlation_id or ""): _SHARED, key(ids.request_id): _OWN}
        found_by[trace_id] = _OWN
        name = f"{intent.name}@{intent.version}"
        caller = _caller(envelope)
        routes = encode({ids.trace_id: caller}) if caller else None
        start = Start(time(), name, _tenant(envelope), trace_id, encode(found_by), document, routes)
        return _Root(envelope, start)

    def _note_admitted(self, request: Request) -> None:
        """What a route was asked, where the root's envelope does not say."""
        root, envelope = self._root(request), request.envelope
        if root is None or root.finished or envelope.metadata.trace_id in root.routes:
            return
        try:
            if request.emitter is not None or envelope.payload is not root.arrival.payload:
                root.route(request)["payload"] = self._documents.payload(envelope)
            elif envelope.routing is not root.arrival.routing:
                root.route(request)
        except Exception as error:
            self._fail("missed the payload", error, envelope)

    def _finish(self, root: _Root, request: Request, response: AgentResponse) -> None:
        envelope = request.envelope
        document = encode(self._documents.response(envelope, response))
        stamp, stamps = response.metadata, [each.metadata for each in response.walk()]
        start, same_ids = root.start, envelope.metadata is root.arrival.metadata
        agents = dict.fromkeys([each.agent or "" for each in stamps])
        ids = start.ids if same_ids and len(stamps) == 1 else _all_ids(start, stamps)
        with root.lock:
            if first := request.state.get(_DURABLE_ID):
                root.route(request)["durableId"] = key(first)
                ids = encode({key(first): _SHARED} | json.loads(ids))
            end = End(
                tenant=_tenant(envelope),
                trace_id=start.trace_id if same_ids else key(envelope.metadata.trace_id or ""),
                ids=ids,
                duration=stamp.duration,
                error=str(response.error.code) if response.error else None,
                agent=stamp.agent and printable(stamp.agent),
                agents=printable(f" {' '.join(agents)} "),
                response=document,
                routes=encode(root.routes) if root.routes else None,
            )
            root.number, root.finished = self._writer.finish(root.number, start, end), True


def _note_end(root: _Root, request: Request, response: AgentResponse) -> None:
    error = response.error
    if root.is_typed and request.emitter is None:
        root.route(request)["typed"] = True
    if request.emitter is None and (caller := _caller(request.envelope)):
        root.route(request).update(caller)
    if request.envelope.intent.is_topic:
        root.route(request)["topic"] = True
    elif request.envelope.intent.contract is not None and request.emitter is None:
        root.route(request)["contract"] = True
    if request.restored:
        root.route(request)["restored"] = True
    if error is not None and error is request.aborted:
        root.route(request)["aborted"] = True
    if error is not None and error.exception is not None and response.metadata.agent is None:
        root.route(request)["raised"] = tracebacks(error.exception)  # in a hook


def _tenant(envelope: IntentEnvelope) -> str | None:
    tenant = envelope.context.tenant_id
    return tenant and key(tenant)


def _caller(envelope: IntentEnvelope) -> Document:
    given = {"userId": envelope.context.user_id, "sessionId": envelope.context.session_id}
    return {name: key(value) for name, value in given.items() if value is not None}


def _all_ids(start: Start, stamps: list[ResponseMetadata]) -> str:
    ids = json.loads(start.ids)
    for stamp in stamps:
        ids[key(stamp.request_id or "")] = ids[key(stamp.trace_id or "")] = _OWN
        ids.setdefault(key(stamp.correlation_id or ""), _SHARED)
    return encode(ids)
