"""Transactions by `django.db.transaction.atomic`."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction  # type: ignore[import-untyped]
from django.db.backends.base.base import BaseDatabaseWrapper  # type: ignore[import-untyped]

from intentrouter import ConfigError, Router, hookimpl
from intentrouter.plugin_kit import check_type, did_you_mean

from ._errors import BrokenError
from ._open import Callback
from ._plugin import Names, Transactions

_MARKED = (
    "it is marked for rollback, by set_rollback() or by a database error that was caught. "
    "To go on after such an error, put the query in its own `with transaction.atomic():`."
)
_IN_ERROR = 3  # libpq's PQTRANS_INERROR


class DjangoTransactions(Transactions[BaseDatabaseWrapper]):
    """Runs each attempt that has effects in `transaction.atomic(using)`.

    `intents` and `exclude` are each a pattern or a contract, or a list of them. An agent that they
    leave out shares a transaction that is open above it on its thread, and otherwise has Django's
    autocommit. If it opens one by itself, its follow-ups get savepoints in that.

    The outermost agent may have a `timeout`. If it is late, it holds its locks until it returns,
    and is then undone and rolled back. Once the commit has begun, the caller waits for it.

    In a transaction of the plugin's, an `on_commit` callback that raises is only logged. On the
    router's own threads, the connection is closed as after a web request, by `CONN_MAX_AGE`.
    """

    def __init__(
        self, intents: Names = "*", *, using: str = "default", exclude: Names = ()
    ) -> None:
        super().__init__(intents, exclude)
        self._using = check_type("using", using, str)
        self._busy: set[int] = set()  # the router's threads that are inside an attempt

    @hookimpl
    def intentrouter_started(self, router: Router) -> None:
        if self._using not in (aliases := list(connections)):
            hint = did_you_mean(self._using, aliases) or f" It has {aliases}."
            raise ConfigError(f"Django's DATABASES has no {self._using!r}.{hint}")
        super().intentrouter_started(router)

    def _hosts_link(self, services: Mapping[Any, Any]) -> BaseDatabaseWrapper | None:
        connection = connections[self._using]
        return connection if _is_in_a_transaction(connection) else None

    def _begin(self, inside: BaseDatabaseWrapper | None) -> "_Atomic":
        return _Atomic(connections[self._using])

    def _after_commit(self, link: BaseDatabaseWrapper, callback: Callback) -> bool:
        link.on_commit(callback)
        return True

    @contextmanager
    def _using_this_thread(self) -> Iterator[None]:
        """Django tends a connection around each web request. None reaches the router's threads."""
        thread = threading.get_ident()
        if thread in self._busy or not threading.current_thread().name.startswith("intentrouter-"):
            yield
            return
        connection = connections[self._using]
        self._busy.add(thread)
        try:
            _tend(connection)
            yield
        finally:
            self._busy.discard(thread)
            _tend(connection)


def _tend(connection: BaseDatabaseWrapper) -> None:
    if not connection.in_atomic_block:
        connection.close_if_unusable_or_obsolete()


def _is_in_a_transaction(connection: BaseDatabaseWrapper) -> bool:
    """Without connecting, which `get_autocommit()` would do."""
    if connection.connection is None and not connection.in_atomic_block:
        return not connection.settings_dict["AUTOCOMMIT"]
    return connection.in_atomic_block or not connection.autocommit


def _is_broken(connection: BaseDatabaseWrapper) -> bool:
    """Django misses an error in raw SQL, after which PostgreSQL answers COMMIT by rolling back."""
    if connection.needs_rollback:
        return True
    driver = connection.connection if connection.vendor == "postgresql" else None
    return driver is not None and driver.info.transaction_status == _IN_ERROR


class _Atomic:
    """A savepoint, in a transaction of its own if none is open.

    Releasing the savepoint fails if the database has dropped the transaction. COMMIT would not.
    """

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.link = connection
        self._blocks: list[transaction.Atomic] = []
        self._is_outermost = not _is_in_a_transaction(connection)
        if not self._is_outermost and _is_broken(connection):
            raise BrokenError(f"the one above cannot go on, since {_MARKED}")
        try:
            if self._is_outermost:
                self._enter()
            self._enter()
        except BaseException:
            self.roll_back()
            raise

    def check(self) -> None:
        if _is_broken(self.link):
            raise BrokenError(_MARKED)

    def commit(self) -> list[Callback]:
        callbacks = []
        if self._is_outermost:
            # Django would call them at once, and one that raised would lose the others.
            callbacks = [callback for _, callback, _ in self.link.run_on_commit]
            self.link.run_on_commit = []
        try:
            while self._blocks:
                self._leave()
        except BaseException:
            self.roll_back()
            raise
        return callbacks

    def roll_back(self) -> None:
        while self._blocks:
            self.link.set_rollback(True)
            self._leave()

    def _enter(self) -> None:
        block = transaction.atomic(self.link.alias)
        block.__enter__()
        self._blocks.append(block)

    def _leave(self) -> None:
        self._blocks.pop().__exit__(None, None, None)
