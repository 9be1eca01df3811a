"""Finding the listed phrases in a message. No classifier has a say in a yes."""

import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

from .._phrases import HEARD, Phrases

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"[\w--{_UNSPACED}]+"
# Any sign but a comma, a stop, an exclamation mark or a dash is a word, so "yes?" is no yes.
_WORD = regex.compile(
    rf"{_LETTERS}(?:['\u2019@./:-]{_LETTERS})*|-\d+|[^\s,.!\u3001\u3002\uff0c\uff01\p{{Pd}}]\p{{M}}*",
    regex.V1,
)
_IGNORED = regex.compile(r"['\u2019\ufe0f]")


class Word(NamedTuple):
    folded: str
    start: int
    end: int


@lru_cache(maxsize=64)  # one message is searched for many lists
def words_in(text: str) -> tuple[Word, ...]:
    return tuple(Word(_folded(found[0]), *found.span()) for found in _WORD.finditer(text))


def plain_words(text: str) -> list[str]:
    """Without the signs."""
    return [word.folded for word in words_in(text) if word.folded[:1].isalnum()]


def respelled(text: str, known: Iterable[str]) -> str:
    """With each long word that is a slip away from a known one put right."""
    choices = [_folded(each) for each in known]
    for word in reversed(words_in(text)):
        if len(word.folded) >= 5 and (meant := get_close_matches(word.folded, choices, 1, 0.8)):
            text = f"{text[: word.start]}{meant[0]}{text[word.end :]}"
    return text


def unswapped(text: str, known: set[str]) -> str:
    """With each long word put right that is a known one but for two letters in the wrong order."""
    for word in reversed(words_in(text)):
        it = word.folded
        if len(it) >= 5 and it.isalpha() and it not in known:
            swaps = (f"{it[:n]}{it[n + 1]}{it[n]}{it[n + 2 :]}" for n in range(len(it) - 1))
            if meant := next((each for each in swaps if each in known), None):
                text = f"{text[: word.start]}{meant}{text[word.end :]}"
    return text


def _folded(word: str) -> str:
    return str(_IGNORED.sub("", unicodedata.normalize("NFKC", word).casefold()))


class Ear:
    """Each method takes the names of lists of phrases."""

    def __init__(self, phrases: Phrases) -> None:
        self._lists = {
            name: {tuple(word.folded for word in words_in(each)) for each in phrases.listed(name)}
            for name in HEARD
        }
        self.date_words = [
            each for name in ("days", "weekdays", "months") for each in phrases.listed(name)
        ]
        self._longest = max(len(each) for listed in self._lists.values() for each in listed)

    def is_only(self, text: str, needed: str, *allowed: str) -> bool:
        """Does it consist wholly of these lists' phrases, with one from the first?"""
        words, place, has_needed = words_in(text), 0, False
        while length := self._length_at(words, place, (needed, *allowed)):
            has_needed = has_needed or self._length_at(words, place, (needed,)) == length
            place += length
        return has_needed and place == len(words)

    def is_yes(self, text: str) -> bool:
        return self.is_only(text, "yes", "please", "thanks")

    def calls_off(self, text: str) -> bool:
        """As in "please cancel it": it names nothing, so it means what is being talked about."""
        around = ("pronouns", "articles", "fillers", "hesitations", "please", "thanks")
        answers = ("yes", "no", "never_mind")
        is_bare = self.is_only(text.rstrip(" ?"), "withdrawals", *around, *answers)
        return is_bare and not self.has(text, "instead", "also")

    def after(self, text: str, *names: str) -> str:
        """What follows the phrases that it begins with."""
        words, place = words_in(text), 0
        while length := self._length_at(words, place, names):
            place += length
        if place == len(words):
            return ""
        return text[words[place].start :] if place else text

    def begins_with(self, text: str, *names: str) -> bool:
        return self._length_at(words_in(text), 0, names) > 0

    def between(self, text: str, *names: str) -> str:
        """Without the phrases at either end."""
        text = self.after(text, *names).rstrip(" ?")
        words = words_in(text)
        kept = (n for n in range(1, len(words)) if not self.after(text[words[n].start :], *names))
        return text[: words[next(kept, len(words)) - 1].end] if words else ""

    def has(self, text: str, *names: str) -> bool:
        return any(self.find(text, *names))

    def find(self, text: str, *names: str) -> Iterator[tuple[int, int]]:
        """Where each phrase starts and ends."""
        words, place = words_in(text), 0
        while place < len(words):
            if length := self._length_at(words, place, names):
                yield words[place].start, words[place + length - 1].end
            place += length or 1

    def _length_at(self, words: tuple[Word, ...], place: int, names: tuple[str, ...]) -> int:
        """Of the longest phrase that starts there, in words."""
        run = tuple(word.folded for word in words[place : place + self._longest])
        for length in range(len(run), 0, -1):
            for name in names:
                if run[:length] in self._lists[name]:
                    return length
        return 0
