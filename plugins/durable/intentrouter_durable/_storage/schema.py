"""The tables, and bringing an older store's up to date."""

from collections.abc import Collection

from .._errors import StoreError
from .database import Execute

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
