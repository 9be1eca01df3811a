"""The plugin, as a host application meets it."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from math import inf
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, overload

from intentrouter import (
    AgentResponse,
    Intent,
    IntentContext,
    IntentEnvelope,
    IntentRef,
    PluginError,
    Router,
    WireError,
    hookimpl,
    make_converter,
)
from intentrouter.plugin_kit import (
    IDEMPOTENCY_KEY,
    check_integer,
    check_number,
    check_seconds,
    check_type,
    printable,
)

from . import _errors as errors
from ._errors import DurableError, StoreError, log
from ._reports import RequestReport, RequestSummary, report, summary
from ._running.codec import Codec
from ._running.gate import Scope, Settings
from ._running.hooks import Hooks
from ._running.keeper import Keeper
from ._running.roots import Resumption, Roots, Services, Starting
from ._storage import waits
from ._storage.database import Database
from ._storage.records import Question, Status, StoredRequest
from ._storage.store import Every, Store
from ._terms import Terms
from ._waiting import check_signal
from ._watcher import Watcher

__all__ = ["Durable", "Question", "is_url", "store_of"]

_KEYWORD = re.compile(r"\s*[A-Za-z_]+\s*=")
_MAX_LEASE = 86400
_MAX_RUNS = 10**9  # the store counts them in a column of 32 bits
_WAIT_FOR_THE_ASKER = 2.0  # seconds


class Durable:
    """Makes each root request with an `Idempotency-Key` header run once, and outlive a crash.

    `store` is the path of a SQLite file, or PostgreSQL's URL or connection string. It is opened
    when first needed. With `watch`, a thread wakes what is due for as long as the router runs.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        watch: bool = False,
        keep_days: float = 7,
        lease: float = 30,
        max_runs: int = 10,
        scope: Scope | None = None,
        include_secrets: bool = False,
        synchronous: str = "full",
    ) -> None:
        if keep_days != inf:
            check_number("keep_days", keep_days)
        check_seconds("lease", lease, most=_MAX_LEASE)
        max_runs = min(check_integer("max_runs", max_runs, 1), _MAX_RUNS)
        check_type("include_secrets", include_secrets, bool)
        if scope is not None and not callable(scope):
            raise TypeError("scope must be a function of the envelope, so give it in Python.")
        if str(synchronous).lower() not in ("full", "normal"):
            raise ValueError(f"synchronous must be 'full' or 'normal', not {synchronous!r}.")
        self._store = Store(
            _database(store, synchronous.lower(), lease), lease, max_runs, keep_days
        )
        self._settings = Settings(self._store, Keeper(self._store), scope, include_secrets)
        self._watch = check_type("watch", watch, bool)
        self._roots: Roots | None = None

    def questions(self, tenant_id: str | Every | None = Every.TENANT) -> list[Question]:
        """The open questions, the oldest first.

        `tenant_id` left out means every tenant, and None the requests that have no tenant.
        """
        return waits.questions(self._store, tenant_id=tenant_id)

    @overload
    def answer(
        self,
        id: str,
        value: Any,
        *,
        tenant_id: str | Every | None = ...,
        by: str | None = ...,
        resume: Literal[True] = ...,
        services: Services = ...,
    ) -> AgentResponse: ...
    @overload
    def answer(
        self,
        id: str,
        value: Any,
        *,
        tenant_id: str | Every | None = ...,
        by: str | None = ...,
        resume: bool,
        services: Services = ...,
    ) -> AgentResponse | None: ...
    def answer(
        self,
        id: str,
        value: Any,
        *,
        tenant_id: str | Every | None = Every.TENANT,
        by: str | None = None,
        resume: bool = True,
        services: Services = None,
    ) -> AgentResponse | None:
        """Commit a person's answer, resume the request on this thread, and return its response.

        `by` says who answered. With `resume=False` a watcher resumes it, and None is returned.
        Raises `DurableError` if the question is unknown, is not `tenant_id`'s, is over, or has
        another answer already, or if the value is not of its type. If a watcher is quicker to
        resume the request, the response is `REQUEST_IN_PROGRESS`.
        """
        check_type("id", id, str)
        if by is not None:
            check_type("by", by, str)
        roots = self._to_resume_with("answer", resume, services)
        codec, text = self._as_json(value)
        asker = waits.answer(self._store, id, text, tenant_id, by, codec.misfit)
        if roots is None:
            return None
        self._let_it_wind_down(asker)
        return roots.resume(asker, Resumption(asker.id, only_if_due=False), services)

    def signal(
        self,
        name: str,
        value: Any,
        *,
        tenant_id: str | EllipsisType | None = ...,
        resume: bool = True,
        services: Services = None,
    ) -> list[AgentResponse]:
        """Commit a fact for each of the tenant's `wait_for(name)`, present or future.

        It returns the responses of the requests that it resumes on this thread. `resume` is as in
        `answer`. The same value again is harmless. Raises `DurableError` for another value, for
        one that is not of a waiter's type, and if every wait for it is over. `tenant_id` left out
        means no tenant, and is refused while only a tenant's request waits for that name.

        A signal is kept for `keep_days`, and longer for requests that are under way by then. One
        that comes before its wait, and is not of that wait's type, is discarded.
        """
        check_signal(name)
        if tenant_id is not None and tenant_id is not ...:
            check_type("tenant_id", tenant_id, str)
        roots = self._to_resume_with("signal", resume, services)
        codec, text = self._as_json(value)
        if tenant_id is ...:
            waits.check_needs_no_tenant(self._store, name)
            tenant_id = None
        waiters = waits.signal(self._store, json.dumps(tenant_id), name, text, codec.misfit)
        if roots is None:
            return []
        for waiter in waiters:
            self._let_it_wind_down(waiter)
        return list(self._wake(roots, [each.id for each in waiters], services))

    def start(
        self,
        intent: Intent[Any, Any] | IntentRef | str,
        payload: Any = None,
        *,
        key: str,
        at: datetime | timedelta | None = None,
        context: IntentContext | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> str:
        """Store a request, and return its id at once. A watcher runs it, no sooner than `at`.

        The same key again gives the same id. Raises `DurableError` if the request is refused.
        """
        starting = Starting(Terms.until("at", at), started_by=None)
        headers = {**(headers or {}), IDEMPOTENCY_KEY: check_type("key", key, str)}
        envelope = IntentEnvelope.create(intent, payload, context=context, headers=headers)
        response = self._attached("start").route(envelope, starting, None)
        if starting.request_id is None:
            error = response.error or errors.ANSWERED_BY_A_PLUGIN
            raise DurableError(error.message, str(error.code))
        return starting.request_id

    def requests(
        self,
        *,
        tenant_id: str | Every | None = Every.TENANT,
        unfinished: bool = False,
        limit: int = 50,
    ) -> list[RequestSummary]:
        """The newest first. The `unfinished` are those that are owed an ending, or an undo."""
        check_type("unfinished", unfinished, bool)
        limit = min(check_integer("limit", limit, 1), sys.maxsize)
        found = self._store.newest(limit, unfinished=unfinished, tenant_id=tenant_id)
        return [summary(each, self._store.max_runs) for each in found]

    def get(self, id: str, *, tenant_id: str | Every | None = Every.TENANT) -> RequestReport:
        """How far a request has got. Raises `DurableError` if it is unknown or another tenant's."""
        return report(self._store, self._store.named(check_type("id", id, str), tenant_id))

    def recover(self, *, services: Services = None) -> list[AgentResponse]:
        """Resume on this thread what is due: it crashed, was cut off, or its wait is over.

        A request that came with services is resumed only with them, and so never by a watcher.
        """
        return list(self._wake(self._attached("recover"), self._store.due(), services))

    def cancel(
        self,
        request_id: str,
        *,
        tenant_id: str | Every | None = Every.TENANT,
        services: Services = None,
    ) -> None:
        """Stop a request for good, wherever it runs, and undo its steps that have an undo.

        That is done on this thread, or else by the process that is running the request.
        """
        found = self._store.cancel(check_type("request_id", request_id, str), tenant_id)
        if self._roots is None or self._roots.router.closed:
            return
        try:  # even with nothing to undo, so that plugins such as the journal see it end
            response = self._roots.resume(found, Resumption(found.id, only_if_due=True), services)
        except StoreError as error:
            log.error("%s", error)
            return
        if response.error is not None and response.error.code != errors.CANCELLED.code:
            log.warning("Request %s is not undone yet. %s", found.request_id, response.error)
        elif self._store.could_not_undo(found.request_id):
            log.warning("Request %s has a step that could not be undone.", found.request_id)

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        if self._roots is not None and not self._roots.router.closed:
            raise PluginError("This Durable serves another router. Make one for each.")
        roots = Roots(router)
        watcher = Watcher(partial(self._watch_once, roots)) if self._watch else None
        router.add_plugin(Hooks(roots, self._settings, watcher), name="durable-hooks")
        self._roots = roots

    def _watch_once(self, roots: Roots) -> None:
        for response in self._wake(roots, self._store.due(without_services=True), None):
            error = response.error
            if error is not None and error.code not in ("REQUEST_WAITING", "REQUEST_CANCELLED"):
                # Nobody else hears of it.
                log.warning("Request %s: %s", response.metadata.request_id, printable(str(error)))

    def _wake(self, roots: Roots, ids: list[str], services: Services) -> Iterator[AgentResponse]:
        """Resume those that are due, unless another process is quicker."""
        for id in ids:
            if roots.router.closed:
                return
            stored = self._store.get(id)
            if stored is None or stored.leased or stored.backs_off or not stored.due:
                continue
            resumption = Resumption(id, only_if_due=True)
            try:
                response = roots.resume(stored, resumption, services)
            except StoreError as error:  # one damaged request must not hold up the others
                log.error("%s", error)
                continue
            if resumption.concerns_us:
                yield response

    def _attached(self, method: str) -> Roots:
        if self._roots is None or self._roots.router.closed:
            raise DurableError(
                f"{method}() needs an open router: Router(agents, plugins=[durable]).", "NO_ROUTER"
            )
        return self._roots

    def _to_resume_with(self, method: str, resume: bool, services: Services) -> Roots | None:
        if check_type("resume", resume, bool):
            return self._attached(method)
        if services:
            raise ValueError("With resume=False nothing runs here, so drop services.")
        return None

    def _as_json(self, value: Any) -> tuple[Codec, str]:
        codec = Codec(self._roots.router.converter if self._roots else make_converter())
        try:
            return codec, codec.dump_payload(value)[1]
        except WireError as fault:
            raise DurableError(f"The answer cannot be stored. {fault}", "WRONG_ANSWER") from None

    def _let_it_wind_down(self, asker: StoredRequest | None) -> None:
        """A question can be seen, and answered, a moment before its run has released the lease."""
        give_up = time.monotonic() + _WAIT_FOR_THE_ASKER
        while asker and asker.leased and asker.status is not Status.SUCCEEDED:
            if time.monotonic() > give_up:
                return
            time.sleep(0.02)
            asker = self._store.get(asker.id)


def store_of(durable: Durable) -> Store:
    """For the commands, which show more than the public methods do."""
    return durable._store


def is_url(store: object) -> bool:
    """Or one of libpq's connection strings, such as `host=db user=app`."""
    return isinstance(store, str) and ("://" in store or _KEYWORD.match(store) is not None)


def _database(store: object, synchronous: str, lease: float) -> Database:
    if not isinstance(store, str | os.PathLike):
        raise TypeError(f"store must be a path or a URL, not {type(store).__name__}.")
    if not is_url(store):
        from ._storage.sqlite import SQLite

        path = Path(store).expanduser()
        if path.name in ("", ":memory:"):
            raise ValueError("store must outlive the process. Name a file, such as 'state.db'.")
        return SQLite(path, synchronous)
    if not (str(store).startswith(("postgresql://", "postgres://")) or _KEYWORD.match(str(store))):
        raise ValueError("store must be a postgresql:// URL, or the plain path of a SQLite file.")
    try:
        from ._storage.postgres import PostgreSQL
    except ImportError as error:
        raise DurableError(
            "A PostgreSQL store needs its driver: pip install 'intentrouter-durable[postgres]'."
        ) from error
    return PostgreSQL(str(store), synchronous, lease)
