"""The plugin, as a host application meets it."""

import os
import re
import time
from collections.abc import Mapping
from math import inf
from pathlib import Path
from typing import Any

import attrs

from intentrouter import (
    AgentResponse,
    IntentEnvelope,
    LifecycleError,
    PluginError,
    Router,
    WireError,
    current_context,
    hookimpl,
    wire,
)
from intentrouter.plugin_kit import check_integer, check_number, check_seconds, check_type

from ._errors import DurableError, StoreError
from ._running.codec import Codec
from ._running.gate import Scope, Settings
from ._running.hooks import Hooks, Resumption
from ._running.keeper import Keeper, log
from ._storage.database import Database
from ._storage.records import Question, Status, StoredRequest
from ._storage.store import Every, Store

__all__ = ["Durable", "Question", "is_url", "store_of"]

Services = Mapping[Any, Any] | None

_KEYWORD = re.compile(r"\s*[A-Za-z_]+\s*=")
_MAX_LEASE = 86400
_MAX_RUNS = 10**9  # the store counts them in a column of 32 bits
_WAIT_FOR_THE_ASKER = 2.0  # seconds


class Durable:
    """Makes each root request with an `Idempotency-Key` header run once, and outlive a crash.

    `store` is the path of a SQLite file, or PostgreSQL's URL or connection string. It is opened
    when first needed.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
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
        self._hooks: Hooks | None = None

    def questions(self, tenant_id: str | Every | None = Every.TENANT) -> list[Question]:
        """The open questions, the oldest first.

        `tenant_id` left out means every tenant, and None the requests that have no tenant.
        """
        return self._store.questions(tenant_id=tenant_id)

    def answer(
        self,
        id: str,
        value: Any,
        *,
        tenant_id: str | Every | None = Every.TENANT,
        services: Services = None,
    ) -> AgentResponse:
        """Commit a person's answer, resume the request on this thread, and return its response.

        Raises `DurableError` if the question is unknown, is not `tenant_id`'s, or has another
        answer already. `tenant_id` is as in `questions`.
        """
        hooks = self._attached("answer")
        if isinstance(value, str) and value.strip().lower() in ("true", "false"):
            raise DurableError(
                f"The answer {value!r} is text, and any text would count as a yes. "
                "Pass True or False."
            )
        try:
            _, text = Codec(hooks.router.converter).dump_payload(value)
        except WireError as fault:
            raise DurableError(f"The answer cannot be stored. {fault}") from None
        asker = self._store.answer(check_type("id", id, str), text, tenant_id)
        self._let_it_wind_down(asker)
        return _resume(hooks, asker, Resumption(asker.id, only_if_due=False), services)

    def recover(self, *, services: Services = None) -> list[AgentResponse]:
        """Resume on this thread what is due: it crashed, was cut off, or has been answered."""
        hooks, responses = self._attached("recover"), []
        for id in self._store.due():
            if (stored := self._store.get(id)) is None:
                continue
            resumption = Resumption(id, only_if_due=True)
            try:
                response = _resume(hooks, stored, resumption, services)
            except StoreError as error:  # one damaged request must not hold up the others
                log.error("%s", error)
                continue
            if resumption.concerns_us:  # else another process was quicker
                responses.append(response)
        return responses

    def cancel(self, request_id: str) -> None:
        """Stop a request for good, wherever it runs. What it has done is not undone."""
        self._store.cancel(check_type("request_id", request_id, str))

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        if self._hooks is not None and not self._hooks.router.closed:
            raise PluginError("This Durable serves another router. Make one for each.")
        hooks = Hooks(router, self._settings)
        router.add_plugin(hooks, name="durable-hooks")
        self._hooks = hooks

    def _attached(self, method: str) -> Hooks:
        if self._hooks is None or self._hooks.router.closed:
            raise DurableError(
                f"{method}() runs agents, so it needs an open router: "
                "Router(agents, plugins=[durable])."
            )
        return self._hooks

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


def _resume(
    hooks: Hooks, stored: StoredRequest, resumption: Resumption, services: Services
) -> AgentResponse:
    try:
        envelope: IntentEnvelope = wire.load_envelope(stored.envelope)
    except WireError as fault:
        raise StoreError(f"Request {stored.request_id} is damaged in the store. {fault}") from None
    ids = attrs.evolve(envelope.metadata, request_id=stored.request_id)
    envelope = attrs.evolve(envelope, metadata=ids)
    return hooks.route_as_root(envelope, resumption, services, inside_an_agent=_inside_an_agent())


def _inside_an_agent() -> bool:
    try:
        current_context()
    except LifecycleError:
        return False
    return True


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
