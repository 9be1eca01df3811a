"""One router's hooks: a root is written when it arrives, and again with its tree."""

import json
import threading
from collections import deque
from collections.abc import Generator
from time import time
from weakref import WeakValueDictionary

from intentrouter import (
    AgentResponse,
    IntentEnvelope,
    ResponseMetadata,
    Router,
    hookimpl,
    wire,
)
from intentrouter.plugin_kit import printable

from .._storage.requests import End, Start, key
from .documents import Documents, Routes, encode
from .redaction import Redactor
from .writer import Writer

_OWN, _SHARED = 0, 1


class _FollowUps(Routes):
    """What was emitted under one request id, by trace id. It lives as long as its roots."""


class _Root:
    number: int | None = None
    admitted: IntentEnvelope | None = None
    follow_ups: _FollowUps | None = None

    def __init__(self, envelope: IntentEnvelope, start: Start) -> None:
        self.intent = envelope.intent
        self.metadata = envelope.metadata
        self.routing = envelope.routing
        self.start = start


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # Bounded, since an exception that another plugin lets pass can strand an entry.
        self.roots: deque[_Root] = deque(maxlen=256)
        self.left_out: list[str] = []

    def root_of(self, envelope: IntentEnvelope) -> _Root | None:
        """An admit hook may have changed anything but the intent, even the ids."""
        alike, ids = None, envelope.metadata
        for root in reversed(self.roots):
            if root.admitted is not None:  # no request that a hook sends can pass for this one
                if root.admitted is envelope:
                    return root
            elif root.metadata is ids or root.metadata.trace_id == ids.trace_id:
                return root
            elif alike is None and root.intent == envelope.intent:
                alike = root
        return alike


class Recorder:
    """Its hooks catch everything: what they raised would fail the request, or pass through it."""

    def __init__(self, router: Router, writer: Writer, redactor: Redactor, payloads: bool) -> None:
        self._explain = router.explain
        self._writer = writer
        self._here = _ThisThread()
        # By the correlation id and request id of any route that may emit.
        self._emitted = WeakValueDictionary[tuple[str | None, str | None], _FollowUps]()
        self._documents = Documents(
            router.converter, redactor, payloads, lambda reason: self._here.left_out.append(reason)
        )

    @hookimpl
    def intentrouter_state_changed(self) -> None:
        self._writer.open()

    @hookimpl
    def intentrouter_shutdown(self) -> None:
        self._writer.close()

    @hookimpl(tryfirst=True)
    def intentrouter_admit(self, envelope: IntentEnvelope, is_root: bool) -> None:
        if not is_root or self._writer.muted:
            return
        try:
            root = _Root(envelope, self._start(envelope))
            self._here.roots.append(root)
            root.number = self._writer.begin(root.start, lambda: self._deadline(envelope))
        except Exception as error:
            self._writer.fail("missed the start", error, envelope)

    @hookimpl(wrapper=True, tryfirst=True)
    def intentrouter_route(
        self, envelope: IntentEnvelope, is_root: bool
    ) -> Generator[None, AgentResponse, AgentResponse]:
        root = self._here.root_of(envelope) if is_root else None
        if root is not None:
            root.admitted, ids = envelope, envelope.metadata
            emitter = (ids.correlation_id, ids.request_id)
            root.follow_ups = self._emitted.setdefault(emitter, _FollowUps())
        elif not is_root:
            self._note_follow_up(envelope)
        try:
            return (yield)
        except BaseException:
            if root is not None:  # no response will come, and the request stays unfinished
                self._here.roots.remove(root)
            raise

    @hookimpl
    def intentrouter_routed(
        self, envelope: IntentEnvelope, response: AgentResponse, is_root: bool
    ) -> None:
        if not is_root:
            self._note_follow_up(envelope)  # a refused one never came to the route hook
        elif not self._writer.muted:
            try:
                self._finish(envelope, response)
            except Exception as error:
                self._writer.fail("missed the response", error, envelope)

    def _deadline(self, envelope: IntentEnvelope) -> float | None:
        return self._explain(envelope.intent, routing=envelope.routing).routing.deadline

    def _start(self, envelope: IntentEnvelope) -> Start:
        ids, intent = envelope.metadata, envelope.intent
        document = encode(self._documents.envelope(envelope))
        self._report_left_out(envelope)
        trace_id = key(ids.trace_id or "")
        found_by = {key(ids.correlation_id or ""): _SHARED, key(ids.request_id): _OWN}
        found_by[trace_id] = _OWN
        name = f"{intent.name}@{intent.version}"
        return Start(time(), name, _tenant(envelope), trace_id, encode(found_by), document)

    def _note_follow_up(self, envelope: IntentEnvelope) -> None:
        ids = envelope.metadata
        try:
            follow_ups = self._emitted.get((ids.correlation_id, ids.causation_id))
            if follow_ups is None:
                return
            self._emitted[ids.correlation_id, ids.request_id] = follow_ups
            if ids.trace_id not in follow_ups:
                follow_ups[ids.trace_id] = self._documents.follow_up(envelope)
                self._report_left_out(envelope)
        except Exception as error:
            self._writer.fail("missed the payload", error, envelope)

    def _finish(self, envelope: IntentEnvelope, response: AgentResponse) -> None:
        if root := self._here.root_of(envelope):
            self._here.roots.remove(root)
        else:  # refused before our admit hook was asked
            root = _Root(envelope, self._start(envelope))
        document = encode(self._documents.response(response))
        self._report_left_out(envelope)
        stamp, stamps = response.metadata, [each.metadata for each in response.walk()]
        start, routes = root.start, _routes(root, envelope, stamps)
        same_ids = envelope.metadata is root.metadata
        agents = dict.fromkeys([each.agent or "" for each in stamps])
        end = End(
            tenant=_tenant(envelope),
            trace_id=start.trace_id if same_ids else key(envelope.metadata.trace_id or ""),
            ids=start.ids if same_ids and len(stamps) == 1 else _all_ids(root, stamps),
            duration=stamp.duration,
            error=str(response.error.code) if response.error else None,
            agent=stamp.agent and printable(stamp.agent),
            agents=printable(f" {' '.join(agents)} "),
            response=document,
            routes=encode(routes) if routes else None,
        )
        self._writer.finish(root.number, start, end)

    def _report_left_out(self, envelope: IntentEnvelope) -> None:
        if reasons := self._here.left_out:
            self._here.left_out = []
            self._writer.fail("left out a value", reasons[0], envelope)


def _tenant(envelope: IntentEnvelope) -> str | None:
    tenant = envelope.context.tenant_id
    return tenant and key(tenant)


def _routes(root: _Root, admitted: IntentEnvelope, stamps: list[ResponseMetadata]) -> Routes:
    """What was asked of each route in the tree, where the root's envelope does not say."""
    routes = {}
    if admitted.routing is not root.routing:
        routes[admitted.metadata.trace_id] = {"routing": wire.to_dict(admitted.routing)}
    if root.follow_ups:
        for stamp in stamps:
            if sent := root.follow_ups.pop(stamp.trace_id, None):
                routes[stamp.trace_id] = sent
    return routes


def _all_ids(root: _Root, stamps: list[ResponseMetadata]) -> str:
    ids = json.loads(root.start.ids)
    for stamp in stamps:
        ids[key(stamp.request_id or "")] = ids[key(stamp.trace_id or "")] = _OWN
        ids.setdefault(key(stamp.correlation_id or ""), _SHARED)
    return encode(ids)
