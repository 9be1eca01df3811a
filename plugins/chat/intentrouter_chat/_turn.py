"""What one message means, given what the person was last asked."""

from collections.abc import Mapping
from typing import Any

import attrs

from intentrouter import Capability, Effects, Router
from intentrouter_text import TextReader

from ._agenda import Agenda
from ._reading.requests import Asked, Requests
from ._reading.values import NO_CHANGE, Change, Values, field_as_words
from ._reading.words import Ear, plain_words
from ._session import Session, Task
from ._wording import capability_of

_SHORT = 2  # words, which answer a question before the classifier sees them
_SURE = 0.8  # a score that makes a request of what could be an answer to the fallback
_POLITE = ("please", "thanks", "hesitations")
_SMALL_TALK = {"farewells": "goodbye", "greetings": "hello", "thanks": "welcome"}
_REFUSALS = ("no", "never_mind")


@attrs.define
class Turn:
    """`may_confirm` says that the first task's confirmation is what this message answers."""

    _router: Router
    _reader: TextReader
    _ear: Ear
    _session: Session
    _agenda: Agenda
    _timezone: str | None
    _may_confirm: bool
    _requests: Requests = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._requests = Requests(self._reader, self._ear)

    def read(self, text: str) -> None:
        session, recent = self._session, self._session.recent
        fallback_asked = session.fallback_asked
        session.set_recent(None)
        session.set_fallback_asked(False)
        session.remember("user", text)
        if session.tasks and session.tasks[0].is_offer and not self._answers_an_offer(text):
            self._agenda.let_the_offer_lapse()
        if fallback_asked and self._answers_the_fallback(text):
            self._agenda.fall_back(text)
        elif session.tasks:
            self._reply_to(session.tasks[0], text)
        else:
            self._open(text, recent)

    def _answers_an_offer(self, text: str) -> bool:
        if self._ear.is_yes(text) or self._only_refuses(text) or self._ear.calls_off(text):
            return True
        is_an_answer = self._ear.begins_with(text, "yes", *_REFUSALS) and "?" not in text
        return is_an_answer and not self._requests.within(text)

    def _answers_the_fallback(self, text: str) -> bool:
        if len(plain_words(text)) <= _SHORT:
            return True
        return all(each.score < _SURE for each in self._requests.within(text))

    def _open(self, text: str, recent: Task | None) -> None:
        """Nothing is being asked."""
        ear, agenda = self._ear, self._agenda
        if self._small_talk(text) or self._takes_back(text, recent):
            return None
        if ear.is_only(text, "yes", *_POLITE) or self._only_refuses(text):
            if asked := self._exact_examples(text):
                return self._begin(asked, recent)
            return agenda.say("nothing_open", "idle")
        rest = ear.after(text, *_REFUSALS, "hesitations", "conjunctions")
        if recent and (change := self._bare(recent, rest)):  # "and order 18?"
            return self._once_more(recent, change)
        if asked := self._requests.within(text):
            return self._begin(asked, recent)
        is_a_sequel = (
            recent and isinstance(recent.payload, Mapping) and ear.begins_with(text, "conjunctions")
        )
        if recent and is_a_sequel and (change := self._values(recent).name_in(rest, None)):
            return self._once_more(recent, change)  # "and Rome?"
        return agenda.fall_back(text)

    def _once_more(self, task: Task, change: Change) -> None:
        if task.stands:  # "actually, make it 5" comes too late to correct it
            self._agenda.say("stands")
        task.change(*change)
        self._agenda.add([task])
        self._agenda.go_on()

    def _reply_to(self, task: Task, text: str) -> None:
        ear, agenda = self._ear, self._agenda
        if ear.calls_off(text) and not self._only_refuses(text):
            return self._call_off(task, text)
        if task.asked and (change := self._short_answer(task, task.asked, text)):
            return self._change(task, change)
        if ear.is_yes(text) and not task.asked:
            if self._may_confirm:
                agenda.carry_out()
            task.trust()
            return agenda.go_on()
        start = ear.after(text, "hesitations", "please", "thanks")
        if self._only_refuses(text) or ear.begins_with(start, *_REFUSALS):
            return self._after_a_no(task, text, ear.after(start, *_REFUSALS, *_POLITE))
        if self._small_talk(text) or self._withdraws(task, text):
            return None
        rest = ear.after(text, "yes", "hesitations")
        if self._revise(task, ear.after(text, "yes")):
            return None
        if task.asked and len(plain_words(text)) <= _SHORT * 2 and not ear.has(text, "vague"):
            agenda.say("ask_again")
        elif not task.asked and (rest != text or len(plain_words(text)) <= _SHORT):
            agenda.say("yes_or_no")
        else:
            return agenda.fall_back(text)
        return agenda.go_on()

    def _call_off(self, task: Task, text: str) -> None:
        """To "Cancel the order?", a "cancel it" could be a yes or a no."""
        if task.asked and (change := self._answer_after_all(task, task.asked, text)):
            return self._change(task, change)
        if self._is_a_cancellation(task, text) and not self._ear.begins_with(text, *_REFUSALS):
            self._agenda.say("ask_again" if task.asked else "yes_or_no")
        else:
            self._agenda.drop()
        return self._agenda.go_on()

    def _is_a_cancellation(self, task: Task, text: str) -> bool:
        if task.takes_back is not None or self._requests.is_its_own_word(text, task.intent):
            return True
        capability = capability_of(self._router, task.intent)
        template = capability.contract.confirm if capability and capability.contract else None
        return isinstance(template, str) and self._ear.has(template, "withdrawals")

    def _answer_after_all(self, task: Task, name: str, text: str) -> Change:
        """As "scrap it" is to "Repair or scrap?", or "no longer need it" to "Why?"."""
        kind = self._reader.form(task.intent).fields[name].kind
        is_a_reason = self._ear.has(field_as_words(name), "why") and self._ear.has(text, "reasons")
        if kind != "choice" and not (kind == "text" and is_a_reason):
            return NO_CHANGE
        value = self._values(task).answer(name, text)
        return NO_CHANGE if value is None else Change({name: value}, [])

    def _withdraws(self, task: Task, text: str) -> bool:
        """A "cancel the refund" is about the open request, or else about one that goes on."""
        asked = self._requests.withdrawn(text)
        if task.takes_back is not None or len(asked) != 1:
            return False
        meant = self._task(asked[0], None, is_doubted=False)
        if meant.intent == task.intent and _fits(meant.payload, task.payload):
            self._agenda.drop()
        elif not self._offer_to_take_back(meant):
            return False
        self._agenda.go_on()
        return True

    def _short_answer(self, task: Task, name: str, text: str) -> Change:
        ear, field = self._ear, self._reader.form(task.intent).fields[name]
        if field.kind == "text":
            stock = ("yes", "greetings", "farewells", *_POLITE)
            if ear.has(text, "negations") or not ear.after(text, *stock, *_REFUSALS, "stop"):
                return NO_CHANGE
        if field.kind != "boolean" and len(plain_words(text)) > _SHORT:
            return NO_CHANGE
        values = self._values(task)
        if field.kind == "text":
            text = ear.between(text, *_POLITE) or text
            if change := values.corrects_another(text):
                return change
        value = values.answer(name, text)
        return NO_CHANGE if value is None else Change({name: value}, [])

    def _after_a_no(self, task: Task, text: str, rest: str) -> None:
        """The rest is a correction, a new request, or only words."""
        has_more = not self._only_refuses(text)
        if has_more and self._revise(task, rest, after_a_no=True):
            return
        self._agenda.drop()
        self._agenda.go_on()

    def _revise(self, task: Task, text: str, *, after_a_no: bool = False) -> bool:
        """Take it as new values or as other requests, if it is either."""
        ear, agenda = self._ear, self._agenda
        is_more = ear.has(text, "also") or ear.begins_with(text, "conjunctions")
        is_more = is_more and not (after_a_no or task.asked or ear.begins_with(text, "but"))
        if change := self._bare(task, text):
            self._change(task, change, as_another=is_more)
            return True
        asked = self._requests.within(text)
        if not asked or [each.intent for each in asked] == [task.intent]:
            return self._restate(task, text, asked, as_another=is_more, after_a_no=after_a_no)
        if change := self._text_answer(task, text, asked):
            self._change(task, change)
            return True
        if after_a_no or (ear.has(text, "instead") and not is_more):
            agenda.drop()
            self._begin(asked, task)
        else:
            self._begin(asked, task, interrupted=task)
        return True

    def _restate(
        self, task: Task, text: str, asked: list[Asked], *, as_another: bool, after_a_no: bool
    ) -> bool:
        """The text is no other request than this one."""
        is_open = isinstance(task.payload, Mapping) and task.takes_back is None
        if asked and self._requests.stance(asked[0]) == "denied":
            self._agenda.drop()
            self._agenda.go_on()
            return True
        change = NO_CHANGE
        if is_open:
            values = self._values(task)
            change = values.loose(text, task.asked, is_request=bool(asked))
            if change.without and not change.values:  # "Porto, not Oslo"
                change = values.name_in(text, task.asked) or change
            elif not change and not asked:
                if self._may_be_a_name(task, text, after_a_no=after_a_no):
                    change = values.name_in(text, task.asked)
                change = change or self._text_answer(task, text, [])
        is_new = change.without or any(task.payload.get(n) != v for n, v in change.values.items())
        if is_new:
            self._change(task, change, as_another=as_another)
        elif asked and not after_a_no:
            self._agenda.go_on()
        return bool(is_new or (asked and not after_a_no))

    def _may_be_a_name(self, task: Task, text: str, *, after_a_no: bool) -> bool:
        """Any word could be one, a mistyped yes too, so something has to say that it is."""
        field = self._reader.form(task.intent).fields.get(task.asked or "")
        if (field and field.kind == "text") or self._ear.has(text, "instead"):
            return True
        is_led_in = (
            after_a_no or self._ear.after(text, "hesitations", "fillers", "prepositions") != text
        )
        # Someone who gave the old name a capital would give the new one a capital too.
        is_capitalised = any(str(each)[:1].isupper() for each in task.payload.values())
        return is_led_in and (not is_capitalised or not text.islower())

    def _text_answer(self, task: Task, text: str, asked: list[Asked]) -> Change:
        """A long answer for a text field, such as an address or a reason."""
        fields = self._reader.form(task.intent).fields
        if task.asked not in fields or task.asked is None or fields[task.asked].kind != "text":
            return NO_CHANGE
        is_question = text.rstrip().endswith("?") or self._ear.begins_with(text, "questions")
        if is_question or any(each.score >= _SURE / 2 for each in asked):
            return NO_CHANGE
        if len(plain_words(text)) <= _SHORT * 2 and self._ear.has(text, "negations"):
            return NO_CHANGE
        value = self._values(task).answer(task.asked, self._ear.between(text, "fillers", *_POLITE))
        return NO_CHANGE if value is None else Change({task.asked: value}, [])

    def _change(self, task: Task, change: Change, *, as_another: bool = False) -> None:
        if as_another:  # "and order 18 too"
            another = Task(task.intent, task.payload)
            another.change(*change)
            self._agenda.add([another], after_the_first=True)
        else:
            task.change(*change)
            if change.without:
                task.ask_for(change.without[0])
        self._agenda.go_on()

    def _begin(
        self, asked: list[Asked], earlier: Task | None, interrupted: Task | None = None
    ) -> None:
        tasks = []
        for each in asked:
            stance = self._requests.stance(each)
            is_doubted = stance == "doubtful" or self._only_asks_about(each)
            task = earlier = self._task(each, earlier, is_doubted=is_doubted)
            if stance != "denied":
                tasks.append(task)
            elif not self._offer_to_take_back(task) and len(asked) == 1:
                self._agenda.say("negated", "asking")
        self._agenda.add(tasks)
        self._agenda.go_on(interrupted)

    def _only_asks_about(self, asked: Asked) -> bool:
        """An "ok" to a confirmation that nobody expected would act."""
        capability = capability_of(self._router, asked.intent)
        may_act = capability is not None and capability.effects is not Effects.NONE
        return may_act and self._requests.is_only_asking(asked)

    def _task(self, asked: Asked, earlier: Task | None, *, is_doubted: bool) -> Task:
        form, capability = (
            self._reader.form(asked.intent),
            capability_of(self._router, asked.intent),
        )
        takes = capability.input if capability else None
        if capability and capability.contract and capability.contract.takes_nothing:
            return Task(asked.intent, {}, is_doubted=is_doubted)
        if takes is str:
            return Task(asked.intent, asked.text, is_doubted=is_doubted)
        payload: dict[str, Any] = {}
        has_earlier = earlier is not None and isinstance(earlier.payload, Mapping)
        if earlier and has_earlier and self._ear.has(asked.text, "pronouns"):  # "and cancel it"
            shared = self._reader.form(earlier.intent).fields
            for name, field in form.fields.items():
                if field.required and shared.get(name) == field and name in earlier.payload:
                    payload[name] = earlier.payload[name]
            payload.pop("text", None)
        values = Values(form, {}, self._ear, self._timezone)
        if values.has_other_values(asked.text):
            payload = {}
        payload |= values.in_sentence(asked.text, self._requests.whole_names(asked))
        if takes is None or ("text" in form.fields and not _asks_for_text(capability)):
            payload.setdefault("text", asked.text)  # as `text.route` would send it
        return Task(asked.intent, payload, is_doubted=is_doubted)

    def _takes_back(self, text: str, recent: Task | None) -> bool:
        """A "never mind" with nothing being asked is about a request that goes on."""
        ear, started = self._ear, self._session.started
        if not started:
            return False
        start = ear.after(text, "no", *_POLITE)
        is_the_topic = _is_the_same(recent, started[-1].task)
        is_regretted = is_the_topic and self._only_refuses(text)  # "no, wait"
        asked = self._requests.withdrawn(text)
        if ear.calls_off(text) and (is_the_topic or recent is None):
            asked = []
        elif ear.is_only(start, "stop", *_POLITE) or ear.begins_with(start, "never_mind"):
            asked = self._requests.within(ear.after(start, "never_mind", "stop", *_POLITE))
        elif not (asked or is_regretted):
            return False
        task = self._task(asked[0], None, is_doubted=False) if asked else started[-1].task
        if not self._offer_to_take_back(task):
            return False
        self._agenda.go_on()
        return True

    def _offer_to_take_back(self, task: Task) -> bool:
        for started in reversed(self._session.started):
            own = started.task
            if own.intent == task.intent and _fits(task.payload, own.payload):
                self._agenda.add([Task(own.intent, own.payload, takes_back=started.key)])
                return True
        return False

    def _small_talk(self, text: str) -> bool:
        """An example of the host's own comes before our answer."""
        idle = () if self._session.tasks else ("yes", "no")
        words = " ".join(plain_words(text))  # without a smiley
        for heard, said in _SMALL_TALK.items():
            others = ("greetings", "thanks", "hesitations", *idle)
            if self._ear.is_only(words, heard, *others) and not self._exact_examples(text):
                self._agenda.say(said, "idle")
                self._agenda.go_on()
                return True
        return False

    def _only_refuses(self, text: str) -> bool:
        lists = (*_REFUSALS, "stop")
        return any(self._ear.is_only(text, each, *lists, *_POLITE) for each in lists)

    def _exact_examples(self, text: str) -> list[Asked]:
        return [each for each in self._requests.within(text) if each.score == 1]

    def _bare(self, task: Task, text: str) -> Change:
        if task.takes_back is not None or not isinstance(task.payload, Mapping):
            return NO_CHANGE
        change = self._values(task).bare(text, task.asked)
        if change and _fits(change.values, task.payload) and self._only_repeats(task, text, change):
            return NO_CHANGE
        return change

    def _only_repeats(self, task: Task, text: str, change: Change) -> bool:
        """The words before a value may make a request, as in "don't refund order 17"."""
        return any(
            each.intent == task.intent
            and (not change.without or self._requests.stance(each) == "denied")
            for each in self._requests.within(text)
        )

    def _values(self, task: Task) -> Values:
        return Values(self._reader.form(task.intent), task.payload, self._ear, self._timezone)


def _asks_for_text(capability: Capability | None) -> bool:
    return bool(capability and capability.contract and "text" in capability.contract.prompts)


def _is_the_same(one: Task | None, other: Task) -> bool:
    return one is not None and (one.intent, one.payload) == (other.intent, other.payload)


def _fits(said: Any, payload: Any) -> bool:
    if not (isinstance(said, Mapping) and isinstance(payload, Mapping)):
        return True
    return all(payload.get(name) == value for name, value in said.items() if name != "text")
