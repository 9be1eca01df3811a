"""`intentrouter durable show`."""

import json
from collections.abc import Iterator
from typing import Any

import click

from .._durable import store_of
from .._running.history import History
from .._storage import waits
from .._storage.records import State, Step, StoredAttempt
from .listing import question_data
from .shared import GetRouter, as_text, durable_of, json_option, request_data, say, say_json

_MAX_SHOWN = 80


@click.command()
@click.argument("request_id")
@json_option
@click.pass_obj
def show(get_router: GetRouter, request_id: str, as_json: bool) -> None:
    """Show how far a request got, step by step."""
    store = store_of(durable_of(get_router))
    request = store.named(request_id)
    history = History(*store.records(request.id))
    data = request_data(request, store.max_runs) | {
        "payload": json.loads(request.envelope).get("payload"),
        "attempts": _attempts(history, history.root) if history.root else [],
        "questions": [question_data(each) for each in waits.questions(store, of=request.id)],
    }
    if as_json:
        say_json(data)
        return
    tenant = f", tenant {data['tenantId']}" if data["tenantId"] else ""
    say(f"Request {request.request_id}, key {request.key}{tenant}")
    say(f"{data['intent']} {_brief(data['payload'])}: {_with_code(data)}")
    for line in _draw(data, "  "):
        say(line)
    for question in data["questions"]:
        say(f"Open question {question['id']}: {as_text(question['payload'])}")


def _attempts(history: History, step: Step) -> list[dict[str, Any]]:
    return [
        {
            "agent": attempt.agent,
            "key": attempt.id,
            "status": _attempt_status(attempt),
            "errorCode": attempt.error,
            "answer": _payload_of(attempt, step),
            "steps": [_step(history, each) for each in history.steps_of(attempt)],
        }
        for attempt in history.attempts_at(step)
    ]


def _step(history: History, step: Step) -> dict[str, Any]:
    return {
        "intent": step.intent,
        "payload": json.loads(step.payload or "null"),
        "status": "succeeded" if step.succeeded else "failed" if step.error else "unfinished",
        "errorCode": step.error,
        "attempts": _attempts(history, step),
    }


def _attempt_status(attempt: StoredAttempt) -> str:
    if attempt.late_answer is not None:
        return "succeeded late"
    if attempt.state in (State.STARTED, State.REOPENED):
        return "unfinished"
    if attempt.in_doubt:
        return "may have run"
    return "succeeded" if attempt.error is None else "failed"


def _payload_of(attempt: StoredAttempt, step: Step) -> Any:
    answer = attempt.late_answer or attempt.answer
    if answer is None and attempt.state is State.SUCCEEDED:
        answer = step.answer
    return None if answer is None else json.loads(answer).get("payload")


def _draw(step: dict[str, Any], indent: str) -> Iterator[str]:
    for attempt in step["attempts"]:
        succeeded = attempt["status"].startswith("succeeded")
        answer = f" -> {_brief(attempt['answer'])}" if succeeded else ""
        yield f"{indent}by {attempt['agent']}: {_with_code(attempt)}{answer}"
        for number, each in enumerate(attempt["steps"], 1):
            title = f"{number}. {each['intent']} {_brief(each['payload'])}"
            yield f"{indent}  {title}: {_with_code(each)}"
            yield from _draw(each, f"{indent}     ")


def _with_code(data: dict[str, Any]) -> str:
    return f"{data['status']} ({data['errorCode']})" if data["errorCode"] else data["status"]


def _brief(payload: Any) -> str:
    text = as_text(payload)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
