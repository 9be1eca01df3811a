"""`intentrouter durable show`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from .._reports import AttemptReport, RequestReport, StepReport, WaitReport
from .shared import GetRouter, durable_of, json_option, now_of
from .terminal import as_data, as_text, say, say_json, time_left, utc

_MAX_SHOWN = 80


@click.command()
@click.argument("request_id")
@json_option
@click.pass_obj
def show(get_router: GetRouter, request_id: str, as_json: bool) -> None:
    """Show how far a request got: its steps, waits and undos."""
    durable = durable_of(get_router)
    request = durable.get(request_id)
    asked = [it for it in durable.questions(request.tenant_id) if it.request_id == request_id]
    if as_json:
        say_json(as_data(request) | {"questions": asked})
        return
    say(_heading(request))
    undoing = ", undoing" if request.undoing else ""
    say(f"{request.intent} {_brief(request.payload)}: {_with_code(request)}{undoing}")
    now = now_of(durable)
    for attempt in request.attempts:
        for line in _indented(_draw_attempt(attempt, now), 2):
            say(line)
    if request.due_at is not None and request.due_at > now:
        say(f"Due at {utc(request.due_at)} UTC")
    for question in asked:
        say(f"Open question {question.id}: {as_text(question.payload)}")


def _heading(request: RequestReport) -> str:
    facts = {
        "Request": request.request_id,
        "key": request.key,
        "tenant": request.tenant_id,
        "user": request.user_id,
        "started by": request.started_by,
    }
    return ", ".join(f"{name} {value}" for name, value in facts.items() if value)


def _draw_step(label: str, step: StepReport, now: datetime) -> Iterator[str]:
    is_waiting = any(each.wait and each.wait.status == "open" for each in step.attempts)
    payload = "" if step.payload in (None, {}) else f" {_brief(step.payload)}"
    yield f"{label} {step.intent}{payload}: {'waiting' if is_waiting else _with_code(step)}"
    for attempt in step.attempts:
        yield from _indented(_draw_attempt(attempt, now), 3)
        yield from _indented(_draw_undo(step, attempt, now), 3)


def _draw_attempt(attempt: AttemptReport, now: datetime) -> Iterator[str]:
    if attempt.wait is not None:
        yield _describe_wait(attempt.wait, now)
        return
    answer = f" -> {_brief(attempt.answer)}" if attempt.status.startswith("succeeded") else ""
    yield f"by {attempt.agent}: {_with_code(attempt)}{answer}"
    for number, step in enumerate(attempt.steps, 1):
        yield from _indented(_draw_step(f"{number}.", step, now), 2)


def _draw_undo(step: StepReport, attempt: AttemptReport, now: datetime) -> Iterator[str]:
    if attempt.undone_by is not None:
        yield from _draw_step("undo", attempt.undone_by, now)
    elif attempt.undo_status == "settled":
        yield f"undo {step.undo}: sent by its emitter"
    elif attempt.undo_status is not None:
        yield f"undo {step.undo}: {attempt.undo_status}"


def _describe_wait(wait: WaitReport, now: datetime) -> str:
    if wait.status == "answered":
        verb = "signalled" if wait.kind == "signal" else "answered"
        who = "" if wait.answered_by is None else f" by {as_text(wait.answered_by)}"
        when = "" if wait.answered_at is None else f" at {utc(wait.answered_at)} UTC"
        return f"{verb}{who}{when} -> {_brief(wait.answer)}"
    if wait.status == "expired" and wait.expires_at is not None:
        verb = "slept until" if wait.kind == "sleep" else "expired at"
        return f"{verb} {utc(wait.expires_at)} UTC"
    if wait.status != "open":
        return wait.status
    wanted = wait.answer_type or "any JSON"
    what = {"sleep": "sleeps", "signal": f"waits for a signal ({wanted})"}.get(
        wait.kind, f"waits for an answer ({wanted})"
    )
    if wait.expires_at is None:
        return what
    return f"{what} until {utc(wait.expires_at)} UTC, {time_left(wait.expires_at, now)} left"


def _indented(lines: Iterator[str], spaces: int) -> Iterator[str]:
    return (" " * spaces + line for line in lines)


def _with_code(report: RequestReport | StepReport | AttemptReport) -> str:
    adds_nothing = report.error_code is None or report.status == "waiting"
    return report.status if adds_nothing else f"{report.status} ({report.error_code})"


def _brief(payload: Any) -> str:
    text = as_text(payload)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
