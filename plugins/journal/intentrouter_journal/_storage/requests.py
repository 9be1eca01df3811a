"""The statements on the table of requests."""

import re
import sys
from collections.abc import Iterator
from time import time
from typing import Any, NamedTuple

from intentrouter.plugin_kit import printable

from .database import Database
from .schema import SEGMENT, UNINDEXED

WAITING = "REQUEST_WAITING"  # the code of a durable request that waits, which is no failure

_BATCH = 500  # no statement holds the file for long
_MAX_KEY = 200
_LAST_CHARACTER = chr(sys.maxunicode)


class Start(NamedTuple):
    """What is known of a request when it arrives. `ids` maps each id to whether it is shared."""

    started: float
    intent: str
    tenant: str | None
    trace_id: str
    ids: str
    envelope: str
    routes: str | None


class End(NamedTuple):
    """`agents` has every agent in the tree, each between spaces."""

    tenant: str | None
    trace_id: str
    ids: str
    duration: float
    error: str | None
    agent: str | None
    agents: str
    response: str
    routes: str | None


class Summary(NamedTuple):
    """A request is unfinished while its `duration` is None."""

    number: int
    started: float
    intent: str
    tenant: str | None
    trace_id: str
    duration: float | None
    error: str | None
    agent: str | None
    user: str | None
    session: str | None
    may_have_run: bool
    wait_is_over: bool


class Filter(NamedTuple):
    intent: str | None = None
    agent: str | None = None
    outcome: str | None = None
    tenant: str | None = None
    user: str | None = None
    session: str | None = None
    since: float | None = None
    until: float | None = None
    unfinished: bool = False
    recovered: bool = False
    may_have_run: bool = False


class Retention(NamedTuple):
    days: float | None
    requests: int | None


_SEGMENTS = f"""WITH RECURSIVE segments(n) AS (
    SELECT min(number) / {SEGMENT} FROM requests
    UNION ALL SELECT n + 1 FROM segments WHERE n < (SELECT max(number) FROM requests) / {SEGMENT}
)"""
# Each run of a durable request has a row. One that lacks the note is unfinished, or is of 1.1.
_DURABLE_ID = """coalesce(
    (SELECT max(json_extract(value, '$.durableId')) FROM json_each({0}.routes)),
    CASE WHEN {0}.error = 'REQUEST_WAITING'
        THEN json_extract({0}.response, '$.error.details.request_id') END,
    json_extract({0}.envelope, '$.metadata.requestId')
)"""
_OURS, _LATER = _DURABLE_ID.format("requests"), _DURABLE_ID.format("later")
_IS_NEWS = "coalesce(later.error, '') NOT IN ('REQUEST_IN_PROGRESS', 'STORE_ERROR')"
_HAS_A_LATER_ROW = f"""(EXISTS (
    {_SEGMENTS} SELECT 1 FROM ids CROSS JOIN requests AS later ON later.number = ids.request
    WHERE segment IN segments AND id = {_OURS}
    AND later.number > requests.number AND {_LATER} = id AND {_IS_NEWS}
) OR EXISTS (
    WITH unindexed AS (
        SELECT {_LATER} AS id, max(number) AS last FROM requests AS later
        WHERE number > (SELECT max(number) FROM requests) - {UNINDEXED} AND {_IS_NEWS} GROUP BY 1
    ) SELECT 1 WHERE (SELECT last FROM unindexed WHERE id = {_OURS}) > requests.number
))"""
# These have no column, so that reading an older journal does not have to alter it.
_OF_ROOT = """(SELECT max(json_extract(value, '$.{0}')) FROM json_each(routes))"""
_DERIVED = {
    "user": _OF_ROOT.format("userId"),
    "session": _OF_ROOT.format("sessionId"),
    "may_have_run": f"""CASE WHEN error != '{WAITING}'
        THEN json_extract(response, '$.error.mayHaveRun') IS 1 ELSE 0 END""",
    "wait_is_over": f"CASE WHEN error = '{WAITING}' THEN {_HAS_A_LATER_ROW} ELSE 0 END",
}
_SUMMARY = f"SELECT {', '.join(_DERIVED.get(each, each) for each in Summary._fields)} FROM requests"
_BEGIN = f"INSERT INTO requests ({', '.join(Start._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?)"
# A prune may have taken the row meanwhile, and its number gone to another request.
_FINISH = f"UPDATE requests SET {' = ?, '.join(End._fields)} = ? WHERE number = ? AND started = ?"
_OUTCOMES = {  # by each word that `list` prints, as text or as JSON
    **dict.fromkeys(["ok", "success"], "duration IS NOT NULL AND error IS NULL"),
    **dict.fromkeys(["failed", "error"], f"error != '{WAITING}'"),
    "waiting": f"error = '{WAITING}' AND NOT {_DERIVED['wait_is_over']}",
    "waited": _DERIVED["wait_is_over"],
    "unfinished": "duration IS NULL",
}
# Only an attempt that failed is retried. One that was cancelled has merely lost a race.
_RECOVERED = """error IS NULL AND instr(response, '"status":"error"') AND (
    json_type(response, '$.retried') IS NOT NULL OR EXISTS (
        SELECT 1 FROM json_each(response, '$.tree')
        WHERE json_extract(value, '$.error.code') != 'CANCELLED'
    )
)"""
_WHOLE = (
    f"INSERT INTO requests (started, intent, envelope, {', '.join(End._fields)}) "
    f"VALUES (?, ?, ?{', ?' * len(End._fields)})"
)


def key(text: str) -> str:
    """A caller's id or tenant as it is stored for searching. The documents have it whole."""
    return printable(text[:_MAX_KEY])[:_MAX_KEY]


def begin(database: Database, start: Start, wait: float) -> int:
    return database.write(_BEGIN, start, wait)[1]


def finish(database: Database, number: int | None, start: Start, end: End, wait: float) -> int:
    if number is not None and database.write(_FINISH, (*end, number, start.started), wait)[0]:
        return number
    return database.write(_WHOLE, (start.started, start.intent, start.envelope, *end), wait)[1]


def amend(database: Database, number: int, start: Start, routes: str, wait: float) -> None:
    sql = "UPDATE requests SET routes = ? WHERE number = ? AND started = ?"
    database.write(sql, (routes, number, start.started), wait)


def newest(database: Database, wanted: Filter, limit: int) -> list[Summary]:
    where, values = _condition(wanted)
    sql = f"{_SUMMARY} WHERE {where} ORDER BY number DESC LIMIT :limit"
    rows = database.read(sql, {**values, "limit": min(limit, sys.maxsize)})
    return [Summary(*row) for row in rows]


def oldest_first(database: Database, wanted: Filter) -> Iterator[Summary]:
    """The requests that are there now, though others go on writing."""
    where, values = _condition(wanted)
    sql = (
        f"{_SUMMARY} WHERE number > :after AND number <= :last AND {where} "
        f"ORDER BY number LIMIT {_BATCH}"
    )
    values |= {"after": 0, "last": _one(database, "SELECT max(number) FROM requests")}
    while rows := database.read(sql, values):
        yield from (Summary(*row) for row in rows)
        values["after"] = rows[-1][0]


def with_id(database: Database, text: str, limit: int) -> list[Summary]:
    """The requests that own the id, newest first, and then those that are correlated by it."""
    if re.fullmatch(r"@[0-9]{1,18}", text) and (found := _numbered(database, [int(text[1:])])):
        return found
    wanted = key(text)
    rows = [row[1:] for row in _recent_ids(database, wanted) if row[0] == wanted]
    sql = f"""{_SEGMENTS} SELECT shared, request FROM ids WHERE segment IN segments AND id = ?
        ORDER BY shared, request DESC LIMIT ?"""
    rows += database.read(sql, (wanted, limit))
    rows.sort(key=lambda row: (row[0], -row[1]))
    return _numbered(database, list(dict.fromkeys(number for _, number in rows))[:limit])


def ids_starting(database: Database, prefix: str, limit: int) -> list[str]:
    """The cost is the same for each id, however many requests share it."""
    prefix = key(prefix)
    found, after, sign = {row[0] for row in _recent_ids(database, prefix)}, prefix, ">="
    for _ in range(limit):
        first = f"SELECT min(id) FROM ids WHERE segment = n AND id {sign} ? AND id < ?"
        sql = f"{_SEGMENTS} SELECT min(({first})) FROM segments"
        if (after := _one(database, sql, after, prefix + _LAST_CHARACTER)) is None:
            break
        found.add(after)
        sign = ">"
    return sorted(found)[:limit]


def _recent_ids(database: Database, prefix: str) -> list[tuple[str, int, int]]:
    """Rows that the index may lack. Read them before it, since a writer may be moving them in."""
    sql = f"""SELECT key, value, number FROM requests, json_each(ids)
        WHERE number > (SELECT max(number) FROM requests) - {UNINDEXED}
        AND instr(ids, rtrim(json_quote(?), '"'))"""
    return [row for row in database.read(sql, [prefix]) if row[0].startswith(prefix)]


def documents(database: Database, request: Summary) -> tuple[str, str | None, str | None] | None:
    """The envelope, the response and the routes. None if the request has just been pruned."""
    sql = "SELECT envelope, response, routes FROM requests WHERE number = ? AND started = ?"
    rows = database.read(sql, (request.number, request.started))
    return rows[0] if rows else None


def count(database: Database) -> int:
    return _one(database, "SELECT count(*) FROM requests") or 0


def trim(database: Database, keep: Retention, wait: float) -> bool:
    """Delete what is due among the oldest requests. True if more may be due."""
    sql = f"""DELETE FROM requests
        WHERE number IN (SELECT number FROM requests ORDER BY number LIMIT {_BATCH})
        AND (started < ? OR number <= (SELECT max(number) FROM requests) - ?)"""
    kept = keep.requests and min(keep.requests, sys.maxsize)
    return database.write(sql, (_cutoff(keep), kept), wait)[0] == _BATCH


def prune(database: Database, keep: Retention) -> Iterator[int]:
    """Delete all that is due, wherever in the table it is. Yields the size of each batch."""
    last = None
    if keep.requests is not None:
        sql = "SELECT number FROM requests ORDER BY number DESC LIMIT 1 OFFSET ?"
        last = _one(database, sql, min(keep.requests, sys.maxsize))
    cutoff, after = _cutoff(keep), 0
    due = "number > ? AND (started < ? OR number <= ?)"
    sql = f"SELECT number FROM requests WHERE {due} ORDER BY number LIMIT {_BATCH}"
    while batch := database.read(sql, (after, cutoff, last)):
        values = (after, cutoff, last, batch[-1][0])
        yield database.write(f"DELETE FROM requests WHERE {due} AND number <= ?", values)[0]
        after = batch[-1][0]


def _cutoff(keep: Retention) -> float | None:
    return None if keep.days is None else time() - keep.days * 86400


def _one(database: Database, sql: str, *values: object) -> Any:
    rows = database.read(sql, values)
    return rows[0][0] if rows else None


def _numbered(database: Database, numbers: list[int]) -> list[Summary]:
    sql = f"{_SUMMARY} WHERE number = ?"
    return [Summary(*row) for each in numbers for row in database.read(sql, [each])]


def _condition(wanted: Filter) -> tuple[str, dict[str, Any]]:
    clauses, values = ["1"], dict[str, Any]()

    def add(clause: str, **given: object) -> None:
        clauses.append(clause)
        values.update(given)

    if wanted.intent is not None:
        # Stored as name@version. Of GLOB's signs, only * may keep its meaning.
        pattern = re.sub(r"[\[?]", r"[\g<0>]", printable(wanted.intent))
        pattern = re.sub(r"@[0-9]+$", r"\g<0>.0", pattern) if "@" in pattern else f"{pattern}@*"
        add("intent GLOB :intent", intent=pattern)
    if wanted.agent is not None:
        add("instr(agents, :agent)", agent=f" {printable(wanted.agent)} ")
    if wanted.outcome is not None:
        clause = _OUTCOMES.get(wanted.outcome.lower(), "error = :code COLLATE NOCASE")
        add(clause, code=printable(wanted.outcome))
    if wanted.tenant is not None:
        add("tenant = :tenant", tenant=key(wanted.tenant))
    if wanted.user is not None:
        add(f"{_DERIVED['user']} = :user", user=key(wanted.user))
    if wanted.session is not None:
        add(f"{_DERIVED['session']} = :session", session=key(wanted.session))
    if wanted.since is not None:
        add("started >= :since", since=wanted.since)
    if wanted.until is not None:
        add("started < :until", until=wanted.until)
    if wanted.unfinished:
        add(_OUTCOMES["unfinished"])
    if wanted.recovered:
        add(_RECOVERED)
    if wanted.may_have_run:
        add(_DERIVED["may_have_run"])
    return " AND ".join(clauses), values
