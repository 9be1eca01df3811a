"""Finding one intent's arguments in a text, from the marks in its examples."""

import unicodedata
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from .._classifying.encoder import MAX_TOKENS, Encoder
from .._marks import Marked, marked_names, read_marks
from .._words import Word, words_of
from .crf import Crf, Sentence


class Tagger:
    """Capitals are a strong hint, so a second fit reads the texts of people who type none."""

    def __init__(self, examples: Sequence[str], encoder: Encoder | None) -> None:
        self._encoder = encoder
        self._names = marked_names(examples)
        marked = [each for each in map(read_marks, examples) if _words(each.text)]
        tags = [self._tags(each) for each in marked]
        cased = [[word.text for word in _words(each.text)] for each in marked]
        lower = [[word.lower() for word in words] for words in cased]
        self._lower = Crf(list(map(self._sentence, lower)), tags, len(self._names))
        self._cased = self._lower
        if cased != lower:
            self._cased = Crf(list(map(self._sentence, cased)), tags, len(self._names))

    def arguments(self, text: str) -> dict[str, str]:
        """Each name's best value, as it was typed."""
        if not (words := _words(text)):
            return {}
        crf = self._lower if text == text.lower() else self._cased
        tags, margins = crf.tag(self._sentence([word.text for word in words]))
        best: dict[str, tuple[float, str]] = {}
        for first, tag in enumerate(tags):
            if tag % 2:
                last = first
                while tags[last + 1 : last + 2] == [tag + 1]:
                    last += 1
                name, value = self._names[tag // 2], text[words[first].start : words[last].end]
                found = float(margins[first : last + 1].sum()), value
                best[name] = max(best.get(name, found), found)
        return {name: value for name, (_, value) in best.items()}

    def _tags(self, example: Marked) -> list[int]:
        words = _words(example.text)
        tags = [0] * len(words)
        for start, end, name in example.spans:
            inside = [at for at, word in enumerate(words) if word.start < end and start < word.end]
            for at in inside:
                tags[at] = 2 * self._names.index(name) + (1 if at == inside[0] else 2)
        return tags

    def _sentence(self, words: list[str]) -> Sentence:
        words = [_normal(word) for word in words]
        vectors = self._encoder.embed_words(words) if self._encoder else np.zeros((len(words), 0))
        return Sentence(vectors.astype(np.float64), _features(words))


def _words(text: str) -> list[Word]:
    return words_of(text)[:MAX_TOKENS]


def _normal(word: str) -> str:
    return unicodedata.normalize("NFKC", word).encode(errors="replace").decode()


def _features(words: list[str]) -> list[list[str]]:
    lower = ["", "", *(word.lower() for word in words), "", ""]
    shapes = ["", "", *map(_shape, words), "", ""]
    return [
        [
            "bias",
            f"ending {lower[at][-3:]}",
            *(f"word {offset} {lower[at + offset]}" for offset in range(-2, 3)),
            *(f"shape {offset} {shapes[at + offset]}" for offset in range(-1, 2)),
        ]
        for at in range(2, len(words) + 2)
    ]


def _shape(word: str) -> str:
    """`Lisbon` is `Xx`, `17` is `9`, and a sign is itself."""
    kinds = (
        "X" if each.isupper() else "x" if each.isalpha() else "9" if each.isdigit() else each
        for each in word
    )
    return "".join(kind for kind, _ in groupby(kinds))
