"""Confirmed requests, from the yes until the person has been told how they ended."""

import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from intentrouter import AgentResponse, Effects, PluginError, Router

from ._contract import Status
from ._gates import KEY_PREFIX
from ._phrases import Phrases
from ._sending import Outcome, Sender
from ._session import Session, Started, Task

if TYPE_CHECKING:
    from intentrouter_durable import Durable, RequestReport

_ON_RECORD = {
    "REQUEST_CANCELLED",
    "REQUEST_WAITING",
    "REQUEST_IN_PROGRESS",
    "REQUEST_INTERRUPTED",
    "REQUEST_GIVEN_UP",
    "STORE_ERROR",
}
# A message resumes what no watcher has. A resend has no back-off, so not every poll may be one.
_OVERDUE = timedelta(minutes=1)


def durable_of(router: Router) -> "Durable | None":
    try:
        from intentrouter_durable import Durable

        return router.find_plugin(Durable)
    except (ImportError, PluginError):
        return None


class News(NamedTuple):
    """How a request has ended or, with `trouble`, why it has not."""

    started: Started
    outcome: Outcome
    trouble: str | None = None


@attrs.frozen
class Confirmed:
    """For one message. `save` commits the session."""

    _session: Session
    _save: Callable[[], None]
    _sender: Sender
    _durable: "Durable | None"
    _phrases: Phrases

    def equal_to(self, task: Task) -> Started | None:
        asked = (task.intent, task.payload)
        found = (it for it in self._session.started if (it.task.intent, it.task.payload) == asked)
        return next(found, None)

    def start(self, task: Task) -> AgentResponse | None:
        """None if it goes on. The task must have left the session's list."""
        started = Started(f"{KEY_PREFIX}{uuid.uuid4().hex}", task)
        self._session.started.append(started)
        self._save()  # the yes is used up before anything runs
        response = self._sender.send_confirmed(task, started.key)
        if self._going_on(started, response):
            return None
        self._forget(started)
        return response

    def news(self) -> Iterator[News]:
        for started in list(self._session.started):
            if news := self._news_of(started):
                yield news

    def note_heard(self, news: News) -> None:
        if news.trouble is None:
            self._forget(news.started)
        else:
            self._amend(news.started, trouble=news.trouble)

    def take_back(self, key: str) -> Outcome:
        started = next((each for each in self._session.started if each.key == key), None)
        if self._durable is None or started is None or started.request_id is None:
            return self._said("too_late", "failed")
        from intentrouter_durable import DurableError

        try:
            self._durable.cancel(started.request_id)
            report = self._durable.get(started.request_id)
        except DurableError as error:  # if it has just ended, the next message says how
            return self._said("failed" if error.code == "STORE_ERROR" else "too_late", "failed")
        self._forget(started)
        return self._cancelled(report)

    def _cancelled(self, report: "RequestReport") -> Outcome:
        if report.work_stands:
            return self._said("partly_taken_back", "failed")
        return self._said("taken_back", "dropped")

    def _news_of(self, started: Started) -> News | None:
        if self._durable is not None and started.request_id is not None:
            return self._on_record(started, self._durable, started.request_id)
        if self._durable is None and Effects.ONCE in self._sender.effects(started.task):
            return News(started, self._said("unsure", "failed"))  # a crash has cut it off
        response = self._sender.send_confirmed(started.task, started.key)
        if going_on := self._going_on(started, response):
            return self._news_of(going_on) if going_on.request_id else None
        if response.error is not None and response.metadata.agent is None:
            # This refusal says nothing of the first try.
            return News(started, self._said("unsure", "failed"))
        return News(started, self._sender.outcome(started.task, response))

    def _on_record(self, started: Started, durable: "Durable", request_id: str) -> News | None:
        """Sending it again would not do, since that runs a failed request again."""
        from intentrouter_durable import DurableError

        try:
            report = durable.get(request_id)
            if _is_neglected(report):
                self._sender.send_confirmed(started.task, started.key)
                report = durable.get(request_id)
        except DurableError as error:
            is_lost = error.code == "NOT_FOUND"
            return News(started, self._said("unsure", "failed")) if is_lost else None
        if outcome := self._ending(started.task, report):
            return News(started, outcome)
        if report.status == "waiting":  # any trouble is over
            self._amend(started, trouble=None)
        trouble = _trouble(report)
        if trouble is None or trouble == started.trouble:
            return None
        return News(started, self._said(trouble, "waiting"), trouble)

    def _ending(self, task: Task, report: "RequestReport") -> Outcome | None:
        if report.status == "succeeded":
            return self._sender.stored_result(task, report.result)
        if report.status == "cancelled":
            return self._cancelled(report)
        if report.error is not None and report.due_at is None:
            return self._sender.stored_failure(task, report.error)
        return None

    def _going_on(self, started: Started, response: AgentResponse) -> Started | None:
        """With its request's id, if that can be had. None if the response says how it ended."""
        if self._durable is None or response.error is None or response.error.code not in _ON_RECORD:
            return None
        return self._amend(started, request_id=response.error.details.get("request_id"))

    def _amend(self, started: Started, **changes: Any) -> Started:
        place = [each.key for each in self._session.started].index(started.key)
        self._session.started[place] = attrs.evolve(self._session.started[place], **changes)
        return self._session.started[place]

    def _forget(self, started: Started) -> None:
        self._session.started[:] = [it for it in self._session.started if it.key != started.key]

    def _said(self, phrase: str, status: Status) -> Outcome:
        return Outcome(self._phrases.say(phrase), status)


def _trouble(report: "RequestReport") -> str | None:
    """The phrase for it. One that has only just been answered is `interrupted` too."""
    if report.status == "given-up":
        return "given_up"
    is_woken = report.error_code in (None, "REQUEST_WAITING")
    return "held_up" if report.status == "interrupted" and not is_woken else None


def _is_neglected(report: "RequestReport") -> bool:
    """It could go on, and no watcher has taken it up."""
    if report.status == "interrupted":
        since = report.due_at or report.updated_at
    elif report.status == "waiting" and report.due_at is not None:
        since = report.due_at
    else:
        return report.status == "crashed"
    return since + _OVERDUE < datetime.now(UTC)
