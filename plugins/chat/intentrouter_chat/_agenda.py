"""Working through a session's tasks, and gathering what there is to say."""

import json
import re
from collections.abc import Mapping
from typing import Any

import attrs

from intentrouter import AgentResponse, Effects, ErrorInfo
from intentrouter_text import TextReader

from ._confirmed import Confirmed
from ._contract import Reply, Status
from ._gates import Why
from ._phrases import Phrases
from ._reading.values import field_as_words
from ._sending import Outcome, Sender, Unfit, faulty_paths
from ._session import MAX_STARTED, MAX_TASKS, Session, Task
from ._wording import Wording, log

_MAX_CALL = 8000  # characters of JSON, which a person must be able to read
_ENDS_IN_A_QUESTION = re.compile(r"[?\uff1f\u061f]\W*$")
_TOOL_STATUS = {"done": "done", "waiting": "waiting", "dropped": "declined"}


@attrs.define
class Agenda:
    """For one message."""

    _session: Session
    _reader: TextReader
    _sender: Sender
    _confirmed: Confirmed
    _wording: Wording
    _phrases: Phrases
    _fallback: str | None
    _handover: str | None
    _lines: list[str] = attrs.field(factory=list, init=False)
    _status: Status = attrs.field(default="idle", init=False)
    _owes_the_assistant: bool = attrs.field(default=False, init=False)

    def reply(self) -> Reply:
        return Reply("\n".join(self._lines), self._status)

    def say(self, phrase: str, status: Status | None = None, /, **values: object) -> None:
        self._tell(Outcome(self._phrases.say(phrase, **values), status or self._status))

    def report(self, *, is_heard: bool) -> bool:
        """Say what has ended or is stuck. Unless it is sure to be heard, it is said again."""
        all_news = list(self._confirmed.news())
        for news in all_news:
            task, outcome = news.started.task, news.outcome
            request = self._wording.summary(task)
            self.say("ended", outcome.status, request=request, outcome=outcome.text)
            if is_heard:
                self._confirmed.note_heard(news)
                self._session.set_recent(None)  # it may no longer stand
                self._note_call(task, outcome)
        if all_news:  # an "ok" may now be meant for the report
            self._session.end(self._session.reply, shown_at=None)
        return bool(all_news)

    def add(self, tasks: list[Task], *, after_the_first: bool = False) -> None:
        """They come before those that were there."""
        place = int(after_the_first)
        if len(self._session.tasks) + len(tasks) > MAX_TASKS:
            self.say("too_many", "failed")
        else:
            self._session.tasks[place:place] = tasks

    def go_on(self, interrupted: Task | None = None) -> None:
        """Until something has to be asked. `interrupted` is a task that an aside has put off."""
        while self._session.tasks:
            task = self._session.tasks[0]
            if task is interrupted and (task.question or task.is_doubted):
                return self.say("resume", "asking")
            self._advance(task)
            if self._session.tasks and self._session.tasks[0] is task:
                return None
        if self._owes_the_assistant:
            self._owes_the_assistant = False
            self.fall_back("")
        return None

    def drop(self) -> None:
        self._end(self._session.tasks[0], Outcome(self._phrases.say("dropped"), "dropped"))

    def let_the_offer_lapse(self) -> None:
        self._session.tasks.pop(0)

    def carry_out(self) -> None:
        """The person has said yes to the first task."""
        task = self._session.tasks[0]
        if task.takes_back is not None:
            return self._end(task, self._confirmed.take_back(task.takes_back))
        self._session.tasks.pop(0)
        response = self._confirmed.start(task)
        self._session.tasks.insert(0, task)
        if response is None or response.ok:
            task.note_standing()
        if response is None:
            return self._end(task, Outcome(self._phrases.say("waiting"), "waiting"))
        self._owes_the_assistant = task.is_assistants
        return self._take(task, response)

    def fall_back(self, text: str) -> None:
        """With no text, the fallback goes on from the outcomes of its calls."""
        interrupted = next(iter(self._session.tasks), None)
        if self._fallback is None and self._handover is not None:
            return self._offer(self._handover, text, interrupted)
        if self._fallback is None:
            self.say("unmatched", "unmatched")
            return self.go_on(interrupted)
        history = self._session.history[:-1] if text else self._session.history
        task = Task(self._fallback, {"text": text, "history": list(history)})
        response = self._sender.emit(Why.CONFIGURED, task.intent, task.payload)
        error = response.error
        if error is None:
            outcome = self._sender.outcome(task, response)
            if _ENDS_IN_A_QUESTION.search(outcome.text):
                self._session.set_fallback_asked(True)
                return self._tell(Outcome(outcome.text, "asking"))
            self._tell(outcome)
        elif error.code == "NEEDS_CONFIRMATION" and self._sender.is_from_an_assistant(response):
            self._take_up(error)
        elif text and self._handover is not None and not error.may_have_run:
            log.info("%r failed with %s, so a handover is offered", task.intent, str(error.code))
            return self._offer(self._handover, text, interrupted)
        elif text:  # else the person has just been told how their request ended
            self._tell(self._sender.failure(task, error))
        return self.go_on(interrupted)

    def _offer(self, intent: str, text: str, interrupted: Task | None) -> None:
        self.say("handover")
        self.add([Task(intent, {"text": text}, is_offer=True)])
        self.go_on(interrupted)

    def _take_up(self, error: ErrorInfo) -> None:
        for entry in error.details.get("done", ()):
            self._remember_call(entry["intent"], entry["payload"], entry["status"], entry["text"])
        calls = error.details["calls"]
        if any(len(json.dumps(each["payload"])) > _MAX_CALL for each in calls):
            return self.say("failed", "failed")
        return self.add([Task(it["intent"], it["payload"], is_assistants=True) for it in calls])

    def _advance(self, task: Task) -> None:
        """Ask about it, or else end it."""
        is_record = isinstance(task.payload, Mapping)
        form = self._reader.form(task.intent)
        if task.takes_back is not None:
            question = self._phrases.say("take_back", request=self._wording.summary(task))
            self._confirm(task, question)
        elif task.is_doubted:
            self.say("doubt", "asking", action=self._wording.summary(task))
        elif task.asked in form.fields and task.asked is not None:  # it may be an optional one
            self._ask(task, task.asked)
        elif is_record and (missing := form.missing(task.payload)):
            self._ask(task, missing[0])
        elif self._sender.effects(task) <= {Effects.NONE} and task.is_the_persons:
            self._take(task, self._sender.emit(Why.GUESSED, task.intent, task.payload))
        elif equal := self._confirmed.equal_to(task):
            phrase = "given_up" if equal.trouble == "given_up" else "still_waiting"
            self._end(task, Outcome(self._phrases.say(phrase), "waiting"))
        elif len(self._session.started) >= MAX_STARTED:
            self._end(task, Outcome(self._phrases.say("too_many"), "failed"))
        else:
            self._propose(task)

    def _ask(self, task: Task, name: str) -> None:
        if self._reader.form(task.intent).fields[name].kind == "other":  # `check()` reports it
            return self._end(task, Outcome(self._phrases.say("refused"), "failed"))
        task.ask_for(name)
        return self._tell(Outcome(self._wording.prompt(task, name), "asking"))

    def _propose(self, task: Task) -> None:
        try:
            outcome = self._sender.question(task, self._sender.built(task))
        except Unfit as unfit:
            if not self._ask_anew(task, unfit.paths):
                self._end(task, Outcome(self._phrases.say("failed"), "failed"))
            return
        if outcome.status == "confirming":
            self._confirm(task, outcome.text)
        else:
            self._end(task, outcome)

    def _confirm(self, task: Task, question: str) -> None:
        task.confirm_with(question)
        self._tell(Outcome(question, "confirming"))

    def _take(self, task: Task, response: AgentResponse) -> None:
        if not self._ask_anew(task, faulty_paths(response.error)):
            self._end(task, self._sender.outcome(task, response))

    def _ask_anew(self, task: Task, paths: list[str]) -> bool:
        """For a value that was refused, if a field is to blame."""
        fields = self._reader.form(task.intent).fields
        named = (re.split(r"[.\[]", path.removeprefix("$."))[0] for path in paths)
        name = next((each for each in named if each in fields), None)
        if name is None or task.is_assistants or not isinstance(task.payload, Mapping):
            return False
        task.change({}, [name])
        self.say("unfit", field=field_as_words(name))
        self._ask(task, name)
        return True

    def _end(self, task: Task, outcome: Outcome) -> None:
        self._session.tasks.pop(0)
        self._session.set_recent(task if task.is_the_persons and not task.takes_back else None)
        self._tell(outcome)
        self._note_call(task, outcome)

    def _note_call(self, task: Task, outcome: Outcome) -> None:
        if task.is_assistants:
            status = _TOOL_STATUS.get(outcome.status, "failed")
            self._remember_call(task.intent, task.payload, status, outcome.text)

    def _remember_call(self, intent: str, payload: Any, status: str, text: str) -> None:
        payload = payload if len(json.dumps(payload)) <= _MAX_CALL else {}
        self._session.remember("tool", text, intent=intent, payload=payload, status=status)

    def _tell(self, outcome: Outcome) -> None:
        self._status = outcome.status
        if outcome.text:
            self._lines.append(outcome.text)
            self._session.remember("assistant", outcome.text)
