"""How alike two texts are in their wording: the cosine of their TF-IDF vectors."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import regex  # type: ignore[import-untyped]
from numpy.typing import NDArray

from .._words import UNSPACED

Gram = str | tuple[str, ...]  # a run of characters within a word, or one or two whole words

_WORD = regex.compile(
    rf"\p{{Han}}|(?P<spelt>[[\w&&{UNSPACED}]--\p{{Han}}]+)|[\w--{UNSPACED}]+", regex.V1
)
# Emoji, the likes of `+`, `#` and `$`, and smileys. Other punctuation says little of the intent.
_SIGN = regex.compile(r"[:;]-?[()]|[\p{S}#%@&--`]", regex.V1)
_NO_LETTER = regex.compile(r"[\ufe00-\ufe0f\u200c\u200d]")  # they join, or choose an emoji's style
_ANY_SIGN = regex.compile(r"\S")


class Wording:
    """An index from each n-gram to the examples that have it, and its weight in each."""

    def __init__(self, examples: Sequence[str]) -> None:
        self._size = len(examples)
        counted = [_count_grams(text) for text in examples]
        holders = Counter(gram for kinds in counted for counts in kinds for gram in counts)
        self._rarity = {gram: self._rarity_of(count) for gram, count in holders.items()}
        self._rarity_of_unseen = self._rarity_of(0)
        rows: dict[Gram, list[int]] = defaultdict(list)
        weights: dict[Gram, list[float]] = defaultdict(list)
        for row, kinds in enumerate(counted):
            for gram, weight in self._vector(kinds).items():
                rows[gram].append(row)
                weights[gram].append(weight)
        self._index = {gram: (np.array(rows[gram]), np.array(weights[gram])) for gram in rows}

    def likeness(self, text: str) -> NDArray[np.float32]:
        """From 0 to 1, for each example."""
        vector = self._vector(_count_grams(text))
        shared = [gram for gram in vector if gram in self._index]
        if not shared:
            return np.zeros(self._size, np.float32)
        rows, weights = zip(*map(self._index.__getitem__, shared), strict=True)
        own_weights = np.repeat([vector[gram] for gram in shared], list(map(len, rows)))
        products = np.concatenate(weights) * own_weights
        return np.bincount(np.concatenate(rows), products, self._size).astype(np.float32)

    def _rarity_of(self, holders: int) -> float:
        return math.log((1 + self._size) / (1 + holders)) + 1

    def _vector(self, kinds: Sequence[Counter[Gram]]) -> dict[Gram, float]:
        """Each kind of n-gram has an equal share of the vector's unit length.

        N-grams that no example has count in that length, so a text full of them is like nothing.
        """
        vector = {}
        for counts in kinds:
            weights = {
                gram: (1 + math.log(count)) * self._rarity.get(gram, self._rarity_of_unseen)
                for gram, count in counts.items()
            }
            length = math.hypot(*weights.values()) * math.sqrt(len(kinds))
            vector.update({gram: weight / length for gram, weight in weights.items()})
        return vector


def _words(text: str) -> Iterator[str]:
    """A Chinese character is a word. In Thai or kana, any three letters in a row stand for one."""
    for found in _WORD.finditer(_NO_LETTER.sub("", text.casefold())):
        if run := found["spelt"]:
            yield from (run[start : start + 3] for start in range(max(len(run) - 2, 1)))
        else:
            yield found[0]


def _count_grams(text: str) -> tuple[Counter[Gram], Counter[Gram]]:
    words = [*_words(text), *_SIGN.findall(text)] or _ANY_SIGN.findall(text)
    phrases: list[Gram] = [*((word,) for word in words), *pairwise(words)]
    runs: list[Gram] = [
        word[start : start + length]
        for word in map(" {} ".format, words)
        for length in range(2, 6)
        for start in range(len(word) - length + 1)
    ]
    return Counter(phrases), Counter(runs)
