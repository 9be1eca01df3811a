"""The tables, and how a file of an earlier version comes to have them."""

import sqlite3
from pathlib import Path

from .._errors import JournalError

APPLICATION_ID = int.from_bytes(b"IRjn")

# Entry n takes a file from version n to n + 1. To change the schema, append an entry.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        # The columns that filters read come first, so that a scan skips the long documents.
        """CREATE TABLE requests (
            number INTEGER PRIMARY KEY,
            started REAL NOT NULL,
            intent TEXT NOT NULL,
            tenant TEXT,
            trace_id TEXT NOT NULL,
            duration REAL,
            error TEXT,
            agent TEXT,
            agents TEXT,
            ids TEXT NOT NULL,
            envelope TEXT NOT NULL,
            response TEXT,
            routes TEXT
        )""",
        # Ids are random, so one index of them all would scatter writes over the whole file. A
        # segment is the ids of consecutive requests: writes go to the last, and a search seeks
        # once in each.
        """CREATE TABLE ids (
            segment INTEGER NOT NULL,
            id TEXT NOT NULL,
            shared INTEGER NOT NULL,
            request INTEGER NOT NULL,
            PRIMARY KEY (segment, id, shared, request DESC)
        ) WITHOUT ROWID""",
        "CREATE TABLE checkpoints (agent TEXT PRIMARY KEY, state TEXT NOT NULL)",
        # Triggers make each write one statement, which holds the file's lock without the GIL.
        # Indexing costs as much as the rest of a request's writes, and far less in batches.
        # Until its batch is full, a request is found by a scan. Long lists do not wait, so that
        # no batch holds the file for long.
        """CREATE TRIGGER index_batch AFTER INSERT ON requests WHEN new.number % 256 = 0 BEGIN
            INSERT OR IGNORE INTO ids
            SELECT number / 32768, key, value, number FROM requests, json_each(ids)
            WHERE number > new.number - 256 AND length(ids) <= 500;
        END""",
        """CREATE TRIGGER index_long_list AFTER INSERT ON requests WHEN length(new.ids) > 500 BEGIN
            INSERT OR IGNORE INTO ids
            SELECT new.number / 32768, key, value, new.number FROM json_each(new.ids);
        END""",
        """CREATE TRIGGER index_more_ids AFTER UPDATE OF ids ON requests WHEN new.ids != old.ids
        BEGIN
            INSERT OR IGNORE INTO ids
            SELECT new.number / 32768, key, value, new.number FROM json_each(new.ids);
        END""",
        """CREATE TRIGGER forget_ids AFTER DELETE ON requests BEGIN
            DELETE FROM ids WHERE segment = old.number / 32768
                AND id IN (SELECT key FROM json_each(old.ids))
                AND shared IN (0, 1) AND request = old.number;
        END""",
    ),
)
VERSION = len(MIGRATIONS)
SEGMENT, UNINDEXED = 32768, 256  # as in the triggers


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    """0 for an empty file. Raises `JournalError` for one that we must not touch."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise not_a_journal(path)
    if version > VERSION:
        raise JournalError(
            f"{str(path)!r} has schema {version}, and this intentrouter-journal knows up to "
            f"{VERSION}. Upgrade it, or choose another file."
        )
    return int(version)


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        # Read under the lock: another process may have come first.
        for statements in MIGRATIONS[version_of(connection, path) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {VERSION}")


def not_a_journal(path: Path) -> JournalError:
    return JournalError(f"{str(path)!r} is no journal, and was left as it is. Choose another file.")
