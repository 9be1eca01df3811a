"""Days and times as people type them.

dateparser finds a date in almost any word or number, so it gets only what can mean one thing.
"""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from dateparser.date import DateDataParser  # type: ignore[import-untyped]

from intentrouter.plugin_kit import Lock

from .numbers import in_digits

_PARSING = Lock()  # dateparser's parsers share their settings and caches
_MAX_CHARACTERS = 80
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = (
    r"january|february|march|april|may(?= \d)|june|july|august|september|october|november|december"
)
DATE_WORD = re.compile(
    rf"\b(?:{'|'.join(_WEEKDAYS)}|{_MONTHS}|today|tonight|tomorrow|yesterday|weeks?|months?"
    r"|days? (?:after|before|from))\b",
    re.IGNORECASE,
)
_NTH = r"\d\d?(?:st|nd|rd|th)"
_DAY_WORD = (
    rf"(?:{'|'.join(_WEEKDAYS)}|today|tonight|tomorrow"
    rf"|(?:the )?{_NTH}(?: (?:of )?(?:{_MONTHS}|may))?"
    rf"|\d\d? (?:{_MONTHS}|may)|(?:{_MONTHS}) (?:the )?(?:{_NTH}|\d\d?)|\d{{4}}-\d\d-\d\d)"
)
# A whole English date. A tagger that has seen few of them often takes only a part, or none.
DATE_PHRASE = re.compile(
    r"\b(?:(?:the|a|\d+|two|three) (?:day|week)s? (?:from|after) |next |this |last )?"
    rf"{_DAY_WORD}(?:,? {_DAY_WORD})?(?:,? \d{{4}})?(?: (?:morning|afternoon|evening))?"
    r"(?: at \d\d?(?::\d\d)?(?: ?[ap]m)?)?(?![\w/:-])",
    re.IGNORECASE,
)

_CLOCK = re.compile(
    r"(?:\bat )?\b(?P<named>noon|midday)\b"
    r"|(?:\bat |(?<![\d:./-])(?=\d\d?(?::\d\d|(?:\.\d\d)? ?(?:[ap]\.?m\b|o'clock))))"
    r"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d))? ?(?:(?P<half>[ap])\.?m\b\.?|o'clock|\b)"
)
_PART_OF_DAY = re.compile(r"(?:in the |at )?\b(morning|afternoon|evening|night)\b")
_ARTICLE = r"(?:the|am|den|der|le|el|il|dia|de)"
_ORDINAL = re.compile(
    rf"(?:(?P<weekday>{'|'.join(_WEEKDAYS)}),? )?"
    rf"(?:{_ARTICLE} (?=\d)|(?=\d+[^\d]))(?P<day>\d\d?)(?:st|nd|rd|th|er|e|o|\.)?"
)
_OFFSET = re.compile(r"(?:an?|(?P<count>\d{1,3})) (?P<unit>day|week)s? (?:from|after) (?P<day>.+)")
_DAY_AND_MONTH = re.compile(r"(?<![\d/.-])(\d\d?)[/.-](\d\d?)(?!\d)")
_NO_DAY = re.compile(r"[\W\d]{0,4}|\d+|[a-z]{2}|\d+ (?:day|week|month|year)s?|.*\b(?:or|not)\b.*")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_PERIODS = r"(?:(?:an?|\d+) (?:min|minute|hr|hour|day|week|month|year)s?(?:,? and |,? )?)+"
# dateparser skips the words that it does not know what to do with, and takes any number for a
# month or a year. So "after Friday" would be Friday, and "5 on the 14th" a day in May.
_ENGLISH_DAY = re.compile(
    rf"(?:(?:this|next|last) )?{_WEEKDAY}"
    r"|now|midnight|today|tomorrow|yesterday|(?:the )?day (?:after tomorrow|before yesterday)"
    rf"|in {_PERIODS}|{_PERIODS}(?:ago|from now)"
    rf"|(?:the )?{_NTH} of (?:this|next|last) month"
    rf"|(?:(?:this |next )?{_WEEKDAY},? )?(?:"
    rf"(?:(?:the )?{_DAY}(?: of |\.? ?|-){_MONTH}|{_MONTH} ?(?:the )?{_DAY})(?:,?[ -]\d{{4}})?"
    rf"|\d{{4}} {_MONTH} {_DAY}|\d+(?:[/.-]\d+){{1,2}})"
)


class Moment(NamedTuple):
    """What a text says. It may lack either part."""

    day: date | None
    clock: time | None
    has_doubtful_clock: bool = False  # as in "Friday at 8"


def read_moment(text: str, language: str, now: datetime, previous: date | None) -> Moment | None:
    """None if it is no day or time, or its day is doubtful. `previous` is a day being corrected."""
    if len(text) > _MAX_CHARACTERS:
        return None
    if re.fullmatch(r"\d{4}-\d\d-\d\dT\S+", text):
        with suppress(ValueError):
            exact = datetime.fromisoformat(text)
            exact = exact.astimezone(now.tzinfo) if exact.tzinfo else exact
            return Moment(exact.date(), exact.time())
    text = " ".join(in_digits(text, language).lower().split())
    text = re.sub(r"\bthis (?=morning|afternoon|evening)", "today ", text)
    text = text.replace("tonight", "today evening")
    part, clock = _PART_OF_DAY.search(text), _CLOCK.search(text)
    rest = _PART_OF_DAY.sub("", _CLOCK.sub("", text, count=1))
    rest = " ".join(rest.split()).strip(", ").removeprefix("on ")
    found = _read_day(rest, language, now, previous) if rest else Moment(None, None)
    if found is None or (clock is None and part is None):
        return found
    at = _read_clock(clock, part[1] if part else None, language) if clock else None
    return Moment(found.day, at, has_doubtful_clock=at is None)


def _read_clock(clock: re.Match[str], part_of_day: str | None, language: str) -> time | None:
    if clock["named"]:
        return time(12)
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    half = clock["half"] or {"morning": "a", "afternoon": "p", "evening": "p"}.get(
        part_of_day or ""
    )
    if half and 1 <= hour <= 12:
        hour = hour % 12 + (12 if half == "p" else 0)
    elif language == "en" and 1 <= hour <= 11 and not clock["hour"].startswith("0"):
        return None  # in the morning or in the evening
    return time(hour, minute) if hour < 24 and minute < 60 else None


def _read_day(text: str, language: str, now: datetime, previous: date | None) -> Moment | None:
    if offset := _OFFSET.fullmatch(text):  # dateparser counts these backwards
        start = _read_day(offset["day"], language, now, None)
        days = int(offset["count"] or 1) * (7 if offset["unit"] == "week" else 1)
        if start is None or start.day is None or (date.max - start.day).days < days:
            return None
        return Moment(start.day + timedelta(days), None)
    if ordinal := _ORDINAL.fullmatch(text):
        found = Moment(_day_of_month(int(ordinal["day"]), now.date(), previous), None)
    elif _is_doubtful(text, language):
        return None
    else:
        found = _parse(text, language, now)
    # In another language, a word that starts with "mon" or "sat" may be no weekday.
    names = [name[:3] for name in _WEEKDAYS] if language == "en" else _WEEKDAYS
    named = {number for number, name in enumerate(names) if name in text.replace("month", "")}
    return found if found.day and named <= {found.day.weekday()} else None


def _day_of_month(day: int, today: date, previous: date | None) -> date | None:
    """In the month that is being corrected, unless that would move a coming day into the past."""
    if previous is not None:
        try:
            corrected = previous.replace(day=day)
        except ValueError:
            return None
        if not corrected < today <= previous:
            return corrected
    coming = (today + timedelta(days) for days in range(63))
    return next((each for each in coming if each.day == day), None)


def _is_doubtful(text: str, language: str) -> bool:
    is_unlisted = language == "en" and not _ENGLISH_DAY.fullmatch(text)
    return is_unlisted or bool(_NO_DAY.fullmatch(text)) or _could_be_either_order(text)


def _could_be_either_order(text: str) -> bool:
    found = _DAY_AND_MONTH.search(text)
    return found is not None and found[1] != found[2] and max(map(int, found.groups())) <= 12


def _parse(text: str, language: str, now: datetime) -> Moment:
    # dateparser keeps every set of settings that it has seen, so ours change only once a day.
    # A result that still has this microsecond was counted from here, as "in two hours" is.
    base = datetime.combine(now.date(), time(microsecond=1))
    settings = {"PREFER_DATES_FROM": "future", "RELATIVE_BASE": base, "RETURN_TIME_AS_PERIOD": True}
    try:
        with _PARSING:
            parsed = DateDataParser(languages=[language], settings=settings).get_date_data(text)
    except (ValueError, OverflowError):
        return Moment(None, None)
    found: datetime | None = parsed.date_obj
    is_exact = parsed.period in ("day", "time") or (
        parsed.period == "week" and re.search(r"\d|\ba week", text)
    )
    if found is None or found.tzinfo or not is_exact:
        return Moment(None, None)
    if found.microsecond and parsed.period == "time":
        found = (found + (now.replace(tzinfo=None) - base)).replace(second=0, microsecond=0)
    day, today = found.date(), base.date()
    is_a_year_on = (day.year - 1, day.month, day.day) == (today.year, today.month, today.day)
    if is_a_year_on and not re.search(rf"{day.year % 100}|year", text.replace(str(day.day), "", 1)):
        day = today  # to dateparser, today's own date is no longer in the future
    if text.startswith("this ") and day == today + timedelta(7):
        day = today
    return Moment(day, found.time() if parsed.period == "time" else None)
