"""A request as one self-contained page."""

import json
from datetime import datetime
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from intentrouter import AgentResponse
from intentrouter.plugin_kit import printable

from .._record import Record, has_failed
from . import terminal
from .steps import Step, arrival, late_undos, steps_of


class _Bar(NamedTuple):
    """Percentages of the whole request."""

    left: float
    width: float


def render(record: Record) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "text": printable,
        "json": _json,
        "duration": terminal.duration,
        "style": _style,
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    request, steps = record.summary, list(steps_of(record))
    return template.render(
        request=request,
        intent=terminal.intent(request),
        outcome=terminal.outcome(request),
        started=terminal.started(request),
        response=record.response,
        failures=0 if record.response is None else sum(map(has_failed, record.response.walk())),
        late_tokens=sum(step.late_tokens for step in steps),
        arrival=arrival(record),
        late_undos=late_undos(record),
        rows=[(step, _bar(step, steps[0])) for step in steps],
    )


def _style(response: AgentResponse | None) -> str:
    if response is None or has_failed(response):
        return "failed"
    return "ok" if response.ok else "waiting"


def _bar(step: Step, root: Step) -> _Bar:
    """Kept inside the request's own bar, since a remote follow-up has another machine's clock."""
    stamp, whole = step.response.metadata, root.response.metadata
    scale = 100 / whole.duration if whole.duration > 0 else 0
    left = min(max(_seconds_between(whole.started_at, stamp.started_at) * scale, 0), 100)
    return _Bar(round(left, 2), round(min(max(stamp.duration * scale, 0), 100 - left), 2))


def _seconds_between(first: datetime | None, second: datetime | None) -> float:
    return (second - first).total_seconds() if first and second else 0


def _json(value: Any) -> str:
    return "\n".join(map(printable, json.dumps(value, indent=2, ensure_ascii=False).split("\n")))
