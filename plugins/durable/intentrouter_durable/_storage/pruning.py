"""Deleting requests that ended long ago. Their keys stay behind, so that none runs twice."""

from collections.abc import Iterator
from time import monotonic, sleep

from .store import FINISHED, Store

_BATCH = 500
_LONGEST_TRANSACTION = 0.02  # seconds, and then one more request
_PAUSE = 0.01  # which lets other processes at a SQLite file
_FOR_EVER = 1e6  # days; a larger whole number may not fit the database's integers


def prune(store: Store, keep_days: float, *, urgent: bool = False) -> Iterator[int]:
    """Delete in short transactions, and give each one's count of requests."""
    while deleted := _prune_some(store, min(keep_days, _FOR_EVER) * 86400, urgent):
        yield deleted
        sleep(_PAUSE)
    sent_before = _oldest_under_way(store, urgent) - min(keep_days, _FOR_EVER) * 86400
    while _prune_signals(store, sent_before, urgent):
        yield 0
        sleep(_PAUSE)


def forget_keys(store: Store) -> int:
    """Let the keys of pruned requests start new ones, and count them."""
    forgotten = 0
    while True:
        with store.transaction() as execute:
            deleted = execute(
                f"""DELETE FROM durable_expired_keys
                WHERE id IN (SELECT id FROM durable_expired_keys LIMIT {_BATCH}) RETURNING id"""
            )
        if not deleted:
            return forgotten
        forgotten += len(deleted)
        sleep(_PAUSE)


def _prune_some(store: Store, seconds: float, urgent: bool) -> int:
    deleted = 0
    with store.database.transaction(urgent=urgent) as execute:
        [(before,)] = execute("SELECT clock() - ?", [seconds])
        ended = execute(
            f"""SELECT id, schema_version FROM durable_requests
            WHERE {FINISHED} AND updated_at <= ? AND lease_until <= clock()
            LIMIT {_BATCH} FOR UPDATE SKIP LOCKED""",
            [before],
        )
        until = monotonic() + _LONGEST_TRANSACTION
        for id, version in ended:
            execute(
                "INSERT INTO durable_expired_keys VALUES (?, ?) ON CONFLICT DO NOTHING",
                [id, version],
            )
            execute("DELETE FROM durable_requests WHERE id = ?", [id])
            deleted += 1
            if monotonic() > until:
                break
    return deleted


def _oldest_under_way(store: Store, urgent: bool) -> float:
    """When it began, or else now. It may yet come to wait for any signal that was kept then."""
    with store.database.transaction(urgent=urgent) as execute:
        [(began,)] = execute(
            """SELECT coalesce(min(created_at), clock()) FROM durable_requests
            WHERE status IN ('running', 'waiting', 'interrupted')"""
        )
    return float(began)


def _prune_signals(store: Store, sent_before: float, urgent: bool) -> bool:
    with store.database.transaction(urgent=urgent) as execute:
        deleted = execute(
            f"""DELETE FROM durable_signals WHERE (tenant, name) IN (
                SELECT tenant, name FROM durable_signals WHERE sent_at <= ?
                LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
            ) RETURNING name""",
            [sent_before],
        )
    return bool(deleted)
