"""The tables, and bringing an older store's up to date."""

from collections.abc import Collection

from .._errors import StoreError
from .database import Execute

TABLES = [
    "durable_schema",
    "durable_requests",
    "durable_steps",
    "durable_attempts",
    "durable_questions",
    "durable_signals",
    "durable_expired_keys",
    "durable_watch",
    "durable_clock",
]


def _add_columns(table: str, *columns: str) -> list[str]:
    return [f"ALTER TABLE {table} ADD COLUMN {column}" for column in columns]


# One entry for each version. A released entry never changes: add another.
MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE durable_schema (version INTEGER NOT NULL)",
        "INSERT INTO durable_schema VALUES (0)",
        """CREATE TABLE durable_requests (
            id TEXT PRIMARY KEY,
            request_id TEXT NOT NULL UNIQUE,
            key TEXT NOT NULL,
            tenant TEXT NOT NULL,
            intent TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            status TEXT NOT NULL,
            error TEXT,
            due BOOLEAN NOT NULL,
            runs INTEGER NOT NULL,
            crashes INTEGER NOT NULL,
            answers INTEGER NOT NULL,
            owner TEXT,
            lease_until DOUBLE PRECISION NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            envelope TEXT NOT NULL
        )""",
        "CREATE INDEX durable_requests_due ON durable_requests (created_at) WHERE due",
        "CREATE INDEX durable_requests_status ON durable_requests (status, updated_at)",
        """CREATE TABLE durable_steps (
            request TEXT NOT NULL REFERENCES durable_requests ON DELETE CASCADE,
            id TEXT NOT NULL,
            emitter TEXT,
            position INTEGER,
            intent TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            payload TEXT,
            started INTEGER NOT NULL,
            strategy TEXT,
            ended INTEGER,
            error TEXT,
            answer TEXT,
            PRIMARY KEY (request, id)
        )""",
        """CREATE TABLE durable_attempts (
            request TEXT NOT NULL REFERENCES durable_requests ON DELETE CASCADE,
            id TEXT NOT NULL,
            step TEXT NOT NULL,
            agent TEXT NOT NULL,
            started INTEGER NOT NULL,
            state TEXT NOT NULL,
            in_doubt BOOLEAN NOT NULL,
            error TEXT,
            answer TEXT,
            late_answer TEXT,
            PRIMARY KEY (request, id)
        )""",
        """CREATE TABLE durable_questions (
            request TEXT NOT NULL REFERENCES durable_requests ON DELETE CASCADE,
            attempt TEXT NOT NULL,
            id TEXT NOT NULL UNIQUE,
            asked_at DOUBLE PRECISION NOT NULL,
            payload TEXT NOT NULL,
            answer TEXT,
            PRIMARY KEY (request, attempt)
        )""",
        "CREATE INDEX durable_questions_open ON durable_questions (asked_at) WHERE answer IS NULL",
    ),
    (
        *_add_columns(
            "durable_requests",
            "schema_version INTEGER NOT NULL DEFAULT 1",  # under which it was first sent
            "caller TEXT",
            "services TEXT",
            "dropped TEXT",
            "due_at DOUBLE PRECISION NOT NULL DEFAULT 0",  # a back-off, a timer or a later start
            "setbacks INTEGER NOT NULL DEFAULT 0",
            "started_by TEXT",  # the id of the request that has stored it for later
            "user_id TEXT NOT NULL DEFAULT 'null'",
            "undo_only BOOLEAN NOT NULL DEFAULT FALSE",
        ),
        "DROP INDEX durable_requests_due",
        "CREATE INDEX durable_requests_due ON durable_requests (due_at) WHERE due",
        *_add_columns(
            "durable_steps",
            "kind TEXT",
            "follows TEXT",
            "transient BOOLEAN NOT NULL DEFAULT FALSE",
            "undo TEXT",  # the intent that undoes each successful attempt
        ),
        *_add_columns(
            "durable_attempts",
            "effects TEXT NOT NULL DEFAULT 'once'",
            "passed_up TEXT",
            "undo_state TEXT",
            "sealed BOOLEAN NOT NULL DEFAULT FALSE",
        ),
        # A final error was the way to say that the work may have been done.
        """UPDATE durable_attempts SET in_doubt = TRUE
        WHERE state = 'failed' AND answer LIKE '%"final":true%'""",
        *_add_columns(
            "durable_questions",  # it holds every wait: for a person, a time or a signal
            "kind TEXT NOT NULL DEFAULT 'question'",
            "signal TEXT",
            "answer_type TEXT",
            "expires_at DOUBLE PRECISION",
            "outcome TEXT",  # of one that is over without an answer
            "answered_at DOUBLE PRECISION",
            "answered_by TEXT",
        ),
        """CREATE INDEX durable_questions_signal ON durable_questions (signal)
        WHERE signal IS NOT NULL""",
        """CREATE TABLE durable_signals (
            tenant TEXT NOT NULL,
            name TEXT NOT NULL,
            value TEXT,
            sent_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (tenant, name)
        )""",
        "DROP INDEX durable_questions_open",
        """CREATE INDEX durable_questions_open ON durable_questions (asked_at)
        WHERE answer IS NULL AND outcome IS NULL AND kind = 'question'""",
        "CREATE INDEX durable_signals_sent ON durable_signals (sent_at)",
        "CREATE TABLE durable_expired_keys (id TEXT PRIMARY KEY, schema_version INTEGER NOT NULL)",
        "CREATE TABLE durable_watch (visited_at DOUBLE PRECISION NOT NULL)",
        "INSERT INTO durable_watch VALUES (0)",
        "CREATE TABLE durable_clock (ahead DOUBLE PRECISION NOT NULL)",  # tests move it
        "INSERT INTO durable_clock VALUES (0)",
    ),
]


def version_of(execute: Execute, tables: Collection[str], name: str) -> int:
    """0 for an empty store. Only reads, and raises for one that is foreign or later."""
    if not tables:
        return 0
    rows = execute("SELECT * FROM durable_schema") if "durable_schema" in tables else []
    match rows:
        case [(int(version),)] if 0 < version <= len(MIGRATIONS):
            return version
        case [(int(version),)] if version > 0:
            raise StoreError(
                f"The store {name} has schema {version}, and this version reads up to "
                f"{len(MIGRATIONS)}. Upgrade intentrouter-durable."
            )
    raise foreign(name)


def migrate(execute: Execute, version: int) -> None:
    """The caller holds the lock under which it read `version`."""
    for statements in MIGRATIONS[version:]:
        for statement in statements:
            execute(statement)
    if version < len(MIGRATIONS):
        execute("UPDATE durable_schema SET version = ?", [len(MIGRATIONS)])


def foreign(name: str) -> StoreError:
    return StoreError(
        f"{name} holds something other than durable requests, and was left as it is. "
        "Give the store a place of its own."
    )
