"""Transactions on a SQLAlchemy `Session`, which agents get as a service."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import orm
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from intentrouter import Router, hookimpl, per_request
from intentrouter.plugin_kit import Attempt

from ._errors import BrokenError, WrongServiceError
from ._ledger import Ledger, connections_of
from ._open import Callback
from ._plugin import Names, Transactions

_REMEDY = "To go on after a database error, put the work in `with session.begin_nested():`."


class SQLAlchemyTransactions(Transactions[Session]):
    """Provides the `Session`, and runs each attempt that has effects in a transaction on it.

    Inside that, the session's `begin()` gives a savepoint and its `commit()` only flushes. Its
    `close()` and its connection's `commit()` do nothing. The driver's own `commit()` and
    `session.get_transaction().commit()` cannot be stopped. A session that a request brings in its
    `services` is the host's, which commits it.

    `intents` and `exclude` are each a pattern or a contract, or a list of them. An agent that they
    leave out shares a transaction that is open above it on its thread. Otherwise its session is
    committed before each follow-up with effects, and when the request succeeds. If it calls
    `session.begin()` by itself, its follow-ups get savepoints in that.

    The outermost agent may have a `timeout`. If it is late, it holds its locks until it returns,
    and is then undone and rolled back. Once the commit has begun, the caller waits for it.
    """

    def __init__(
        self, sessionmaker: orm.sessionmaker[Any], intents: Names = "*", *, exclude: Names = ()
    ) -> None:
        super().__init__(intents, exclude)
        if not isinstance(sessionmaker, orm.sessionmaker) or not issubclass(
            sessionmaker.class_, Session
        ):
            raise TypeError(
                "SQLAlchemyTransactions takes a sqlalchemy.orm.sessionmaker of plain sessions, "
                f"as in sessionmaker(engine), not {type(sessionmaker).__name__}."
            )
        self._sessionmaker = sessionmaker
        # A handler may ask for `Session`, or for the subclass that the sessionmaker was given.
        bases = sessionmaker.class_.__mro__[1:]
        self._keys: list[Any] = [each for each in bases if issubclass(each, Session)]
        self._on_its_own = per_request(self._session_on_its_own)
        self._threads: dict[Session, int] = {}  # of the sessions that are open on their own

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        for key in self._keys:
            router.provide(key, self._on_its_own)

    @contextmanager
    def _session_on_its_own(self) -> Iterator[Session]:
        """For the agents that run in no transaction of the plugin's."""
        with self._sessionmaker() as session:
            self._threads[session] = threading.get_ident()
            try:
                yield session
            finally:
                del self._threads[session]
            _expect_unbroken(session.get_transaction())
            _commit_for_good(session)

    def _own_sessions(self) -> list[Session]:
        """Those on this thread that are in a transaction."""
        here = threading.get_ident()
        mine = [session for session, thread in self._threads.copy().items() if thread == here]
        return [session for session in mine if session.in_transaction()]

    def _make_way(self) -> None:
        """Or a new session would miss their rows, and wait for their locks for ever."""
        for session in self._own_sessions():
            _expect_unbroken(session.get_transaction())
            session.commit()

    def _hosts_link(self, services: Mapping[Any, Any]) -> Session | None:
        session = next((services[key] for key in self._keys if key in services), None)
        if session is None:
            return next(filter(_was_begun_on_purpose, self._own_sessions()), None)
        if not isinstance(session, Session):
            raise WrongServiceError(
                f"A request brings {type(session).__name__} as its Session. Give the session "
                "itself, which is what calling a scoped_session or a sessionmaker returns."
            )
        # A subscriber gets its notifier's services, but that transaction is over.
        return self._hosts_link({}) if Ledger.of(session).is_delivering else session

    def _begin(self, inside: Session | None) -> "_Savepoint":
        if inside is None:
            return _Outermost(self._sessionmaker())
        return _Savepoint(inside)

    def _after_commit(self, link: Session, callback: Callback) -> bool:
        if link.in_transaction():
            Ledger.of(link).add(link, callback)
        return link.in_transaction()

    def _equip(self, attempt: Attempt, link: Session | None) -> None:
        for key in self._keys:
            attempt.provide(key, self._on_its_own if link is None else link)


def _was_begun_on_purpose(session: Session) -> bool:
    transaction = session.get_nested_transaction() or session.get_transaction()
    return transaction is not None and transaction.origin is not SessionTransactionOrigin.AUTOBEGIN


def _expect_unbroken(transaction: SessionTransaction | None) -> None:
    """After an error in SQL, PostgreSQL refuses every query, and answers COMMIT by rolling back."""
    for connection in connections_of(transaction) if transaction else ():
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SELECT 1").close()


def _commit_for_good(session: Session) -> None:
    session.expire_on_commit = (
        False  # it is closed next, and a row in the answer must stay readable
    )
    try:
        session.commit()
    except BaseException:
        session.rollback()
        raise


class _Savepoint:
    """While it lasts, nothing that a handler does to the session ends the transaction."""

    def __init__(self, session: Session) -> None:
        self.link = session
        self._ledger = Ledger.of(session)
        self._is_rolled_back = False
        if not session.is_active:
            raise BrokenError(f"the one above cannot go on after a failed flush. {_REMEDY}")
        if not session.in_transaction():
            session.begin()
        self._ledger.enter(session)
        try:
            self._savepoint = session.begin_nested()
        except BaseException:
            self._ledger.leave()
            raise
        stand_ins = {
            "begin": lambda nested=True: type(session).begin(session, nested=True),
            "commit": session.flush,
            "rollback": self._start_over,
            "close": lambda: None,
        }
        self._replaced = {name: vars(session).get(name) for name in stand_ins}
        vars(session).update(stand_ins)

    def check(self) -> None:
        if self._is_rolled_back:
            raise BrokenError(f"the session's rollback() was called. {_REMEDY}")
        if not (self._savepoint.is_active and self.link.is_active):
            raise BrokenError(f"a flush has failed, and the error was caught. {_REMEDY}")
        self.link.flush()
        _expect_unbroken(self._savepoint)  # after a failed release, SQLAlchemy sends no rollback

    def commit(self) -> list[Callback]:
        try:
            self._savepoint.commit()
        except BaseException:
            self.roll_back()
            raise
        self._let_go()
        return []

    def roll_back(self) -> None:
        try:
            self._rewind()
        finally:
            self._let_go()

    def _rewind(self) -> None:
        inner = self.link.get_nested_transaction()
        while inner is not None and inner is not self._savepoint:
            inner = inner.parent
        if inner is not None:  # else the agent has ended it
            self._savepoint.rollback()

    def _start_over(self) -> None:
        """A handler's `rollback()`. It takes the follow-ups' rows too, so the attempt fails."""
        self._is_rolled_back = True
        self._rewind()
        self._savepoint = self.link.begin_nested()

    def _let_go(self) -> None:
        self._ledger.leave()
        for name, method in self._replaced.items():
            if method is None:
                delattr(self.link, name)
            else:
                setattr(self.link, name, method)


class _Outermost(_Savepoint):
    """A session of the plugin's own.

    It has a savepoint too, whose release fails if the database has dropped the transaction.
    """

    def commit(self) -> list[Callback]:
        super().commit()
        with self.link:
            callbacks = self._ledger.take(self.link)
            _commit_for_good(self.link)
        return callbacks

    def roll_back(self) -> None:
        with self.link:
            super().roll_back()
