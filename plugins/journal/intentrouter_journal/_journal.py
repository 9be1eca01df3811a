"""The journal, as a host application meets it."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from intentrouter import LifecycleError, Router, hookimpl, wire
from intentrouter.plugin_kit import (
    check_integer,
    check_list,
    check_number,
    check_seconds,
    check_type,
    fold_key,
)

from ._errors import JournalError
from ._recording.documents import encode
from ._recording.hooks import Recorder
from ._recording.redaction import Redactor
from ._recording.writer import Writer, log
from ._storage.database import Database
from ._storage.requests import Retention

_journals: WeakKeyDictionary[Router, list["Journal"]] = WeakKeyDictionary()


class Journal:
    """Records a router's requests in a SQLite file, and keeps its agents' checkpoints there.

    The file is made when a router starts, in a folder that exists. One that is no journal, or of a
    later version, raises `JournalError` here. If it is deleted or moved, recording goes on in a
    new file, without the old checkpoints. A value that JSON cannot hold becomes "[not recorded]".

    :param payloads: False leaves out payloads, history, and the values in error details and
        `extra`. Ids, the rest of the context, error messages, times and tokens stay.
    :param redact: Also redact each key that contains one of these words.
    :param keep: Record these whole keys though they look secret, except in headers and baggage.
    :param keep_days: Delete older requests. The file reuses their space, and does not shrink.
    :param keep_requests: Delete all but this many of the newest.
    :param lock_timeout: The seconds to wait for another writer, which can take a request past its
        deadline. The write is then lost, and later ones do not wait until one succeeds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        payloads: bool = True,
        redact: Iterable[str] = (),
        keep: Iterable[str] | None = None,
        keep_days: float | None = None,
        keep_requests: int | None = None,
        lock_timeout: float = 5,
    ) -> None:
        if keep_days is not None:
            check_number("keep_days", keep_days)
        if keep_requests is not None:
            check_integer("keep_requests", keep_requests, 1)
        check_seconds("lock_timeout", lock_timeout)
        self._payloads = check_type("payloads", payloads, bool)
        self._redactor = Redactor(
            _words("redact", redact, "parts of keys, such as 'iban'"),
            () if keep is None else _words("keep", keep, "whole keys, such as 'cache_key'"),
        )
        self._database = Database(_file(path), lock_timeout)
        self._writer = Writer(self._database, Retention(keep_days, keep_requests))
        self._writer.check()
        self._rehearsed: dict[str, str | None] = {}

    @property
    def path(self) -> Path:
        return self._database.path

    @property
    def failures(self) -> int:
        """How often a write failed, a value was left out, or the file was lost."""
        return self._writer.failures

    def load(self, name: str, /) -> dict[str, Any] | None:
        """The agent's checkpoint, or None."""
        if name in self._rehearsed:
            text = self._rehearsed[name]
        else:
            rows = self._database.read("SELECT state FROM checkpoints WHERE agent = ?", [name])
            text = rows[0][0] if rows else None
        state: dict[str, Any] | None = None if text is None else json.loads(text)
        return state

    def save(self, name: str, state: dict[str, Any], /) -> None:
        """Replace the agent's checkpoint. It is never redacted. A failure raises `JournalError`."""
        if not isinstance(state, Mapping):
            raise TypeError(f"A checkpoint must be a dict, not {type(state).__name__}.")
        text = encode(wire.to_dict(state))
        if self._writer.muted:
            self._rehearsed[name] = text
        else:
            self._database.write("REPLACE INTO checkpoints VALUES (?, ?)", [name, text])

    def delete(self, name: str, /) -> None:
        """Forget the agent's checkpoint, if it has one."""
        if self._writer.muted:
            self._rehearsed[name] = None
        elif self.load(name) is not None:
            self._database.write("DELETE FROM checkpoints WHERE agent = ?", [name])

    def close(self) -> None:
        """Apply the retention and let go of the file, as closing the router does."""
        self._writer.close()

    def __repr__(self) -> str:
        return f"Journal({str(self.path)!r})"

    @hookimpl
    def intentrouter_setup(self, router: Router) -> None:
        if any(each.path == self.path for each in journals_of(router)):
            raise JournalError(
                f"The router records to {str(self.path)!r} already, and would record each request "
                "twice. Keep one Journal, in the code or in [plugins.journal]."
            )
        router.add_plugin(Recorder(router, self._writer, self._redactor, self._payloads))
        _journals.setdefault(router, []).append(self)
        if type(router.checkpoints) is type(Router().checkpoints):  # the host chose no store
            try:
                router.checkpoints = self
            except LifecycleError:
                log.warning("Checkpoints stay in memory. Add the journal before the router starts.")


def journals_of(router: Router) -> list[Journal]:
    """The journals that record this router."""
    return _journals.get(router, [])


def redactor_of(journal: Journal) -> Redactor:
    return journal._redactor


def retention_of(journal: Journal) -> Retention:
    return journal._writer.retention


def mute(router: Router) -> None:
    """From now on, record nothing of this router, and keep its new checkpoints in memory."""
    for journal in (*journals_of(router), router.checkpoints):
        if isinstance(journal, Journal):
            journal._writer.muted = True


def _file(path: str | os.PathLike[str]) -> Path:
    if os.fspath(path) in ("", ":memory:"):
        raise ValueError(f"A journal needs a file, such as 'journal.db', not {path!r}.")
    return Path(path)


def _words(what: str, given: Iterable[str], meaning: str) -> tuple[str, ...]:
    words = check_list(what, given, str)
    for word in words:
        if not fold_key(word):
            raise ValueError(f"{what} must hold {meaning}, not {word!r}.")
    return words
