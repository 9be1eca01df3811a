"""One table of sessions, each with a lease that lets one message be read at a time."""

import itertools
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from intentrouter.plugin_kit import Lock

log = logging.getLogger("intentrouter.chat")

SCHEMA_VERSION = 1
SCHEMA = (
    """CREATE TABLE chat_sessions (
        key TEXT PRIMARY KEY,
        session TEXT NOT NULL,
        expires_at DOUBLE PRECISION NOT NULL,
        owner TEXT,
        leased_until DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX chat_sessions_by_expiry ON chat_sessions (expires_at)",
)
PATIENCE = 10  # seconds, for the database to answer
_LEASE = 10  # seconds for which a process that has died holds up its sessions
_SWEEP_EVERY = 100  # messages
_LONGEST_PAUSE = 0.05

_TAKE = """
    INSERT INTO chat_sessions AS old VALUES (?, '{}', clock(), ?, clock() + ?)
    ON CONFLICT (key) DO UPDATE SET owner = excluded.owner, leased_until = excluded.leased_until,
        session = CASE WHEN old.expires_at < clock() THEN '{}' ELSE old.session END
    WHERE old.leased_until < clock()
    RETURNING session
"""
_SAVE = """
    UPDATE chat_sessions SET session = ?, expires_at = clock() + ?
    WHERE key = ? AND owner = ? RETURNING key
"""
_RENEW = "UPDATE chat_sessions SET leased_until = clock() + ? WHERE key = ? AND owner = ?"
_RELEASE = "UPDATE chat_sessions SET owner = NULL, leased_until = 0 WHERE key = ? AND owner = ?"
_SWEEP = """
    DELETE FROM chat_sessions WHERE leased_until < clock() AND expires_at < clock() AND key IN (
        SELECT key FROM chat_sessions WHERE expires_at < (SELECT clock()) LIMIT 1000
    )
"""


class StoreError(Exception):
    pass


class SessionBusy(Exception):
    pass


class Database(Protocol):
    def execute(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """One committed statement. `clock()` is the database's time. Raises `StoreError`."""

    def trim(self) -> None:
        """Drop what there is no room for."""

    def close(self) -> None: ...


def check_version(version: int, name: str) -> None:
    if version > SCHEMA_VERSION:
        raise StoreError(f"{name} was written by a later intentrouter-chat. Upgrade this one.")


class Lease:
    """`text` is the session as it was found."""

    def __init__(self, database: Database, key: str, owner: str, text: str) -> None:
        self._database, self._row = database, (key, owner)
        self.text = text

    def save(self, text: str, seconds: float) -> None:
        if not self._database.execute(_SAVE, [text, seconds, *self._row]):
            raise StoreError("This process stalled, and another message has taken its session.")


class Store:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._messages = itertools.count()
        self._renewers: dict[int, _Renewer] = {}  # by process id, since a fork has no threads

    def open(self) -> None:
        self._database.execute(_SWEEP)

    @contextmanager
    def leased(self, key: str, patience: float) -> Iterator[Lease]:
        """Waits for the session's turn, and raises `SessionBusy` if it does not come."""
        if next(self._messages) % _SWEEP_EVERY == 0:
            self._database.execute(_SWEEP)
            self._database.trim()
        owner, pid = uuid.uuid4().hex, os.getpid()
        renewer = self._renewers.get(pid) or self._renewers.setdefault(
            pid, _Renewer(self._database)
        )
        text = self._take(key, owner, patience)
        try:
            renewer.add(key, owner)
            yield Lease(self._database, key, owner, text)
        finally:
            renewer.remove(owner)
            try:
                self._database.execute(_RELEASE, [key, owner])
            except StoreError as error:
                log.warning("A session stays busy for up to %s seconds. %s", _LEASE, error)

    def close(self) -> None:
        if renewer := self._renewers.pop(os.getpid(), None):
            renewer.stop()
        self._database.close()

    def _take(self, key: str, owner: str, patience: float) -> str:
        give_up, pause = time.monotonic() + patience, 0.001
        while not (rows := self._database.execute(_TAKE, [key, owner, _LEASE])):
            if time.monotonic() + pause >= give_up:
                raise SessionBusy
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        return str(rows[0][0])


class _Renewer:
    """One thread keeps this process's leases, however long an agent takes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys: dict[str, str] = {}  # by owner
        self._stopped = threading.Event()
        self._lock = Lock()
        self._thread = threading.Thread(target=self._renew, name="intentrouter-chat", daemon=True)

    def add(self, key: str, owner: str) -> None:
        with self._lock:
            self._keys[owner] = key
            if self._thread.ident is None:
                self._thread.start()

    def remove(self, owner: str) -> None:
        with self._lock:
            self._keys.pop(owner, None)

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def _renew(self) -> None:
        while not self._stopped.wait(_LEASE / 4):
            with self._lock:
                held = list(self._keys.items())
            try:
                for owner, key in held:
                    self._database.execute(_RENEW, [_LEASE, key, owner])
            except StoreError as error:
                log.warning("The sessions' leases were not renewed. %s", error)
