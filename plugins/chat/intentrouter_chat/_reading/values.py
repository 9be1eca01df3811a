"""The values in an answer or a correction, as JSON data."""

import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from intentrouter_text import Form

from .words import Ear, plain_words, respelled, words_in

_AROUND = ("hesitations", "fillers", "please", "thanks")
_TELLS_ITS_KIND = ("date", "time", "datetime", "choice")
_CLAUSE_END = re.compile(r"[,;.!?]+\s+|\s+-\s+")
_MAX_WORDS = 24  # each run of them may go to the date parser
_LONGEST_VALUE = 6  # words
_LONGEST_NAME = 3


class Change(NamedTuple):
    values: dict[str, Any]
    without: list[str]  # the fields whose values were called wrong

    def __bool__(self) -> bool:
        return bool(self.values or self.without)


NO_CHANGE = Change({}, [])


def as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [as_json(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else value


def field_as_words(name: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name).lower().split())


def is_a_count(form: Form, name: str) -> bool:
    """A whole number with a plural for its name, such as `seats`."""
    return form.fields[name].kind == "integer" and re.search(r"[^su]s$", name) is not None


class Values:
    """For one request, with the payload that it has so far."""

    def __init__(
        self, form: Form, payload: Mapping[str, Any], ear: Ear, timezone: str | None
    ) -> None:
        self._form, self._payload, self._ear, self._timezone = form, payload, ear, timezone
        self._texts = [name for name, each in form.fields.items() if each.kind == "text"]
        self._typed = [name for name in form.fields if name not in self._texts]

    def in_sentence(self, text: str, arguments: Mapping[str, str] | None = None) -> dict[str, Any]:
        found = self._form.fill(text, arguments, previous=self._payload, timezone=self._timezone)
        return {
            name: value.rstrip("?!,;") if isinstance(value, str) else as_json(value)
            for name, value in found.items()
        }

    def bare(self, text: str, asked: str | None) -> Change:
        """If the text is nothing but values, such as "the 14th" or "sorry, 18 not 17"."""
        said, denied = self._clauses(text)
        wrong = [name for clause in denied for name in self._holders(clause)]
        values: dict[str, Any] = {}
        for clause in said:
            found = self._in_clause(clause, wrong[0] if wrong else asked)
            if not found and (named := self._named(clause)):
                wrong.append(named)
            elif not found or found.keys() & values.keys():
                return NO_CHANGE
            values |= found
        return Change(values, [name for name in wrong if name not in values])

    def loose(self, text: str, asked: str | None, *, is_request: bool) -> Change:
        """The values among other words, for a text that is known to be no other request."""
        said, denied = self._clauses(text)
        wrong = [name for clause in denied for name in self._holders(clause)]
        values: dict[str, Any] = {}
        for clause in said:
            values |= self._among(clause, asked)
        if asked in self._texts and not values:  # the tagger would take a part of "Rio de Janeiro"
            whole = self.name_in(text, asked).values
            last_word = str(whole.get(asked, "")).rpartition(" ")[2]
            values = whole if not is_request or last_word.istitle() else {}
        for name, value in self.in_sentence(text).items():
            # In a sentence unlike its examples, the tagger takes almost any word for a name.
            is_sure = name in self._typed or (
                self._may_be_a_value(str(value))
                and (is_request or _has_a_capital_within(text, value))
            )
            if is_sure and (is_request or name in self._typed or not asked or name == asked):
                values.setdefault(name, value)
        return Change(values, [name for name in wrong if name not in values])

    def corrects_another(self, text: str) -> Change:
        """A day is no city, though it is said when the city is asked for."""
        takers = self._takers(text)
        days = [name for name in takers if self._form.fields[name].kind in ("date", "datetime")]
        return Change({days[0]: takers[days[0]]}, []) if len(days) == 1 else NO_CHANGE

    def has_other_values(self, text: str) -> bool:
        """Then "that" in "that order, 18" stands for no earlier one."""
        return any(map(str.isdecimal, text)) and not self.in_sentence(text)

    def answer(self, name: str, text: str) -> Any:
        if self._form.fields[name].kind == "boolean":
            if self._ear.is_yes(text):
                return True
            if self._ear.is_only(text, "no", "please", "thanks"):
                return False
        field = self._form.fields[name]
        if field.kind in ("date", "datetime") and not self._ear.after(text, "articles"):
            return None  # "the one" is not the 1st
        read = partial(self._form.answer, name, previous=self._payload, timezone=self._timezone)
        found = read(text)
        if found is None and field.kind in _TELLS_ITS_KIND:
            mended = respelled(text, map(str, field.choices or self._ear.date_words))
            found = None if mended == text else read(mended)
        return as_json(found)

    def _clauses(self, text: str) -> tuple[list[str], list[str]]:
        """What is said, and what is denied."""
        said: list[str] = []
        denied: list[str] = []
        if len(words_in(text)) > _MAX_WORDS:
            return said, denied
        is_one_value = any(self._form.fields[name].kind != "choice" for name in self._takers(text))
        for clause in [text] if is_one_value else _CLAUSE_END.split(text):  # as "May 3, 2031" is
            if negation := next(self._ear.find(clause, "negations"), None):
                denied.append(self._ear.between(clause[negation[1] :], *_AROUND))
                clause = clause[: negation[0]]
            said.append(self._ear.between(clause, *_AROUND))
        return [each for each in said if each], [each for each in denied if each]

    def _takers(self, text: str) -> dict[str, Any]:
        """The fields, other than texts, that it could be the value of."""
        found = {name: self.answer(name, text) for name in self._typed}
        return {name: value for name, value in found.items() if value is not None}

    def _holders(self, text: str) -> list[str]:
        """The fields that have this value now."""
        holders = [name for name, it in self._takers(text).items() if self._payload.get(name) == it]
        words = plain_words(self._ear.after(text, "articles"))
        return holders + [n for n in self._texts if plain_words(str(self._payload.get(n))) == words]

    def _named(self, clause: str) -> str | None:
        """The field in "wrong day"."""
        words = plain_words(self._ear.between(clause, "articles"))
        names = (name for name in self._payload if field_as_words(name).split() == words)
        return next(names, None)

    def _in_clause(self, clause: str, asked: str | None) -> dict[str, Any]:
        name, rest = self._after_its_name(clause)
        if name is not None and (value := self.answer(name, rest)) is not None:
            return {name: value}
        takers = self._takers(clause) or self._takers(self._ear.between(clause, "articles"))
        if takers and len(plain_words(clause)) <= _LONGEST_VALUE:
            is_among_words = len(plain_words(self._ear.between(clause, "articles"))) > _LONGEST_NAME
            if is_among_words and all(self._form.fields[n].kind == "choice" for n in takers):
                return {}
            name = asked if asked in takers else self._likeliest(takers)
            return {name: takers[name]} if name else {}
        return {}

    def name_in(self, text: str, asked: str | None) -> Change:
        """A text field takes anything, so this is tried last. As in "no, Porto"."""
        said, denied = self._clauses(text)
        wrong = [name for clause in denied for name in self._holders(clause)]
        if len(said) != 1:
            return NO_CHANGE
        value = self._ear.between(said[0], "articles")
        if not self._may_be_a_value(value) or len(plain_words(value)) > _LONGEST_NAME:
            return NO_CHANGE
        fields = [name for name in self._texts if name in wrong or (not wrong and name == asked)]
        fields = fields or [name for name in self._texts if name in self._payload]
        name = self._likeliest(dict.fromkeys(fields, value))
        return Change({name: self.answer(name, value)}, []) if name else NO_CHANGE

    def _may_be_a_value(self, text: str) -> bool:
        lists = ("not_values", "negations", "yes", "hesitations", "stop", "adverbs", "vague")
        return bool(plain_words(text)) and not self._ear.has(text, *lists)

    def _after_its_name(self, clause: str) -> tuple[str | None, str]:
        """As in "the city is Porto"."""
        words = words_in(text := self._ear.after(clause, "articles"))
        for name in self._form.fields:
            own = field_as_words(name).split()
            if [word.folded for word in words[: len(own)]] == own:
                rest = text[words[len(own) - 1].end :].lstrip(" :=")
                value = self._ear.after(rest, "articles", "fillers")
                if value and (name in self._typed or value != rest):
                    return name, value
        return None, clause

    def _likeliest(self, values: Mapping[str, Any]) -> str | None:
        """The only field, or the only one whose present value looks like the new one."""
        names = list(values)
        if len(names) > 1:
            names = [n for n in names if _shape(self._payload.get(n)) == _shape(values[n])]
        return names[0] if len(names) == 1 else None

    def _among(self, clause: str, asked: str | None) -> dict[str, Any]:
        if found := self._in_clause(clause, asked):
            return found
        words = words_in(clause)
        if asked and is_a_count(self._form, asked) and (count := self._only_number(asked, clause)):
            return {asked: count}
        for start in words[1:]:  # "I think the order is 17"
            name, rest = self._after_its_name(clause[start.start :])
            if name in self._typed and (value := self.answer(name, rest)) is not None:
                return {name: value}
        kinds = {name: self._form.fields[name].kind for name in self._typed}
        for name in (name for name in kinds if kinds[name] in _TELLS_ITS_KIND):
            is_clear = name == asked or list(kinds.values()).count(kinds[name]) == 1
            if is_clear and (run := self._longest_run(name, clause)):
                value, rest = run
                if self._longest_run(name, rest) or self._ear.has(rest, "vague"):
                    return {}
                has_a_name = asked in self._texts or _has_a_capital_within(f" {rest}", rest.strip())
                other = self.name_in(rest, asked).values if has_a_name else {}
                return {name: value, **other}
        return {}

    def _only_number(self, name: str, clause: str) -> Any:
        """As in "2 people" or "we are four"."""
        words = [clause[word.start : word.end] for word in words_in(clause)]
        if len(words) > _LONGEST_NAME + 1 or self._ear.has(clause, "vague", "adverbs"):
            return None
        numbers = [each for each in (self.answer(name, word) for word in words) if each is not None]
        return numbers[0] if len(numbers) == 1 else None

    def _longest_run(self, name: str, clause: str) -> tuple[Any, str] | None:
        """The field's value in a run of words, and the other words."""
        words = words_in(clause)
        lengths = range(min(len(words), _LONGEST_VALUE), 0, -1)
        # A choice is found among any words, so its shortest run is the value itself.
        for length in reversed(lengths) if self._form.fields[name].kind == "choice" else lengths:
            for first, last in zip(words, words[length - 1 :], strict=False):
                run = clause[first.start : last.end]
                value = None if self._ear.has(run, "not_values") else self.answer(name, run)
                if value is not None:
                    whole = self.answer(name, clause) if self._form.fields[name].choices else value
                    rest = f"{clause[: first.start]} {clause[last.end :]}"
                    return None if whole is None else (whole, rest)
        return None


def _has_a_capital_within(text: str, value: object) -> bool:
    """The capital at a text's start says nothing."""
    return str(value)[:1].isupper() and not text.startswith(str(value))


def _shape(value: object) -> tuple[bool, bool, int]:
    text = str(value)
    return "@" in text, any(map(str.isdecimal, text)), len(text) if text.isdecimal() else 0
