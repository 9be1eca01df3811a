"""Routing one request, and showing its response as a tree or as a line of JSON."""

import json
from collections.abc import Iterator
from typing import Any

import attrs
import click

from .._dispatch.listener import Listener
from .._router.router import Router
from .._values.enums import ErrorCode
from .._values.envelope import IntentEnvelope
from .._values.errors import ErrorInfo, WireError
from .._values.response import AgentResponse
from .._values.text import printable, type_name
from ..wire import dump_response, to_dict
from .logs import one_line
from .terminal import Output, say, wrap

# The branches to a child and to the last child, the trunk, and the arrow to an agent.
_UNICODE = ("├─ ", "└─ ", "│  ", "→")
_ASCII = ("|- ", "`- ", "|  ", "->")
_LONGEST_ANSWER = 200


def start(router: Router) -> None:
    try:
        router.start()
    except SystemExit as error:
        raise _ended("while starting", error, "raise an exception") from error


def route_one(
    router: Router, envelope: IntentEnvelope[Any], listener: Listener | None = None
) -> AgentResponse:
    try:
        return router.route(envelope, listener=listener)
    except SystemExit as error:
        raise _ended(f"during {str(envelope.intent)!r}", error, "return an error") from error


def _ended(when: str, error: SystemExit, remedy: str) -> click.ClickException:
    """Its status could pass for success, with the work half done."""
    return click.ClickException(
        f"An agent or a plugin ended the program {when}: {one_line(error)}. "
        f"It should {remedy} instead."
    )


def write_json(out: Output, router: Router, response: AgentResponse, place: str = "") -> bool:
    """True for a success. A failure stands in for a response that JSON cannot hold."""
    try:
        line = dump_response(response, converter=router.converter)
    except WireError as error:
        intent = str(response.metadata.intent)
        message = f"The response to {intent!r} cannot be written as JSON: {error}"
        say(f"{place or 'Error'}: {message}")
        response = AgentResponse(
            error=ErrorInfo(ErrorCode.INVALID_RESPONSE, message),
            metadata=attrs.evolve(response.metadata, extra={}),
        )
        line = dump_response(response)
    out.write(line)
    return response.ok


def write_tree(out: Output, response: AgentResponse, note: str = "") -> None:
    lines = list(_tree_lines(out, response))
    if note:
        lines[0] += "  " + out.style(note, dim=True)
    out.write("\n".join(lines))


def write_answer(out: Output, router: Router, payload: object) -> None:
    """As much of it as fits on one line."""
    try:
        data = to_dict(payload, converter=router.converter)
        text = json.dumps(data, ensure_ascii=not out.is_unicode)
    except WireError:
        text = f"{type_name(payload)}, which JSON cannot hold"
    room = min(out.width, _LONGEST_ANSWER)
    line = printable(f"= {text[:room]}")
    out.write(line if len(line) <= room else line[: room - 3] + "...")


def _tree_lines(out: Output, root: AgentResponse) -> Iterator[str]:
    branch, last_branch, trunk, arrow = _UNICODE if out.is_unicode else _ASCII
    pending: list[tuple[AgentResponse, str | None, str, str]] = [(root, None, "", "")]
    while pending:
        response, which_try, lead, indent = pending.pop()  # None for a request's own line
        stamp, error = response.metadata, response.error
        apart = _shows_attempts(response)
        children = (
            list(_tries(response)) if apart else [(each, None) for each in response.follow_ups]
        )
        title = [printable(str(stamp.intent))] if which_try is None else []
        if stamp.agent is not None and not apart:
            title += [arrow, out.style(printable(stamp.agent), fg="cyan")]
        if stamp.undoes is not None and which_try is None:
            title.append(out.style("(undo)", dim=True))
        if which_try:
            title.append(out.style(which_try, dim=True))
        if error is None:
            outcome = out.style("ok", fg="green")
        else:
            outcome = out.style(printable(error.code), fg="red")
        time = out.style(duration(stamp.duration), dim=True)
        yield f"{lead}{' '.join(title)}  {outcome}  {time}"
        if error is not None and not any(_has_message(each, error.message) for each, _ in children):
            margin = indent + (trunk if children else "   ")
            for line in wrap(printable(error.message), out.width - len(margin)):
                yield margin + line
        for index, (child, label) in enumerate(reversed(children)):
            joint, below = (branch, trunk) if index else (last_branch, "   ")
            pending.append((child, label, indent + joint, indent + below))


def _tries(response: AgentResponse) -> Iterator[tuple[AgentResponse, str | None]]:
    """Every try of every candidate, with its number if that agent was retried."""
    for attempt in response.attempts:
        for number, each in enumerate((*attempt.retried, attempt), start=1):
            yield each, f"(try {number})" if attempt.retried else ""


def _shows_attempts(response: AgentResponse) -> bool:
    """A sole attempt that gave the answer at its first try shares its request's line."""
    if len(response.attempts) != 1 or response.attempts[0].retried:
        return bool(response.attempts)
    (attempt,) = response.attempts
    return attempt.metadata.agent != response.metadata.agent or attempt.error is not response.error


def _has_message(response: AgentResponse, message: str) -> bool:
    return response.error is not None and response.error.message == message


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"
