"""Questions, confirmations and replies, from a contract's templates or else from ours."""

import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from string import Formatter
from typing import Any

from intentrouter import Capability, IntentRef, Router, wire
from intentrouter.plugin_kit import printable
from intentrouter_text import Form, TextReader

from ._phrases import Phrases, placeholders
from ._reading.values import field_as_words, is_a_count
from ._session import Task

log = logging.getLogger("intentrouter.chat")

_MOMENTS: Mapping[str, type[date] | type[time]] = {"date": date, "time": time, "datetime": datetime}


def capability_of(router: Router, intent: str) -> Capability | None:
    """That of the first agent that would get it, or of the first with a contract."""
    found = [each.capability for each in router.explain(intent).candidates if each.capability]
    return next((each for each in found if each.contract), found[0] if found else None)


class Wording:
    def __init__(self, router: Router, reader: TextReader, phrases: Phrases) -> None:
        self._router, self._reader, self._phrases = router, reader, phrases
        self._say = phrases.say

    def prompt(self, task: Task, name: str) -> str:
        capability = capability_of(self._router, task.intent)
        if capability and capability.contract and name in capability.contract.prompts:
            return capability.contract.prompts[name]
        form = self._reader.form(task.intent)
        field, words = form.fields[name], field_as_words(name)
        if field.kind == "choice":
            return self._say("ask_choice", field=words, choices=", ".join(map(str, field.choices)))
        if field.kind == "boolean":
            return self._say("ask_boolean", field=words.capitalize())
        return self._say("ask_count" if is_a_count(form, name) else "ask", field=words)

    def action(self, task: Task) -> str:
        """The first line of its description, or else its name."""
        plan = self._router.explain(task.intent).candidates
        capability = capability_of(self._router, task.intent)
        description = capability.description if capability else ""
        agent = self._router.agents.get(plan[0].agent) if plan else None
        if not description and agent and len(agent.definition.capabilities) == 1:
            description = agent.definition.description
        line = description.strip().partition("\n")[0].rstrip(".")
        return printable(line) or field_as_words(IntentRef(task.intent).name).capitalize()

    def summary(self, task: Task) -> str:
        return self._with_values(self.action(task), task, set())

    def confirmation(self, task: Task, built: object) -> str:
        """`built` is the payload as its type, for the defaults that a template names."""
        capability = capability_of(self._router, task.intent)
        template = capability.contract.confirm if capability and capability.contract else None
        if isinstance(template, str):
            values = task.payload if isinstance(task.payload, Mapping) else {}
            form = self._reader.form(task.intent)
            try:
                return self._with_values(
                    self._filled(template, values, built, form), task, _shown_whole(template)
                )
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                log.error("confirm= of %r cannot be filled in: %r", task.intent, error)
        return self._with_values(self._say("confirm", action=self.action(task)), task, set())

    def completed(self, question: str, task: Task) -> str:
        """An agent's own question, with the values that it does not spell out."""
        shown = f" {' '.join(each.strip('.,?!:;()#') for each in question.split())} "
        values = self._worded(task)
        texts = list(values.values())
        within = {n for n, it in values.items() if f" {it} " in shown and texts.count(it) == 1}
        return self._with_values(question, task, within)

    def result(self, task: Task, result: Any) -> str:
        capability = capability_of(self._router, task.intent)
        reply = capability.contract.reply if capability and capability.contract else None
        try:
            if callable(reply):
                return str(reply(result))
            if reply is not None:
                given = task.payload if isinstance(task.payload, Mapping) else {}
                own = result if isinstance(result, Mapping) else {}
                given = {name: given[name] for name in given if not hasattr(result, name)}
                values = {"": result, "0": result, "result": result, **given, **own}
                return self._filled(reply, values, result, self._reader.form(task.intent))
        except Exception:  # the work is done, and the person must hear so
            log.exception("reply= of %r failed", task.intent)
        return result if isinstance(result, str) and result.strip() else self._say("done")

    def _filled(self, template: str, values: Mapping[str, Any], source: object, form: Form) -> str:
        parts = []
        for literal, path, spec, _ in Formatter().parse(template):
            parts.append(literal)
            if path is not None:
                name, *attributes = path.split(".")
                value = values[name] if name in values else getattr(source, name)
                for each in attributes:
                    value = value[each] if isinstance(value, Mapping) else getattr(value, each)
                if spec:
                    parts.append(printable(format(getattr(source, name, value), spec)))
                else:
                    parts.append(self._value(value, _kind(form, path)))
        return "".join(parts)

    def _with_values(self, question: str, task: Task, shown: set[str]) -> str:
        listed = [
            self._say("value", field=printable(field_as_words(name)), value=text) if name else text
            for name, text in self._worded(task).items()
            if name not in shown
        ]
        if not listed:
            return question
        return self._say("with_values", question=question, values=", ".join(listed))

    def _worded(self, task: Task) -> dict[str, str]:
        if not isinstance(task.payload, Mapping):
            return {"": self._value(task.payload, None)}
        form = self._reader.form(task.intent)
        return {name: self._value(it, _kind(form, name)) for name, it in task.payload.items()}

    def _value(self, value: Any, kind: str | None) -> str:
        if kind and kind in _MOMENTS and isinstance(value, str):
            with suppress(ValueError):
                value = _MOMENTS[kind].fromisoformat(value)
        if isinstance(value, list | tuple):
            return ", ".join(self._value(each, kind) for each in value) or "[]"
        if isinstance(value, datetime):
            day, clock = self._value(value.date(), None), self._value(value.time(), None)
            return self._say("datetime", date=day, time=clock)
        if isinstance(value, date):
            weekday = self._phrases.listed("weekdays")[value.weekday()]
            month = self._phrases.listed("months")[value.month - 1]
            return self._say("date", weekday=weekday, day=value.day, month=month, year=value.year)
        if isinstance(value, time):
            return value.isoformat("seconds" if value.second else "minutes")
        if isinstance(value, bool):
            return self._say("true" if value else "false")
        if isinstance(value, Mapping):
            data = wire.to_dict(value, converter=self._router.converter)
            return printable(json.dumps(data, ensure_ascii=False))
        if isinstance(value, float):
            return str(value).removesuffix(".0")
        return printable(str(getattr(value, "value", value)))  # an enum goes by its value


def _kind(form: Form, name: str) -> str | None:
    return form.fields[name].kind if name in form.fields else None


def _shown_whole(template: str) -> set[str]:
    """A format such as `{amount:.0f}` may hide a part of its value."""
    formatted = {name for _, name, spec, _ in Formatter().parse(template) if spec}
    return placeholders(template) - formatted
