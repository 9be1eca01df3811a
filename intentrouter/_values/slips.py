"""Telling a mistyped name from another name."""

from collections.abc import Iterable

from .text import fold_key

# In shorter words one letter makes another word, as in `id` and `ip`, or `url` and `uri`.
_SHORTEST_MISTYPED = 4
_SHORTEST_SWAPPED = 3


def one_slip(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` would be but for one slip. None if it is a choice, or near none.

    Case and separators do not count. A slip is a letter added, dropped or changed, or two
    neighbours swapped. A digit is no slip: `line2` is not a mistyped `line1`.
    """
    known = sorted(choices)
    if word in known:
        return None
    typed = _folded(word)
    respelt = [choice for choice in known if _folded(choice) == typed]
    near = respelt or [choice for choice in known if _is_slip(typed, _folded(choice))]
    return near[0] if near else None


def _folded(word: str) -> str:
    return fold_key(word).replace(" ", "")


def _is_slip(one: str, other: str) -> bool:
    if abs(len(one) - len(other)) > 1:
        return False
    length = max(len(one), len(other))
    one, other = _differing_parts(one, other)
    if any(character.isdigit() for character in one + other):
        return False
    if len(one) == len(other) == 2:
        return one == other[::-1] and length >= _SHORTEST_SWAPPED
    return max(len(one), len(other)) == 1 and length >= _SHORTEST_MISTYPED


def _differing_parts(one: str, other: str) -> tuple[str, str]:
    """What is left of each without the start and the end that they share."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    while one and other and one[-1] == other[-1]:
        one, other = one[:-1], other[:-1]
    return one, other
