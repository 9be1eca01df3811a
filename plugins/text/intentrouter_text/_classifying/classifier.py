"""Telling which intent a text means."""

import copy
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Self

import attrs
import numpy as np

from intentrouter.plugin_kit import check_type

from .. import _checks
from .._arguments.tagger import Tagger
from .._checks import DEFAULT_MODEL, MAX_CHARACTERS, Examples, Model
from .._errors import TextError
from .._marks import marked_names, read_marks
from .._words import name_as_words
from .encoder import Encoder
from .fit import Fit, Floats

_CANDIDATES = 5


@attrs.frozen
class Candidate:
    """A score runs from 0 to 1. It is no probability, and shifts when the examples change."""

    intent: str
    score: float


@attrs.frozen
class Classification:
    """`intent` is the first candidate's, unless the threshold or the out-of-scope texts beat it.

    `arguments` has that intent's values, from each marked name to the text as it was typed.
    """

    intent: str | None
    candidates: tuple[Candidate, ...]
    arguments: Mapping[str, str] = attrs.field(factory=dict, hash=False)


class Classifier:
    """Learns intents from a few examples of each. Any number of threads may share one.

    It takes 5,000 examples, counting the intents' names and `out_of_scope`. More of them, or a
    missing model, raise `TextError`. It reads the first 1,000 characters of a text, and the model
    128 tokens.

    :param model: A Hugging Face id or a folder, of a sentence encoder with mean pooling. It needs
        `tokenizer.json`, and `model_quantized.onnx` or `model.onnx` beside that or under `onnx/`.
        None matches on wording alone, which refuses poorly with few examples. A script that the
        model cannot read is judged by its wording too.
    :param out_of_scope: Texts that mean none of the intents.
    :param threshold: The lowest score that is accepted. None works it out from the examples.
    """

    def __init__(
        self,
        examples: Mapping[str, Iterable[str]],
        model: Model = DEFAULT_MODEL,
        *,
        out_of_scope: Iterable[str] = (),
        threshold: float | None = None,
    ) -> None:
        self._out_of_scope = _checks.texts("out_of_scope", out_of_scope)
        self._given_threshold = _checks.threshold(threshold)
        checked, model = self._checked(examples), _checks.model(model)
        self._encoder = None if model is None else Encoder(model)
        self._taggers: dict[tuple[str, ...], Tagger] = {}  # by an intent's examples
        self._learn(checked, {})

    @property
    def threshold(self) -> float:
        """The lowest score that is accepted."""
        if self._given_threshold is not None:
            return self._given_threshold
        return self._fit.threshold if self._fit else 1.0

    def classify(self, text: str) -> Classification:
        """The best five intents. Only the first 1,000 characters are read."""
        if not (cleaned := _cleaned(text)) or self._fit is None:
            return Classification(None, ())
        scores = self._fit.scores(cleaned)
        columns = self._exact.get(cleaned.strip(), ())
        if len(columns) == 1:  # an example that only one intent has
            scores = np.minimum(scores, 0.99)
            scores[list(columns)] = 1
        result = self._judge(scores)
        if result.intent is None:
            return result
        return attrs.evolve(result, arguments=self.arguments(text, result.intent))

    def arguments(self, text: str, intent: str) -> dict[str, str]:
        """The values in a text that is known to mean this intent, as they were typed."""
        check_type("The text", text, str)
        tagger = self._taggers.get(self._examples.get(intent, ()))
        return tagger.arguments(text.lstrip()[:MAX_CHARACTERS]) if tagger else {}

    def nearest(self, text: str, count: int = 5) -> list[tuple[str, str | None, float]]:
        """The examples most like the text, each with its intent and a likeness from 0 to 1."""
        if not (cleaned := _cleaned(text)) or self._fit is None:
            return []
        likeness = self._fit.likeness(cleaned)[: len(self._labelled)]
        return [(*self._labelled[row], float(likeness[row])) for row in _best(likeness, count)]

    def leave_one_out(self) -> list[tuple[str, str | None, Classification]]:
        """Each example with its intent, and how it would be classified by all the others."""
        scores = self._fit.left_out_scores if self._fit else ()
        return [
            (text, intent, self._judge(row))
            for (text, intent), row in zip(self._labelled, scores, strict=False)
        ]

    def with_examples(self, examples: Mapping[str, Iterable[str]]) -> Self:
        """A classifier for other examples. It shares the model, and embeds only the new texts."""
        other = copy.copy(self)
        other._learn(self._checked(examples), self._fit.embedded if self._fit else {})
        return other

    def _checked(self, examples: object) -> Examples:
        checked = _checks.examples(examples)
        if reason := _checks.why_too_many(checked, self._out_of_scope):
            raise TextError(reason)
        return checked

    def _learn(self, examples: Examples, embedded: Mapping[str, Floats]) -> None:
        self._examples, self._intents = examples, list(examples)
        self._taggers = {
            texts: self._taggers.get(texts) or Tagger(texts, self._encoder)
            for texts in examples.values()
            if marked_names(texts)
        }
        self._labelled: list[tuple[str, str | None]] = [
            *((read_marks(text).text, name) for name, texts in examples.items() for text in texts),
            *((read_marks(text).text, None) for text in self._out_of_scope),
        ]
        # Each intent's name is one more example.
        rows = self._labelled + [
            (name_as_words(intent.partition("@")[0]), intent) for intent in examples
        ]
        columns = {intent: column for column, intent in enumerate([*examples, None])}
        targets = np.zeros((len(rows), len(columns)), np.float32)
        for row, (_, intent) in enumerate(rows):
            targets[row, columns[intent]] = 1
        texts = [_cleaned(text) for text, _ in rows]
        self._exact: dict[str, set[int]] = {}
        for text, (_, intent) in zip(texts, self._labelled, strict=False):
            self._exact.setdefault(text.strip(), set()).add(columns[intent])
        self._fit = Fit(texts, targets, self._encoder, embedded) if examples else None

    def _judge(self, scores: Floats) -> Classification:
        candidates = tuple(
            Candidate(self._intents[column], min(max(float(scores[column]), 0.0), 1.0))
            for column in _best(scores[:-1], _CANDIDATES)
        )
        accepted = candidates[0].score >= max(self.threshold, scores[-1])
        return Classification(candidates[0].intent if accepted else None, candidates)


def _best(values: Floats, count: int) -> list[int]:
    places: list[int] = np.argsort(-values, kind="stable")[:count].tolist()
    return places


def _cleaned(text: str) -> str:
    check_type("The text", text, str)
    start = unicodedata.normalize("NFKC", text.lstrip()[:MAX_CHARACTERS])
    return start.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
