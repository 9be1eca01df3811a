"""Confirmed requests, from the yes until the person has been told how they ended."""

import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import attrs

from intentrouter import AgentResponse, Effects, IntentRouterError, PluginError, Router

from ._gates import KEY_PREFIX
from ._phrases import Phrases
from ._sending import Outcome, Sender
from ._session import Session, Started, Task

if TYPE_CHECKING:
    from intentrouter_durable import Durable

_GOES_ON = {"REQUEST_WAITING", "REQUEST_IN_PROGRESS", "REQUEST_INTERRUPTED", "STORE_ERROR"}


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
            return Outcome(self._phrases.say("too_late"), "failed")
        try:
            self._durable.cancel(started.request_id)
        except IntentRouterError:  # it has just ended, which the next message reports
            return Outcome(self._phrases.say("too_late"), "failed")
        self.forget(started)
        return Outcome(self._phrases.say("taken_back"), "dropped")

    def _outcome(self, started: Started) -> Outcome | None:
        if self._durable is None and Effects.ONCE in self._sender.effects(started.task):
            return Outcome(self._phrases.say("unsure"), "failed")  # a crash has cut it off
        response = self._send(started)
        if response is None:
            return None
        code = response.error.code if response.error else None
        if code == "REQUEST_CANCELLED":
            return Outcome(self._phrases.say("taken_back"), "dropped")
        if code == "KEY_EXPIRED":
            return Outcome(self._phrases.say("unsure"), "failed")
        return self._sender.outcome(started.task, response)

    def _send(self, started: Started) -> AgentResponse | None:
        response = self._sender.send_confirmed(started.task, started.key)
        if self._durable is None or response.error is None or response.error.code not in _GOES_ON:
            return response
        place = self._session.started.index(started)
        request_id = response.error.details.get("request_id")
        self._session.started[place] = attrs.evolve(started, request_id=request_id)
        return None
