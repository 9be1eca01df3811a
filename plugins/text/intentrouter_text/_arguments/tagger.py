"""Finding one intent's arguments in a text, from the marks in its examples."""

import random
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from .._classifying.encoder import MAX_TOKENS, Encoder
from .._marks import Marked, Span, marked_names, read_marks
from .._words import Word, words_of
from .crf import Crf, Sentence

_MAX_VARIATIONS = 3  # of each example
_ENOUGH_SENTENCES = 150


class Tagger:
    """Capitals are a strong hint, so a second fit reads the texts of people who type none."""

    def __init__(self, examples: Sequence[str], encoder: Encoder | None) -> None:
        self._encoder = encoder
        self._names = marked_names(examples)
        marked = [each for each in map(read_marks, examples) if _words(each.text)]
        marked = _with_variations(marked)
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


def _with_variations(examples: list[Marked]) -> list[Marked]:
    """Few examples teach more when their values also stand in each other's places."""
    values = defaultdict(list)
    for example in examples:
        for name, value in example.values():
            values[name].append(value)
    choose = random.Random(0).choice  # the same examples always give the same fit
    varied = []
    for example in examples * min(_MAX_VARIATIONS, _ENOUGH_SENTENCES // len(examples) - 1):
        text, spans, position = "", [], 0
        for start, end, name in example.spans:
            text += example.text[position:start]
            value, position = choose(values[name]), end
            spans.append(Span(len(text), len(text) + len(value), name))
            text += value
        varied.append(Marked(text + example.text[position:], tuple(spans)))
    return list(dict.fromkeys(examples + varied))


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
            f"beginning {lower[at][:3]}",
            f"ending {lower[at][-3:]}",
            f"after {lower[at - 2]} {lower[at - 1]}",
            f"shapes {shapes[at - 1]} {shapes[at]}",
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
