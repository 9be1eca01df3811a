"""Writing for people and for programs."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import attrs
import click

from intentrouter import AgentResponse, Router, wire
from intentrouter.plugin_kit import printable

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def say(line: str, *, err: bool = False) -> None:
    """Whatever the line holds, it stays one line of text."""
    click.echo(printable(line), err=err)


def say_json(data: object) -> None:
    click.echo(json.dumps(data, default=as_data))


def say_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(headings))]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def say_response(response: AgentResponse, router: Router, as_json: bool) -> None:
    data = wire.to_dict(response, converter=router.converter)
    if as_json:
        say_json(data)
    else:
        say(f"{response.metadata.request_id}: {response.error or as_text(data['payload'])}")


def has_failed(response: AgentResponse) -> bool:
    return response.error is not None and response.error.code != "REQUEST_WAITING"


def as_data(value: Any) -> Any:
    """A time, or one level of a report, with its names as the wire would write them."""
    if isinstance(value, datetime):
        return value.isoformat()
    return {_camel_case(name): it for name, it in attrs.asdict(value, recurse=False).items()}


def as_text(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


def utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def time_left(until: datetime, now: datetime) -> str:
    """In its two largest units, and never more than there is."""
    seconds, parts = max(0, int((until - now).total_seconds())), list[str]()
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        if count or parts:
            parts.append(f"{count} {unit}")
    return " ".join(parts[:2]) or "0 s"


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.title, others))
