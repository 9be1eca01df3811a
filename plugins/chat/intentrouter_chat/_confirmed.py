"""Confirmed requests, from the yes until the person has been told how they ended."""

import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import attrs

from intentrouter import AgentResponse, Effects, PluginError, Router

from ._contract import Status
from ._gates import KEY_PREFIX
from ._phrases import Phrases
from ._sending import Outcome, Sender
from ._session import Session, Started, Task

if TYPE_CHECKING:
    from intentrouter_durable import Durable

_GOES_ON = {"REQUEST_WAITING", "REQUEST_IN_PROGRESS", "REQUEST_INTERRUPTED", "STORE_ERROR"}
# A message resumes what no watcher has. A resend has no back-off, so polls would use up its runs.
_OVERDUE = timedelta(minutes=1)


def durable_of(router: Router) -> "Durable | None":
    try:
        from intentrouter_durable import Durable

        return router.find_plugin(Durable)
    except (ImportError, PluginError):
        return None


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
        response = self._send(started)
        if response is not None:
            self.forget(started)
        return response

    def ended(self) -> Iterator[tuple[Started, Outcome]]:
        for started in list(self._session.started):
            if outcome := self._outcome(started):
                yield started, outcome

    def forget(self, started: Started) -> None:
        self._session.started[:] = [it for it in self._session.started if it.key != started.key]

    def take_back(self, key: str) -> Outcome:
        started = next((each for each in self._session.started if each.key == key), None)
        if self._durable is None or started is None or started.request_id is None:
            return self._said("too_late", "failed")
        from intentrouter_durable import DurableError

        try:
            self._durable.cancel(started.request_id)
        except DurableError as error:  # if it has just ended, the next message says how
            return self._said("failed" if error.code == "STORE_ERROR" else "too_late", "failed")
        self.forget(started)
        return self._said("taken_back", "dropped")

    def _outcome(self, started: Started) -> Outcome | None:
        if self._durable is not None and started.request_id is not None:
            return self._on_record(started, self._durable, started.request_id)
        if self._durable is None and Effects.ONCE in self._sender.effects(started.task):
            return self._said("unsure", "failed")  # a crash has cut it off
        response = self._send(started)
        if response is None:
            return None
        if response.error is not None and response.error.code == "REQUEST_CANCELLED":
            return self._said("taken_back", "dropped")
        if response.error is not None and response.metadata.agent is None:
            return self._said("unsure", "failed")  # this refusal says nothing of the first try
        return self._sender.outcome(started.task, response)

    def _on_record(self, started: Started, durable: "Durable", request_id: str) -> Outcome | None:
        """Sending it again would not do, since that runs a failed request again."""
        from intentrouter_durable import DurableError

        try:
            report = durable.get(request_id)
            is_overdue = report.due_at is not None and report.due_at + _OVERDUE < datetime.now(UTC)
            if report.status == "crashed" or (report.status == "interrupted" and is_overdue):
                self._sender.send_confirmed(started.task, started.key)
                report = durable.get(request_id)
        except DurableError as error:
            return self._said("unsure", "failed") if error.code == "NOT_FOUND" else None
        if report.status == "succeeded":
            return self._sender.stored_result(started.task, report.result)
        if report.status == "cancelled":
            return self._said("taken_back", "dropped")
        if report.error is not None and report.due_at is None:
            return self._sender.failure(started.task, report.error)
        return None

    def _send(self, started: Started) -> AgentResponse | None:
        response = self._sender.send_confirmed(started.task, started.key)
        if self._durable is None or response.error is None or response.error.code not in _GOES_ON:
            return response
        place = self._session.started.index(started)
        request_id = response.error.details.get("request_id")
        self._session.started[place] = attrs.evolve(started, request_id=request_id)
        return None

    def _said(self, phrase: str, status: Status) -> Outcome:
        return Outcome(self._phrases.say(phrase), status)
