"""Reading a rate, such as "60/minute"."""

import re
from difflib import get_close_matches

from limits import RateLimitItem, parse_many

_UNITS = ("second", "minute", "hour", "day", "month", "year")


def parse_rate(text: object) -> RateLimitItem:
    if not isinstance(text, str):
        raise TypeError(f'rate must be text, such as "60/minute", not {type(text).__name__}.')
    try:
        rate, *others = parse_many(text)  # `parse` would drop the others in silence
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not a rate.{_nearest_rate(text[:80])}") from None
    if others:
        raise ValueError(f"{text!r} has several rates. Give one limit for each.")
    if any(int(number) == 0 for number in re.findall("[0-9]+", text)):
        raise ValueError(f"The numbers in the rate {text!r} must be at least 1.")
    if rate.amount > 10**12 or rate.get_expiry() > 30 * 360 * 86400:
        raise ValueError(f"The rate {text[:80]!r} must be at most a trillion in 30 years.")
    return rate


def _nearest_rate(text: str) -> str:
    parts = re.fullmatch(r"\s*([0-9][0-9,_]*)(?:\W|per)*([0-9]*)\s*([a-z]+)\s*", text.lower())
    if parts is not None:
        amount, multiple, word = re.sub("[,_]", "", parts[1]), parts[2], parts[3]
        if word.startswith("week"):
            multiple, word = str(7 * int(multiple or 1)), "day"
        begun = [unit for unit in _UNITS if unit.startswith(word[:3])]
        for unit in begun or get_close_matches(word, _UNITS):
            window = f"{multiple} {unit}s" if multiple else unit
            return f" Did you mean '{amount}/{window}'?"
    return ' Write it like "60/minute" or "100/5 seconds".'
