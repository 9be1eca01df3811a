"""What waits for a session's commit, and the BEGIN that Python's sqlite3 leaves out.

The listeners are for every session, since adding one while others run is not thread-safe. They
do nothing to a session that the plugin has never seen.
"""

from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, SessionTransaction

from ._open import Callback

_KEY = "intentrouter_transactions"


class Ledger:
    def __init__(self) -> None:
        self.is_delivering = False
        self._attempts = 0  # that have a savepoint on the session now
        self._connections: set[Connection] = set()  # of those attempts
        self._waiting: dict[SessionTransaction | None, list[Callback]] = {}  # None: committed

    @staticmethod
    def of(session: Session) -> "Ledger":
        ledger: Ledger = session.info.setdefault(_KEY, Ledger())
        return ledger

    def enter(self, session: Session) -> None:
        transaction = session.get_transaction()
        assert transaction is not None
        self._attempts += 1
        try:
            for connection in connections_of(transaction):
                self.note_connection(connection)
        except BaseException:
            self.leave()
            raise

    def leave(self) -> None:
        self._attempts -= 1
        while self._connections and not self._attempts:
            vars(self._connections.pop()).pop("commit", None)

    def add(self, session: Session, callback: Callback) -> None:
        self._waiting.setdefault(_innermost(session), []).append(callback)

    def take(self, session: Session) -> list[Callback]:
        """For a caller that is about to commit, and calls them itself."""
        return self._waiting.pop(_innermost(session), [])

    def note_connection(self, connection: Connection) -> None:
        if self._attempts:
            _begin_if_sqlite(connection)
            self._connections.add(connection)
            vars(connection)["commit"] = lambda: None  # or a handler's would outlast its failure

    def note_commit(self, session: Session) -> None:
        committed = _innermost(session)
        if committed is not None and (callbacks := self._waiting.pop(committed, None)):
            self._waiting.setdefault(committed.parent, []).extend(callbacks)

    def note_end(self, transaction: SessionTransaction) -> None:
        self._waiting.pop(transaction, None)  # what is still there was rolled back
        if transaction.parent is None and (callbacks := self._waiting.pop(None, None)):
            self.is_delivering = True
            try:
                for callback in callbacks:
                    callback()
            finally:
                self.is_delivering = False


def connections_of(transaction: SessionTransaction) -> set[Connection]:
    """Those that it has used so far. Their public name, `connections`, needs SQLAlchemy 2.1.7."""
    return {connection for connection, *_ in transaction._connections.values()}


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _begin_if_sqlite(connection: Connection) -> None:
    """sqlite3 sends no BEGIN before a SAVEPOINT, so releasing that would commit.

    IMMEDIATE makes writers wait in turn. Without it, one that has read first fails at once.
    """
    if connection.dialect.name == "sqlite":
        driver: Any = connection.connection.driver_connection
        if not driver.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")


@event.listens_for(Session, "after_begin")
def _after_begin(session: Session, _: SessionTransaction, connection: Connection) -> None:
    if ledger := session.info.get(_KEY):
        ledger.note_connection(connection)


@event.listens_for(Session, "after_commit")
def _after_commit(session: Session) -> None:
    if ledger := session.info.get(_KEY):
        ledger.note_commit(session)


@event.listens_for(Session, "after_transaction_end")
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    if ledger := session.info.get(_KEY):
        ledger.note_end(transaction)
