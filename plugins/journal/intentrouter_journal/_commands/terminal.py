"""Writing times, values and requests for people and for programs."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

import click

from intentrouter.plugin_kit import printable

from .._record import outcome_named
from .._storage.requests import WAITING, Summary


def say(line: str, *, err: bool = False, failed: bool = False) -> None:
    """Whatever the line holds, it stays one line of text."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "ascii"
    text = printable(line).encode(encoding, "backslashreplace").decode(encoding)
    click.secho(text, err=err, fg="red" if failed else None)


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2))


def one_line(value: Any, limit: int = 200) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"


def started(request: Summary) -> str:
    return f"{datetime.fromtimestamp(request.started, UTC):%Y-%m-%d %H:%M:%S}"


def intent(request: Summary) -> str:
    return request.intent.removesuffix("@1.0")


def outcome(request: Summary) -> str:
    if request.duration is None:
        return "unfinished"
    if request.wait_is_over:
        return "waited"
    return outcome_named(request.error) + (" (may have run)" if request.may_have_run else "")


def status(request: Summary) -> str:
    if request.duration is None:
        return "unfinished"
    if request.wait_is_over:
        return "waited"
    return {None: "success", WAITING: "waiting"}.get(request.error, "error")


def brief(request: Summary) -> str:
    return f"@{request.number} {intent(request)}"


def as_data(request: Summary) -> dict[str, Any]:
    return {
        "number": request.number,
        "traceId": request.trace_id,
        "startedAt": datetime.fromtimestamp(request.started, UTC).isoformat(),
        "intent": intent(request),
        "tenantId": request.tenant,
        "userId": request.user,
        "sessionId": request.session,
        "status": status(request),
        "errorCode": request.error,
        "mayHaveRun": bool(request.may_have_run),
        "agent": request.agent,
        "duration": request.duration,
    }
