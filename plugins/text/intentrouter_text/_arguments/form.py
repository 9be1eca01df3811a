"""From what a person typed to the typed fields of one intent's payload."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from itertools import takewhile
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

from intentrouter.plugin_kit import check_type, did_you_mean

from .._checks import MAX_CHARACTERS
from .._errors import TextError
from .._marks import marked_names, read_marks
from .._words import name_as_words, words_of
from .dates import DATE_PHRASE, DATE_WORD, read_moment
from .fields import Field
from .numbers import Numeral, in_digits, numerals, read_number

_NUMBERS = ("integer", "number")
_MOMENTS = ("date", "time", "datetime")
_LEADS_A_NUMBER = {"#", ":", "=", "number", "no", "nr", "is", "$", "€", "£"}
_NEGATION = re.compile(r"\b(?:not|no|never|except|instead of|\w+n['\u2019]t)\b", re.IGNORECASE)
_AROUND_AN_ANSWER = re.compile(
    r"^(?:(?:it['\u2019]?s|it is|make it|please)[\s,]+)+|(?:[\s,]+(?:please|thanks))?[\s.!?]*$",
    re.IGNORECASE,
)
_PREPOSITION = re.compile(r"^(?:to|from|for|until|by) (?=\S)")
_BOOLEANS = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}


class Form:
    """It comes from `TextReader.form`. A doubtful value is missing, and never guessed.

    `previous` is the payload so far, which a correction such as "the 14th" builds on. `timezone`
    is a name such as "Europe/Lisbon", or None for the host's.
    """

    def __init__(
        self,
        fields: Mapping[str, Field] | None,
        examples: Sequence[str],
        language: str,
        find_arguments: Callable[[str], Mapping[str, str]],
    ) -> None:
        self._marked = marked_names(examples)
        if fields is None:
            fields = dict.fromkeys(self._marked, Field("text"))
        self.fields: Mapping[str, Field] = MappingProxyType(dict(fields))
        self._language = language
        self._find_arguments = find_arguments
        # The words beside each field's values in the examples. An empty one is the text's start.
        self._before = {name: {*name_as_words(name).split()} - {""} for name in fields}
        self._after: dict[str, set[str]] = defaultdict(set)
        for text, spans in map(read_marks, examples):
            for start, end, name in spans:
                self._before.get(name, set()).add(_word_before(_words(text[:start])))
                self._after[name].update(_words(text[end:])[:1])

    def missing(self, payload: Mapping[str, Any]) -> list[str]:
        """The names of the required fields that the payload lacks."""
        return [name for name, each in self.fields.items() if each.required and name not in payload]

    def fill(
        self,
        text: str,
        arguments: Mapping[str, str] | None = None,
        *,
        previous: Mapping[str, Any] | None = None,
        timezone: str | None = None,
    ) -> dict[str, Any]:
        """The values in a sentence. `arguments` are its `Classification`'s, if that is at hand."""
        check_type("The text", text, str)
        text = text.lstrip()[:MAX_CHARACTERS]
        found = self._find_arguments(text) if arguments is None else arguments
        found = {**found, **self._numbers_in_words(text), **self._whole_date(text, found)}
        values = {}
        for name, typed in found.items():
            if name in self.fields and not _is_negated(typed, text):
                value = self._read(name, typed, previous or {}, timezone)
                if value is not None:
                    values[name] = value
        doubtful = self._doubtful(text, {name: found[name] for name in values}, values)
        return {
            name: field._holding(values[name])
            for name, field in self.fields.items()
            if name in values and name not in doubtful
        }

    def answer(
        self,
        name: str,
        text: str,
        *,
        previous: Mapping[str, Any] | None = None,
        timezone: str | None = None,
    ) -> Any:
        """The value of a bare answer for one field, such as "Friday" or "17", or None."""
        check_type("The text", text, str)
        if name not in self.fields:
            raise ValueError(f"There is no field {name!r}.{did_you_mean(name, self.fields)}")
        field = self.fields[name]
        if len(text) > MAX_CHARACTERS:
            return None
        text = _AROUND_AN_ANSWER.sub("", text.strip())
        if field.kind != "text" or text.partition(" ")[0] in self._before[name]:
            text = _PREPOSITION.sub("", text)
        value = self._read(name, text, previous or {}, timezone, is_answer=True)
        return None if value is None else field._holding(value)

    def _numbers_in_words(self, text: str) -> dict[str, str]:
        """Examples that have only digits teach the tagger nothing of "twenty five"."""
        names = [name for name, each in self.fields.items() if each.kind in _NUMBERS]
        if not names or (digits := in_digits(_normal(text), self._language)) == _normal(text):
            return {}
        found = self._find_arguments(digits)
        return {name: found[name] for name in names if name in found}

    def _whole_date(self, text: str, found: Mapping[str, str]) -> dict[str, str]:
        """The text's one date, for the one field that takes a date, where an example has it."""
        names = [name for name, each in self.fields.items() if each.kind in _MOMENTS]
        dates = list(DATE_PHRASE.finditer(text))
        if len(names) != 1 or len(dates) != 1 or names[0] not in self._marked:
            return {}
        name, phrase = names[0], dates[0]
        is_in_place = _word_before(_words(text[: phrase.start()])) in self._before[name]
        return {name: phrase[0]} if is_in_place and found.get(name, "") in phrase[0] else {}

    def _read(
        self,
        name: str,
        typed: str,
        previous: Mapping[str, Any],
        timezone: str | None,
        is_answer: bool = False,
    ) -> Any:
        field = self.fields[name]
        if field.kind == "text":
            return typed.strip() or None
        typed = _normal(typed)
        if field.kind in _NUMBERS:
            return self._number(name, typed, is_answer)
        if field.kind in _MOMENTS:
            return self._moment(field, typed, previous.get(name), _zone(timezone))
        if field.kind == "choice":
            return self._choice(field, typed)
        return _BOOLEANS.get(typed.lower()) if field.kind == "boolean" else None

    def _number(self, name: str, typed: str, is_answer: bool) -> int | Decimal | None:
        found = numerals(typed, self._language)
        if len(found) != 1:
            return None
        own = {*name_as_words(name).split(), *_LEADS_A_NUMBER}
        if {*found[0].before} - own - self._before[name] - {"the"}:
            return None
        if {*found[0].after} - own - self._after[name] - {"%"}:
            return None
        value = read_number(found[0].text, self._language, grouped=is_answer)
        if value is None or self.fields[name].kind == "number":
            return value
        return int(value) if value == int(value) else None

    def _moment(
        self, field: Field, typed: str, previous: object, zone: tzinfo | None
    ) -> date | time | None:
        old_day, old_clock = _day_and_clock(previous, zone)
        found = read_moment(typed, self._language, _now(zone), old_day)
        if found is None or field.kind == "date":
            return found and found.day
        if field.kind == "time":
            return found.clock
        day, clock = found.day or old_day, found.clock or old_clock
        if not day or not clock or found.has_doubtful_clock or not (found.day or found.clock):
            return None
        moment = datetime.combine(day, clock, zone)
        return moment if zone or not 1970 < day.year < 9999 else moment.astimezone()

    def _choice(self, field: Field, typed: str) -> Any:
        said = self._spaced(typed)
        names = {self._spaced(name_as_words(str(each))): each for each in field.choices}
        names |= {self._spaced(str(each)): each for each in field.choices}
        if typed in field.choices or said in names:
            return typed if typed in field.choices else names[said]
        within = [name for name in names if name.strip() and name in said]
        # "premium economy" has "economy" in it, and means only itself.
        longest = max(within, key=len, default=None)
        if longest is None or _NEGATION.search(typed):
            return None
        rest = said.replace(longest, " ")
        is_sure = len(longest.strip()) > 2 and not any(name in rest for name in within)
        return names[longest] if is_sure else None

    def _spaced(self, text: str) -> str:
        return f" {' '.join(_words(in_digits(text, self._language)))} "

    def _doubtful(self, text: str, typed: Mapping[str, str], values: Mapping[str, Any]) -> set[str]:
        """The tagger takes almost any number, or part of a date, so the other words decide."""
        numbers = {name for name in typed if self.fields[name].kind in _NUMBERS}
        moments = {name for name in typed if self.fields[name].kind in _MOMENTS}
        rest = _normal(text)
        for name in sorted(typed.keys() - numbers, key=lambda name: -len(typed[name])):
            whole = rf"(?<![0-9A-Za-z]){re.escape(_normal(typed[name]))}(?![0-9A-Za-z])"
            rest = re.sub(whole, " \0 ", rest, count=1)
        spare, doubtful = numerals(rest, self._language), set()
        for name in sorted(numbers):
            own = next((each for each in spare if self._is_for(name, each, values[name])), None)
            if own is None:
                doubtful.add(name)
            else:
                spare.remove(own)
        if spare:
            doubtful |= numbers
        # "March" of "March 3rd", or "today" of "a week from today"
        if DATE_WORD.search(rest) or any(
            "\0" in each.before[-3:] + each.after[:1] for each in spare
        ):
            doubtful |= moments
        for name in typed:
            if self.fields[name].kind == "text" and self._is_a_fragment(name, text, typed):
                doubtful.add(name)
        return doubtful

    def _is_a_fragment(self, name: str, text: str, typed: Mapping[str, str]) -> bool:
        """As "Maria" is of "Maria Lopez", "ann" of "ann@shop.example", or "March" of a date."""
        value = typed[name]
        if any(each.kind in _MOMENTS for each in self.fields.values()):
            dates = (found[0] for found in DATE_PHRASE.finditer(text))
            if text.count(value) == 1 and any(value in each for each in dates):
                return True
        for other in set(typed.values()) - {value}:
            text = text if other in value else text.replace(other, "\0")
        alone = rf"(?<![0-9A-Za-z])(?<!\w[-/.@]){re.escape(value)}(?![-/.@]?[0-9A-Za-z])"
        if (found := re.search(alone, text)) is None:
            return True
        before, after = text[: found.start()].split(), text[found.end() :]
        beside = [after.split()[0] if after.startswith(" ") and after.strip() else ""]
        if before[1:] and before[-1].isalpha() and before[-2][-1] not in ".!?":
            beside.append(before[-1])  # and not the first word of a sentence
        # German gives every noun a capital.
        return self._language != "de" and value[0].isupper() and any(map(_is_a_name, beside))

    def _is_for(self, name: str, numeral: Numeral, value: object) -> bool:
        if read_number(numeral.text, self._language) != value:
            return False
        return _word_before(numeral.before) in self._before[name]


def _word_before(words: list[str]) -> str:
    """The last word, such as "order" in "order no. 17". It is empty if there is none."""
    skipped = len(list(takewhile({".", *_LEADS_A_NUMBER}.__contains__, reversed(words))))
    return words[-skipped - 1] if skipped < len(words) else ""


def _is_a_name(word: str) -> bool:
    return word[:2].istitle() and word[1:2].isalpha() and not DATE_WORD.match(word)


def _is_negated(typed: str, text: str) -> bool:
    before = r"\b(?:not|instead of|rather than|except)\s+(?:(?:to|on|in|for|the)\s+)*"
    return re.search(rf"{before}{re.escape(typed)}(?!\w)", text, re.IGNORECASE) is not None


def _day_and_clock(value: object, zone: tzinfo | None) -> tuple[date | None, time | None]:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None, None
    if isinstance(value, datetime):
        local = value.astimezone(zone) if value.tzinfo else value
        return local.date(), local.time()
    return value if isinstance(value, date) else None, None


def _now(zone: tzinfo | None) -> datetime:
    return datetime.now(zone)


def _zone(name: object) -> tzinfo | None:
    if name is None:
        return None
    try:
        return ZoneInfo(name)  # type: ignore[arg-type]
    except (KeyError, OSError, TypeError, ValueError):
        raise TextError(
            f'{str(name)[:80]!r} is no time zone. Give a name such as "Europe/Lisbon".'
        ) from None


def _words(text: str) -> list[str]:
    return [word.text for word in words_of(text.casefold())]


def _normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).encode(errors="replace").decode().strip()
